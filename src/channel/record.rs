//! Who has a sample: the sender that fills it, the subscribers that read it, or the one receiver that has claimed it.
//!
//! Each change is one step on one word, and names who made it. So nothing is cleaned up at a death: what a token that is
//! over has left behind simply stops counting.

use super::format::{INDEX_BITS, INDEX_MASK, MAX_MEMBERS, Place, Record};
use crate::os::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::os::atomic::fence_after_update;

pub const TOKEN_BITS: u32 = 28;
const TOKEN_MASK: u64 = (1 << TOKEN_BITS) - 1;
const PLACE_BITS: u32 = MAX_MEMBERS.ilog2();

/// One member, for as long as it stays: `| generation: 19 | place: 9 |`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Token(u32);

impl Token {
    pub const NOBODY: Self = Self(0);

    #[inline(always)]
    pub fn new(place: usize, generation: u32) -> Self {
        Self::in_word(u64::from(generation) << PLACE_BITS | place as u64)
    }

    #[inline(always)]
    pub fn in_word(word: u64) -> Self {
        Self((word & TOKEN_MASK) as u32)
    }

    #[inline(always)]
    pub fn word(self) -> u64 {
        self.0.into()
    }

    #[inline(always)]
    pub fn place(self) -> usize {
        self.0 as usize % MAX_MEMBERS
    }

    /// Whether its member will never touch the channel again.
    #[inline(always)]
    pub fn is_over(self, places: &[Place]) -> bool {
        self.0 >> PLACE_BITS & 1 == 0 || Self::new(self.place(), places[self.place()].generation.load(Acquire)) != self
    }

