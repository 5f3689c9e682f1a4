//! Agreeing on the team that a team shrinks to. Shared memory needs no rounds of messages for that.
//!
//! Each member votes, with a value. Once every member has voted or gone, any voter may create a team of the living
//! voters, and try one compare-and-swap on the old team's `successor`. Losers withdraw theirs. No step depends on any one
//! rank, so deaths on the way change only who is in the successor.
//!
//! A voter may drop the old team before it has accepted the new one. It resigns, fences, and looks for a successor to
//! decline; those who accept the successor fence, and look for resignations. So one of them ends its invitation.

use crate::os::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use crate::os::atomic::fence;
use crate::segment::layout::{Progress, TeamEntry};

const VOTED: u64 = 1;
const RESIGNED: u64 = 2;

/// Ranks here are the team's. A team is named by its id, which is never zero.
pub struct Succession<'a> {
    pub entry: &'a TeamEntry,
    pub members: &'a [Progress],
}

impl Succession<'_> {
    /// A rank's first value stands.
    pub fn vote(&self, rank: usize, value: u64) {
        if !self.has_voted(rank) {
            self.members[rank].value.store(value, Relaxed);
            // Pairs with `has_voted`.
            self.members[rank].vote.store(VOTED, Release);
        }
        fence(SeqCst); // Of two last voters, at least one sees the other. It proposes a successor, and wakes the rest.
    }

    pub fn has_voted(&self, rank: usize) -> bool {
        self.members[rank].vote.load(Acquire) != 0
    }

    pub fn successor(&self) -> Option<u64> {
        Some(self.entry.successor.load(Acquire)).filter(|&id| id != 0)
    }

    /// The members of a successor, once no more votes can come. A rank that `is_out` must stay so.
    pub fn survivors(&self, is_out: impl Fn(usize) -> bool) -> Option<Vec<usize>> {
        let staying = Vec::from_iter((0..self.members.len()).filter(|&rank| !is_out(rank)));
        staying.iter().all(|&rank| self.has_voted(rank)).then_some(staying)
    }

    /// Returns the successor, which is another if that came first.
    pub fn propose(&self, candidate: u64) -> u64 {
        self.entry.successor.compare_exchange(0, candidate, AcqRel, Acquire).err().unwrap_or(candidate)
    }

    /// What the successor's members agree on.
    pub fn least_value(&self, survivors: &[usize]) -> u64 {
        survivors.iter().map(|&rank| self.members[rank].value.load(Relaxed)).min().unwrap_or(0)
    }

    /// For a rank that is dropping the team. Returns a successor that may have invited it.
    pub fn resign(&self, rank: usize) -> Option<u64> {
        self.has_voted(rank).then(|| self.members[rank].vote.store(RESIGNED, Release))?;
        fence(SeqCst); // Pairs with the one in `resigned`.
        self.successor()
    }

    /// For a rank that has seen the successor.
    pub fn resigned(&self) -> impl Iterator<Item = usize> {
        fence(SeqCst);
        (0..self.members.len()).filter(|&rank| self.members[rank].vote.load(Acquire) == RESIGNED)
    }
}
