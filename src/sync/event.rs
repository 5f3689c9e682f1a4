//! A word on which any number of processes sleep until something changes.
//!
//! The notifier makes its change, fences, and reads `ASLEEP`. The sleeper sets `ASLEEP`, fences, and looks for the
//! change. At least one of them sees the other's write.
//!
//! A notification wakes every sleeper. Waking only one would strand the others if that one were
//! killed or stopped. A sleeper that dies leaves only `ASLEEP`, which the next notification clears.

use std::time::Duration;

use crate::os::atomic::Ordering::{Relaxed, SeqCst};
use crate::os::atomic::{AtomicU32, compiler_fence, fence};
use crate::os::futex;

pub const ASLEEP: u32 = 1;
/// In a [`Bell`]: the sleepers want minor news too.
const WANTS_MINOR: u32 = 2;

/// Who pays for the fence that keeps a wake-up from being lost.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fenced {
    ByBoth,
    /// With `membarrier`, which takes microseconds, so that the notifier needs none.
    BySleeper,
}

/// The lowest `FLAG_BITS` are flags. The rest count sleeps, so that a thread cannot mistake a later `ASLEEP` for its own.
#[repr(transparent)]
#[derive(Default)]
pub struct Event<const FLAG_BITS: u32 = 1>(AtomicU32);

/// An event that also has minor news, which wakes sleepers only if one has asked for it.
pub type Bell = Event<2>;

/// The right to sleep until the next notification.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Ticket(u32);

impl Ticket {
    /// What the event's word holds until then.
    pub fn value(self) -> u32 {
        self.0
    }
}

impl<const FLAG_BITS: u32> Event<FLAG_BITS> {
    const ONE_SLEEP: u32 = 1 << FLAG_BITS;

    /// Call it after making the change.
    #[inline(always)]
    pub fn notify(&self, fenced: Fenced) {
        // Pairs with `prepare_to_sleep`.
        compiler_fence(SeqCst);
        if fenced == Fenced::ByBoth {
            fence(SeqCst);
        }
        self.notify_after_fence();
    }

    /// As `notify`, for a caller that has seen to the fence.
    #[inline(always)]
    pub fn notify_after_fence(&self) {
        self.wake_if(ASLEEP);
    }

    #[inline(always)]
    fn wake_if(&self, flags: u32) {
        if self.0.load(Relaxed) & flags == flags {
            futex::clear_and_wake_all(&self.0, Self::ONE_SLEEP - 1);
        }
    }

    /// The caller must look for the change once more after this, and only then `sleep`.
    pub fn prepare_to_sleep(&self) -> Ticket {
        let announce = |old: u32| if old & ASLEEP == 0 { old.wrapping_add(Self::ONE_SLEEP) | ASLEEP } else { old };
        let (Ok(old) | Err(old)) = self.0.fetch_update(Relaxed, Relaxed, |old| Some(announce(old)));
        fence(SeqCst);
        Ticket(announce(old))
    }

    /// Whether anybody has prepared to sleep since the last notification.
    pub fn is_awaited(&self) -> bool {
        self.0.load(Relaxed) & ASLEEP != 0
    }

    /// For sleeping on several events at once.
    pub fn word(&self) -> &AtomicU32 {
        &self.0
    }

    pub fn sleep(&self, ticket: Ticket, timeout: Option<Duration>) {
        futex::wait(&self.0, ticket.0, timeout);
    }
}

impl Bell {
    /// As `sleep`, but a notification of `other` ends it too.
    pub fn sleep_beside(&self, ticket: Ticket, other: &Event, its_ticket: Ticket, timeout: Option<Duration>) {
        futex::wait_on_both([(&self.0, ticket.0), (&other.0, its_ticket.0)], timeout);
    }

    /// Asks for minor news, until the next wake-up. Asking voids all tickets, so the caller looks once more before it
    /// sleeps. Another thread may be sleeping on the caller's ticket already, and is woken.
    pub fn want_minor_news(&self) {
        if self.0.load(Relaxed) & WANTS_MINOR == 0 && self.0.fetch_or(WANTS_MINOR, Relaxed) & ASLEEP != 0 {
            futex::wake_all(&self.0);
        }
    }

    #[inline(always)]
    pub fn notify_of_minor_news_after_fence(&self) {
        self.wake_if(ASLEEP | WANTS_MINOR);
    }
}
