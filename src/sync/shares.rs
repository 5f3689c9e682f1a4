//! The readers of a lock, each by name, so that a dead one's share can be taken away.
//!
//! A reader adds its share, fences, and looks for a writer. A writer takes the mutex, fences, and looks for shares. At
//! least one of them sees the other, and then the reader gives way.

use crate::os::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::os::atomic::{AtomicU64, fence_after_update};

/// These bits are 0 in every token. In a slot they count the member's shares.
const COUNT: u64 = 63 * ONE;
const ONE: u64 = 1 << 10;

/// Each slot is 0, or a member's token with a count.
#[repr(transparent)]
pub struct Shares<const SLOTS: usize>([AtomicU64; SLOTS]);

impl<const SLOTS: usize> Default for Shares<SLOTS> {
    fn default() -> Self {
        Self(std::array::from_fn(|_| 0.into()))
    }
}

impl<const SLOTS: usize> Shares<SLOTS> {
    /// The slot, unless there is no room. Like the next two, it ends with a fence.
    #[inline(always)]
    pub fn try_add(&self, me: u64) -> Option<usize> {
        let add = |word: u64| match word {
            0 => Some(me + ONE),
            _ => (word & !COUNT == me && word & COUNT != COUNT).then(|| word + ONE),
        };
        Self::order(me).find(|&slot| self.change(slot, add))
    }

    /// False if the member has none here. A member's shares are all alike, and all its threads search in one order, so
    /// none misses the one that is left for it.
    #[inline(always)]
    pub fn try_remove(&self, me: u64) -> bool {
        Self::order(me).any(|slot| self.try_remove_at(slot, me))
    }

    /// A reader that gives way must try its own slot first. If it took another thread's share in place of its own, that
    /// one would have moved, maybe to where the writer has looked already.
    #[inline(always)]
    pub fn try_remove_at(&self, slot: usize, me: u64) -> bool {
        self.change(slot, |word| match word ^ me {
            ONE => Some(0),
            count => (count & !COUNT == 0 && count != 0).then(|| word - ONE),
        })
    }

    /// Members start at different slots, so that most find theirs at once.
    #[inline(always)]
    fn order(me: u64) -> impl Iterator<Item = usize> {
        let first = me as u16 as usize % SLOTS;
        (first..SLOTS).chain(0..first)
    }

    #[inline(always)]
    fn change(&self, slot: usize, change: impl Fn(u64) -> Option<u64>) -> bool {
        // The release pairs with `living`.
        self.0[slot].fetch_update(AcqRel, Relaxed, change).inspect(|_| fence_after_update()).is_ok()
    }

    /// The token of some reader. It first takes away the shares of those for whom `is_over` holds.
    #[inline(always)]
    pub fn living(&self, is_over: impl Fn(u64) -> bool) -> Option<u64> {
        let mut found = None;
        for slot in &self.0 {
            match slot.load(Acquire) {
                0 => {}
                // If that fails, the slot is still the dead member's, or else that of a reader who comes after the caller.
                word if is_over(word & !COUNT) => _ = slot.compare_exchange(word, 0, Release, Relaxed),
                word => found = Some(word & !COUNT),
            }
        }
        found
    }
}
