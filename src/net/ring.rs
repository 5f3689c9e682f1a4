//! A queue of variable-length records, from one process to another.
//!
//! ```text
//! record   | header | body, padded to 16 |         a long body starts on the next cache line
//! header   | lap: 16 | length: 16 | label: 31 | released early: 1 |      from the lowest bit
//! ```
//!
//! A header that bears the current lap is the ready mark, so a small message costs one line
//! transfer. Before it fills a record, the producer overwrites the stale word after it, which
//! might bear that lap by chance. A record never wraps: a header of length `WRAP` ends the lap early.
#![allow(unsafe_code)]

use crate::os::atomic::AtomicU64;
use crate::os::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::os::memory::{Region, Shared};
use crate::segment::layout::RingControl;

const HEADER: usize = 8;
const WRAP: usize = 0xffff;
const RELEASED_EARLY: u64 = 1 << 63;
/// From this length on, copying aligned lines gains more than the padding costs.
pub const LONG_BODY: usize = 256;

/// The lap in the upper half, the offset in the lower. Laps wrap around harmlessly.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Position(pub u64);

impl Position {
    #[inline(always)]
    pub fn offset(self) -> usize {
        self.0 as u32 as usize
    }

    #[inline(always)]
    fn lap(self) -> u32 {
        (self.0 >> 32) as u32
    }

    /// Never 0 on the first lap, when all memory is.
    #[inline(always)]
    fn mark(self) -> u16 {
        !self.lap() as u16
    }

    fn next_lap(self) -> Self {
        Self(u64::from(self.lap().wrapping_add(1)) << 32)
    }

    /// Whether a consumer here has something to read. Needs no lock.
    #[inline(always)]
    pub fn is_ready(self, records: &Region) -> bool {
        word(records, self.offset()).load(Relaxed) as u16 == self.mark()
    }

    /// The label of what `is_ready` has found. Without a lock it may be stale, and at a lap's end it is 0.
    #[inline(always)]
    pub fn label(self, records: &Region) -> u32 {
        (word(records, self.offset()).load(Relaxed) >> 32) as u32
    }

    /// The record here and its label. Steps over the end of a lap.
    #[inline(always)]
    pub fn peek(&mut self, records: &Region) -> Result<Option<(Record, u32)>, Damaged> {
        loop {
            // Pairs with `Producer::publish`.
            let header = word(records, self.offset()).load(Acquire);
            if header as u16 != self.mark() {
                return Ok(None);
            }
            let record = Record::new(*self, (header >> 16) as u16 as usize);
            if record.len != WRAP && record.end < records.len() {
                return Ok(Some((record, (header >> 32) as u32)));
            }
            unlikely();
            if record.len != WRAP || self.offset() == 0 {
                return Err(Damaged);
            }
            *self = self.next_lap();
        }
    }
}

#[inline(always)]
fn word(records: &Region, offset: usize) -> &AtomicU64 {
    records.atomic(offset)
}

#[cold]
#[inline]
pub fn unlikely() {}

/// Where a record lies.
#[derive(Debug, Clone, Copy)]
pub struct Record {
    pub start: Position,
    /// The body's offset in the ring and its length.
    pub body: usize,
    pub len: usize,
    end: usize,
}

impl Record {
    #[inline(always)]
    fn new(start: Position, len: usize) -> Self {
        let after_header = start.offset() + HEADER;
        if len < LONG_BODY {
            return Self { start, body: after_header, len, end: (after_header + len + 15) & !15 };
        }
        // A branch keeps the choice off the path from one header to the next.
        unlikely();
        let body = (after_header + 63) & !63;
        Self { start, body, len, end: (body + len + 63) & !63 }
    }

    #[inline(always)]
    pub fn next(&self) -> Position {
        Position(self.start.0.wrapping_add((self.end - self.start.offset()) as u64))
    }
}

/// The longest body that an empty ring of this size always has room for.
pub fn longest_body(ring_len: usize) -> usize {
    (ring_len / 4).clamp(80, 16 << 10)
}

pub struct Producer {
    control: Shared<RingControl>,
    records: Region,
    next: Position,
    /// Records may end before this offset. It lags the consumer, and is refreshed only when reached.
    limit: usize,
    sent: u64,
}

impl Producer {
    pub fn new(control: Shared<RingControl>, records: Region) -> Self {
        assert!(records.len() >= 16 && records.len().is_multiple_of(16));
        Self { control, limit: records.len(), records, next: Position::default(), sent: 0 }
    }

    #[inline(always)]
    pub fn records(&self) -> &Region {
        &self.records
    }

    #[inline(always)]
    pub fn has_room(&mut self, len: usize) -> bool {
        Record::new(self.next, len).end < self.limit || self.make_room(len)
    }

    /// Finds room for a body. Nothing is visible until `publish`, and claiming again starts over.
    #[inline(always)]
    pub fn claim(&mut self, len: usize) -> Option<Record> {
        let mut record = Record::new(self.next, len);
        if record.end >= self.limit {
            self.make_room(len).then_some(())?;
            record = Record::new(self.next, len);
        }
        // First, so that the stores to the line that the consumer polls come back to back.
        // SAFETY: the end is a multiple of 16 below `limit`, which is inside the ring.
        unsafe { self.records.word_unchecked(record.end) }.store(u64::from(!record.start.mark()), Relaxed);
        Some(record)
    }

