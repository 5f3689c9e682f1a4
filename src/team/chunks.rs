//! The way of a collective's data. Short data travels in its sender's slot. The rest streams through the sender's
//! chunks, each of which it reuses once every rank has read it.
#![allow(unsafe_code)]

use std::ops::Range;

use super::board::Board;
use crate::Result;
use crate::os::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::os::memory::Region;
use crate::segment::Segment;
use crate::segment::geometry::Span;
use crate::segment::layout::{CHUNK_BYTES, Slot};

pub const SLOT_BYTES: usize = 96;

/// How many chunks data of this length takes.
#[inline(always)]
pub fn count_for(len: usize) -> usize {
    if len <= SLOT_BYTES { 0 } else { len.div_ceil(CHUNK_BYTES) }
}

/// The bytes of such data that a chunk holds.
pub fn range_of(index: usize, len: usize) -> Range<usize> {
    index * CHUNK_BYTES..len.min((index + 1) * CHUNK_BYTES)
}

/// Every rank's chunks, and what this rank knows about its own. A chunk is named by its place in its writer's count.
pub struct Chunks {
    segment: Segment,
    all: Region,
    /// Where `all` starts in the file.
    offset: usize,
    rank: usize,
    own: Box<[Chunk]>,
    taken: u64,
    /// The first that has been taken since the last post.
    first_unposted: u64,
}

#[derive(Clone, Default)]
struct Chunk {
    /// The collective that used it last, and how far every rank has read in that when it is free.
    last_use: (u64, u64),
    /// The bytes that have memory behind them.
    reserved: usize,
}

impl Chunks {
    pub fn new(segment: &Segment, all: Region, offset: usize, board: &Board) -> Self {
        let own = vec![Chunk::default(); all.len() / board.size() / CHUNK_BYTES].into();
        Self { segment: segment.clone(), all, offset, rank: board.rank, own, taken: 0, first_unposted: 0 }
    }

    pub fn per_rank(&self) -> usize {
        self.own.len()
    }

    /// Says in a slot where its data starts, and how much of it has been written already.
    pub fn refer_to(&mut self, slot: &Slot) {
        slot.data[0].store(self.first_unposted, Relaxed);
        slot.data[1].store(self.taken - self.first_unposted, Relaxed);
        self.first_unposted = self.taken;
    }

    /// What every rank must have read before the next `count` are taken: a collective, and how far.
    pub fn next_were_used_for(&self, count: usize) -> (u64, u64) {
        self.own[(self.taken as usize + count - 1) % self.own.len()].last_use
    }

    /// Takes the next chunk, with memory for `len` bytes, until every rank has read as far as `last_use`.
    pub fn take(&mut self, len: usize, last_use: (u64, u64)) -> Result<u64> {
        let (offset, place) = (self.offset_of(self.rank, self.taken), self.taken as usize % self.own.len());
        let chunk = &mut self.own[place];
        if chunk.reserved < len {
            self.segment.reserve(Span { offset: self.offset + offset, len })?;
            chunk.reserved = len.next_multiple_of(self.segment.geometry.shape.page_size);
        }
        chunk.last_use = last_use;
        self.taken += 1;
        Ok(self.taken - 1)
    }

    /// Writes to a part of a chunk of this rank's that no other reads yet.
    pub fn write(&self, chunk: u64, offset: usize, bytes: &[u8]) {
        self.all.write(self.offset_of(self.rank, chunk) + offset, bytes);
    }

    /// Shows all that have been taken, after their collective has been posted.
    pub fn publish(&mut self, board: &Board) {
        self.first_unposted = self.taken;
        // Pairs with `find`.
        board.progress[board.rank].written.store(self.taken, Release);
        board.announce(None);
    }

    /// Part of a chunk that `find` has given.
    pub fn bytes(&self, source: usize, chunk: u64, range: Range<usize>) -> &[u8] {
        assert!(range.end <= CHUNK_BYTES);
        // SAFETY: its writer leaves it alone until this rank says that it has read it. That takes the `TeamGuard`,
        // which is borrowed for as long as the bytes.
        unsafe { self.all.bytes(self.offset_of(source, chunk) + range.start, range.len()) }
    }

    fn offset_of(&self, rank: usize, chunk: u64) -> usize {
        (rank * self.own.len() + chunk as usize % self.own.len()) * CHUNK_BYTES
    }
}

/// Chunk `index` of the data that has been posted in `slot`.
#[inline]
pub fn nth(slot: &Slot, index: usize) -> u64 {
    slot.data[0].load(Relaxed).wrapping_add(index as u64)
}

/// As `nth`, if `source` has written it.
#[inline]
pub fn find(board: &Board, source: usize, slot: &Slot, index: usize) -> Option<u64> {
    let came_with_post = (index as u64) < slot.data[1].load(Relaxed);
    Some(nth(slot, index)).filter(|&chunk| came_with_post || board.progress[source].written.load(Acquire) > chunk)
}

/// For data that takes no chunks.
#[inline(always)]
pub fn fill_slot(slot: &Slot, data: &[u8]) {
    let (words, rest) = data.as_chunks();
    let last = (!rest.is_empty()).then(|| std::array::from_fn(|index| rest.get(index).copied().unwrap_or(0)));
    for (word, bytes) in slot.data.iter().zip(words.iter().copied().chain(last)) {
        word.store(u64::from_ne_bytes(bytes), Relaxed);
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
