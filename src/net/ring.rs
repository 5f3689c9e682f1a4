//! A queue of variable-length records, from one process to another.
//!
//! ```text
//! record   | header | body, padded to 16 |         a long body starts on the next cache line
//! header   | lap: 16 | length: 16 | label: 31 | released early: 1 |      from the lowest bit
//! ```
//!
//! A header that bears the current lap is the ready mark, so a small message costs one line
//! transfer. Before it publishes a record, the producer makes sure that the stale word after it
//! does not bear that lap. A record never wraps: a header of length `WRAP` ends the lap early.

use crate::os::atomic::AtomicU64;
use crate::os::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::os::memory::{Region, Shared};
use crate::segment::layout::RingControl;

const HEADER: usize = 8;
const WRAP: usize = 0xffff;
const RELEASED_EARLY: u64 = 1 << 63;
/// From this length on, copying aligned lines gains more than the padding costs.
const LONG_BODY: usize = 256;

/// The lap in the upper half, the offset in the lower. Laps wrap around harmlessly.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Position(pub u64);

impl Position {
    #[inline(always)]
    fn offset(self) -> usize {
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

    #[inline(always)]
    fn at(self, offset: usize) -> Self {
        Self(self.0 & !0xffff_ffff | offset as u64)
    }

    fn next_lap(self) -> Self {
        Self(self.at(0).0.wrapping_add(1 << 32))
    }

    /// Whether a consumer here has something to read. Needs no lock.
    #[inline(always)]
    pub fn is_ready(self, records: &Region) -> bool {
        word(records, self.offset()).load(Relaxed) as u16 == self.mark()
    }
}

#[inline(always)]
fn word(records: &Region, offset: usize) -> &AtomicU64 {
    records.atomic(offset)
}

/// Where a record lies.
#[derive(Debug, Clone, Copy)]
pub struct Record {
    start: Position,
    /// The body's offset in the ring and its length.
    pub body: usize,
    pub len: usize,
    end: usize,
}

impl Record {
    #[inline(always)]
    fn new(start: Position, len: usize) -> Self {
        let after_header = start.offset() + HEADER;
        let (body, align) = if len < LONG_BODY { (after_header, 16) } else { (after_header.next_multiple_of(64), 64) };
        Self { start, body, len, end: (body + len + align - 1) & !(align - 1) }
    }

    #[inline(always)]
    pub fn next(&self) -> Position {
        self.start.at(self.end)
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
        Self { control, limit: records.len(), records, next: Position::default(), sent: 0 }
    }

    #[inline(always)]
    pub fn records(&self) -> &Region {
        &self.records
    }

    /// Finds room for a body. Nothing is visible until `publish`, and claiming again starts over.
    #[inline(always)]
    pub fn claim(&mut self, len: usize) -> Option<Record> {
        let record = Record::new(self.next, len);
        if record.end < self.limit { Some(record) } else { self.claim_past_limit(len) }
    }

    #[cold]
    fn claim_past_limit(&mut self, len: usize) -> Option<Record> {
        // Pairs with `Consumer::release`: the consumer has finished reading what we will overwrite.
        let released = Position(self.control.receiver.released.load(Acquire));
        let same_lap = released.lap() == self.next.lap();
        let released_offset = released.offset().min(self.records.len());
        self.limit = if same_lap { self.records.len() } else { released_offset };
        let here = Record::new(self.next, len);
        if here.end < self.limit {
            return Some(here);
        }
        let wrapped = Record::new(self.next.next_lap(), len);
        if !same_lap || wrapped.end >= released_offset {
            return None;
        }
        // Offset 0 holds a header of the lap now ending, so it cannot look ready.
        word(&self.records, self.next.offset()).store(header(self.next, WRAP, 0), Release);
        (self.next, self.limit) = (wrapped.start, released_offset);
        Some(wrapped)
    }

    /// Shows the latest claim to the consumer. `label` is below 2^31.
    #[inline(always)]
    pub fn publish(&mut self, record: Record, label: u32) {
        if record.next().is_ready(&self.records) {
            word(&self.records, record.end).store(u64::from(!record.start.mark()), Relaxed);
        }
        // Pairs with `Consumer::peek`.
        word(&self.records, record.start.offset()).store(header(record.start, record.len, label), Release);
        self.next = record.next();
        self.sent += 1;
        self.control.sender.messages.store(self.sent, Relaxed);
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
    released_count: u64,
}

impl Consumer {
    pub fn new(control: Shared<RingControl>, records: Region) -> Self {
        Self { control, records, released: Position::default(), next: Position::default(), released_count: 0 }
    }

    #[inline(always)]
    pub fn position(&self) -> Position {
        self.next
    }

    /// The next record and its label, without taking it.
    #[inline(always)]
    pub fn peek(&mut self) -> Result<Option<(Record, u32)>, Damaged> {
        loop {
            // Pairs with `Producer::publish`.
            let header = word(&self.records, self.next.offset()).load(Acquire);
            if header as u16 != self.next.mark() {
                return Ok(None);
            }
            let record = Record::new(self.next, (header >> 16) as u16 as usize);
            if record.end < self.records.len() && record.len != WRAP {
                return Ok(Some((record, (header >> 32) as u32)));
            }
            self.follow_wrap(record)?;
        }
    }

    #[cold]
    fn follow_wrap(&mut self, record: Record) -> Result<(), Damaged> {
        if record.len != WRAP || self.next.offset() == 0 {
            return Err(Damaged);
        }
        self.next = self.next.next_lap();
        self.release_marked();
        Ok(())
    }

    /// Moves past the record that `peek` gave. Its bytes stay until it is released.
    #[inline(always)]
    pub fn take(&mut self, record: Record) {
        self.next = record.next();
    }

    /// Gives a taken record's room back, in any order.
    #[inline(always)]
    pub fn release(&mut self, record: Record) {
        self.released_count += 1;
        if record.start == self.released && record.next() == self.next {
            self.released = self.next;
            // Pairs with `Producer::claim_past_limit`.
            self.control.receiver.released.store(self.released.0, Release);
        } else {
            word(&self.records, record.start.offset()).fetch_or(RELEASED_EARLY, Relaxed);
            self.release_marked();
        }
        self.control.receiver.messages.store(self.released_count, Release);
    }

    #[cold]
    fn release_marked(&mut self) {
        while self.released != self.next {
            let header = word(&self.records, self.released.offset()).load(Relaxed);
            let record = Record::new(self.released, (header >> 16) as u16 as usize);
            let on_last_lap = self.released.lap() == self.next.lap();
            // The bounds matter only if the header has been damaged since it was read.
            let bound = if on_last_lap { self.next.offset() + 1 } else { self.records.len() };
            self.released = match record.len {
                WRAP if !on_last_lap => self.released.next_lap(),
                _ if header & RELEASED_EARLY != 0 && record.end < bound => record.next(),
                _ => break,
            };
        }
        self.control.receiver.released.store(self.released.0, Release);
    }
}
