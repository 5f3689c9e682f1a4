//! Getting a rank's attention: which rings it polls, and whether it sleeps.
//!
//! Both rest on one argument. One side publishes news, fences, then reads the flag; the other
//! changes the flag, fences, then looks for news. At least one of them sees the other's write.

use std::time::Duration;

use super::layout::{Doorbell, KINDS, Kind};
use crate::os::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::os::atomic::{AtomicU32, compiler_fence, fence};
use crate::os::futex;

/// Some thread of the rank sleeps, or is about to.
const ASLEEP: u32 = 1;
/// A send has found no room, so released messages are news too.
const WANTS_ROOM: u32 = 2;
/// Counts sleeps, so that a thread cannot mistake a later `ASLEEP` for its own.
const EPOCH: u32 = 4;
/// Spells of being relaxed have odd numbers.
pub const NEVER_HEARD: u32 = 2;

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

/// The right to sleep until the next wake-up.
pub struct Ticket(u32);

impl Doorbell {
    /// Stands between writing news for this rank and reading its flags.
    #[inline(always)]
    pub fn fence(&self) {
        compiler_fence(SeqCst);
        if self.relaxed.load(Acquire) == 0 {
            fence(SeqCst);
        }
    }

    /// Whether a sender may leave out `ring`. Nothing that it checks can change within one spell of being
    /// relaxed, so once in each is enough. `heard_in` is the sender's memory of that.
    #[inline(always)]
    pub fn has_heard(&self, heard_in: &AtomicU32) -> bool {
        compiler_fence(SeqCst);
        self.relaxed.load(Acquire) == heard_in.load(Acquire)
    }

    #[inline(always)]
    pub fn ring_unless_heard(&self, lane: Lane, heard_in: &AtomicU32) {
        if !self.has_heard(heard_in) {
            let spell = self.relaxed.load(Acquire);
            self.ring(lane);
            heard_in.store(if spell == 0 { NEVER_HEARD } else { spell }, Release);
        }
    }

    /// Tells the rank that a ring has a new record.
    #[inline(always)]
    pub fn ring(&self, lane: Lane) {
        self.fence(); // Pairs with those in `unwatch` and `prepare_to_sleep`.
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

    /// Those of `senders` that are below 64, in fewer steps.
    #[inline(always)]
    pub fn first_senders(&self, kind: Kind) -> impl Iterator<Item = usize> {
        let mut bits = self.watched[kind as usize].load(Acquire);
        std::iter::from_fn(move || pop_lowest(&mut bits))
    }

    /// Wakes the rank's sleeping threads. Call it after writing the news.
    #[inline(always)]
    pub fn wake(&self) {
        self.fence(); // Pairs with the one in `prepare_to_sleep`.
        self.wake_after_fence();
    }

    #[inline(always)]
    pub fn wake_after_fence(&self) {
        self.wake_if(ASLEEP);
    }

    /// As `wake`, for the news that a message of this rank's has been released.
    #[inline(always)]
    pub fn offer_room(&self) {
        self.fence(); // Pairs with the one in `prepare_to_sleep`.
        self.wake_if(ASLEEP | WANTS_ROOM);
    }

    #[inline(always)]
    fn wake_if(&self, flags: u32) {
        if self.sleep.load(Relaxed) & flags == flags {
            futex::clear_and_wake_all(&self.sleep, ASLEEP | WANTS_ROOM);
        }
    }

    /// Asks to be woken by released messages. Setting the flag voids all tickets, so the caller
    /// tries once more before it sleeps. An event loop's ticket may already be slept on, by its watcher.
    pub fn want_room(&self) {
        if self.sleep.load(Relaxed) & WANTS_ROOM == 0 && self.sleep.fetch_or(WANTS_ROOM, Relaxed) & ASLEEP != 0 {
            futex::wake_all(&self.sleep);
        }
    }

    /// The caller must look for news once more after this, and only then `sleep`.
    pub fn prepare_to_sleep(&self) -> Ticket {
        let announce = |old: u32| if old & ASLEEP == 0 { old.wrapping_add(EPOCH) | ASLEEP } else { old };
        let (Ok(old) | Err(old)) = self.sleep.fetch_update(Relaxed, Relaxed, |old| Some(announce(old)));
        fence(SeqCst); // Pairs with every waker's.
        Ticket(announce(old))
    }

    pub fn sleep(&self, ticket: Ticket, timeout: Option<Duration>) {
        futex::wait(&self.sleep, ticket.0, timeout);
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