    /// Whether its member's kernels will never write a sample again either.
    #[inline(always)]
    pub fn has_stopped_writing(self, places: &[Place]) -> bool {
        self == Self::NOBODY || (self.is_over(places) && places[self.place()].gpu_writer.load(Acquire) != self.word())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
// With a narrower tag, moving a sample takes unaligned copies, which stall.
#[repr(u64)]
pub enum Phase {
    Done,
    Open,
    Held,
    /// Its receiver has let it go unfinished.
    Dropped,
}

/// The one receiver's right to a sample: `| position: 28 | retries: 6 | phase: 2 | token: 28 |`. The position's low bits
/// keep a late receiver from claiming the record's next sample.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Claim(pub u64);

impl Claim {
    pub const MAX_RETRIES: u32 = 63;
    pub const POSITION_BITS: u32 = 28;
    const RETRIES_SHIFT: u32 = TOKEN_BITS + 2;

    #[inline(always)]
    pub fn open(position: u64) -> Self {
        Self(position << (u64::BITS - Self::POSITION_BITS)).to(Phase::Open, Token::NOBODY)
    }

    #[inline(always)]
    pub fn to(self, phase: Phase, holder: Token) -> Self {
        Self(self.0 >> Self::RETRIES_SHIFT << Self::RETRIES_SHIFT | (phase as u64) << TOKEN_BITS | holder.word())
    }

    /// Only its low bits.
    pub fn position(self) -> u64 {
        self.0 >> (u64::BITS - Self::POSITION_BITS)
    }

    pub fn without_retries(self) -> Self {
        Self(self.0 | u64::from(Self::MAX_RETRIES) << Self::RETRIES_SHIFT)
    }

    pub fn retried_by(self, holder: Token) -> Self {
        Self(self.0.wrapping_add(1 << Self::RETRIES_SHIFT)).to(Phase::Held, holder)
    }

    #[inline(always)]
    pub fn phase(self) -> Phase {
        match self.0 >> TOKEN_BITS & 3 {
            0 => Phase::Done,
            1 => Phase::Open,
            2 => Phase::Held,
            _ => Phase::Dropped,
        }
    }

    #[inline(always)]
    pub fn holder(self) -> Token {
        Token::in_word(self.0)
    }

    #[inline(always)]
    pub fn retries(self) -> u32 {
        (self.0 >> Self::RETRIES_SHIFT) as u32 & Self::MAX_RETRIES
    }

    #[inline(always)]
    pub fn is_held_by_living(self, places: &[Place]) -> bool {
        self.phase() == Phase::Held && !self.holder().is_over(places)
    }

    /// Whether its receiver has died with it, or dropped it.
    #[inline(always)]
    pub fn is_orphan(self, places: &[Place]) -> bool {
        self.phase() == Phase::Dropped || (self.phase() == Phase::Held && self.holder().is_over(places))
    }
}

/// A call's list of answers, newest first: `| its client waits: 1 | count: 41 | the newest's index: 22 |`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Answers(pub u64);

impl Answers {
    pub const AWAITED: Self = Self(1 << 63);
    pub const UNWANTED: Self = Self(0);

    #[inline(always)]
    pub fn are_awaited(self) -> bool {
        self.0 & Self::AWAITED.0 != 0
    }

    #[inline(always)]
    pub fn count(self) -> u64 {
        (self.0 & !Self::AWAITED.0) >> INDEX_BITS
    }

    #[inline(always)]
    pub fn newest(self) -> usize {
        (self.0 & INDEX_MASK) as usize
    }

    #[inline(always)]
    pub fn with(self, index: usize) -> Self {
        Self(Self::AWAITED.0 | (self.count() + 1) << INDEX_BITS | index as u64)
    }
}

/// A value of `Record::lender`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Turn(pub u64);

impl Turn {
    #[inline(always)]
    pub fn lender(self) -> Token {
        Token::in_word(self.0)
    }

    /// What it becomes when its lender lets go.
    #[inline(always)]
    pub fn ended(self) -> Self {
        Self(self.0 & !TOKEN_MASK)
    }
}

impl Place {
    /// Moves a subscriber past a sample that it is reading. A notification can follow without a fence.
    #[inline(always)]
    pub fn pass(&self, position: u64) {
        self.cursor.swap(position + 1, AcqRel);
        fence_after_update();
    }
}

impl Record {
    /// Read it before all else: if `try_take` then succeeds, the rest was of this turn.
    #[inline(always)]
    pub fn turn(&self) -> Turn {
        // Pairs with `let_go`.
        Turn(self.lender.load(Acquire))
    }

    /// The caller has seen that nobody needs it.
    #[inline(always)]
    pub fn try_take(&self, seen: Turn, me: Token) -> Option<Turn> {
        let next = seen.ended().0.wrapping_add(1 << TOKEN_BITS) | me.word();
        self.lender.compare_exchange(seen.0, next, AcqRel, Relaxed).ok().map(|_| Turn(next))
    }

    #[inline(always)]
    pub fn let_go(&self, turn: Turn) {
        self.lender.store(turn.ended().0, Release);
    }

    /// The subscriber must then see that the sample is still in the log, or else `stop_reading`.
    #[inline(always)]
    pub fn start_reading(&self, place: usize) {
        self.holders[place / 64].fetch_or(1 << (place % 64), AcqRel);
        // Pairs with the one in `has_reader`.
        fence_after_update();
    }

    /// A notification can follow without a fence.
    #[inline(always)]
    pub fn stop_reading(&self, place: usize) {
        self.holders[place / 64].fetch_and(!(1 << (place % 64)), Release);
        fence_after_update();
    }

    /// For a sample that has been seen to be out of the log. `places` are those that have been used.
    #[inline(always)]
    pub fn has_reader<'a>(&self, places: impl FnOnce() -> &'a [Place]) -> bool {
        fence_after_update();
        let places = places();
        if places.len() <= 64 && self.holders[0].load(Acquire) == 0 {
            return false;
        }
        self.holders.iter().zip(places.chunks(64)).any(|(word, places)| {
            let bits = word.load(Acquire);
            let is_reader =
                |(bit, place): (usize, &Place)| bits >> bit & 1 != 0 && place.generation.load(Acquire) & 1 != 0;
            bits != 0 && places.iter().enumerate().any(is_reader)
        })
    }

    #[inline(always)]
    pub fn claim(&self) -> Claim {
        Claim(self.claim.load(Acquire))
    }

    #[inline(always)]
    pub fn try_change_claim(&self, from: Claim, to: Claim) -> bool {
        self.claim.compare_exchange(from.0, to.0, AcqRel, Acquire).is_ok()
    }

    /// For its holder. A notification can follow without a fence.
    #[inline(always)]
    pub fn end_claim(&self, claim: Claim, phase: Phase) {
        self.claim.swap(claim.to(phase, claim.holder()).0, AcqRel);
        fence_after_update();
    }

    #[inline(always)]
    pub fn answers(&self) -> Answers {
        Answers(self.link.load(Acquire))
    }

    /// Makes a record that the caller has taken a call. Until it has its new position, answers to its last call may seem
    /// awaited, which only keeps them longer.
    #[inline(always)]
    pub fn await_answers(&self, me: Token) {
        self.caller.store(me.word(), Release);
        self.link.store(Answers::AWAITED.0, Release);
    }

    /// For a call that is not in the log yet. Its client sees it as open, but no late server can claim it.
    pub fn await_publishing(&self, me: Token) {
        self.claim.store(Claim(0).to(Phase::Open, me).0, Release);
    }

    /// For the holder of this call, whose record is `call`. It fails if the client has dropped the call.
    #[inline(always)]
    pub fn try_answer(&self, call: usize, answer: &Record, index: usize) -> bool {
        let mut answers = self.answers();
        answer.position.store(self.position.load(Relaxed), Relaxed);
        answer.claim.store(Claim::open(0).0, Release);
        while answers.are_awaited() {
            answer.link.store((answers.newest() << INDEX_BITS | call) as u64, Relaxed);
            match self.link.compare_exchange(answers.0, answers.with(index).0, AcqRel, Acquire) {
                Ok(_) => {
                    fence_after_update();
                    return true;
                }
                Err(now) => answers.0 = now,
            }
        }
        false
    }

    /// For the client that awaits this answer.
    #[inline(always)]
    pub fn take_answer(&self, me: Token) -> Claim {
        let held = Claim(0).to(Phase::Held, me);
        self.claim.store(held.0, Release);
        held
    }

    /// Ends a client's wait, unless there are more answers than it has `seen`. Their records may then be taken.
    #[inline(always)]
    pub fn try_abandon(&self, seen: Answers) -> bool {
        let is_abandoned = self.link.compare_exchange(seen.0, Answers::UNWANTED.0, AcqRel, Acquire).is_ok();
        fence_after_update();
        is_abandoned
    }

    #[inline(always)]
    pub fn caller(&self) -> Token {
        Token::in_word(self.caller.load(Acquire))
    }

    /// Whether a living client waits for this call's answers.
    #[inline(always)]
    pub fn is_awaited(&self, places: &[Place]) -> bool {
        self.answers().are_awaited() && !self.caller().is_over(places)
    }
}
