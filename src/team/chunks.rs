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
/// From there on, the processor's own prefetcher follows a writer.
const TAKEN_AHEAD: usize = 1024;

/// How many chunks data of this length takes.
#[inline(always)]
pub fn count_for(len: usize) -> usize {
    if len <= SLOT_BYTES { 0 } else { len.div_ceil(CHUNK_BYTES) }
}

/// The bytes of such data that a chunk holds.
pub fn range_of(index: usize, len: usize) -> Range<usize> {
    index * CHUNK_BYTES..len.min((index + 1) * CHUNK_BYTES)
}

/// How many chunks a collective goes round.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lap {
    /// All of them, so that a writer can run far ahead and its lines have left the readers' caches when it returns.
    Long,
    /// A quarter of the level 2 cache. Where every rank both writes and reads, that leaves its own data in there.
    Short,
}

/// Every rank's chunks, and what this rank knows about its own. A chunk is named by its place in its writer's count.
pub struct Chunks {
    segment: Segment,
    all: Region,
    /// Where `all` starts in the file.
    offset: usize,
    rank: usize,
    own: Box<[Chunk]>,
    /// How many of them this rank's collective goes round. All ranks that make the same call choose the same.
    lap: usize,
    short_lap: usize,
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
        let (lap, rank) = (all.len() / board.size() / CHUNK_BYTES, board.rank);
        let short_lap = (segment.geometry.working_set / 16 / CHUNK_BYTES).max(2 * board.size()).min(lap);
        let (segment, own) = (segment.clone(), vec![Chunk::default(); lap].into());
        Self { segment, all, offset, rank, own, lap, short_lap, taken: 0, first_unposted: 0 }
    }

    #[inline(always)]
    pub fn choose(&mut self, lap: Lap) {
        self.lap = if lap == Lap::Short { self.short_lap } else { self.own.len() };
    }

    pub fn lap(&self) -> usize {
        self.lap
    }

    /// Says in a slot where its data starts, and how much of it has been written already.
    pub fn refer_to(&mut self, slot: &Slot) {
        slot.data[0].store(self.first_unposted, Relaxed);
        slot.data[1].store(self.taken - self.first_unposted, Relaxed);
        self.first_unposted = self.taken;
    }

    /// Starts taking the first lines of the next chunk from their last readers, for data like the last.
    #[inline]
    pub fn prepare_for_next(&self, len: usize) {
        let next = self.offset_of(self.rank, self.taken);
        (next..next + len.min(TAKEN_AHEAD)).step_by(64).for_each(|line| self.all.prefetch_for_writing(line));
    }

    /// What every rank must have read before the next `count` are taken: a collective, and how far.
    pub fn next_were_used_for(&self, count: usize) -> (u64, u64) {
        let next = (0..count).map(|index| self.own[(self.taken as usize + index) % self.lap].last_use);
        next.max().unwrap_or_default()
    }

    /// Takes the next chunk, with memory for `len` bytes, until every rank has read as far as `last_use`.
    pub fn take(&mut self, len: usize, last_use: (u64, u64)) -> Result<u64> {
        let (offset, place) = (self.offset_of(self.rank, self.taken), self.taken as usize % self.lap);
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
    #[inline]
    pub fn bytes(&self, source: usize, chunk: u64, range: Range<usize>) -> &[u8] {
        assert!(range.end <= CHUNK_BYTES);
        // SAFETY: its writer leaves it alone until this rank says that it has read it. That takes the `TeamGuard`,
        // which is borrowed for as long as the bytes.
        unsafe { self.all.bytes(self.offset_of(source, chunk) + range.start, range.len()) }
    }

    /// The data in a slot that another rank has posted for this rank's collective. It is aligned to 32.
    #[inline(always)]
    pub fn in_slot<'a>(&'a self, slot: &'a Slot) -> &'a [u8; SLOT_BYTES] {
        const { assert!(size_of::<Slot>() - std::mem::offset_of!(Slot, data) == SLOT_BYTES) };
        // SAFETY: as for `bytes`.
        unsafe { &*slot.data.as_ptr().cast() }
    }

    #[inline(always)]
    fn offset_of(&self, rank: usize, chunk: u64) -> usize {
        (rank * self.own.len() + chunk as usize % self.lap) * CHUNK_BYTES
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
