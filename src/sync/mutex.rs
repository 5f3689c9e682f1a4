//! A lock that names its holder, so that it can be taken from one that has died.

use super::event::{Event, Fenced};
use crate::os::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::os::atomic::{AtomicU32, AtomicU64};

#[repr(C)]
#[derive(Default)]
pub struct RawMutex {
    /// The holding member's token, or 0.
    holder: AtomicU64,
    /// Its sleepers pay for the fence, so that unlocking is a plain store.
    pub unlocked: Event,
    /// Nonzero from a holder's death until somebody has repaired the data.
    broken: AtomicU32,
}

impl RawMutex {
    #[inline(always)]
    pub fn try_lock(&self, me: u64) -> bool {
        // Pairs with `unlock`.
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

    #[inline(always)]
    pub fn unlock(&self, fenced: Fenced) {
        self.holder.store(0, Release);
        self.unlocked.notify(fenced);
    }

    /// The holder's token, or 0.
    pub fn holder(&self) -> u64 {
        self.holder.load(Relaxed)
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
