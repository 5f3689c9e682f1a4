//! A condition in one word, which keeps no list of waiters. They sleep on an event that lies elsewhere, and only read
//! the word once they have given up their lock. So it may be freed as soon as they have been notified.

use super::event::Event;
use crate::os::atomic::Ordering::{Relaxed, SeqCst};
use crate::os::atomic::{AtomicU64, fence};

/// Odd: the stamp of those who wait for the next notification. Even: they have been notified. 0: and woken, too.
///
/// The waiters' lock orders a stamp before a change of their condition, and so before its notification.
#[repr(transparent)]
#[derive(Default)]
pub struct RawCondvar(AtomicU64);

impl RawCondvar {
    /// Returns the stamp to wait with. `fresh` is above 1, and is unlikely to be in this word again, even if that is reused.
    pub fn enter(&self, fresh: u64) -> u64 {
        let stamp = |word: u64| (word & 1 == 0).then_some(fresh | 1);
        self.0.fetch_update(Relaxed, Relaxed, stamp).err().unwrap_or(fresh | 1)
    }

    pub fn is_notified(&self, stamp: u64) -> bool {
        self.0.load(Relaxed) != stamp
    }

    /// Says whether the `sleepers`' event must be notified. A notifier who is stopped hides them from no later one.
    #[inline(always)]
    #[must_use]
    pub fn notify<'a>(&self, sleepers: impl Fn() -> &'a Event) -> bool {
        let next = |word: u64| match word {
            0 => None,
            _ if word & 1 != 0 => Some(word - 1),
            _ => {
                // Pairs with a sleeper's, between its ticket and its last look.
                fence(SeqCst);
                (!sleepers().is_awaited()).then_some(0)
            }
        };
        self.0.fetch_update(Relaxed, Relaxed, next).map_or_else(|word| word != 0, |word| word & 1 != 0)
    }
}
