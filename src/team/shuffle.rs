//! Gather, scatter and all-to-all: collectives in which each part has one reader.
//!
//! A rank's *stream* is a preface, and then its parts for the next rank, the one after and so on. So at any place in
//! the streams, each writer has another reader. The preface says where the parts are, and what lengths the rank expects.
//! Readers take their parts in the order of their places, and count the chunks before the next as read.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use super::call::{Call, Flow};
use super::chunks::{Lap, SLOT_BYTES};
use super::guard::{Arrivals, TeamGuard};
use crate::os::atomic::Ordering::Relaxed;
use crate::os::copy::copy_bytes_inline;
use crate::progress::Step;
use crate::segment::layout::CHUNK_BYTES;
use crate::{Error, Result};

/// In a preface's first word, which so differs from the count of a chunk. The rest of it is the length of every part,
/// and the second is the length that is expected of every rank.
const PREFACE: u64 = 1 << 63;
/// Or else three words for each rank follow the first: its part's place and length, and the length expected of it.
const UNEVEN: u64 = u64::MAX;

/// Where in a buffer each rank's part lies.
pub enum Parts {
    /// One part of this length, or none of any.
    Whole(usize),
    Even(usize),
    /// Where each starts, and where the last ends.
    Uneven(Box<[usize]>),
}

impl Parts {
    /// `lengths` and `count` are in values of `size` bytes.
    #[inline]
    pub fn new(count: usize, size: usize, ranks: usize, lengths: Option<&[usize]>) -> Result<Self> {
        let Some(lengths) = lengths else {
            if !count.is_multiple_of(ranks) {
                return Err(Error::Misuse(
                    "the buffer must hold one equal part for each rank, unless lengths are given",
                ));
            }
            return Ok(Self::Even(count / ranks * size));
        };
        Self::uneven(count, size, ranks, lengths)
    }

    fn uneven(count: usize, size: usize, ranks: usize, lengths: &[usize]) -> Result<Self> {
        if lengths.len() != ranks || lengths.iter().try_fold(0, |sum: usize, &len| sum.checked_add(len)) != Some(count)
        {
            return Err(Error::Misuse("there must be a length for each rank, and they must add up to the buffer's"));
        }
        let ends = lengths.iter().scan(0, |end, len| Some(*end + len * size).inspect(|&next| *end = next));
        Ok(Self::Uneven([0].into_iter().chain(ends).collect()))
    }

    #[inline]
    fn range(&self, rank: usize) -> Range<usize> {
        match self {
            Self::Whole(len) => 0..*len,
            Self::Even(len) => rank * len..(rank + 1) * len,
            Self::Uneven(starts) => starts[rank]..starts[rank + 1],
        }
    }
}

/// What is left to read of a part.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Unread {
    place: usize,
    source: usize,
    /// In the result.
    start: usize,
    end: usize,
}

pub struct Shuffle {
    flow: Flow,
    sent: Parts,
    expected: Parts,
    has_posted: bool,
    arrivals: Arrivals,
    /// The stream's length, and how much of it has been written.
    stream_len: usize,
    written: usize,
    /// How many ranks after this one have had their whole parts, and how much the next has.
    parts_written: usize,
    written_of_part: usize,
    prefaces_read: usize,
    unread: BinaryHeap<Reverse<Unread>>,
    chunks_read: usize,
    /// The pair that disagrees is passed over, so that all ranks stay in step.
    mismatch: Option<Box<str>>,
}

impl Shuffle {
    #[inline]
    pub fn new(flow: Flow, sent: Parts, expected: Parts, arrivals: Arrivals) -> Self {
        Self {
            flow,
            sent,
            expected,
            has_posted: false,
            arrivals,
            stream_len: 0,
            written: 0,
            parts_written: 0,
            written_of_part: 0,
            prefaces_read: 0,
            unread: BinaryHeap::new(),
            chunks_read: 0,
            mismatch: None,
        }
    }

    /// The buffers are the same in every step.
    #[inline(always)]
    pub fn step(&mut self, team: &mut TeamGuard<'_>, input: &[u8], result: &mut [u8]) -> Result<Step<()>> {
        if !self.has_posted {
            if !team.has_free_slots() {
                return Ok(Step::Stalled);
            }
            team.choose_lap(Lap::Short);
            self.post(team, input)?;
            let (rank, (from, to)) =
                (team.rank(), (self.sent_to(team, team.rank()), self.expected_of(team, team.rank())));
            if self.agrees(team, (rank, from.len()), (rank, to.len())) {
                copy_bytes_inline(&mut result[to], &input[from]);
            }
        }
        // A short stream is read as soon as all have posted, so a look for them is all that a wait repeats.
        if self.written == self.stream_len && !team.has_met_all(&mut self.arrivals)? {
            return Ok(Step::Stalled);
        }
        self.pass_parts(team, input, result)
    }

