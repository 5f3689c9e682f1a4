//! A queue of variable-length records, from one process to another.
//!
//! ```text
//! record   | header | body, padded to 16 |         a long body starts on the next cache line
//! header   | length: 20 | 1 | gap follows: 1 | 0: 10 | label: 31 | released early: 1 |      from the lowest bit
//! label    | tag: 16 | arguments: 5 | paged: 1 |
//! body     | payload, padded to 4 | arguments |     or, if paged,   | first page: u32 | length: u32 | arguments |
//! ```
//!
//! A header that is not zero is the ready mark, so a small message costs one line transfer. Before it
//! fills a record, the producer clears the stale word after it. A record never wraps: a header of
//! length `WRAP` ends the lap early. The ring is never quite full, so two equal positions mean empty.
#![allow(unsafe_code)]

use crate::os::atomic::AtomicU64;
use crate::os::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::os::cpu::{pause, unlikely};
use crate::os::memory::{Region, Shared};
use crate::segment::layout::{MAX_ARGS, RingControl};

const HEADER: usize = 8;
const WRAP: usize = 0xf_ffff;
const READY: u64 = 1 << 20;
const GAP_FOLLOWS: u64 = 1 << 21;
const RELEASED_EARLY: u64 = 1 << 63;
/// From this length on, copying aligned lines gains more than the padding costs.
pub const LONG_BODY: usize = 256;
/// A reader's hardware prefetcher runs on past the end of a record, but not this far.
const GAP: usize = 3 << 10;
/// A ring with less room than this spends none on gaps.
const ROOM_FOR_GAPS: usize = 32 << 10;

const PAGED: u32 = 1 << 21;

/// The body's stand-in for a payload that lies in the sender's pages: its first page and its length.
pub type PageReference = [u32; 2];

/// What a header says about its body.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Label(u32);

impl Label {
    /// `tag` is the layer above's.
    #[inline(always)]
    pub fn new(tag: u16, args: usize, paged: bool) -> Self {
        Self(u32::from(tag) | (args as u32) << 16 | if paged { PAGED } else { 0 })
    }

    #[inline(always)]
    fn in_header(header: u64) -> Self {
        Self((header >> 32) as u32)
    }

    #[inline(always)]
    pub fn tag(self) -> u16 {
        self.0 as u16
    }

    #[inline(always)]
    pub fn args(self) -> usize {
        (self.0 >> 16) as usize & 31
    }

    #[inline(always)]
    pub fn is_paged(self) -> bool {
        self.0 & PAGED != 0
    }

    /// Whether it is not paged and its number of arguments is valid, in one comparison.
    #[inline(always)]
    pub fn is_simple(self) -> bool {
        self.0 < (MAX_ARGS as u32 + 1) << 16
    }

    /// The record's length leaves out the payload's padding, so that it gives the exact size.
    #[inline(always)]
    pub fn record_len(args: usize, payload: usize) -> usize {
        payload + 4 * args
    }

    /// Where in the body the arguments start.
    #[inline(always)]
    pub fn args_offset(payload: usize) -> usize {
        (payload + 3) & !3
    }
}

/// Where a record lies, as offsets in the ring.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Record {
    pub start: usize,
    pub body: usize,
    pub len: usize,
    pub end: usize,
    pub has_gap: bool,
}

impl Record {
    #[inline(always)]
    fn new(start: usize, len: usize) -> Self {
        if len < LONG_BODY {
            return Self { start, body: start + HEADER, len, end: (start + HEADER + len + 15) & !15, has_gap: false };
        }
        // A branch keeps the choice off the path from one header to the next.
        unlikely();
        let body = (start + HEADER + 63) & !63;
        Self { start, body, len, end: (body + len + 63) & !63, has_gap: false }
    }

    /// Only a long record can have one.
    #[inline(always)]
    fn with_gap(self, wanted: bool) -> Self {
        if self.len >= LONG_BODY && wanted { Self { end: self.end + GAP, has_gap: true, ..self } } else { self }
    }

    #[inline(always)]
    fn from_header(start: usize, header: u64) -> Self {
        Self::new(start, header as usize & WRAP).with_gap(header & GAP_FOLLOWS != 0)
    }

    #[inline(always)]
    fn header(&self, label: Label) -> u64 {
        self.len as u64 | READY | if self.has_gap { GAP_FOLLOWS } else { 0 } | u64::from(label.0) << 32
    }
}

/// The longest body that an empty ring of this size always has room for.
pub fn longest_body(ring_len: usize) -> usize {
    (ring_len / 4).clamp(80, 16 << 10)
}

fn word(records: &Region, offset: usize) -> &AtomicU64 {
    records.atomic(offset)
}

