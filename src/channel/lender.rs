//! Finding a sender a record, and bytes for it.
//!
//! A record keeps its extent from one sample to the next, and a sender goes round those that it has used. So most samples
//! take one compare-and-swap, at any size. Nothing belongs to a sender between its samples: anybody may take a record that
//! is not needed, or only its extent. So one that is idle, stopped or gone keeps no memory from the others.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use super::arena::{Extent, Survey};
use super::board::{Board, SAMPLES};
use super::format::{Record, Want};
use super::needs::{Marks, Need, Taken};
use super::next_lines;
use super::record::Token;
use super::settings::{HEADER_ROOM, Kind, PART_ALIGN};
use super::stall::Tried;
use crate::Result;
use crate::sync::event::Fenced;

/// A sender goes round this many records of a size, if they take no more than `ROUND_BYTES`. It then looks at its
/// receivers' cursors only once in a round, and their lines have left the receivers' hands when it comes back.
const LEAST_ROUND: usize = 32;
const ROUND_BYTES: usize = 64 << 10;
/// The records that a sender looks at for one that is spare, before it adds one.
const PROBES: usize = 16;
/// A survey takes about as long for each record as filling this many bytes. The next comes after as much has been placed.
const SURVEY_BYTES: usize = 64;
/// A placement counts as at least this many bytes towards that.
const LEAST_PLACEMENT: usize = 512;
/// Idle extents may stay while the arena's top is within twice what is needed, and this much.
const SLACK_BYTES: usize = 1 << 20;
/// With a longer log and a full arena, a survey for each sample would take far longer than the sample. So a sender uses only
/// gaps that have a share of the arena. If there is none, it looks again once twice that share of the log has gone.
const LONG_LOG: u64 = 2048;
const SHARES: u32 = 64;
/// How often a search that has emptied a topic goes on with what others have published meanwhile.
const CATCH_UPS: u32 = 4;

/// What one member remembers of one pool.
pub struct Lender {
    pool: usize,
    me: Token,
    marks: Marks,
    /// For each power of two of units: the records that it has used, oldest first, with their turns once they have ended.
    rounds: [VecDeque<Taken>; 33],
    next_probe: usize,
    survey: Survey,
    bytes_until_survey: usize,
    /// The least units that the last survey had no room for, and the floor at which another is worth making behind a long log.
    refused: (u32, u64),
}

impl Lender {
    pub fn new(pool: usize, me: Token) -> Self {
        let rounds = std::array::from_fn(|_| VecDeque::new());
        Self {
            pool,
            me,
            marks: Marks::default(),
            rounds,
            next_probe: 0,
            survey: Survey::default(),
            bytes_until_survey: 0,
            refused: (0, 0),
        }
    }

    /// Takes a record with an extent of at least `units`, and says whether that is new. `tail` is the log's, if this is its pool.
    /// `unpublished` samples are about to follow that.
    #[inline(always)]
    pub fn lend(&mut self, board: &Board, units: u32, tail: u64, unpublished: u64) -> Tried<(Taken, bool)> {
        let is_full =
            |marks: &Marks| tail.saturating_sub(marks.slowest) + unpublished >= board.settings.capacity as u64;
        if self.pool == SAMPLES && !board.settings.drops && is_full(&self.marks) {
            self.take_stock(board, tail, board.settings.history);
            if is_full(&self.marks) {
                return Err(Want::Room.into());
            }
        }
        let (taken, is_placed_anew) = match self.try_reuse(board, units) {
            Some(taken) => (taken, false),
            None => self.search(board, units, tail)?.ok_or(Want::Memory)?,
        };
        let round = &mut self.rounds[class_of(units)];
        round.push_back(Taken { turn: taken.turn.ended(), ..taken });
        if let Some(next) = round.front().filter(|_| round.len() >= LEAST_ROUND / 4) {
            let record = std::ptr::from_ref(board.record(self.pool, next.index)).addr();
            next_lines::note([record, board.address_of(self.pool, next.index)]);
        }
        Ok((taken, is_placed_anew))
    }