    fn pass_parts(&mut self, team: &mut TeamGuard<'_>, input: &[u8], result: &mut [u8]) -> Result<Step<()>> {
        let mut has_moved = false;
        loop {
            let has_written = self.written < self.stream_len && self.try_write(team, input)?;
            let (_, keeps_from_writing) = team.awaited();
            if !team.has_met_all(&mut self.arrivals)? {
                if has_written {
                    has_moved = true;
                    continue;
                }
                return Ok(Step::unfinished(has_moved));
            }
            let has_read = self.try_read(team, result)?;
            let has_read_all = self.prefaces_read == team.size() - 1 && self.unread.is_empty();
            if has_read_all && self.written == self.stream_len {
                return self.mismatch.take().map_or(Ok(Step::Done(())), |cause| Err(Error::Mismatch(cause)));
            }
            if !has_written && !has_read {
                // Waiting for whichever is further behind keeps all ranks from waiting for each other.
                if self.written < self.stream_len && self.written / CHUNK_BYTES <= self.chunks_read {
                    team.await_again(keeps_from_writing);
                }
                return Ok(Step::unfinished(has_moved));
            }
            has_moved = true;
        }
    }

    fn flows(&self, from: usize, to: usize) -> bool {
        match self.flow {
            Flow::ToRoot(root) => to == root,
            Flow::FromRoot(root) => from == root,
            Flow::AllToAll => true,
        }
    }

    fn sent_to(&self, team: &TeamGuard<'_>, to: usize) -> Range<usize> {
        if self.flows(team.rank(), to) { self.sent.range(to) } else { 0..0 }
    }

    fn expected_of(&self, team: &TeamGuard<'_>, from: usize) -> Range<usize> {
        if self.flows(from, team.rank()) { self.expected.range(from) } else { 0..0 }
    }

    #[inline(always)]
    fn agrees(&mut self, team: &TeamGuard<'_>, sent: (usize, usize), expected: (usize, usize)) -> bool {
        if sent.1 != expected.1 {
            self.note_mismatch(team, sent, expected);
        }
        sent.1 == expected.1
    }

    #[cold]
    fn note_mismatch(&mut self, team: &TeamGuard<'_>, (from, sent): (usize, usize), (to, expected): (usize, usize)) {
        let [from, to] = [from, to].map(|rank| team.team().board().job_ranks[rank]);
        let cause = || format!("rank {from} has {sent} bytes for rank {to}, which expects {expected}").into();
        self.mismatch.get_or_insert_with(cause);
    }

    fn is_even(&self) -> bool {
        !matches!(self.sent, Parts::Uneven(_)) && !matches!(self.expected, Parts::Uneven(_))
    }

    fn post(&mut self, team: &mut TeamGuard<'_>, input: &[u8]) -> Result<()> {
        let parts_len: usize = others(team).map(|to| self.sent_to(team, to).len()).sum();
        let (call, in_slot) = (Call::shuffle(self.flow), first_place(self.is_even(), true, team.size()));
        if in_slot + parts_len <= SLOT_BYTES {
            let mut stream = [0; SLOT_BYTES];
            self.stream_len = in_slot + parts_len;
            self.write_stream(team, input, true, |at, bytes| copy_bytes_inline(&mut stream[at..], bytes));
            team.post_with_data(call, &stream[..self.stream_len]);
        } else {
            self.stream_len = first_place(self.is_even(), false, team.size()) + parts_len;
            self.try_write(team, input)?;
            team.post_with_chunks(call);
            team.chunks().prepare_for_next(self.stream_len);
        }
        self.has_posted = true;
        Ok(())
    }

    fn try_write(&mut self, team: &mut TeamGuard<'_>, input: &[u8]) -> Result<bool> {
        if !team.has_free_chunks(1) {
            return Ok(false);
        }
        let len = CHUNK_BYTES.min(self.stream_len - self.written);
        let chunk = team.take_chunk(len, self.written / CHUNK_BYTES + 1, self.has_posted)?;
        self.write_stream(team, input, false, |at, bytes| team.chunks().write(chunk, at, bytes));
        if self.has_posted {
            team.publish_chunks();
        }
        Ok(true)
    }

    /// Gives `write` up to a chunk of the stream, with offsets in that.
    fn write_stream(&mut self, team: &TeamGuard<'_>, input: &[u8], in_slot: bool, mut write: impl FnMut(usize, &[u8])) {
        let (start, end) = (self.written, self.stream_len.min(self.written + CHUNK_BYTES));
        if start == 0 {
            self.written = first_place(self.is_even(), in_slot, team.size());
            if self.is_even() {
                let lengths = [PREFACE | self.sent.range(0).len() as u64, self.expected.range(0).len() as u64];
                write(0, bytemuck::bytes_of(&lengths));
            } else {
                write(0, &UNEVEN.to_ne_bytes());
                others(team).fold(self.written, |place, rank| {
                    let words = [place, self.sent_to(team, rank).len(), self.expected_of(team, rank).len()];
                    write(8 + 24 * rank, bytemuck::bytes_of(&words));
                    place + words[1]
                });
            }
        }
        while self.written < end {
            let to = team.rank() + 1 + self.parts_written;
            let part = &input[self.sent_to(team, if to < team.size() { to } else { to - team.size() })];
            let rest = &part[self.written_of_part..];
            let len = rest.len().min(end - self.written);
            write(self.written - start, &rest[..len]);
            (self.written, self.written_of_part) = (self.written + len, self.written_of_part + len);
            if len == rest.len() {
                (self.parts_written, self.written_of_part) = (self.parts_written + 1, 0);
            }
        }
    }

