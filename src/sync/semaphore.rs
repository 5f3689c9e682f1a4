//! A count in one word. Its sleepers use an event that lies elsewhere, so that whoever takes a unit may free the word.

use super::event::Event;
use crate::os::atomic::AtomicU64;
use crate::os::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

/// The greatest count.
pub const MOST: u32 = u32::MAX >> 1;
const ONE_SLEEP: u64 = 1 << 32;

/// `| mark: 32 | count: 32 |`. The mark is 0, or else changes with each sleep.
#[repr(transparent)]
#[derive(Default)]
pub struct RawSemaphore(AtomicU64);

impl RawSemaphore {
    pub fn count(&self) -> u32 {
        self.0.load(Relaxed) as u32
    }

    #[inline(always)]
    pub fn try_take(&self) -> bool {
        // Pairs with `give`.
        self.0.fetch_update(Acquire, Relaxed, |word| (word as u32 != 0).then(|| word - 1)).is_ok()
    }

    /// Says whether the `sleepers`' event must be notified. `None` if the count would pass `MOST`.
    ///
    /// The mark goes only once they have been woken, so that a waker who is stopped hides them from no later one.
    #[inline(always)]
    pub fn give<'a>(&self, units: u32, sleepers: impl Fn() -> &'a Event) -> Option<bool> {
        let add = |word: u64| {
            let mark = if word >= ONE_SLEEP && sleepers().is_awaited() { word & !(ONE_SLEEP - 1) } else { 0 };
            (word as u32).checked_add(units).filter(|&count| count <= MOST).map(|count| mark | u64::from(count))
        };
        // Meanwhile another may have cleared the mark, and a new sleeper set the same. So a cleared one counts too.
        self.0.fetch_update(AcqRel, Acquire, add).ok().map(|word| word >= ONE_SLEEP)
    }

    /// A sleeper calls it after taking its ticket, and before its last look.
    pub fn mark_awaited(&self) {
        let mark = |word: u64| word.checked_add(ONE_SLEEP).or(Some(word & (ONE_SLEEP - 1) | ONE_SLEEP));
        // The release carries the ticket to `give`.
        _ = self.0.fetch_update(Release, Relaxed, mark);
    }
}