pub struct Producer {
    control: Shared<RingControl>,
    records: Region,
    /// The bytes of `records` that are in use.
    lap: usize,
    next: usize,
    /// Records may end before this offset. It lags the consumer, and is refreshed only when reached.
    limit: usize,
    /// Where the consumer was at the last look.
    released: usize,
    sent: u64,
}

impl Producer {
    pub fn new(control: Shared<RingControl>, records: Region, lap: usize) -> Self {
        assert!((16..=records.len()).contains(&lap) && (lap | records.len()).is_multiple_of(16));
        Self { control, records, lap, next: 0, limit: lap, released: 0, sent: 0 }
    }

    #[inline(always)]
    pub fn records(&self) -> &Region {
        &self.records
    }

    /// Makes this lap and all later ones longer. The consumer needs no notice, since it wraps where it is told.
    pub fn use_all_records(&mut self) {
        self.lap = self.records.len();
    }

    pub fn is_at_lap_end(&self, len: usize) -> bool {
        Record::new(self.next, len).end >= self.lap
    }

    /// Whether a body fits, without a look at the consumer.
    #[inline(always)]
    pub fn has_known_room(&self, len: usize) -> bool {
        Record::new(self.next, len).end < self.limit
    }

    /// Whether a body would take only a small part of the ring, and leave half of it free.
    pub fn has_room_to_spare(&mut self, len: usize) -> bool {
        let (next, lap) = (self.next, self.lap);
        let is_enough = |released: usize| next + if released <= next { 0 } else { lap } - released + len <= lap / 2;
        len <= lap / 16 && (is_enough(self.released) || is_enough(self.look_at_consumer()))
    }

    fn look_at_consumer(&mut self) -> usize {
        // Pairs with `Consumer::release_to`: the consumer has finished reading what we will overwrite.
        self.released = (self.control.receiver.released.load(Acquire) as usize).min(self.lap);
        self.released
    }

    /// Looks at the consumer, and starts a new lap if need be. Returns whether a body fits then.
    pub fn make_room(&mut self, len: usize) -> bool {
        let released = self.look_at_consumer();
        let same_lap = released <= self.next;
        self.limit = if same_lap { self.lap } else { released };
        if self.has_known_room(len) {
            // Right behind the consumer, each look would gain one record and cost it a line.
            if !same_lap && self.limit - self.next < self.lap / 16 {
                pause(400);
            }
            return true;
        }
        if !same_lap || Record::new(0, len).end >= released {
            return false;
        }
        word(&self.records, 0).store(0, Relaxed);
        word(&self.records, self.next).store(READY | WRAP as u64, Release);
        (self.next, self.limit) = (0, released);
        true
    }

    /// Where the next record goes, if it has known room. A gap keeps the one after it out of the consumer's cache.
    #[inline(always)]
    pub fn place(&self, len: usize, wants_gap: bool) -> Option<Record> {
        let record = Record::new(self.next, len).with_gap(wants_gap && self.next + len + ROOM_FOR_GAPS < self.limit);
        (record.end < self.limit).then_some(record)
    }

    /// Clears the stale word after a record. It comes first, so that the stores to the line that the consumer polls
    /// come back to back.
    ///
    /// # Safety
    /// `place` has given the record since the last `publish` or `make_room`.
    #[inline(always)]
    pub unsafe fn clear_after(&mut self, record: Record) {
        // SAFETY: the end is a multiple of 16 below `limit`, which is inside the ring.
        unsafe { self.records.word_unchecked(record.end) }.store(0, Relaxed);
    }

    /// Shows a record to the consumer. Returns the count so far.
    ///
    /// # Safety
    /// As for `clear_after`, which has been called.
    #[inline(always)]
    pub unsafe fn publish(&mut self, record: Record, label: Label) -> u64 {
        // Pairs with `Consumer::header`.
        // SAFETY: a record starts at 0, or at the end of another.
        unsafe { self.records.word_unchecked(record.start) }.store(record.header(label), Release);
        let sent = self.sent + 1;
        (self.next, self.sent) = (record.end, sent);
        self.control.sender.messages.store(sent, Relaxed);
        sent
    }
}

/// A header that no producer would write.
#[derive(Debug)]
pub struct Damaged;

pub struct Consumer {
    control: Shared<RingControl>,
    records: Region,
    /// Records between `released` and `next` have been taken, and some are still in use.
    /// Both are multiples of 16 inside the ring.
    released: usize,
    next: usize,
    released_count: u64,
    taken_count: u64,
}

impl Consumer {
    pub fn new(control: Shared<RingControl>, records: Region) -> Self {
        assert!(records.len() >= 16 && records.len().is_multiple_of(16));
        Self { control, records, released: 0, next: 0, released_count: 0, taken_count: 0 }
    }

