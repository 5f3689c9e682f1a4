//! Who goes next on a ring that is short of room: a thread that has waited long, or queued messages.
//!
//! Without turns, small messages could take all room as it appears, and a queue that never empties would too.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use crate::segment::layout::Doorbell;

/// Failed attempts after which a thread has waited long.
const PATIENCE: u32 = 8;
/// The bits of `Fairness::claims`: some messages are queued; a thread has the turn.
const HAS_QUEUE: u32 = 1;
const TAKEN: u32 = 2;

#[derive(Default)]
pub struct Fairness {
    claims: AtomicU32,
    /// How many messages have ever joined the queue, and left it.
    queued: AtomicU64,
    unqueued: AtomicU64,
    /// The value that `queued` had when the thread that has the turn began its send. Those messages go before it.
    ahead_of_next: AtomicU64,
}

impl Fairness {
    #[inline(always)]
    pub fn is_free(&self) -> bool {
        self.claims.load(Relaxed) == 0
    }

    /// Under the queue's lock.
    pub fn queue(&self) {
        self.queued.fetch_add(1, Relaxed);
        self.claims.fetch_or(HAS_QUEUE, Relaxed);
    }

    /// Under the queue's lock, after the messages have been sent or dropped. The caller wakes the rank.
    pub fn unqueue(&self, count: u64) {
        if self.unqueued.fetch_add(count, Release) + count == self.queued.load(Relaxed) {
            self.claims.fetch_and(!HAS_QUEUE, Relaxed);
        }
    }

    /// A stale refusal is harmless: the thread with the turn sends queued messages as it waits.
    pub fn queue_may_go(&self) -> bool {
        self.claims.load(Relaxed) & TAKEN == 0 || self.unqueued.load(Relaxed) < self.ahead_of_next.load(Relaxed)
    }

    /// `doorbell` is this rank's.
    pub fn join<'a>(&'a self, doorbell: &'a Doorbell) -> Contender<'a> {
        Contender { fairness: self, doorbell, ahead: self.queued.load(Relaxed), attempts: 0, has_turn: false }
    }
}

/// A thread that is trying to send.
pub struct Contender<'a> {
    fairness: &'a Fairness,
    doorbell: &'a Doorbell,
    /// The value of `Fairness::queued` when this send began.
    ahead: u64,
    attempts: u32,
    has_turn: bool,
}

impl Contender<'_> {
    /// Called before each attempt.
    pub fn may_go(&mut self) -> bool {
        let fairness = self.fairness;
        if self.attempts < PATIENCE {
            self.attempts += 1;
        } else if !self.has_turn && fairness.claims.fetch_or(TAKEN, Relaxed) & TAKEN == 0 {
            fairness.ahead_of_next.store(self.ahead, Relaxed);
            self.has_turn = true;
        }
        if self.has_turn { fairness.unqueued.load(Acquire) >= self.ahead } else { fairness.is_free() }
    }
}

impl Drop for Contender<'_> {
    fn drop(&mut self) {
        if self.has_turn {
            self.fairness.claims.fetch_and(!TAKEN, Relaxed);
            self.doorbell.wake();
        }
    }
}
