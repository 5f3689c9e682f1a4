//! The way of a collective's data. Short data travels in its sender's slot. The rest streams through the sender's
//! chunks, each of which it reuses once every rank has read it.

use std::ops::Range;

use super::board::Board;
use crate::Result;
use crate::os::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::os::memory::Region;
use crate::segment::Segment;
use crate::segment::geometry::Span;
use crate::segment::layout::{CHUNK_BYTES, Slot};

const SLOT_BYTES: usize = 96;

/// How many chunks data of this length takes.
#[inline(always)]
pub fn count_for(len: usize) -> usize {
    if len <= SLOT_BYTES { 0 } else { len.div_ceil(CHUNK_BYTES) }
}

/// The bytes of such data that a chunk holds.
pub fn range_of(index: usize, len: usize) -> Range<usize> {
    index * CHUNK_BYTES..len.min((index + 1) * CHUNK_BYTES)
}

/// Every rank's chunks, and what this rank knows about its own.
pub struct Chunks {
    segment: Segment,
    all: Region,
    own: Box<[Chunk]>,
    written: u64,
}

#[derive(Clone, Default)]
struct Chunk {
    /// The collective that used it last, and how many chunks of that it ends.
    last_use: (u64, u64),
    /// The bytes that have memory behind them.
    reserved: usize,
}

impl Chunks {
    pub fn new(segment: &Segment) -> Self {
        let own = vec![Chunk::default(); segment.geometry.chunks.len / segment.members.len() / CHUNK_BYTES].into();
        Self { segment: segment.clone(), all: segment.region(segment.geometry.chunks), own, written: 0 }
    }

    /// Puts short data in a slot, or else the count of the first chunk that will hold it.
    #[inline(always)]
    pub fn fill_slot(&self, slot: &Slot, data: &[u8]) {
        if data.len() > SLOT_BYTES {
            return slot.data[0].store(self.written, Relaxed);
        }
        let (words, rest) = data.as_chunks();
        let last = (!rest.is_empty()).then(|| std::array::from_fn(|index| rest.get(index).copied().unwrap_or(0)));
        for (word, bytes) in slot.data.iter().zip(words.iter().copied().chain(last)) {
            word.store(u64::from_ne_bytes(bytes), Relaxed);
        }
    }

    /// What every rank must have read before `write`: a collective, and how many of its chunks.
    pub fn next_was_used_for(&self) -> (u64, u64) {
        self.own[self.written as usize % self.own.len()].last_use
    }

    /// Writes chunk `index` of collective `number`.
    pub fn write(&mut self, board: &Board, number: u64, index: usize, bytes: &[u8]) -> Result<()> {
        let (offset, place) = (self.offset_of(board.rank, self.written), self.written as usize % self.own.len());
        let (chunk, geometry) = (&mut self.own[place], &self.segment.geometry);
        if chunk.reserved < bytes.len() {
            self.segment.reserve(Span { offset: geometry.chunks.offset + offset, len: bytes.len() })?;
            chunk.reserved = bytes.len().next_multiple_of(geometry.shape.page_size);
        }
        self.all.write(offset, bytes);
        chunk.last_use = (number, index as u64 + 1);
        self.written += 1;
        // Pairs with `try_read`.
        board.progress[board.rank].written.store(self.written, Release);
        board.announce(None);
        Ok(())
    }

    /// Copies chunk `index` of the data that `source` has posted in `slot`, if it has been written.
    pub fn try_read(&self, board: &Board, source: usize, slot: &Slot, index: usize, into: &mut [u8]) -> bool {
        let count = slot.data[0].load(Relaxed).wrapping_add(index as u64);
        let is_written = board.progress[source].written.load(Acquire) > count;
        is_written.then(|| self.all.read(self.offset_of(source, count), into)).is_some()
    }

    fn offset_of(&self, rank: usize, count: u64) -> usize {
        (rank * self.own.len() + count as usize % self.own.len()) * CHUNK_BYTES
    }
}

/// For data that takes no chunks.
#[inline(always)]
pub fn read_slot(slot: &Slot, data: &mut [u8]) {
    let (words, rest) = data.as_chunks_mut();
    for (word, bytes) in slot.data.iter().zip(words.iter_mut()) {
        *bytes = word.load(Relaxed).to_ne_bytes();
    }
    if !rest.is_empty() {
        rest.copy_from_slice(&slot.data[words.len()].load(Relaxed).to_ne_bytes()[..rest.len()]);
    }
}
