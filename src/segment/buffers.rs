//! Who owns each shared buffer, so that it has one user at a time and a dead one's is freed.
//!
//! Each rank creates buffers in entries of its own. After that an entry changes hands only by a
//! compare-and-swap of its `holder` word.

use super::Segment;
use super::geometry::Span;
use super::layout::{BufferEntry, MAX_BUFFERS};
use crate::os::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::os::memory::Shared;
use crate::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Holder {
    Nobody,
    Rank(u16),
    /// The message that hands it over may not have been sent yet.
    Offered {
        from: u16,
        to: u16,
    },
    Sent {
        to: u16,
    },
}

/// One use of an entry. The generation keeps a stale message from claiming a later one.
#[derive(Clone, Copy)]
pub struct BufferId {
    pub creator: u16,
    pub index: u16,
    pub generation: u32,
}

pub struct Buffer {
    pub id: BufferId,
    pub entry: Shared<BufferEntry>,
}

impl Holder {
    fn pack(self, generation: u32) -> u64 {
        let (state, first, second) = match self {
            Self::Nobody => (0, 0, 0),
            Self::Rank(rank) => (1, rank, 0),
            Self::Offered { from, to } => (2, from, to),
            Self::Sent { to } => (3, to, 0),
        };
        u64::from(generation) << 32 | state << 24 | u64::from(second) << 12 | u64::from(first)
    }

    fn unpack(word: u64) -> (Self, u32) {
        let (first, second) = (word as u16 & 0xfff, (word >> 12) as u16 & 0xfff);
        let holder = match word >> 24 & 3 {
            0 => Self::Nobody,
            1 => Self::Rank(first),
            2 => Self::Offered { from: first, to: second },
            _ => Self::Sent { to: first },
        };
        (holder, (word >> 32) as u32)
    }
}

impl Buffer {
    /// Makes `next` the holder, if `is_expected` accepts the present one.
    pub fn pass(&self, is_expected: impl Fn(Holder) -> bool, next: Holder) -> bool {
        let change = |word: u64| {
            let (holder, generation) = Holder::unpack(word);
            (generation == self.id.generation && is_expected(holder)).then_some(next.pack(generation))
        };
        self.entry.holder.fetch_update(AcqRel, Acquire, change).is_ok()
    }

    /// Its place in the file, with room to grow.
    pub fn extent(&self) -> Span {
        Span { offset: self.entry.offset.load(Relaxed) as usize, len: self.entry.capacity.load(Relaxed) as usize }
    }

    /// Only the holder may.
    pub fn free(&self, segment: &Segment) {
        let Span { offset, len } = self.extent();
        if offset >= segment.geometry.len() {
            segment.file.discard(offset, len);
        }
        self.entry.holder.store(Holder::Nobody.pack(self.id.generation.wrapping_add(1)), Release);
    }
}

impl Segment {
    /// A new buffer of zeros, held by `rank`. One thread of a rank may call it at a time.
    pub fn create_buffer(&self, rank: usize, len: usize) -> Result<Buffer> {
        let free = || self.buffers_of(rank).filter(|(holder, _)| *holder == Holder::Nobody).map(|(_, buffer)| buffer);
        let buffer = match free().find(|buffer| buffer.extent().len >= len.max(1)).or_else(|| free().next()) {
            Some(buffer) => buffer,
            None => self.add_buffer_entry(rank)?,
        };
        // The entry comes before the memory, which is then freed if this process dies half way.
        buffer.pass(|_| true, Holder::Rank(rank as u16));
        self.fit(&buffer, len).inspect_err(|_| buffer.free(self)).map(|()| buffer)
    }

    fn fit(&self, buffer: &Buffer, len: usize) -> Result<()> {
        if buffer.extent().len < len.max(1) || buffer.extent().offset < self.geometry.len() {
            let extent = self.claim_ordinary(len)?;
            buffer.entry.capacity.store(0, Relaxed);
            buffer.entry.offset.store(extent.offset as u64, Release);
            buffer.entry.capacity.store(extent.len as u64, Release);
        }
        self.file.reserve(buffer.extent().offset, len.max(1).next_multiple_of(self.geometry.shape.page_size))
    }

    fn add_buffer_entry(&self, rank: usize) -> Result<Buffer> {
        let count = self.members[rank].buffers.load(Relaxed) as usize;
        Error::at_most("the number of shared buffers that one rank has created", count + 1, MAX_BUFFERS)?;
        self.reserve(self.geometry.buffer(rank, count))?;
        self.members[rank].buffers.store(count as u32 + 1, Release);
        let id = BufferId { creator: rank as u16, index: count as u16, generation: 0 };
        self.buffer(id).ok_or(Error::Damaged("a buffer's entry has vanished"))
    }

    pub fn buffer(&self, id: BufferId) -> Option<Buffer> {
        let (creator, index) = (usize::from(id.creator), usize::from(id.index));
        let count = (self.members.get(creator)?.buffers.load(Acquire) as usize).min(MAX_BUFFERS);
        (index < count).then(|| Buffer { id, entry: self.region(self.geometry.buffer(creator, index)).view(0) })
    }

    fn buffers_of(&self, creator: usize) -> impl Iterator<Item = (Holder, Buffer)> {
        (0..).map_while(move |index| {
            let mut buffer = self.buffer(BufferId { creator: creator as u16, index, generation: 0 })?;
            let holder;
            (holder, buffer.id.generation) = Holder::unpack(buffer.entry.holder.load(Acquire));
            Some((holder, buffer))
        })
    }

    /// Frees the buffers that nobody can use any more. `rank` holds each meanwhile, so that being
    /// stopped or killed half way harms nobody.
    pub fn free_lost_buffers(&self, rank: usize) {
        let member = |rank: u16| self.members.get(usize::from(rank));
        for (holder, buffer) in (0..self.members.len()).flat_map(|creator| self.buffers_of(creator)) {
            let is_lost = match holder {
                Holder::Nobody => false,
                Holder::Rank(rank) | Holder::Offered { from: rank, .. } => {
                    member(rank).is_some_and(|it| it.is_released())
                }
                Holder::Sent { to } => member(to).is_some_and(|it| it.is_gone()),
            };
            if is_lost && buffer.pass(|now| now == holder, Holder::Rank(rank as u16)) {
                buffer.free(self);
            }
        }
    }
}