    #[cold]
    fn make_room(&mut self, len: usize) -> bool {
        // Pairs with `Consumer::release`: the consumer has finished reading what we will overwrite.
        let released = Position(self.control.receiver.released.load(Acquire));
        let same_lap = released.lap() == self.next.lap();
        let released_offset = released.offset().min(self.records.len());
        self.limit = if same_lap { self.records.len() } else { released_offset };
        if Record::new(self.next, len).end < self.limit {
            // Right behind the consumer, each look would gain one record and cost it a line.
            if !same_lap && self.limit - self.next.offset() < self.records.len() / 16 {
                (0..16).for_each(|_| std::hint::spin_loop());
            }
            return true;
        }
        let wrapped = Record::new(self.next.next_lap(), len);
        if !same_lap || wrapped.end >= released_offset {
            return false;
        }
        // Offset 0 holds a header of the lap now ending, so it cannot look ready.
        word(&self.records, self.next.offset()).store(header(self.next, WRAP, 0), Release);
        (self.next, self.limit) = (wrapped.start, released_offset);
        true
    }

    /// Shows the latest claim to the consumer. `label` is below 2^31. Returns the count so far.
    #[inline(always)]
    pub fn publish(&mut self, record: Record, label: u32) -> u64 {
        // Pairs with `Position::peek`.
        // SAFETY: `next` is only ever 0, or the end of a claim.
        unsafe { self.records.word_unchecked(self.next.offset()) }.store(header(self.next, record.len, label), Release);
        self.next = record.next();
        let sent = self.sent + 1;
        self.sent = sent;
        self.control.sender.messages.store(sent, Relaxed);
        sent
    }
}

#[inline(always)]
fn header(start: Position, len: usize, label: u32) -> u64 {
    u64::from(start.mark()) | (len as u64) << 16 | u64::from(label) << 32
}

/// A header that no producer would write.
#[derive(Debug)]
pub struct Damaged;

pub struct Consumer {
    control: Shared<RingControl>,
    records: Region,
    /// Records between `released` and `next` have been taken, and some are still in use.
    released: Position,
    next: Position,
    last_taken: Position,
    released_count: u64,
}

impl Consumer {
    pub fn new(control: Shared<RingControl>, records: Region) -> Self {
        let start = Position::default();
        Self { control, records, released: start, next: start, last_taken: start, released_count: 0 }
    }

    #[inline(always)]
    pub fn position(&self) -> Position {
        self.next
    }

    /// The next record and its label, without taking it.
    #[inline(always)]
    pub fn peek(&mut self) -> Result<Option<(Record, u32)>, Damaged> {
        let before = self.next;
        let found = self.next.peek(&self.records)?;
        if self.next != before {
            self.release_marked();
        }
        Ok(found)
    }

    /// Moves past the record that `peek` gave. Its bytes stay until it is released.
    #[inline(always)]
    pub fn take(&mut self, record: Record) {
        (self.last_taken, self.next) = (record.start, record.next());
    }

    /// Takes and releases the `count` records before `position`, for a caller that peeks by itself.
    /// Returns the count so far.
    #[inline(always)]
    pub fn skip_to(&mut self, position: Position, count: usize) -> u64 {
        (self.released, self.next) = (position, position);
        // Pairs with `Producer::make_room`.
        self.control.receiver.released.store(position.0, Release);
        self.count_released(count)
    }

    /// Gives the room of the taken record at `start` back, in any order. Returns the count so far.
    #[inline(always)]
    pub fn release(&mut self, start: Position) -> u64 {
        if start == self.released && start == self.last_taken {
            return self.skip_to(self.next, 1);
        }
        word(&self.records, start.offset()).fetch_or(RELEASED_EARLY, Relaxed);
        self.release_marked()
    }

    #[inline(always)]
    fn count_released(&mut self, count: usize) -> u64 {
        let total = self.released_count + count as u64;
        self.released_count = total;
        self.control.receiver.messages.store(total, Release);
        total
    }

    /// Roughly how many records are published and not released.
    pub fn backlog(&self) -> u64 {
        self.control.sender.messages.load(Relaxed).saturating_sub(self.released_count)
    }

    #[cold]
    fn release_marked(&mut self) -> u64 {
        let mut count = 0;
        while self.released != self.next {
            let header = word(&self.records, self.released.offset()).load(Relaxed);
            let record = Record::new(self.released, (header >> 16) as u16 as usize);
            let on_last_lap = self.released.lap() == self.next.lap();
            // The bounds matter only if the header has been damaged since it was read.
            let bound = if on_last_lap { self.next.offset() + 1 } else { self.records.len() };
            self.released = match record.len {
                WRAP if !on_last_lap => self.released.next_lap(),
                _ if header & RELEASED_EARLY != 0 && record.end < bound => {
                    count += 1;
                    record.next()
                }
                _ => break,
            };
        }
        self.control.receiver.released.store(self.released.0, Release);
        self.count_released(count)
    }
}
