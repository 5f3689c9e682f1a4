//! Which of a channel's samples are still needed, and taking the records of those that are not.

use super::board::{ANSWERS, Board, SAMPLES};
use super::format::{INDEX_BITS, INDEX_MASK, Listening, Place, Record};
use super::record::{Claim, Phase, Token, Turn};
use super::settings::Kind;
use crate::os::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use crate::os::atomic::fence;

/// Where the count starts in `Header::giving_up`.
const COUNT_SHIFT: u32 = INDEX_BITS + Claim::POSITION_BITS;

/// What is still needed of a record whose lender has let go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Nothing,
    /// A call has been served, and its client waits for the answers.
    RecordAlone,
    Everything,
}

/// How far the log has been read, as of some time.
#[derive(Clone, Copy, Default)]
pub struct Marks {
    pub floor: u64,
    /// The slowest receiver's next position.
    pub slowest: u64,
}

/// A record that a sender has taken.
#[derive(Clone, Copy)]
pub struct Taken {
    pub index: usize,
    pub turn: Turn,
}

impl Board {
    /// The places of the living that listen at least that much.
    pub fn listeners(&self, least: Listening) -> impl Iterator<Item = &Place> {
        let listens = move |place: &&Place| {
            place.generation.load(Acquire) & 1 != 0 && place.listening.load(Acquire) >= least as u32
        };
        self.used_places().iter().filter(listens)
    }

    /// Sets a new subscriber's cursor. Returns the position from which no sample leaves the log for want of a reader.
    pub fn subscribe(&self, place: &Place) -> u64 {
        let log = self.log();
        place.cursor.store(log.floor(), Relaxed);
        place.listening.store(Listening::Soon as u32, Release);
        // Pairs with the one in `take_stock`.
        fence(SeqCst);
        let tail = log.tail(log.floor());
        place.cursor.store(tail.saturating_sub(self.settings.history as u64), Release);
        tail
    }

    /// Looks how far the receivers are. In a topic, it takes what all have read out of the log, but for `history` samples.
    pub fn take_stock(&self, tail: u64, history: usize) -> Marks {
        let log = self.log();
        if self.settings.kind != Kind::Topic {
            let floor = log.floor();
            return Marks { floor, slowest: floor };
        }
        // Pairs with the one in `subscribe`. A subscriber that this misses finds at least this tail.
        fence(SeqCst);
        let slowest = self.listeners(Listening::Soon).map(|place| place.cursor.load(Acquire)).fold(tail, u64::min);
        let floor = log.raise_floor(slowest.min(tail.saturating_sub(history as u64)));
        Marks { floor, slowest: slowest.max(floor) }
    }

    /// A sample passes from the log to its receivers, so this looks in that order. `floor` may be an earlier value.
    #[inline(always)]
    pub fn need_for(&self, pool: usize, index: usize, floor: u64) -> Need {
        let (record, places) = (self.record(pool, index), &*self.places);
        let is_read = match self.settings.kind {
            _ if pool == ANSWERS => self.is_answer_needed(record),
            _ if self.log().has(index, floor) => true,
            Kind::Topic => record.has_reader(|| self.used_places()),
            Kind::WorkQueue => matches!(record.claim().phase(), Phase::Held | Phase::Dropped),
            Kind::Service if record.claim().is_held_by_living(places) => true,
            Kind::Service if record.is_awaited(places) => return Need::RecordAlone,
            Kind::Service => false,
        };
        if is_read { Need::Everything } else { Need::Nothing }
    }

    #[inline(always)]
    fn is_answer_needed(&self, answer: &Record) -> bool {
        let is_awaited = || {
            let call = self.record(SAMPLES, (answer.link.load(Relaxed) & INDEX_MASK) as usize);
            call.position.load(Acquire) == answer.position.load(Relaxed) && call.is_awaited(&self.places)
        };
        // The client may take it and end the call between the two looks at the claim.
        (answer.claim().phase() == Phase::Open && is_awaited()) || answer.claim().is_held_by_living(&self.places)
    }

    /// As `need_for`, for a record that may be on loan.
    pub fn look(&self, pool: usize, index: usize, floor: u64) -> (Turn, Need) {
        let turn = self.record(pool, index).turn();
        (
            turn,
            if turn.lender().has_stopped_writing(&self.places) {
                self.need_for(pool, index, floor)
            } else {
                Need::Everything
            },
        )
    }

    /// Takes a record that nobody needs.
    pub fn take_spare(&self, pool: usize, index: usize, floor: u64, me: Token) -> Option<Taken> {
        let (seen, Need::Nothing) = self.look(pool, index, floor) else { return None };
        let turn = self.record(pool, index).try_take(seen, me)?;
        if seen.lender() != Token::NOBODY {
            // Its lender may have died before committing the extent, or putting memory behind it.
            self.arena(pool).vacate(index);
        }
        Some(Taken { index, turn })
    }

    /// Frees a record's extent, and says whether it could.
    pub fn evict(&self, pool: usize, index: usize, floor: u64, me: Token) -> bool {
        let ((seen, need), record) = (self.look(pool, index, floor), self.record(pool, index));
        let Some(turn) = (need != Need::Everything).then(|| record.try_take(seen, me)).flatten() else { return false };
        self.arena(pool).vacate(index);
        record.let_go(turn);
        true
    }

    /// Ends and counts an orphan that has run out of retries.
    ///
    /// Those are two steps, so it first names the orphan in `giving_up`. Whoever comes next repeats both.
    #[cold]
    pub fn give_up(&self, index: usize, orphan: Claim) {
        let (record, name) = (self.record(SAMPLES, index), orphan.position() << INDEX_BITS | index as u64);
        loop {
            let last = self.header.giving_up.load(Acquire);
            let is_next = |count: u64| count.wrapping_add(1) << COUNT_SHIFT == last >> COUNT_SHIFT << COUNT_SHIFT;
            _ = self
                .header
                .given_up
                .fetch_update(AcqRel, Acquire, |count| is_next(count).then(|| count.wrapping_add(1)));
            let named = self.record(SAMPLES, (last & INDEX_MASK) as usize);
            let claim = named.claim();
            let is_same = last != 0 && (last >> INDEX_BITS) % (1 << Claim::POSITION_BITS) == claim.position();
            if is_same && claim.retries() >= self.settings.retries && claim.is_orphan(&self.places) {
                named.try_change_claim(claim, claim.to(Phase::Done, Token::NOBODY));
            }
            if record.claim() != orphan || !orphan.is_orphan(&self.places) {
                return;
            }
            let next = ((last >> COUNT_SHIFT) + 1) << COUNT_SHIFT | name;
            _ = self.header.giving_up.compare_exchange(last, next, AcqRel, Relaxed);
        }
    }
}