    /// The common case: the oldest of a full round is free again, and fits.
    #[inline(always)]
    fn try_reuse(&mut self, board: &Board, units: u32) -> Option<Taken> {
        let round = &mut self.rounds[class_of(units)];
        let (Taken { index, turn }, bytes) = (*round.front()?, (round.len() * units as usize) << board.plan.unit_bits);
        let record = board.record(self.pool, index);
        let is_usual = (round.len() >= LEAST_ROUND || bytes >= round_bytes(board)) && bytes <= 4 * ROUND_BYTES;
        (is_usual
            && record.turn() == turn
            && board.arena(self.pool).extent(index).len() >= units as usize
            && board.need_for(self.pool, index, self.marks.floor) == Need::Nothing)
            .then_some(())?;
        let turn = record.try_take(turn, self.me)?;
        round.pop_front();
        Some(Taken { index, turn })
    }

    fn take_stock(&mut self, board: &Board, tail: u64, history: usize) {
        if self.pool == SAMPLES {
            self.marks = board.take_stock(tail, history);
        }
    }

    #[inline(never)]
    fn search(&mut self, board: &Board, units: u32, mut tail: u64) -> Result<Option<(Taken, bool)>> {
        let (log, round, mut share, mut catch_ups) = (board.log(), &mut self.rounds[class_of(units)], 16, 0);
        // Loans that are given back can pile up behind a sample that stays queued.
        round.truncate(board.plan.records);
        loop {
            if !self.is_too_soon(board, units, tail)
                && let Some(taken) = self.find_record(board, units, tail)?
            {
                let had = board.arena(self.pool).extent(taken.index).len() as u32;
                if suits(had, units) || self.place(board, taken.index, units, tail) {
                    return Ok(Some((taken, !suits(had, units))));
                }
                board.record(self.pool, taken.index).let_go(taken.turn);
                // The next search finds this record first, or each that fails would add one.
                self.next_probe = taken.index;
                if had != 0 {
                    // Another sender may have found its extent taken.
                    board.signals().room.notify(Fenced::ByBoth);
                }
            }
            if board.settings.kind != Kind::Topic {
                return Ok(None);
            }
            // History gives way, and then the oldest samples of a topic that drops. A search takes time for all, so each
            // gives up a share, and a larger one than the last.
            let (floor, limit) = (self.marks.floor, if board.settings.drops { tail } else { self.marks.slowest });
            if floor >= limit {
                let before = tail;
                tail = log.tail(tail);
                catch_ups += 1;
                if board.settings.drops && tail != before && catch_ups <= CATCH_UPS {
                    continue;
                }
                return Ok(None);
            }
            let history = (tail - floor - (limit - floor).div_ceil(share)) as usize;
            if board.settings.drops {
                log.raise_floor(tail - history as u64);
            }
            self.take_stock(board, tail, history);
            share = (share / 2).max(4);
        }
    }

    /// Whether too little of a long log has gone since the last refusal. Reusing its extents now would keep them from merging.
    fn is_too_soon(&mut self, board: &Board, units: u32, tail: u64) -> bool {
        units >= self.refused.0 && self.marks.floor < self.refused.1 && {
            self.take_stock(board, tail, board.settings.history);
            self.marks.floor < self.refused.1 && tail.saturating_sub(self.marks.floor) > LONG_LOG
        }
    }

