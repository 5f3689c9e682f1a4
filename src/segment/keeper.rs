//! A member's place in the job, and the thread that stands for its life.
//!
//! The kernel marks the keeper's life word when the process dies, and wakes one other keeper, which
//! tells everybody. The member's byte lock outlasts that mark until its last thread has ended.

use std::sync::atomic::{AtomicBool, Ordering::Acquire, Ordering::Relaxed, Ordering::Release};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use super::Segment;
use super::life::Status;
use crate::os::thread::Background;
use crate::os::{futex, robust};
use crate::{Error, Result};

/// The kernel's wake-up is lost if it goes to a keeper that is being stopped, so all look anyway.
const SLOWEST_SCAN: Duration = Duration::from_secs(1);
/// Deaths come in bursts, and a lock soon follows its life word.
const FASTEST_SCAN: Duration = Duration::from_millis(1);

/// While it exists, nobody takes back what was lent to the rank.
pub struct Seat {
    pub segment: Segment,
    pub rank: usize,
}

impl Drop for Seat {
    fn drop(&mut self) {
        if self.segment.origin.is_here() {
            self.segment.members[self.rank].release();
            self.segment.report(self.rank);
            self.segment.file.unlock(self.rank);
        }
    }
}

/// Dropping it leaves the job.
pub struct Keeper {
    thread: Background,
    leave: Arc<AtomicBool>,
    pub seat: Arc<Seat>,
}

impl Keeper {
    /// Becomes `rank`, unless somebody is or has been.
    pub fn start(segment: &Segment, rank: usize) -> Result<Option<Self>> {
        // The lock comes first: a rival in another PID namespace may have the same thread id, and
        // its death must not mark our word.
        if segment.members[rank].status().is_some() || !segment.file.try_lock(rank)? {
            return Ok(None);
        }
        let leave = Arc::new(AtomicBool::new(false));
        let (tell, told) = mpsc::channel();
        let (watched, asked) = (segment.clone(), leave.clone());
        let thread = Background::spawn("pshm-keeper", move || {
            let member = &watched.members[rank];
            let registered = robust::with_death_notice(&member.life, &watched.header.bell, |id| {
                let arrived = member.arrive(id);
                if arrived {
                    member.pid.store(std::process::id(), Relaxed);
                }
                _ = tell.send(Ok(arrived));
                if arrived {
                    keep_watch(&watched, rank, &asked);
                    member.leave();
                    watched.report(rank);
                }
            });
            _ = tell.send(registered.map(|()| false));
        })?;
        let arrived = told.recv().map_err(|_| Error::Misuse("the keeper thread ended early"))??;
        Ok(arrived.then(|| Self { thread, leave, seat: Arc::new(Seat { segment: segment.clone(), rank }) }))
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.leave.store(true, Release);
        // The bell never changes, so a call just before the keeper sleeps is lost and must be repeated.
        while self.thread.is_running() {
            futex::wake_channel(&self.seat.segment.header.bell, self.seat.rank);
            std::thread::sleep(Duration::from_micros(50));
        }
    }
}

fn keep_watch(segment: &Segment, rank: usize, leave: &AtomicBool) {
    let (mut pause, mut deaths, mut alarms) = (SLOWEST_SCAN, 0, 0);
    loop {
        // Read first, so that a last scan covers a wake-up that the kernel spent on this keeper.
        let leaving = leave.load(Acquire);
        let (dead, lingering) = scan(segment);
        if std::mem::replace(&mut alarms, segment.alarms()) != alarms {
            segment.free_lost_buffers(rank);
        }
        if leaving {
            return;
        }
        let slowest = if lingering { SLOWEST_SCAN / 32 } else { SLOWEST_SCAN };
        pause = if dead > deaths { FASTEST_SCAN } else { (pause * 2).min(slowest) };
        deaths = dead;
        futex::wait_on_channel(&segment.header.bell, segment.header.bell.load(Relaxed), rank, pause);
    }
}

/// Reports departures. Returns how many ranks are dead, and whether any still has its lock.
fn scan(segment: &Segment) -> (usize, bool) {
    let (mut dead, mut lingering) = (0, false);
    for (rank, member) in segment.members.iter().enumerate().filter(|(_, member)| member.is_gone()) {
        segment.report(rank);
        let died = member.status() == Some(Status::Died);
        dead += usize::from(died);
        if member.is_released() {
            continue;
        }
        if segment.file.is_locked(rank) {
            lingering |= died;
        } else {
            member.release();
            segment.report(rank);
        }
    }
    (dead, lingering)
}
