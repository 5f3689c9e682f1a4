//! The keeper thread, which stands for a member's life, and looks after the others'.
//!
//! The kernel marks the keeper's life word when the process dies, and wakes one other keeper.

use std::ffi::CStr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use crate::os::background::{self, Background};
use crate::os::memory::Shared;
use crate::os::{futex, robust};
use crate::{Error, Result};

pub const THREAD_NAME: &CStr = c"pshm-keeper";

/// The kernel's wake-up is lost if it goes to a keeper that is being stopped, so all look anyway.
const SLOWEST_SCAN: Duration = Duration::from_secs(1);
/// For a dead process whose lock has not gone yet, which can take a second for each 10 GiB.
const LINGERING_SCAN: Duration = Duration::from_millis(4);
/// Deaths come in bursts.
const FASTEST_SCAN: Duration = Duration::from_millis(1);

/// What a keeper does. Every method runs on its thread.
pub trait Duty: Send + 'static {
    /// Puts the thread's id in the life word, unless the place is taken.
    fn arrive(&mut self, keeper_id: u32) -> bool;
    fn scan(&mut self) -> Seen;
    /// Takes the id out again.
    fn leave(&mut self);
}

pub struct Seen {
    pub new_deaths: bool,
    /// A dead member still has its lock, or there is another reason to look again soon.
    pub lingering: bool,
}

/// Dropping it leaves.
pub struct KeeperThread {
    thread: Background,
    leave: Arc<AtomicBool>,
    bell: Shared<AtomicU32>,
    place: usize,
}

impl KeeperThread {
    /// The caller must have the place's byte lock: a rival in another PID namespace may have the same
    /// thread id, and its death must not mark our word. `None` if `arrive` refused.
    pub fn start(
        life: Shared<AtomicU32>,
        bell: Shared<AtomicU32>,
        place: usize,
        mut duty: impl Duty,
    ) -> Result<Option<Self>> {
        let leave = Arc::new(AtomicBool::new(false));
        let arrival = Arc::new(OnceLock::new());
        let (asked, own_bell, told) = (leave.clone(), bell.clone(), arrival.clone());
        let thread = Background::spawn(THREAD_NAME, move || {
            let told = Telling(told);
            let registered = robust::with_death_notice(&life, &own_bell, |id| {
                if duty.arrive(id) {
                    told.0.get_or_init(|| Ok(true));
                    keep_watch(&mut duty, &own_bell, place, &asked);
                    duty.leave();
                }
            });
            told.0.get_or_init(|| registered.map(|()| false));
        })?;
        let arrived = arrival.wait().clone()?;
        Ok(arrived.then(|| Self { thread, leave, bell, place }))
    }
}

/// Whether the keeper has arrived. Its starter hears something even after a panic.
struct Telling(Arc<OnceLock<Result<bool>>>);

impl Drop for Telling {
    fn drop(&mut self) {
        self.0.get_or_init(|| Err(Error::Misuse("the keeper thread ended early")));
    }
}

impl Drop for KeeperThread {
    fn drop(&mut self) {
        self.leave.store(true, Release);
        // The bell never changes, so a call just before the keeper sleeps is lost and must be repeated.
        while self.thread.is_running() {
            futex::wake_channel(&self.bell, self.place);
            std::thread::sleep(Duration::from_micros(50));
        }
    }
}

fn keep_watch(duty: &mut impl Duty, bell: &AtomicU32, place: usize, leave: &AtomicBool) {
    let (mut pause, mut lingered, mut looked_at) = (SLOWEST_SCAN, Duration::ZERO, Instant::now());
    loop {
        // Read first, so that a last scan covers a wake-up that the kernel spent on this keeper.
        let leaving = leave.load(Acquire);
        let Seen { new_deaths, lingering } = duty.scan();
        if leaving {
            return;
        }
        if looked_at.elapsed() >= SLOWEST_SCAN / 2 {
            looked_at = Instant::now();
            background::exit_if_only_ours_are_left();
        }
        // A lock that is never let go must not keep the keeper busy.
        lingered = if lingering && !new_deaths { lingered + pause } else { Duration::ZERO };
        let slowest = if lingering && lingered < 10 * SLOWEST_SCAN { LINGERING_SCAN } else { SLOWEST_SCAN };
        pause = if new_deaths { FASTEST_SCAN } else { (pause * 2).min(slowest) };
        futex::wait_on_channel(bell, bell.load(Relaxed), place, pause);
    }
}