    #[inline(always)]
    pub fn position(&self) -> usize {
        self.next
    }

    #[inline(always)]
    fn header(&self) -> u64 {
        // Pairs with `Producer::publish`.
        // SAFETY: `next` is only ever 0, or the end of a record that a peek has checked.
        unsafe { self.records.word_unchecked(self.next) }.load(Acquire)
    }

    #[inline(always)]
    pub fn has_record(&self) -> bool {
        self.header() != 0
    }

    /// Looks up to this many times, as fast as can be. Returns the next record once there is one, unchecked.
    #[inline(always)]
    pub fn look_out(&self, looks: u32) -> Option<Record> {
        let header = (0..looks).map(|_| self.header()).find(|&header| header != 0)?;
        Some(Record::new(self.next, header as usize & WRAP))
    }

    /// As `peek`, in fewer steps, but only for a short record that is not paged and has fewer than 16 arguments.
    #[inline(always)]
    pub fn peek_short(&self) -> Option<(Record, Label)> {
        const LENGTH_AND_LABEL: u64 = (LONG_BODY as u64 - 1) | ((1 << 20) - 1) << 32;
        let header = self.header();
        let record = Record::new(self.next, header as usize % LONG_BODY);
        let label = Label::in_header(header & LENGTH_AND_LABEL);
        (header & !LENGTH_AND_LABEL == READY && record.end < self.records.len()).then_some((record, label))
    }

    /// The next record and its label, without taking it. Steps over the end of a lap, but does not
    /// release it: other threads may still be looking at it.
    #[inline(always)]
    pub fn peek(&mut self) -> Result<Option<(Record, Label)>, Damaged> {
        loop {
            let header = self.header();
            if header == 0 {
                return Ok(None);
            }
            let record = Record::from_header(self.next, header);
            if record.len != WRAP && record.end < self.records.len() {
                return Ok(Some((record, Label::in_header(header))));
            }
            self.wrap(record.len)?;
        }
    }

    #[cold]
    fn wrap(&mut self, len: usize) -> Result<(), Damaged> {
        if len != WRAP || self.next == 0 {
            return Err(Damaged);
        }
        self.next = 0;
        Ok(())
    }

    /// Moves past a record. Its bytes stay until it is released.
    ///
    /// # Safety
    /// This consumer's last peek gave the record.
    #[inline(always)]
    pub unsafe fn take(&mut self, record: Record) {
        self.next = record.end;
        self.taken_count += 1;
    }

    /// How many records are taken and not released.
    #[inline(always)]
    pub fn held(&self) -> u64 {
        self.taken_count - self.released_count
    }

    /// Gives the room of all taken records back. Returns the count so far.
    #[inline(always)]
    pub fn release_all(&mut self) -> u64 {
        self.release_to(self.next, self.taken_count)
    }

    /// Gives the room of the taken record at `start` back, in any order. Returns the count so far.
    #[inline(always)]
    pub fn release(&mut self, start: usize) -> u64 {
        if self.held() == 1 {
            return self.release_all();
        }
        word(&self.records, start).fetch_or(RELEASED_EARLY, Relaxed);
        self.release_marked()
    }

    /// Releases the end of a lap that `peek` has stepped over, if all before it is released. Returns whether it did.
    #[inline(always)]
    pub fn release_lap_end(&mut self) -> bool {
        let before = self.released;
        if before > self.next {
            self.release_marked();
        }
        self.released != before
    }

    #[inline(always)]
    fn release_to(&mut self, position: usize, count: u64) -> u64 {
        (self.released, self.released_count) = (position, count);
        let shared = &self.control.receiver;
        // Pairs with `Producer::make_room`.
        shared.released.store(position as u64, Release);
        shared.messages.store(count, Release);
        count
    }

    /// Roughly how many records are published and not released.
    pub fn backlog(&self) -> u64 {
        self.control.sender.messages.load(Relaxed).saturating_sub(self.released_count)
    }

    #[cold]
    fn release_marked(&mut self) -> u64 {
        let (mut position, mut count) = (self.released, self.released_count);
        while position != self.next {
            let header = word(&self.records, position).load(Relaxed);
            let (record, on_last_lap) = (Record::from_header(position, header), position < self.next);
            // The bounds matter only if the header has been damaged since it was read.
            let bound = if on_last_lap { self.next + 1 } else { self.records.len() };
            position = match record.len {
                WRAP if !on_last_lap => 0,
                _ if header & RELEASED_EARLY != 0 && record.end < bound && count < self.taken_count => {
                    count += 1;
                    record.end
                }
                _ => break,
            };
        }
        self.release_to(position, count)
    }
}
