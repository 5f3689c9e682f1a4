//! The samples in the order of their publishing: a ring of slots, each of which names a record.
//!
//! Publishing is one compare-and-swap on the first unused slot, so a sender that dies or is stopped leaves no hole. Every
//! sample from the floor on has a record of its own, and there are as many slots as records. So the ring is never full.

use super::format::{INDEX_BITS, INDEX_MASK, Record};
use super::record::{Claim, Phase, Token};
use crate::os::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::os::atomic::{AtomicU64, fence_after_update};

#[derive(Clone, Copy)]
pub struct Log<'a> {
    pub floor: &'a AtomicU64,
    /// `| lap, from 1: 42 | index: 22 |`. Their number is a power of two, and that of the records.
    pub slots: &'a [AtomicU64],
    pub records: &'a [Record],
}

/// What is at a position.
#[derive(Debug, PartialEq, Eq)]
pub enum Found {
    NotYet,
    Sample(usize),
    /// It has left the log.
    Gone,
}

impl Log<'_> {
    #[inline(always)]
    pub fn slot(&self, position: u64) -> &AtomicU64 {
        &self.slots[position as usize & (self.slots.len() - 1)]
    }

    #[inline(always)]
    fn lap(&self, position: u64) -> u64 {
        (position >> self.slots.len().trailing_zeros()).wrapping_add(1)
    }

    #[inline(always)]
    pub fn floor(&self) -> u64 {
        self.floor.load(Acquire)
    }

    /// Returns the floor, which another may have raised further.
    #[inline]
    pub fn raise_floor(&self, to: u64) -> u64 {
        match self.floor() {
            floor if floor >= to => floor,
            _ => self.floor.fetch_max(to, AcqRel).max(to),
        }
    }

    #[inline(always)]
    pub fn find(&self, position: u64) -> Found {
        // Pairs with `append`.
        let word = self.slot(position).load(Acquire);
        match (word >> INDEX_BITS).cmp(&self.lap(position)) {
            std::cmp::Ordering::Less => Found::NotYet,
            std::cmp::Ordering::Equal => Found::Sample(word as usize & (self.records.len() - 1)),
            std::cmp::Ordering::Greater => Found::Gone,
        }
    }

    /// The first unused position. It is `known` or later.
    #[inline(always)]
    pub fn tail(&self, known: u64) -> u64 {
        if self.find(known) == Found::NotYet { known } else { self.search_tail(known) }
    }

    /// Takes logarithmic time for what others have published meanwhile.
    fn search_tail(&self, mut used: u64) -> u64 {
        let (is_used, mut step) = (|position| self.find(position) != Found::NotYet, 1);
        while is_used(used + step) {
            (used, step) = (used + step, 2 * step);
        }
        while step > 1 {
            step /= 2;
            used += if is_used(used + step) { step } else { 0 };
        }
        used + 1
    }

    /// Publishes a record that the caller has taken, and returns its position. A notification can follow without a fence.
    ///
    /// `before` is a guess at what the slot holds. A right one spares fetching its line twice.
    #[inline(always)]
    pub fn append(&self, index: usize, mut position: u64, mut before: u64) -> u64 {
        let record = &self.records[index];
        // A late receiver may still try to claim this record at a position that it has had. So no guess may repeat one.
        if position <= record.position.load(Relaxed) {
            before = u64::MAX;
        }
        loop {
            let (slot, lap) = (self.slot(position), self.lap(position));
            if before >> INDEX_BITS >= lap {
                position = self.tail(position);
                before = self.slot(position).load(Acquire);
                continue;
            }
            record.position.store(position, Release);
            record.claim.store(Claim::open(position).0, Release);
            match slot.compare_exchange(before, lap << INDEX_BITS | index as u64 & INDEX_MASK, AcqRel, Acquire) {
                Ok(_) => break,
                Err(now) => before = now,
            }
        }
        fence_after_update();
        position
    }

    /// Looks at a position up to `looks` times, until it has been used.
    #[inline(always)]
    pub fn look_out(&self, position: u64, looks: u32) -> bool {
        let (slot, least) = (self.slot(position), self.lap(position) << INDEX_BITS);
        (0..=looks).any(|_| slot.load(Relaxed) >= least)
    }

    /// Whether a record's sample may be in the log. `floor` may be an earlier value. Its lender has let go, or is over.
    #[inline(always)]
    pub fn has(&self, index: usize, floor: u64) -> bool {
        let position = self.records[index].position.load(Acquire);
        position >= floor && self.find(position) == Found::Sample(index)
    }

    /// For a subscriber that has found `index` at `position`. It is then reading that sample, unless that has left the log.
    ///
    /// It sets its bit and reads the floor. A sender sees the floor past the sample and reads the bits. At least one of them
    /// sees the other's change.
    #[inline(always)]
    pub fn try_read(&self, position: u64, index: usize, place: usize) -> bool {
        self.records[index].start_reading(place);
        let is_there = self.floor() <= position;
        if !is_there {
            self.records[index].stop_reading(place);
        }
        is_there
    }

    /// Claims the first sample, where each goes to one receiver. A notification can follow without a fence.
    #[inline(always)]
    pub fn claim_first(&self, me: Token, prefetch: impl Fn(usize)) -> Option<(usize, Claim)> {
        loop {
            let position = self.floor();
            let open = Claim::open(position);
            let claimed = match self.find(position) {
                Found::NotYet => return None,
                Found::Sample(index) => {
                    prefetch(index);
                    let held = open.to(Phase::Held, me);
                    self.records[index].try_change_claim(open, held).then_some((index, held))
                }
                Found::Gone if self.floor() != position => continue,
                // Only damage brings it here.
                Found::Gone => return None,
            };
            // Losers do this too, since the winner may be stopped or dead.
            _ = self.floor.compare_exchange(position, position + 1, AcqRel, Relaxed);
            fence_after_update();
            if claimed.is_some() {
                return claimed;
            }
        }
    }
}
