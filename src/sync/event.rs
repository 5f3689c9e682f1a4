//! A word on which any number of processes sleep until something changes.
//!
//! A notification wakes every sleeper. Waking only one would strand the others if that one were
//! killed or stopped. A sleeper that dies leaves only a flag, which the next notification clears.

use std::time::Duration;

use crate::os::atomic::Ordering::{Relaxed, SeqCst};
use crate::os::atomic::{AtomicU32, compiler_fence, fence};
use crate::os::{futex, thread};

const ASLEEP: u32 = 1;
/// Counts sleeps, so that a thread cannot mistake a later `ASLEEP` for its own.
const EPOCH: u32 = 2;

/// Who pays for the fence that keeps a wake-up from being lost.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fenced {
    ByBoth,
    /// With `membarrier`, which takes microseconds, so that the notifier needs none.
    BySleeper,
}

#[repr(transparent)]
#[derive(Default)]
pub struct Event(AtomicU32);

/// The right to sleep until the next notification.
pub struct Ticket(u32);

impl Event {
    /// Call it after making the change.
    #[inline(always)]
    pub fn notify(&self, fenced: Fenced) {
        // Pairs with `prepare_to_sleep`.
        compiler_fence(SeqCst);
        if fenced == Fenced::ByBoth {
            fence(SeqCst);
        }
        if self.0.load(Relaxed) & ASLEEP != 0 {
            futex::clear_and_wake_all(&self.0, ASLEEP);
        }
    }

    /// The caller must look for the change once more after this, and only then `sleep`.
    pub fn prepare_to_sleep(&self, fenced: Fenced) -> Ticket {
        let announce = |old: u32| if old & ASLEEP == 0 { old.wrapping_add(EPOCH) | ASLEEP } else { old };
        let (Ok(old) | Err(old)) = self.0.fetch_update(Relaxed, Relaxed, |old| Some(announce(old)));
        fence(SeqCst);
        if fenced == Fenced::BySleeper {
            thread::fence_processes();
        }
        Ticket(announce(old))
    }

    pub fn sleep(&self, ticket: Ticket, timeout: Option<Duration>) {
        futex::wait(&self.0, ticket.0, timeout);
    }
}
