//! Reduce, all-reduce and reduce-scatter. Whoever folds a value does so in the order of ranks, so all get the same bits.
//!
//! Short data is folded from the slots. The rest goes in rounds, each of which carries one piece of every *slice*. With
//! one slice, everyone who wants the result folds it all. With a slice for each rank, each folds its own, and puts the
//! result where its piece would have been, for the others to gather.

use std::ops::Range;

use super::call::{Audience, Call};
use super::chunks::{self, Lap, SLOT_BYTES};
use super::fold::Signature;
use super::guard::{Arrivals, TeamGuard};
use crate::Result;
use crate::os::copy::{copy_bytes, copy_bytes_inline};
use crate::progress::Step;
use crate::segment::layout::CHUNK_BYTES;

/// The largest value: a round of the largest team must fit in half of the fewest chunks.
pub const LARGEST_VALUE: usize = 512;
/// Values are folded this many bytes at a time, which stay in the level 1 cache from rank to rank.
const BLOCK: usize = 4096;

#[repr(align(512))]
struct Aligned<const LEN: usize>([u8; LEN]);

/// The caller's buffers and operator, which are the same in every step.
pub struct Operands<'a, F> {
    /// `None` if it is in `result`, which is then as long.
    pub input: Option<&'a [u8]>,
    pub result: &'a mut [u8],
    pub fold: F,
}

pub struct Reduce {
    audience: Audience,
    signature: Signature,
    /// Of each rank's input.
    len: usize,
    has_posted: bool,
    arrivals: Arrivals,
    rounds: Option<Box<Rounds>>,
}

impl Reduce {
    #[inline(always)]
    pub fn new(audience: Audience, signature: Signature, len: usize, arrivals: Arrivals) -> Self {
        Self { audience, signature, len, has_posted: false, arrivals, rounds: None }
    }

    #[inline(always)]
    fn call(&self) -> Call {
        Call::reduction(self.audience, self.signature, self.len / self.signature.size().max(1))
    }

    /// The part of the whole result that this rank gets.
    #[inline(always)]
    fn share(&self, team: &TeamGuard<'_>) -> Range<usize> {
        match self.audience {
            Audience::Root(root) if root != team.rank() => 0..0,
            Audience::Scattered => self.len / team.size() * team.rank()..self.len / team.size() * (team.rank() + 1),
            _ => 0..self.len,
        }
    }

    #[inline(always)]
    pub fn step(
        &mut self,
        team: &mut TeamGuard<'_>,
        operands: Operands<'_, impl Fn(&mut [u8], &[u8])>,
    ) -> Result<Step<()>> {
        let Operands { input, result, fold } = operands;
        if !self.has_posted && !team.has_free_slots() {
            return Ok(Step::Stalled);
        }
        // A value of 64 bytes may need more alignment than a slot's data has.
        if self.len > SLOT_BYTES || (self.len == 64 && self.signature.size() == 64) {
            return self.step_rounds(team, &mut Operands { input, result, fold: &fold });
        }
        if !std::mem::replace(&mut self.has_posted, true) {
            team.post_with_data(self.call(), input.unwrap_or(result));
        }
        if !team.has_met_all(&mut self.arrivals)? {
            return Ok(Step::Stalled);
        }
        let share = self.share(team);
        if !share.is_empty() {
            let (own, start) = input.map_or((None, share.start), |input| (Some(&input[share.clone()]), 0));
            let of = |source: usize| &team.slot_bytes(source)[share.clone()];
            let folding =
                Folding { rank: team.rank(), ranks: team.size(), commutes: self.signature.commutes(), of, fold };
            folding.into_result::<SLOT_BYTES>(own, &mut result[start..start + share.len()]);
        }
        Ok(Step::Done(()))
    }

    fn step_rounds(&mut self, team: &mut TeamGuard<'_>, operands: &mut DynOperands<'_>) -> Result<Step<()>> {
        let (call, share) = (self.call(), self.share(team));
        team.choose_lap(Lap::Short);
        let rounds =
            self.rounds.get_or_insert_with(|| Rounds::new(self.audience, self.signature, self.len, share, team).into());
        let before = (rounds.written, rounds.folded, rounds.gathered, rounds.sources_gathered);
        if !self.has_posted {
            rounds.try_write(team, operands, false)?;
            team.post_with_chunks(call);
            team.chunks().prepare_for_next(self.len);
            self.has_posted = true;
        }
        while rounds.gathered < rounds.count {
            // The earliest stage is tried last, so that a stall names the rank that it waits for. Nobody then sleeps
            // with work that a rank which is further behind needs.
            let has_written = rounds.try_write(team, operands, true)?;
            let has_met_all = team.has_met_all(&mut self.arrivals)?;
            let has_folded = has_met_all && rounds.try_fold(team, operands);
            let has_gathered = has_met_all && rounds.try_gather(team, operands);
            if !(has_written || has_folded || has_gathered) {
                let now = (rounds.written, rounds.folded, rounds.gathered, rounds.sources_gathered);
                return Ok(Step::unfinished(now != before));
            }
        }
        Ok(Step::Done(()))
    }
}

