//! What a wait does before it sleeps: it spins, and then yields, for as long as each pays.
//!
//! A yield hands a busy neighbour a whole time slice, and no wake-up ends that early. A spin is wasted while the
//! awaited process is not running. So each thread remembers how its last yields and spins went.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// About what a sleep and a wake-up would cost.
pub const SPIN_NANOS: u32 = 3000;
/// Yielding bridges the gaps of a busy peer. With a message every 10 ms, it costs 0.5% of a core.
const YIELD_NANOS: u32 = 50_000;
/// With more ranks than cores one yield outlasts `YIELD_NANOS`, and a few beat a sleep.
const LEAST_YIELDS: u32 = 4;
/// Waiting processes pass the core on within microseconds. A time slice is at least 0.7 ms.
const SLOW_YIELD: Duration = Duration::from_micros(500);
/// What each process of the same job on the same processor may add to that, as it does its part and yields in turn.
const COMPANION_TURN: Duration = Duration::from_micros(200);
/// After each slow yield in a row, yields are shunned for this many times as long. One hiccup costs little then.
const SHUN_GROWTH: u32 = 4;
const LONGEST_SHUN: Duration = Duration::from_secs(2);
/// A thread whose spins fail beside busy neighbours tries one in this many waits.
const WAITS_PER_TRIAL: u32 = 16;
/// After a switch of processes, reading the clock misses in the TLB on several pages, which makes a crowded barrier a
/// fifth slower. So after this many quick yields in a row, only one wait in `WAITS_PER_TRIAL` times its first.
const TRUSTED_YIELDS: u64 = 64;

thread_local! {
    /// When the last slow yield ended, and for how long yields are shunned from then.
    static SHUNNED: Cell<Option<(Instant, Duration)>> = const { Cell::new(None) };
    /// The waits that are to go without spinning.
    static SPINLESS_WAITS: Cell<u32> = const { Cell::new(0) };
    /// The first yields of waits since the last slow yield.
    static QUICK_YIELDS: Cell<u64> = const { Cell::new(0) };
}

/// How far a wait has gone towards sleeping since it last had work.
#[derive(Default)]
pub struct Backoff {
    spun_nanos: u32,
    /// `u32::MAX` once yielding is over.
    yields: u32,
    yielded_nanos: u32,
}

impl Backoff {
    /// Whether the wait has not begun to spin.
    #[inline(always)]
    pub fn is_fresh(&self) -> bool {
        self.spun_nanos == 0
    }

    #[inline(always)]
    pub fn may_spin(&self) -> bool {
        self.spun_nanos < SPIN_NANOS && self.yields == 0 && spinning_pays()
    }

    #[inline(always)]
    pub fn count_spin(&mut self, nanos: u32) {
        self.spun_nanos += nanos;
    }

    /// Whether the wait is about to sleep without having yielded.
    pub fn skips_yields(&self) -> bool {
        self.yields == 0 && SHUNNED.get().is_some_and(|(since, time)| since.elapsed() < time)
    }

    /// Yields, unless it is time to sleep. `companions` are the others that are known to wait on this processor.
    #[inline(always)]
    pub fn try_yield(&mut self, companions: u32) -> bool {
        if self.yields != 0 || companions == 0 || !may_go_untimed(QUICK_YIELDS.get()) {
            return self.try_timed_yield(companions);
        }
        QUICK_YIELDS.set(QUICK_YIELDS.get() + 1);
        self.yields = 1;
        std::thread::yield_now();
        true
    }

    fn try_timed_yield(&mut self, companions: u32) -> bool {
        if self.yields == u32::MAX || (self.yields >= LEAST_YIELDS && self.yielded_nanos >= YIELD_NANOS) {
            return false;
        }
        let (start, shunned) = (Instant::now(), SHUNNED.get());
        let is_shunned = shunned.is_some_and(|(since, time)| start - since < time);
        if self.yields == 0 {
            let left = SPINLESS_WAITS.get().checked_sub(1).unwrap_or(WAITS_PER_TRIAL);
            SPINLESS_WAITS.set(if is_shunned { left } else { 0 });
        }
        if is_shunned {
            self.yields = u32::MAX;
            return false;
        }
        std::thread::yield_now();
        let took = start.elapsed();
        if took < SLOW_YIELD + companions * COMPANION_TURN {
            QUICK_YIELDS.set(QUICK_YIELDS.get() + u64::from(self.yields == 0));
            (self.yields, self.yielded_nanos) = (self.yields + 1, self.yielded_nanos + took.as_nanos() as u32);
        } else {
            SHUNNED.set(Some((start + took, time_to_shun(shunned, start, took))));
            QUICK_YIELDS.set(0);
            self.yields = u32::MAX;
        }
        true
    }
}

/// False for a thread that has busy neighbours, and whose last spin failed.
#[inline(always)]
pub fn spinning_pays() -> bool {
    SPINLESS_WAITS.get() == 0
}

#[inline(always)]
fn may_go_untimed(quick_yields: u64) -> bool {
    quick_yields >= TRUSTED_YIELDS && !quick_yields.is_multiple_of(WAITS_PER_TRIAL.into())
}

/// For a slow yield that began at `start`. It is one of a row if it came soon after the `last` shunning was over.
fn time_to_shun(last: Option<(Instant, Duration)>, start: Instant, took: Duration) -> Duration {
    let before = last.filter(|&(since, time)| start - since < time + 2 * took).map_or(Duration::ZERO, |(_, time)| time);
    // A stopped process's yield lasts for as long as the stop, which says nothing about its neighbours.
    (before.max(took.min(8 * SLOW_YIELD)) * SHUN_GROWTH).min(LONGEST_SHUN)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn yields_are_shunned_for_longer_only_while_they_stay_slow() {
        let (start, millis) = (Instant::now(), Duration::from_millis);
        assert_eq!(time_to_shun(None, start, millis(3)), millis(12));
        assert_eq!(time_to_shun(None, start, millis(60_000)), millis(16));
        let after = |time, gap| time_to_shun(Some((start, millis(time))), start + millis(time + gap), millis(3));
        assert_eq!([after(12, 1), after(48, 1), after(1000, 1)], [millis(48), millis(192), LONGEST_SHUN]);
        assert_eq!(after(1000, 50), millis(12));
    }

    #[test]
    fn all_yields_are_timed_until_many_were_quick_and_then_some() {
        let timed = Vec::from_iter((0..100).filter(|&quick_yields| !may_go_untimed(quick_yields)));
        assert_eq!(timed, Vec::from_iter((0..=64).chain([80, 96])));
    }

    #[test]
    fn a_thread_that_shuns_yields_sleeps_at_once_and_seldom_spins() {
        SHUNNED.set(Some((Instant::now(), Duration::MAX)));
        let wait = |_: &u32| {
            let mut backoff = Backoff::default();
            let spins = backoff.may_spin();
            assert!(!backoff.try_yield(0) && !backoff.may_spin() && !backoff.try_yield(0));
            spins
        };
        assert_eq!(Vec::from_iter((0..40).filter(wait)), [0, 17, 34]);
    }
}