    /// Takes a record: the oldest of this sender's, a spare one that fits, a new one, or any that is not needed.
    fn find_record(&mut self, board: &Board, units: u32, tail: u64) -> Result<Option<Taken>> {
        let (arena, class) = (board.arena(self.pool), class_of(units));
        let round_len = self.rounds[class].len();
        let is_short =
            round_len < LEAST_ROUND && (round_len * units as usize) << board.plan.unit_bits < round_bytes(board);
        let is_oldest_needed =
            |oldest: &Taken| board.need_for(self.pool, oldest.index, self.marks.floor) != Need::Nothing;
        if self.rounds[class].front().is_none_or(is_oldest_needed) {
            self.take_stock(board, tail, board.settings.history);
        }
        if let Some(taken) = (!is_short).then(|| self.take_oldest(board, units)).flatten() {
            return Ok(Some(taken));
        }
        let plenty = board.plan.records.min(2 * LEAST_ROUND * board.used_places().len());
        let may_add = is_short && round_len != 0 && arena.records_used() < plenty;
        let fits = |index: usize| {
            let len = arena.extent(index).len() as u32;
            len == 0 || suits(len, units)
        };
        if let Some(taken) = self.probe(board, if may_add { 0 } else { PROBES }, fits) {
            return Ok(Some(taken));
        }
        while let Some(index) = add_record(board, self.pool)? {
            if let Some(taken) = board.take_spare(self.pool, index, self.marks.floor, self.me) {
                return Ok(Some(taken));
            }
        }
        self.take_stock(board, tail, board.settings.history);
        Ok(self.probe(board, usize::MAX, |_| true))
    }

    fn take_oldest(&mut self, board: &Board, units: u32) -> Option<Taken> {
        let (pool, floor, round) = (self.pool, self.marks.floor, &mut self.rounds[class_of(units)]);
        let is_queued = |taken: &Taken| pool == SAMPLES && board.log().has(taken.index, floor);
        // After a backlog the round is longer than it need be. What leaves it becomes idle, and goes back to the system.
        let is_long = ((round.len() * units as usize) << board.plan.unit_bits) > 4 * ROUND_BYTES && round.len() > 2;
        if is_long && board.need_for(pool, round[round.len() / 2 + 1].index, floor) == Need::Nothing {
            round.pop_front();
        }
        while let Some(oldest) = round.pop_front() {
            if board.record(pool, oldest.index).turn() != oldest.turn {
                continue;
            }
            if is_queued(&oldest) {
                round.push_front(oldest);
                break;
            }
            if let Some(taken) = board.take_spare(pool, oldest.index, floor, self.me) {
                return Some(taken);
            }
        }
        None
    }

    fn probe(&mut self, board: &Board, most: usize, fits: impl Fn(usize) -> bool) -> Option<Taken> {
        let used = board.arena(self.pool).records_used();
        (0..most.min(used)).find_map(|_| {
            let index = self.next_probe % used;
            self.next_probe = index + 1;
            fits(index).then(|| board.take_spare(self.pool, index, self.marks.floor, self.me))?
        })
    }

    /// Gives a record a new extent, and says whether there was room.
    fn place(&mut self, board: &Board, index: usize, units: u32, tail: u64) -> bool {
        let (arena, cost) = (board.arena(self.pool), ((units as usize) << board.plan.unit_bits).max(LEAST_PLACEMENT));
        arena.vacate(index);
        if units == 0 {
            return true;
        }
        self.bytes_until_survey = self.bytes_until_survey.saturating_sub(cost);
        loop {
            arena.update(&mut self.survey);
            let above_top = arena.above_top(&self.survey, units).filter(|_| self.bytes_until_survey != 0);
            let Some(extent) =
                self.survey.first_gap(units).or(above_top).or_else(|| self.make_room(board, units, tail))
            else {
                return false;
            };
            if arena.try_place(&mut self.survey, index, extent) {
                return true;
            }
        }
    }