    /// Reads the prefaces that have come, or else up to a chunk. Returns whether there was any.
    fn try_read(&mut self, team: &mut TeamGuard<'_>, result: &mut [u8]) -> Result<bool> {
        let before = self.prefaces_read;
        for source in others(team).skip(before) {
            if (self.flows(source, team.rank()) || self.flows(team.rank(), source))
                && !self.try_open(team, source, result)?
            {
                return Ok(self.prefaces_read != before);
            }
            self.prefaces_read += 1;
        }
        let mut has_read = self.prefaces_read != before;
        if let Some(Reverse(Unread { place, source, start, end })) = self.unread.peek().filter(|_| !has_read) {
            let (place, source, start, end, at) = (*place, *source, *start, *end, place % CHUNK_BYTES);
            let Some(chunk) = team.find_chunk(source, place / CHUNK_BYTES) else { return Ok(false) };
            let len = (end - start).min(CHUNK_BYTES - at);
            copy_bytes_inline(&mut result[start..], team.chunks().bytes(source, chunk, at..at + len));
            self.unread.pop();
            self.read_later(Unread { place: place + len, source, start: start + len, end });
            has_read = true;
        }
        let next = self.unread.peek().map_or(usize::MAX / 2, |Reverse(unread)| unread.place / CHUNK_BYTES);
        // Finishing says so too.
        let is_finished = self.unread.is_empty() && self.written == self.stream_len;
        if std::mem::replace(&mut self.chunks_read, next) != next && !is_finished {
            team.count_chunks_read(next);
        }
        Ok(has_read)
    }

    #[inline(always)]
    fn read_later(&mut self, unread: Unread) {
        if unread.start < unread.end {
            self.unread.push(Reverse(unread));
        }
    }

    /// Reads a rank's preface, and as much of its part for this one as came with that.
    fn try_open(&mut self, team: &mut TeamGuard<'_>, source: usize, result: &mut [u8]) -> Result<bool> {
        let (rank, ranks) = (team.rank(), team.size());
        let in_slot = team.slot_of(source).data[0].load(Relaxed) & PREFACE != 0;
        let Some(chunk) = (if in_slot { Some(0) } else { team.find_chunk(source, 0) }) else { return Ok(false) };
        let head = if in_slot { team.slot_bytes(source) } else { team.chunks().bytes(source, chunk, 0..CHUNK_BYTES) };
        let damaged = || Error::Damaged("a collective's part overruns its place");
        let word =
            |index: usize| head.as_chunks().0.get(index).map(|&word| usize::from_ne_bytes(word)).ok_or_else(damaged);
        let (place, sent, expected) = if word(0)? as u64 == UNEVEN {
            (word(1 + 3 * rank)?, word(2 + 3 * rank)?, word(3 + 3 * rank)?)
        } else {
            let (sent, expected) = (word(0)? & !(PREFACE as usize), word(1)?);
            let earlier = if rank > source { rank - source - 1 } else { rank + ranks - source - 1 };
            let earlier = if matches!(self.flow, Flow::ToRoot(_)) { 0 } else { earlier };
            let place = first_place(true, in_slot, ranks).saturating_add(earlier.saturating_mul(sent));
            let only_if = |flows: bool, len: usize| if flows { len } else { 0 };
            (place, only_if(self.flows(source, rank), sent), only_if(self.flows(rank, source), expected))
        };
        let Range { start, end } = self.expected_of(team, source);
        if sent == end - start && sent != 0 {
            place.checked_add(sent).filter(|&end| !in_slot || end <= SLOT_BYTES).ok_or_else(damaged)?;
            let here = head.get(place..).unwrap_or_default();
            let len = sent.min(here.len());
            copy_bytes_inline(&mut result[start..], &here[..len]);
            self.read_later(Unread { place: place + len, source, start: start + len, end });
        }
        self.agrees(team, (source, sent), (rank, end - start));
        self.agrees(team, (rank, self.sent_to(team, source).len()), (source, expected));
        Ok(true)
    }
}

/// The ranks after this one, going round.
fn others(team: &TeamGuard<'_>) -> impl Iterator<Item = usize> + use<> {
    (team.rank() + 1..team.size()).chain(0..team.rank())
}

/// Where a preface ends. In a chunk the parts start on a line of their own.
fn first_place(is_even: bool, in_slot: bool, ranks: usize) -> usize {
    let len = if is_even { 16 } else { 8 + 24 * ranks };
    if in_slot { len } else { len.next_multiple_of(64) }
}
