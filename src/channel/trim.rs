//! Giving the pages of idle extents back to the system.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::board::Board;
use super::lender::{evict, take_spare};
use super::members::take_turn;
use super::record::{Token, Turn};
use super::settings::PART_ALIGN;
use crate::sync::event::Fenced;

/// An extent is idle if no sample has used it from one look to the next.
const LOOK_GAP: Duration = Duration::from_millis(1900);
/// An arena that has never grown past this is left alone.
const KEPT_BYTES: usize = 2 << 20;
/// Pages go back in this many pieces at least, so that a process which is stopped meanwhile keeps few from the others.
const PIECES: u32 = 16;

/// What a process saw at its last look at a pool.
#[derive(Default)]
pub struct Trimmer {
    turns: Vec<Turn>,
    layout: u64,
    /// The gaps of this layout have no pages.
    bare_layout: u64,
    /// The highest top that it has seen since then.
    top: u32,
}

pub fn trim_if_due(board: &Board, trimmers: &mut [Trimmer; 2]) {
    let own = board.own_places.lock();
    let Some(&place) = own.first().filter(|_| board.home.hold.is_none()) else { return };
    if take_turn(&board.header.trimmed_at, LOOK_GAP) {
        let me = Token::new(place, board.places[place].generation.load(Relaxed));
        (0..board.settings.kind.pools()).for_each(|pool| trimmers[pool].trim(board, pool, me));
    }
}

impl Trimmer {
    fn trim(&mut self, board: &Board, pool: usize, me: Token) {
        let (arena, log) = (board.arena(pool), board.log());
        let backed = (arena.state.backed.load(Relaxed) as usize).min(board.plan.arena_len());
        self.top = self.top.max(board.plan.units_for(backed)).max(arena.layout() as u32).min(arena.units);
        if (self.top as usize) << board.plan.unit_bits <= KEPT_BYTES {
            return;
        }
        let floor = board.take_stock(log.tail(log.floor()), board.settings.history).floor;
        let turns = Vec::from_iter((0..arena.records_used()).map(|index| board.record(pool, index).turn()));
        let is_idle = |&index: &usize| self.turns.get(index) == Some(&turns[index]) && !arena.extent(index).is_empty();
        let evicted = (0..turns.len()).filter(is_idle).filter(|&index| evict(board, pool, index, floor, me)).count();
        // While senders are placing extents, the gaps are about to be used.
        let is_quiet = arena.layout() == self.layout;
        if evicted != 0 || (is_quiet && self.layout != self.bare_layout) {
            if self.discard_gaps(board, pool, floor, me).is_some() {
                self.bare_layout = arena.layout();
            }
            board.signals().room.notify(Fenced::ByBoth);
        }
        (self.turns, self.layout) = (turns, arena.layout());
    }

    /// Takes each piece as an extent of its own meanwhile. It gives up if a sender places one.
    fn discard_gaps(&mut self, board: &Board, pool: usize, floor: u64, me: Token) -> Option<()> {
        let arena = board.arena(pool);
        let mut bare = (0..arena.records_used()).filter(|&index| arena.extent(index).is_empty());
        let taken = bare.find_map(|index| take_spare(board, pool, index, floor, me))?;
        arena.vacate(taken.index);
        let (mut survey, most) = (arena.survey(), (arena.units / PIECES).max(1));
        let (top, gaps) =
            (survey.top, std::mem::take(&mut survey.gaps).into_iter().chain(std::iter::once(survey.top..self.top)));
        let long_gaps = gaps.filter(|gap| gap.len() << board.plan.unit_bits >= 4 * PART_ALIGN);
        let mut pieces =
            long_gaps.flat_map(|gap| gap.clone().step_by(most as usize).map(move |at| at..gap.end.min(at + most)));
        let is_done = pieces.all(|piece| {
            let (start, len) = (board.offset_of(&piece), piece.len() << board.plan.unit_bits);
            survey.top = top;
            arena.try_place(&mut survey, taken.index, piece) && {
                arena.state.backed.fetch_min(start as u64, Relaxed);
                board.home.file.discard(board.plan.arena(pool) + start, len);
                arena.vacate(taken.index);
                true
            }
        });
        survey.top = top;
        if is_done && arena.try_place(&mut survey, taken.index, 0..0) {
            self.top = top;
        }
        board.record(pool, taken.index).let_go(taken.turn);
        is_done.then_some(())
    }
}
