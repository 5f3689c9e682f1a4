//! A lock that names its holder, so that it can be taken from one that has died.

use super::event::{Event, Fenced};
use crate::os::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::os::atomic::{AtomicU32, AtomicU64, compiler_fence, fence};

#[repr(C)]
#[derive(Default)]
pub struct RawMutex<Signal = Event> {
    /// The holding member's token, or 0.
    holder: AtomicU64,
    /// Its sleepers pay for the fence, so that unlocking is a plain store.
    pub unlocked: Signal,
    /// Nonzero from a holder's death until somebody has repaired the data.
    broken: AtomicU32,
}

/// A mark in place of the event, for a mutex whose memory may be freed as soon as it is unlocked. Waking writes to an
/// event, so this mutex's sleepers use one that lies elsewhere. The mark is 0, or else changes with each sleep.
#[repr(transparent)]
#[derive(Default)]
pub struct Awaited(AtomicU32);

impl RawMutex {
    #[inline(always)]
    pub fn unlock(&self, fenced: Fenced) {
        self.holder.store(0, Release);
        self.unlocked.notify(fenced);
    }
}

impl RawMutex<Awaited> {
    /// A sleeper calls it after taking its ticket, and before its `membarrier` and its last look.
    pub fn mark_awaited(&self) {
        // The release carries the ticket to `clear_mark`.
        _ = self.unlocked.0.fetch_update(Release, Relaxed, |mark| Some(mark.wrapping_add(1).max(1)));
        fence(SeqCst);
    }

    #[inline(always)]
    pub fn is_marked(&self) -> bool {
        self.unlocked.0.load(Relaxed) != 0
    }

    /// For the holder. The mark goes only once its sleepers have been woken, so that a waker who is stopped hides them
    /// from no later one.
    pub fn clear_mark(&self, sleepers: &Event) {
        let mark = self.unlocked.0.load(Acquire);
        if !sleepers.is_awaited() {
            _ = self.unlocked.0.compare_exchange(mark, 0, Relaxed, Relaxed);
        }
    }

    /// Unlocks, and says whether the sleepers' event must be notified. After unlocking it only reads.
    #[inline(always)]
    #[must_use]
    pub fn release(&self, fenced: Fenced) -> bool {
        // The second look may find that the memory has been reused.
        let was_marked = self.is_marked();
        self.holder.store(0, Release);
        compiler_fence(SeqCst);
        if fenced == Fenced::ByBoth {
            fence(SeqCst);
        }
        was_marked || self.is_marked()
    }
}

impl<Signal> RawMutex<Signal> {
    #[inline(always)]
    pub fn try_lock(&self, me: u64) -> bool {
        // Pairs with `unlock` and `release`.
        self.holder.compare_exchange(0, me, Acquire, Relaxed).is_ok()
    }

    /// Also takes it from a holder of whom `is_over` says that it will never run again.
    pub fn try_lock_or_inherit(&self, me: u64, is_over: impl FnOnce(u64) -> bool) -> bool {
        match self.holder.load(Relaxed) {
            0 => self.try_lock(me),
            holder => {
                let inherited = is_over(holder) && self.holder.compare_exchange(holder, me, Acquire, Relaxed).is_ok();
                // Dying just before this line leaves a dead holder again.
                if inherited {
                    self.set_broken(true);
                }
                inherited
            }
        }
    }

    /// The holder's token, or 0.
    #[inline(always)]
    pub fn holder(&self) -> u64 {
        // A reader that finds no holder must see the last one's writes.
        self.holder.load(Acquire)
    }

    /// Only the holder's answer is up to date.
    #[inline(always)]
    pub fn is_broken(&self) -> bool {
        self.broken.load(Relaxed) != 0
    }

    pub fn set_broken(&self, broken: bool) {
        self.broken.store(broken.into(), Relaxed);
    }
}
