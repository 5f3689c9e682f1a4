//! The channels that this process has open, and the one thread that looks after all of them.
//!
//! It admits their visitors, looks for the dead, and gives idle memory back. It does so under the list's lock, so that a
//! channel's name and memory have gone by the time that its last member's drop returns.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::board::Board;
use super::format::{Role, Want};
use super::trim::{Trimmer, trim_if_due};
use crate::Result;
use crate::gpu::Device;
use crate::os::background::{self, Background};
use crate::os::door::{Door, Doorbells};
use crate::os::fork::{Origin, PerProcess};
use crate::os::thread;
use crate::sync::event::Fenced;

pub const THREAD_NAME: &CStr = c"pshm-channels";

/// How often it looks for the dead in a channel where a member waits for another.
const TICK: Duration = Duration::from_millis(100);
/// In any other, it does so at every this many ticks.
const TICKS_PER_ROUND: u32 = 10;

static OPEN: PerProcess<Open> = PerProcess::new();

/// A channel's device, inode and offset.
pub type Key = [u64; 3];

#[derive(Default)]
struct Open {
    channels: BTreeMap<Key, Entry>,
    /// The channel behind each door, by the number that `Doorbells` gives back.
    doors: BTreeMap<u64, Key>,
    last_door: u64,
    keeper: Option<(Arc<Doorbells>, Background)>,
}

struct Entry {
    /// The leases own it, so that it goes with them in a forked child too.
    board: Weak<Board>,
    door: Option<(u64, Door)>,
    leases: usize,
    trimmers: [Trimmer; 2],
}

/// Keeps a channel open in this process.
pub struct Lease {
    board: Arc<Board>,
    key: Key,
    origin: Origin,
}

/// The GPU that this process has opened for a channel already.
pub fn device_of(key: Key) -> Option<Device> {
    Some(OPEN.lock().channels.get(&key)?.board().gpu.as_ref()?.device.clone())
}

impl Lease {
    /// Shares this process's view of a channel, which `open` makes if there is none.
    pub fn new(key: Key, door: Option<Door>, open: impl FnOnce() -> Result<Board>) -> Result<Self> {
        let mut all = OPEN.lock();
        let board = if let Some(entry) = all.channels.get_mut(&key) {
            entry.leases += 1;
            door.into_iter().for_each(Door::close_copy);
            entry.board()
        } else {
            let board = Arc::new(open()?);
            if let Err(error) = all.add(key, &board, door) {
                let _keeper = all.end_keeper_if_idle();
                drop(all);
                return Err(error);
            }
            board
        };
        Ok(Self { board, key, origin: Origin::here() })
    }

    pub fn board(&self) -> &Arc<Board> {
        &self.board
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if !self.origin.is_here() {
            return;
        }
        let mut all = OPEN.lock();
        let entry = all.channels.get_mut(&self.key).expect("it has a lease");
        entry.leases -= 1;
        let door = if entry.leases == 0 {
            // A `Notifier` that still watches it would keep its memory.
            self.board.signals().arrived.notify(Fenced::ByBoth);
            all.remove(self.key)
        } else {
            None
        };
        let keeper = all.end_keeper_if_idle();
        drop(all);
        drop((door, keeper));
    }
}

impl Open {
    fn add(&mut self, key: Key, board: &Arc<Board>, door: Option<Door>) -> Result<()> {
        if self.keeper.is_none() {
            // The members' locks need them to favour a thread.
            thread::enable_thread_fences();
            let bells = Arc::new(Doorbells::new()?);
            self.keeper = Some((bells.clone(), Background::spawn(THREAD_NAME, move || keep(&bells))?));
        }
        self.last_door += 1;
        if let (Some(door), Some((bells, _))) = (&door, &self.keeper) {
            bells.add(door, self.last_door)?;
            self.doors.insert(self.last_door, key);
        }
        let door = door.map(|door| (self.last_door, door));
        self.channels
            .insert(key, Entry { board: Arc::downgrade(board), door, leases: 1, trimmers: Default::default() });
        Ok(())
    }

    fn remove(&mut self, key: Key) -> Option<Door> {
        let (number, door) = self.channels.remove(&key)?.door?;
        self.doors.remove(&number);
        self.keeper.as_ref().inspect(|(bells, _)| bells.remove(&door));
        Some(door)
    }

    /// Dropping the result waits for the thread, which needs the lock.
    fn end_keeper_if_idle(&mut self) -> Option<Background> {
        let (bells, thread) = self.keeper.take_if(|_| self.channels.is_empty())?;
        bells.interrupt();
        Some(thread)
    }
}

fn keep(bells: &Arc<Doorbells>) {
    let (mut next_tick, mut ticks) = (Instant::now() + TICK, 0_u32);
    loop {
        let rung = bells.wait(next_tick.saturating_duration_since(Instant::now()));
        let mut all = OPEN.lock();
        if !all.keeper.as_ref().is_some_and(|(current, _)| Arc::ptr_eq(current, bells)) {
            return;
        }
        let admit = |number| {
            let entry = all.channels.get(all.doors.get(number)?)?;
            let board = entry.board();
            entry.door.as_ref()?.1.admit(&board.home.file, board.gpu.as_ref().map(|pool| &pool.descriptor)).ok()
        };
        let has_failed = rung.iter().map(admit).filter(Option::is_none).count() != 0;
        if Instant::now() >= next_tick {
            (next_tick, ticks) = (Instant::now() + TICK, ticks.wrapping_add(1));
            all.channels.values_mut().for_each(|entry| entry.look_after(ticks.is_multiple_of(TICKS_PER_ROUND)));
            if ticks.is_multiple_of(TICKS_PER_ROUND) {
                background::exit_if_only_ours_are_left();
            }
        }
        drop(all);
        if has_failed {
            // The visitor is still queued, and its next call wakes another member.
            std::thread::sleep(TICK / 10);
        }
    }
}

impl Entry {
    fn board(&self) -> Arc<Board> {
        self.board.upgrade().expect("it has a lease")
    }

    fn look_after(&mut self, is_round: bool) {
        let board = &*self.board();
        let mut is_held_up = board.signals().room.is_awaited();
        for place in board.own_places.lock().iter().map(|&index| &board.places[index]) {
            let (want, is_worker) = (place.awaits.load(Relaxed), place.role.load(Relaxed) == Role::Worker as u32);
            // No death brings a subscriber or a server a sample.
            is_held_up |= want != 0 && (want != Want::Sample as u32 || is_worker);
            // Of the threads that share an end, the one that gets what it wants clears `awaits` for all.
            is_held_up |= place.answered.is_awaited() || (is_worker && board.signals().arrived.is_awaited());
            if is_round {
                // A server may have been stopped just before its own notification.
                place.answered.notify(Fenced::ByBoth);
            }
        }
        if is_held_up || is_round {
            board.sweep_if_due();
        }
        if is_round && board.check_sees_deaths().is_err() {
            board.signals().room.notify(Fenced::ByBoth);
        }
        if is_round {
            trim_if_due(board, &mut self.trimmers);
        }
    }
}
