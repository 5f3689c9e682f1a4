//! Giving the pages of idle extents back to the system.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::arena::Extent;
use super::board::Board;
use super::format::PIN_BYTE;
use super::lender::add_record;
use super::members::take_turn;
use super::needs::Need;
use super::record::{Token, Turn};
use super::settings::PART_ALIGN;
use crate::os::named::Access;
use crate::sync::event::Fenced;

/// An extent is idle if nobody has needed it from one look to the next.
const LOOK_GAP: Duration = Duration::from_millis(1900);
/// Only the process that has made the first of two looks can tell. So any other waits this long, and it keeps the job.
const OTHERS_GAP: Duration = Duration::from_millis(2900);
/// This much at the start of an arena is left alone.
const KEPT_BYTES: usize = 2 << 20;
/// Pages go back in this many pieces at least, so that a process which is stopped meanwhile keeps few from the others.
const PIECES: u32 = 16;

/// What a process saw at its last look at a pool.
#[derive(Default)]
pub struct Trimmer {
    /// `Header::trimmed_at` after it.
    at: u64,
    /// Those of the records whose extents nobody needed.
    turns: Vec<Option<Turn>>,
    extents: Extents,
    /// The gaps between these have no pages.
    bare: Extents,
}

/// An arena's layout and the units that are taken. One of them changes with any extent.
type Extents = (u64, usize);

pub fn trim_if_due(board: &Board, trimmers: &mut [Trimmer; 2]) {
    let (own, trimmed_at) = (board.own_places.lock(), &board.header.trimmed_at);
    let Some(&place) = own.first().filter(|_| board.home.hold.is_none() && !board.plan.is_on_gpu) else { return };
    if take_turn(trimmed_at, if trimmed_at.load(Relaxed) == trimmers[0].at { LOOK_GAP } else { OTHERS_GAP }) {
        trimmers[0].at = trimmed_at.load(Relaxed);
        let me = Token::new(place, board.places[place].generation.load(Relaxed));
        if board.home.file.try_lock(PIN_BYTE, Access::Exclusive) != Ok(true) {
            return;
        }
        (0..board.settings.kind.pools()).for_each(|pool| trimmers[pool].trim(board, pool, me));
        _ = board.home.file.try_lock(PIN_BYTE, Access::None);
    }
}

impl Trimmer {
    fn trim(&mut self, board: &Board, pool: usize, me: Token) {
        let (arena, log) = (board.arena(pool), board.log());
        let reached = || board.plan.units_for((arena.state.reached.load(Relaxed) as usize).min(board.plan.arena_len()));
        let kept = board.plan.units_for(KEPT_BYTES);
        if reached() <= kept {
            return;
        }
        let floor = board.take_stock(log.tail(log.floor()), board.settings.history).floor;
        let looks = (0..arena.records_used()).map(|index| board.look(pool, index, floor));
        let turns = Vec::from_iter(looks.map(|(turn, need)| (need != Need::Everything).then_some(turn)));
        let is_idle = |&index: &usize| {
            turns[index].is_some() && self.turns.get(index) == Some(&turns[index]) && arena.extent(index).end > kept
        };
        let evicted = (0..turns.len()).filter(is_idle).filter(|&index| board.evict(pool, index, floor, me)).count();
        let extents = || (arena.layout(), (0..arena.records_used()).map(|index| arena.extent(index).len()).sum());
        // While senders are placing extents, the gaps are about to be used.
        let mut now = extents();
        if evicted != 0 || (now == self.extents && now != self.bare) {
            let layout = discard_gaps(board, pool, kept..reached(), floor, me);
            self.bare = (layout.unwrap_or_default(), now.1);
            board.signals().room.notify(Fenced::ByBoth);
            now = extents();
        }
        (self.turns, self.extents) = (turns, now);
    }
}

/// Takes each piece as an extent of its own meanwhile, and returns the last layout. It gives up if a sender places one.
fn discard_gaps(board: &Board, pool: usize, within: Extent, floor: u64, me: Token) -> Option<u64> {
    let arena = board.arena(pool);
    let bare = (0..arena.records_used()).filter(|&index| arena.extent(index).is_empty());
    let mut records = bare.chain(std::iter::from_fn(|| add_record(board, pool).ok()?));
    let taken = records.find_map(|index| board.take_spare(pool, index, floor, me))?;
    arena.vacate(taken.index);
    let (mut survey, most) = (arena.survey(), 1 << (arena.units / PIECES).max(1).ilog2());
    let (top, gaps) = (survey.top, std::mem::take(&mut survey.gaps));
    let gaps = gaps.into_iter().chain(std::iter::once(top..within.end)).map(|gap| gap.start.max(within.start)..gap.end);
    let long_gaps = gaps.filter(|gap| gap.len() << board.plan.unit_bits >= 4 * PART_ALIGN);
    // Pieces meet at multiples of their length, so that no page lies in two.
    let mut pieces = long_gaps.flat_map(|gap| {
        (gap.start / most..gap.end.div_ceil(most)).map(move |at| gap.start.max(at * most)..gap.end.min((at + 1) * most))
    });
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
    let is_done = is_done && arena.try_place(&mut survey, taken.index, 0..0);
    board.record(pool, taken.index).let_go(taken.turn);
    is_done.then_some(survey.layout)
}
