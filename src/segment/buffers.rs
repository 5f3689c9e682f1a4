//! Who owns each shared buffer, so that it has one user at a time and a dead one's is freed.
//!
//! Each rank creates buffers in entries of its own. After that an entry changes hands only by a
//! compare-and-swap of its `holder` word.
//!
//! Fresh pages cost several times a copy. So when an entry is used for the same size twice in a row, its pages stay as a
//! *spare* for the next time. The creator's keeper frees one that has gone unused for a second or two.

use super::Segment;
use super::extent::{check_len, undo_claim};
use super::geometry::Span;
use super::layout::{BufferEntry, MAX_BUFFERS};
use crate::os::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use crate::os::atomic::fence;
use crate::os::limits;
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
    Spare {
        is_old: bool,
    },
}

/// In `BufferEntry::history`.
const RECURS: u64 = 1;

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
            Self::Spare { is_old } => (4, is_old.into(), 0),
        };
        u64::from(generation) << 32 | state << 24 | u64::from(second) << 12 | u64::from(first)
    }

    fn unpack(word: u64) -> (Self, u32) {
        let (first, second) = (word as u16 & 0xfff, (word >> 12) as u16 & 0xfff);
        let holder = match word >> 24 & 7 {
            0 => Self::Nobody,
            1 => Self::Rank(first),
            2 => Self::Offered { from: first, to: second },
            3 => Self::Sent { to: first },
            _ => Self::Spare { is_old: first != 0 },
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

    /// Its place in the file.
    pub fn extent(&self) -> Span {
        self.entry.plot.span()
    }

    /// Only the holder, `rank`, may.
    pub fn free(&self, segment: &Segment, rank: usize) {
        let is_creator_gone = || segment.members[usize::from(self.id.creator)].is_gone();
        if self.entry.history.load(Relaxed) & RECURS == 0 || is_creator_gone() {
            return self.erase(segment);
        }
        self.end_use(Holder::Spare { is_old: false });
        fence(SeqCst); // A keeper sees the spare, or this thread sees that its creator has gone.
        if is_creator_gone() {
            segment.free_lost_buffers(rank);
        }
    }

    /// For a new buffer that could not be mapped or reserved.
    pub fn withdraw(&self, segment: &Segment) {
        undo_claim(&segment.file, &self.entry.plot);
        self.entry.history.store(0, Relaxed);
        self.end_use(Holder::Nobody);
    }

    fn erase(&self, segment: &Segment) {
        let Span { offset, len } = self.extent();
        if len != 0 && segment.check_extent(offset).is_ok() && segment.file.erase(offset, len).is_err() {
            // Its bytes must never pass for zeros.
            return self.end_use(Holder::Spare { is_old: false });
        }
        self.entry.plot.give_up();
        self.end_use(Holder::Nobody);
    }

    fn end_use(&self, next: Holder) {
        self.entry.holder.store(next.pack(self.id.generation.wrapping_add(1)), Release);
    }

    /// `rank` holds it meanwhile, so that being stopped or killed half way harms nobody.
    fn seize_and_erase(&self, segment: &Segment, holder: Holder, rank: usize) -> bool {
        self.pass(|now| now == holder, Holder::Rank(rank as u16)).then(|| self.erase(segment)).is_some()
    }
}

/// What the pages of a buffer that has just been created hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Contents {
    /// They have yet to be reserved, and will be zeros.
    Nothing,
    OldBytes,
}

impl Segment {
    /// A buffer that `rank` holds.
    pub fn create_buffer(&self, rank: usize, len: usize) -> Result<(Buffer, Contents)> {
        check_len(len)?;
        let (page_size, mut most_in_use) = (self.geometry.shape.page_size, self.own.most_in_buffers.lock());
        // There are eight classes from one power of two to the next.
        let class = len.max(1).next_multiple_of((len.next_power_of_two() / 16).max(page_size));
        let take =
            |&(holder, ref buffer): &(Holder, Buffer)| buffer.pass(|now| now == holder, Holder::Rank(rank as u16));
        let is_spare = |holder: Holder| matches!(holder, Holder::Spare { .. });
        let mut spares =
            self.buffers_of(rank).filter(|(holder, buffer)| is_spare(*holder) && buffer.extent().len == class);
        if let Some((_, spare)) = spares.find(take) {
            return Ok((spare, Contents::OldBytes));
        }

        limits::check_memory(len)?;
        let (mut in_use, mut spare) = (len, 0);
        for (holder, buffer) in self.buffers_of(rank) {
            let sum = if is_spare(holder) { &mut spare } else { &mut in_use };
            *sum = sum.saturating_add(buffer.extent().len);
        }
        *most_in_use = in_use.max(*most_in_use);
        if spare > *most_in_use {
            self.free_spare_buffers(rank);
        }
        let recurs = |buffer: &Buffer| buffer.entry.history.load(Relaxed) & !RECURS == class as u64;
        let vacant = || self.buffers_of(rank).filter(|(holder, _)| *holder == Holder::Nobody).map(|(_, buffer)| buffer);
        let buffer = match vacant().find(recurs).or_else(|| vacant().next()) {
            Some(buffer) => buffer,
            None => self.add_buffer_entry(rank)?,
        };
        // The entry comes before the memory, which is then freed if this process dies half way.
        buffer.pass(|_| true, Holder::Rank(rank as u16));
        let recurs = recurs(&buffer) && limits::check_memory(class).is_ok();
        buffer.entry.history.store(class as u64 | if recurs { RECURS } else { 0 }, Relaxed);
        self.claim(&buffer.entry.plot, if recurs { class } else { len }, page_size)
            .inspect_err(|_| buffer.withdraw(self))?;
        Ok((buffer, Contents::Nothing))
    }