    /// Surveys the arena. Where no gap will do, it takes the extents from idle records, unless they are few.
    fn make_room(&mut self, board: &Board, units: u32, tail: u64) -> Option<Extent> {
        self.take_stock(board, tail, board.settings.history);
        let (pool, floor, arena) = (self.pool, self.marks.floor, board.arena(self.pool));
        let log_len = tail.saturating_sub(floor);
        self.bytes_until_survey = SURVEY_BYTES * arena.records_used();
        if let Some(extent) = self.survey_for_gap(board, units, log_len) {
            return Some(extent);
        }
        let placed = (0..arena.records_used()).filter(|&index| !arena.extent(index).is_empty());
        let (idle, live): (Vec<_>, Vec<_>) =
            placed.partition(|&index| board.look(pool, index, floor).1 != Need::Everything);
        let needed = units as usize + live.into_iter().map(|index| arena.extent(index).len()).sum::<usize>();
        let above_top = arena.above_top(&self.survey, units);
        if above_top
            .as_ref()
            .is_some_and(|extent| extent.end as usize <= 2 * needed + (SLACK_BYTES >> board.plan.unit_bits))
        {
            return above_top;
        }
        if idle.into_iter().filter(|&index| board.evict(pool, index, floor, self.me)).count() != 0 {
            // Another sender may have found these taken.
            board.signals().room.notify(Fenced::ByBoth);
        }
        let found = self.survey_for_gap(board, units, log_len).or_else(|| arena.above_top(&self.survey, units));
        if found.is_none() && log_len > LONG_LOG {
            let least = if units > arena.units / SHARES { units } else { 0 };
            self.refused = (least, floor + log_len / u64::from(SHARES / 2));
        }
        found
    }

    fn survey_for_gap(&mut self, board: &Board, units: u32, log_len: u64) -> Option<Extent> {
        let arena = board.arena(self.pool);
        self.survey = arena.survey();
        if log_len > LONG_LOG && arena.above_top(&self.survey, units).is_none() {
            self.survey.gaps.retain(|gap| gap.len() >= (arena.units / SHARES) as usize);
        }
        self.survey.first_gap(units)
    }
}

/// Whether a sample may have an extent of that length, which wastes less than half of it.
fn suits(len: u32, units: u32) -> bool {
    len >= units && class_of(len) == class_of(units)
}

#[inline(always)]
fn class_of(units: u32) -> usize {
    (u32::BITS - units.leading_zeros()) as usize
}

#[inline(always)]
fn round_bytes(board: &Board) -> usize {
    ROUND_BYTES.min(board.plan.largest / 4)
}

/// Returns a record that was not in use. Another may take it first.
pub fn add_record(board: &Board, pool: usize) -> Result<Option<usize>> {
    let arena = board.arena(pool);
    let index = arena.records_used();
    if index == board.plan.records {
        return Ok(None);
    }
    let headers = board.plan.is_on_gpu.then_some((board.plan.arena(pool), HEADER_ROOM));
    for (start, size) in
        [(board.plan.extents(pool), 8), (board.plan.records(pool), size_of::<Record>())].into_iter().chain(headers)
    {
        if (index * size).is_multiple_of(PART_ALIGN) {
            board.home.reserve(start + index * size, PART_ALIGN)?;
        }
    }
    arena.state.records_used.fetch_max(index as u64 + 1, AcqRel);
    Ok(Some(index))
}

/// Puts memory behind a new extent, and behind no long gap. It can take long, so no lock is held.
#[cold]
pub fn back(board: &Board, pool: usize, index: usize) -> Result<()> {
    let (arena, offset) =
        (board.arena(pool), |unit: u32| (unit.min(board.plan.units) as usize) << board.plan.unit_bits);
    let (extent, backed) = (arena.extent(index), arena.state.backed.load(Relaxed) as usize);
    let (start, end) = (offset(extent.start).max(backed), offset(extent.end).next_multiple_of(PART_ALIGN));
    if start < end && !board.plan.is_on_gpu {
        // What lies just below is mostly another sender's new extent. Passing over it would leave `backed` behind for good.
        let start = if start - backed <= (end - start).max(SLACK_BYTES) { backed } else { start };
        arena.state.reached.fetch_max(end as u64, Relaxed);
        board.home.reserve(board.plan.arena(pool) + start, end - start)?;
        let extend = |backed: u64| (start as u64..end as u64).contains(&backed).then_some(end as u64);
        _ = arena.state.backed.fetch_update(Relaxed, Relaxed, extend);
    }
    Ok(())
}
