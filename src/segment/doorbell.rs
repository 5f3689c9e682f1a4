//! Getting a rank's attention: which rings it polls, and whether it sleeps.
//!
//! Both rest on the argument in `fences`.

use super::fences::fence_unless_spared;
use super::layout::{Doorbell, KINDS, Kind};
use crate::os::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::os::atomic::fence;

/// One of a rank's incoming rings, as a bit of its doorbell.
#[derive(Debug, Clone, Copy)]
pub struct Lane {
    word: usize,
    bit: u64,
}

impl Lane {
    pub fn new(sender: usize, kind: Kind) -> Self {
        Self { word: sender / 64 * KINDS.len() + kind as usize, bit: 1 << (sender % 64) }
    }
}

impl Doorbell {
    /// Tells the rank that a ring has a new record.
    #[inline(always)]
    pub fn ring(&self, lane: Lane) {
        fence_unless_spared(self); // Pairs with those in `unwatch` and `prepare_to_sleep`.
        if !self.is_watched(lane) || self.summary.load(Relaxed) & 1 << lane.word == 0 {
            self.watch(lane);
        } else {
            self.wake_after_fence();
        }
    }

    #[inline(always)]
    pub fn is_watched(&self, lane: Lane) -> bool {
        self.watched[lane.word].load(Relaxed) & lane.bit != 0
    }

    #[cold]
    pub fn watch(&self, lane: Lane) {
        self.watched[lane.word].fetch_or(lane.bit, Release);
        self.summary.fetch_or(1 << lane.word, Release);
        self.wake();
    }

    /// Stops polling a ring, unless it turns out to have a record after all.
    pub fn unwatch(&self, lane: Lane, has_record: impl FnOnce() -> bool) {
        let word = &self.watched[lane.word];
        if word.fetch_and(!lane.bit, Relaxed) == lane.bit {
            self.summary.fetch_and(!(1 << lane.word), Acquire);
        }
        fence(SeqCst); // Pairs with the one in `ring`.
        if has_record() {
            self.watch(lane);
        } else if word.load(Relaxed) != 0 && self.summary.load(Relaxed) & 1 << lane.word == 0 {
            self.summary.fetch_or(1 << lane.word, Release);
            self.wake();
        }
    }

    /// The senders whose rings of one kind are watched, in order.
    #[inline(always)]
    pub fn senders(&self, kind: Kind) -> Senders<'_> {
        const EVERY_THIRD_WORD: u64 = 0x2492_4924_9249;
        Senders {
            doorbell: self,
            words: self.summary.load(Acquire) & EVERY_THIRD_WORD << kind as usize,
            bits: 0,
            base: 0,
        }
    }

    /// Wakes the rank's sleeping threads. Call it after writing the news.
    #[inline(always)]
    pub fn wake(&self) {
        fence_unless_spared(self); // Pairs with the one in `prepare_to_sleep`.
        self.wake_after_fence();
    }

    #[inline(always)]
    pub fn wake_after_fence(&self) {
        self.bell.notify_after_fence();
    }

    /// As `wake`, for the news that a message of this rank's has been released.
    #[inline(always)]
    pub fn offer_room(&self) {
        fence_unless_spared(self); // Pairs with the one in `prepare_to_sleep`.
        self.bell.notify_of_minor_news_after_fence();
    }

    /// Asks to be woken by released messages. The caller tries once more before it sleeps.
    pub fn want_room(&self) {
        self.bell.want_minor_news();
    }
}

pub struct Senders<'a> {
    doorbell: &'a Doorbell,
    /// The words still to be read, the senders left in the current one, and its first sender.
    words: u64,
    bits: u64,
    base: usize,
}

impl Iterator for Senders<'_> {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        while self.bits == 0 {
            let word = pop_lowest(&mut self.words)?;
            self.bits = self.doorbell.watched[word].load(Acquire);
            self.base = word / KINDS.len() * 64;
        }
        Some(self.base + pop_lowest(&mut self.bits)?)
    }
}

#[inline(always)]
fn pop_lowest(bits: &mut u64) -> Option<usize> {
    let lowest = std::num::NonZero::new(*bits)?.trailing_zeros();
    *bits &= *bits - 1;
    Some(lowest as usize)
}