type DynOperands<'a> = Operands<'a, &'a dyn Fn(&mut [u8], &[u8])>;

struct Rounds {
    audience: Audience,
    signature: Signature,
    len: usize,
    share: Range<usize>,
    /// 1, or the team's size.
    slices: usize,
    slice_len: usize,
    piece_len: usize,
    pieces_per_chunk: usize,
    chunks_per_round: usize,
    count: usize,
    /// How many have passed each stage, and from how many ranks the next has been gathered.
    written: usize,
    folded: usize,
    gathered: usize,
    sources_gathered: usize,
}

impl Rounds {
    fn new(audience: Audience, signature: Signature, len: usize, share: Range<usize>, team: &TeamGuard<'_>) -> Self {
        let (size, ranks) = (signature.size(), team.size());
        // Slices spare each rank the reading of all data but two ranks' worth, and cost a second meeting.
        let is_sliced = audience == Audience::Scattered || ranks.saturating_sub(2).saturating_mul(len) > CHUNK_BYTES;
        let slices = if is_sliced { ranks } else { 1 };
        let slice_len = (len / size).div_ceil(slices) * size;
        let longest_piece = CHUNK_BYTES / slices.div_ceil(team.chunks().lap() / 2);
        let piece_len = slice_len.min(longest_piece / size * size);
        let pieces_per_chunk = (CHUNK_BYTES / piece_len).min(slices);
        Self {
            audience,
            signature,
            len,
            share,
            slices,
            slice_len,
            piece_len,
            pieces_per_chunk,
            chunks_per_round: slices.div_ceil(pieces_per_chunk),
            count: slice_len.div_ceil(piece_len),
            written: 0,
            folded: 0,
            gathered: 0,
            sources_gathered: 0,
        }
    }

    /// Where a piece lies in the input.
    fn piece(&self, slice: usize, round: usize) -> Range<usize> {
        let end = self.len.min((slice + 1) * self.slice_len);
        let start = end.min(slice * self.slice_len + round * self.piece_len);
        start..end.min(start + self.piece_len)
    }

    /// Where it travels: which chunk of the collective, and where in that.
    fn place(&self, slice: usize, round: usize) -> (usize, Range<usize>) {
        let offset = slice % self.pieces_per_chunk * self.piece_len;
        (round * self.chunks_per_round + slice / self.pieces_per_chunk, offset..offset + self.piece(slice, round).len())
    }

    /// Where a piece of this rank's share lies in its result.
    fn in_result(&self, piece: Range<usize>, operands: &DynOperands<'_>) -> Range<usize> {
        let skipped = if operands.input.is_some() { self.share.start } else { 0 };
        piece.start - skipped..piece.end - skipped
    }

    /// Whether the ranks that fold show their results.
    fn has_gathering(&self) -> bool {
        self.slices > 1 && self.audience != Audience::Scattered
    }

    fn try_write(&mut self, team: &mut TeamGuard<'_>, operands: &DynOperands<'_>, has_posted: bool) -> Result<bool> {
        let (round, input) = (self.written, operands.input.unwrap_or(operands.result));
        let is_read_by_others = self.slices > 1 || (team.size() > 1 && self.audience != Audience::Root(team.rank()));
        if round == self.count || (is_read_by_others && !team.has_free_chunks(self.chunks_per_round)) {
            return Ok(false);
        }
        self.written += 1;
        if !is_read_by_others {
            return Ok(true);
        }
        let mut chunk = 0;
        for slice in 0..self.slices {
            let (_, place) = self.place(slice, round);
            if place.start == 0 {
                chunk = team.take_chunk(self.pieces_per_chunk * self.piece_len, round + 1, has_posted)?;
            }
            if self.slices == 1 || slice != team.rank() {
                team.chunks().write(chunk, place.start, &input[self.piece(slice, round)]);
            }
        }
        if has_posted {
            team.publish_chunks();
        }
        Ok(true)
    }

