//! Finding a sender a record, and bytes for it.
//!
//! A record keeps its extent from one sample to the next, and a sender goes round those that it has used. So most samples
//! take one compare-and-swap, at any size. Nothing belongs to a sender between its samples: anybody may take a record that
//! is not needed, or only its extent. So one that is idle, stopped or gone keeps no memory from the others.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use super::arena::{Extent, Survey};
use super::board::{Board, Marks, Need, SAMPLES};
use super::format::{Record, Want};
use super::record::{Token, Turn};
use super::settings::{Kind, PART_ALIGN};
use crate::Result;
use crate::os::cpu::prefetch_for_writing;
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

/// A record that a sender has taken.
#[derive(Clone, Copy)]
pub struct Taken {
    pub index: usize,
    pub turn: Turn,
}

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
        }
    }

    /// Takes a record with an extent of at least `units`. `tail` is the log's, if this is its pool.
    #[inline(always)]
    pub fn lend(&mut self, board: &Board, units: u32, tail: u64) -> Result<Result<Taken, Want>> {
        let is_full = |marks: &Marks| tail.saturating_sub(marks.slowest) >= board.settings.capacity as u64;
        if self.pool == SAMPLES && !board.settings.drops && is_full(&self.marks) {
            self.take_stock(board, tail, board.settings.history);
            if is_full(&self.marks) {
                return Ok(Err(Want::Room));
            }
        }
        let Some(taken) =
            self.try_reuse(board, units).map_or_else(|| self.search(board, units, tail), |it| Ok(Some(it)))?
        else {
            return Ok(Err(Want::Memory));
        };
        let round = &mut self.rounds[class_of(units)];
        round.push_back(Taken { turn: taken.turn.ended(), ..taken });
        if let Some(next) = round.front().filter(|_| round.len() >= LEAST_ROUND / 4) {
            prefetch_for_writing(board.record(self.pool, next.index));
            let extent = board.arena(self.pool).extent(next.index);
            board.pools[self.pool].bytes.prefetch_for_writing(board.offset_of(&extent));
        }
        Ok(Ok(taken))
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
    fn search(&mut self, board: &Board, units: u32, tail: u64) -> Result<Option<Taken>> {
        let (log, round, mut share) = (board.log(), &mut self.rounds[class_of(units)], 16);
        // Loans that are given back can pile up behind a sample that stays queued.
        round.truncate(board.plan.records);
        loop {
            if let Some(taken) = self.find_record(board, units, tail)? {
                if board.arena(self.pool).extent(taken.index).len() >= units as usize
                    || self.place(board, taken.index, units, tail)
                {
                    return Ok(Some(taken));
                }
                board.record(self.pool, taken.index).let_go(taken.turn);
            }
            if board.settings.kind != Kind::Topic {
                return Ok(None);
            }
            // History gives way, and then the oldest samples of a topic that drops. A search takes time for all, so each
            // gives up a share, and a larger one than the last.
            let (floor, limit) = (self.marks.floor, if board.settings.drops { tail } else { self.marks.slowest });
            if floor >= limit {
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
        let may_add = is_short && round_len != 0 && arena.records_used() < 2 * LEAST_ROUND * board.used_places().len();
        let fits = |index: usize| {
            let len = arena.extent(index).len() as u32;
            len == 0 || (len >= units && class_of(len) == class)
        };
        if let Some(taken) = self.probe(board, if may_add { 0 } else { PROBES }, fits) {
            return Ok(Some(taken));
        }
        while let Some(index) = self.add_record(board)? {
            if let Some(taken) = take_spare(board, self.pool, index, self.marks.floor, self.me) {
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
            if let Some(taken) = take_spare(board, pool, oldest.index, floor, self.me) {
                return Some(taken);
            }
        }
        None
    }

    fn probe(&mut self, board: &Board, most: usize, fits: impl Fn(usize) -> bool) -> Option<Taken> {
        let used = board.arena(self.pool).records_used();
        (0..most.min(used)).find_map(|_| {
            self.next_probe = (self.next_probe + 1) % used;
            fits(self.next_probe).then(|| take_spare(board, self.pool, self.next_probe, self.marks.floor, self.me))?
        })
    }

    fn add_record(&self, board: &Board) -> Result<Option<usize>> {
        let arena = board.arena(self.pool);
        let index = arena.records_used();
        if index == board.plan.records {
            return Ok(None);
        }
        for (start, size) in [(board.plan.extents(self.pool), 8), (board.plan.records(self.pool), size_of::<Record>())]
        {
            if (index * size).is_multiple_of(PART_ALIGN) {
                board.home.reserve(start + index * size, PART_ALIGN)?;
            }
        }
        arena.state.records_used.fetch_max(index as u64 + 1, AcqRel);
        Ok(Some(index))
    }

    /// Gives a record a new extent, and says whether there was room.
    fn place(&mut self, board: &Board, index: usize, units: u32, tail: u64) -> bool {
        let (arena, cost) = (board.arena(self.pool), ((units as usize) << board.plan.unit_bits).max(LEAST_PLACEMENT));
        arena.vacate(index);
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
        (self.survey, self.bytes_until_survey) = (arena.survey(), SURVEY_BYTES * arena.records_used());
        if let Some(extent) = self.survey.first_gap(units) {
            return Some(extent);
        }
        let placed = (0..arena.records_used()).filter(|&index| !arena.extent(index).is_empty());
        let (idle, live): (Vec<_>, Vec<_>) =
            placed.partition(|&index| look(board, pool, index, floor).1 != Need::Everything);
        let needed = units as usize + live.into_iter().map(|index| arena.extent(index).len()).sum::<usize>();
        let above_top = arena.above_top(&self.survey, units);
        if above_top
            .as_ref()
            .is_some_and(|extent| extent.end as usize <= 2 * needed + (SLACK_BYTES >> board.plan.unit_bits))
        {
            return above_top;
        }
        if idle.into_iter().filter(|&index| evict(board, pool, index, floor, self.me)).count() != 0 {
            // Another sender may have found these taken.
            board.signals().room.notify(Fenced::ByBoth);
        }
        self.survey = arena.survey();
        self.survey.first_gap(units).or_else(|| arena.above_top(&self.survey, units))
    }
}

#[inline(always)]
fn class_of(units: u32) -> usize {
    (u32::BITS - units.leading_zeros()) as usize
}

#[inline(always)]
fn round_bytes(board: &Board) -> usize {
    ROUND_BYTES.min(board.plan.largest / 4)
}

fn look(board: &Board, pool: usize, index: usize, floor: u64) -> (Turn, Need) {
    let turn = board.record(pool, index).turn();
    (turn, if turn.lender().is_over(&board.places) { board.need_for(pool, index, floor) } else { Need::Everything })
}

/// Takes a record that nobody needs.
pub fn take_spare(board: &Board, pool: usize, index: usize, floor: u64, me: Token) -> Option<Taken> {
    let (seen, Need::Nothing) = look(board, pool, index, floor) else { return None };
    let turn = board.record(pool, index).try_take(seen, me)?;
    if seen.lender() != Token::NOBODY {
        // Its lender may have died before committing the extent, or putting memory behind it.
        board.arena(pool).vacate(index);
    }
    Some(Taken { index, turn })
}

/// Frees a record's extent, and says whether it could.
pub fn evict(board: &Board, pool: usize, index: usize, floor: u64, me: Token) -> bool {
    let ((seen, need), record) = (look(board, pool, index, floor), board.record(pool, index));
    let Some(turn) = (need != Need::Everything).then(|| record.try_take(seen, me)).flatten() else { return false };
    board.arena(pool).vacate(index);
    record.let_go(turn);
    true
}

/// Puts memory behind an arena up to `end`. It can take long, so no lock is held.
#[inline(always)]
pub fn back(board: &Board, pool: usize, end: usize) -> Result<()> {
    #[cold]
    fn reserve(board: &Board, pool: usize, start: usize, end: usize) -> Result<()> {
        board.home.reserve(board.plan.arena(pool) + start, end - start)?;
        board.header.pools[pool].backed.fetch_max(end as u64, Relaxed);
        Ok(())
    }
    match board.header.pools[pool].backed.load(Relaxed) as usize {
        backed if backed < end => reserve(board, pool, backed, end.next_multiple_of(PART_ALIGN)),
        _ => Ok(()),
    }
}