    fn add_buffer_entry(&self, rank: usize) -> Result<Buffer> {
        let count = self.members[rank].buffers.load(Relaxed) as usize;
        Error::at_most("the number of shared buffers that one rank has created", count + 1, MAX_BUFFERS)?;
        self.reserve(self.geometry.buffer(rank, count))?;
        self.members[rank].buffers.store(count as u32 + 1, Release);
        let id = BufferId { creator: rank as u16, index: count as u16, generation: 0 };
        self.buffer(id).ok_or(Error::Damaged("a buffer's entry has vanished"))
    }

    /// Those that a rank has ever used.
    pub(super) fn buffer_entries(&self, creator: usize) -> Shared<[BufferEntry]> {
        let count = (self.members[creator].buffers.load(Acquire) as usize).min(MAX_BUFFERS);
        self.array(Span { len: count * size_of::<BufferEntry>(), ..self.geometry.buffer(creator, 0) })
    }

    pub fn buffer(&self, id: BufferId) -> Option<Buffer> {
        let (creator, index) = (usize::from(id.creator), usize::from(id.index));
        let entries = (creator < self.members.len()).then(|| self.buffer_entries(creator))?;
        (index < entries.len()).then(|| Buffer { id, entry: entries.map(|entries| &entries[index]) })
    }

    fn buffers_of(&self, creator: usize) -> impl Iterator<Item = (Holder, Buffer)> {
        let entries = self.buffer_entries(creator);
        (0..entries.len()).map(move |index| {
            let (holder, generation) = Holder::unpack(entries[index].holder.load(Acquire));
            let id = BufferId { creator: creator as u16, index: index as u16, generation };
            (holder, Buffer { id, entry: entries.map(|entries| &entries[index]) })
        })
    }

    /// Tries once more after a failure, since spare buffers, or the rounding for them, may be what takes the room.
    pub fn without_spares_if_need_be<T>(&self, rank: usize, attempt: impl Fn() -> Result<T>) -> Result<T> {
        attempt().or_else(|_| {
            self.free_spare_buffers(rank);
            attempt()
        })
    }

    /// Frees those that `rank` has created.
    fn free_spare_buffers(&self, rank: usize) {
        let spares = self.buffers_of(rank).filter(|(holder, _)| matches!(holder, Holder::Spare { .. }));
        spares.for_each(|(holder, buffer)| _ = buffer.seize_and_erase(self, holder, rank));
    }

    /// Frees those that have been spare since the last call.
    pub(super) fn age_spare_buffers(&self, rank: usize) {
        let Some(_not_creating) = self.own.most_in_buffers.try_lock() else { return };
        for (holder, buffer) in self.buffers_of(rank) {
            match holder {
                Holder::Spare { is_old: false } => buffer.pass(|now| now == holder, Holder::Spare { is_old: true }),
                Holder::Spare { is_old: true } => buffer.seize_and_erase(self, holder, rank),
                _ => false,
            };
        }
    }

    /// Frees the buffers that nobody can use any more.
    pub fn free_lost_buffers(&self, rank: usize) {
        let member = |rank: u16| self.members.get(usize::from(rank));
        for (holder, buffer) in (0..self.members.len()).flat_map(|creator| self.buffers_of(creator)) {
            let is_lost = match holder {
                Holder::Nobody => false,
                Holder::Rank(rank) | Holder::Offered { from: rank, .. } => {
                    member(rank).is_some_and(|it| it.is_released())
                }
                Holder::Sent { to } => member(to).is_some_and(|it| it.is_gone()),
                Holder::Spare { .. } => member(buffer.id.creator).is_some_and(|it| it.is_gone()),
            };
            if is_lost {
                buffer.seize_and_erase(self, holder, rank);
            }
        }
    }
}