    fn try_fold(&mut self, team: &mut TeamGuard<'_>, operands: &mut DynOperands<'_>) -> bool {
        let (round, rank, slice) = (self.folded, team.rank(), team.rank() % self.slices);
        if round == self.written {
            return false;
        }
        if self.slices > 1 || !self.share.is_empty() {
            let (index, _) = self.place(slice, round);
            if !(0..team.size()).all(|source| source == rank || team.find_chunk(source, index).is_some()) {
                return false;
            }
            self.fold_piece(team, operands, slice);
            if self.has_gathering() {
                team.publish_folded(chunks::nth(team.slot_of(rank), index));
            }
        }
        self.folded += 1;
        true
    }

    fn fold_piece(&self, team: &TeamGuard<'_>, operands: &mut DynOperands<'_>, slice: usize) {
        let (rank, piece, (index, place)) =
            (team.rank(), self.piece(slice, self.folded), self.place(slice, self.folded));
        let (block_len, commutes) = (BLOCK / self.signature.size() * self.signature.size(), self.signature.commutes());
        let chunk_of = |source: usize| chunks::nth(team.slot_of(source), index);
        for done in (0..piece.len()).step_by(block_len) {
            let (at, len) = (place.start + done, block_len.min(piece.len() - done));
            let block = piece.start + done..piece.start + done + len;
            let of = |source: usize| team.chunks().bytes(source, chunk_of(source), at..at + len);
            let folding = Folding { rank, ranks: team.size(), commutes, of, fold: operands.fold };
            let show = |folded: &[u8]| {
                if self.has_gathering() && self.audience != Audience::Root(rank) {
                    team.chunks().write(chunk_of(rank), at, folded);
                }
            };
            if self.share.is_empty() {
                let spare = &mut Aligned([0; BLOCK]).0[..len];
                folding.into_result::<0>(Some(&operands.input.unwrap_or(operands.result)[block]), spare);
                show(spare);
            } else {
                let range = self.in_result(block.clone(), operands);
                let result = &mut operands.result[range];
                folding.into_result::<BLOCK>(operands.input.map(|input| &input[block]), result);
                show(result);
            }
        }
    }

    fn try_gather(&mut self, team: &mut TeamGuard<'_>, operands: &mut DynOperands<'_>) -> bool {
        let round = self.gathered;
        if round == self.folded {
            return false;
        }
        while self.has_gathering() && !self.share.is_empty() && self.sources_gathered < team.size() - 1 {
            // Starting with the next rank spreads the readers over the writers.
            let source = (team.rank() + 1 + self.sources_gathered) % team.size();
            let (index, place) = self.place(source, round);
            let chunk = chunks::nth(team.slot_of(source), index);
            if !team.has_folded(source, chunk) {
                return false;
            }
            copy_bytes(&mut operands.result[self.piece(source, round)], team.chunks().bytes(source, chunk, place));
            self.sources_gathered += 1;
        }
        (self.gathered, self.sources_gathered) = (round + 1, 0);
        if self.gathered < self.count {
            team.count_chunks_read(self.gathered);
        }
        true
    }
}

/// The fold of some values of every rank. `of` gives another rank's.
struct Folding<Of, F> {
    rank: usize,
    ranks: usize,
    commutes: bool,
    of: Of,
    fold: F,
}

impl<'a, Of: Fn(usize) -> &'a [u8], F: Fn(&mut [u8], &[u8])> Folding<Of, F> {
    /// Without `own`, this rank's values are in `result`, and have at most `MOST` bytes.
    #[inline(always)]
    fn into_result<const MOST: usize>(self, own: Option<&[u8]>, result: &mut [u8]) {
        match own {
            Some(own) => self.up_to_own(result, own),
            None if self.rank == 0 => {}
            None if self.rank == 1 && self.commutes => (self.fold)(result, (self.of)(0)),
            None => self.up_to_own_in_place::<MOST>(result),
        }
        (self.rank + 1..self.ranks).for_each(|source| (self.fold)(result, (self.of)(source)));
    }

    #[inline]
    fn up_to_own(&self, so_far: &mut [u8], own: &[u8]) {
        let of = |source: usize| if source == self.rank { own } else { (self.of)(source) };
        copy_bytes_inline(so_far, of(0));
        (1..=self.rank).for_each(|source| (self.fold)(so_far, of(source)));
    }

    #[inline(never)]
    fn up_to_own_in_place<const MOST: usize>(&self, values: &mut [u8]) {
        let so_far = &mut Aligned([0; MOST]).0[..values.len()];
        self.up_to_own(so_far, values);
        copy_bytes_inline(values, so_far);
    }
}
