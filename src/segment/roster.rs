//! Who is in a team and still holds it, so that its extent is freed once, after its last user.
//!
//! A team's creator invites its members. Each member's word then changes only from invited to holding to dropped, or
//! straight to dropped. So once nobody is invited or holding, nobody will be, and anyone may seize the entry to free it.
//! Every word names the entry's generation, which keeps a slow rank from changing a later team's.

use super::layout::{MAX_RANKS, MAX_TEAMS, TeamEntry};
use crate::os::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use crate::os::atomic::{AtomicU32, fence};
use crate::os::memory::Shared;

/// One use of an entry: `| generation: 30 | creator: 10 | index: 10 |`. Generations count from 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct TeamId(pub u64);

impl TeamId {
    /// The whole job, which nobody creates or frees.
    pub const WORLD: Self = Self(0);
    pub const BITS: u32 = 50;

    pub fn new(creator: usize, index: usize, generation: u32) -> Self {
        Self(((generation as usize * MAX_RANKS + creator) * MAX_TEAMS + index) as u64)
    }

    pub fn creator(self) -> usize {
        self.0 as usize / MAX_TEAMS % MAX_RANKS
    }

    pub fn index(self) -> usize {
        self.0 as usize % MAX_TEAMS
    }

    fn generation(self) -> u32 {
        (self.0 as usize / MAX_TEAMS / MAX_RANKS) as u32
    }
}

/// How those who are invited find a team.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Key(u64);

impl Key {
    /// They look for it among its creator's.
    pub fn hashed(hash: u64) -> Self {
        Self(hash | 1 << 63)
    }

    /// The team that they are shrinking names it, if it wins.
    pub fn succeeding(predecessor: TeamId) -> Self {
        Self(predecessor.0)
    }

    pub fn predecessor(self) -> Option<TeamId> {
        (self.0 >> TeamId::BITS == 0).then_some(TeamId(self.0))
    }
}

/// A member's word, below the generation.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hold {
    Invited = 1,
    Holding,
    Dropped,
}

/// The lower half of `TeamEntry::state`. The generation is the upper.
const VACANT: u32 = 0;
const OPEN: u32 = 1;
/// Plus the rank that is creating or freeing it.
const SEIZED: u32 = 2;

/// The values of `TeamEntry::is_troubled` other than zero.
const TROUBLED: u32 = 1;
const REVOCATION_REPORTED: u32 = 2;

#[derive(Clone)]
pub struct Roster {
    id: TeamId,
    entry: Shared<TeamEntry>,
    /// By the ranks of the job.
    holds: Shared<[AtomicU32]>,
}

impl Roster {
    pub fn new(id: TeamId, entry: Shared<TeamEntry>, holds: Shared<[AtomicU32]>) -> Self {
        Self { id, entry, holds }
    }

    /// The same entry in its latest use.
    pub fn latest(self) -> Self {
        let generation = (self.entry.state.load(Acquire) >> 32) as u32;
        Self { id: TeamId::new(self.id.creator(), self.id.index(), generation), ..self }
    }

    #[inline(always)]
    pub fn id(&self) -> TeamId {
        self.id
    }

    #[inline(always)]
    pub fn entry(&self) -> &TeamEntry {
        &self.entry
    }

    fn state(&self, phase: u32) -> u64 {
        u64::from(self.id.generation()) << 32 | u64::from(phase)
    }

    fn word(&self, hold: Hold) -> u32 {
        self.id.generation() << 2 | hold as u32
    }

    pub fn is_vacant(&self) -> bool {
        self.entry.state.load(Acquire) == self.state(VACANT)
    }

    /// Starts the next use of a vacant entry. Only its creator may, from one thread at a time.
    pub fn seize_vacant(mut self) -> Self {
        self.id = TeamId::new(self.id.creator(), self.id.index(), self.id.generation() % ((1 << 30) - 1) + 1);
        self.entry.state.store(self.state(SEIZED + self.id.creator() as u32), Relaxed);
        self
    }

    /// Makes a seized entry a team.
    pub fn invite(&self, members: &[usize], key: Key) {
        self.entry.key.store(key.0, Relaxed);
        self.entry.is_troubled.store(0, Relaxed);
        self.entry.revoker.store(0, Relaxed);
        self.entry.successor.store(0, Relaxed);
        self.holds.iter().for_each(|hold| hold.store(0, Relaxed));
        members.iter().for_each(|&rank| self.holds[rank].store(self.word(Hold::Invited), Relaxed));
        // Pairs with `key`.
        self.entry.state.store(self.state(OPEN), Release);
    }

    /// `None` unless it is a team. A later team's key may show, but then no `change` succeeds.
    pub fn key(&self) -> Option<Key> {
        (self.entry.state.load(Acquire) == self.state(OPEN)).then(|| Key(self.entry.key.load(Relaxed)))
    }

    /// Whether `rank` can still come to `successor` by shrinking this team, which may have been freed.
    pub fn leads_to(&self, successor: TeamId, rank: usize) -> bool {
        let is_held = self.id == TeamId::WORLD || self.hold_of(rank) == Some(Hold::Holding);
        is_held && self.entry.successor.load(Acquire) == successor.0
    }

    /// `None` for a rank that is no member, and for all of the world's.
    pub fn hold_of(&self, rank: usize) -> Option<Hold> {
        let word = self.holds[rank].load(Acquire);
        [Hold::Invited, Hold::Holding, Hold::Dropped].into_iter().find(|&hold| self.word(hold) == word)
    }

    pub fn change(&self, rank: usize, from: Hold, to: Hold) -> bool {
        self.holds[rank].compare_exchange(self.word(from), self.word(to), AcqRel, Acquire).is_ok()
    }

    /// Takes the right to free the entry for `rank`, if nobody can use it any more. `is_released` is as `Member`'s.
    pub fn seize_if_unused(&self, rank: usize, is_released: impl Fn(usize) -> bool) -> bool {
        fence(SeqCst); // Of two last holders that drop it, at least one sees the other.
        let state = self.entry.state.load(Acquire);
        let is_done = |member| matches!(self.hold_of(member), None | Some(Hold::Dropped)) || is_released(member);
        let is_unused = match state as u32 {
            _ if state != self.state(state as u32) => false,
            VACANT => false,
            OPEN => (0..self.holds.len()).all(is_done),
            seized => Some((seized - SEIZED) as usize).filter(|&by| by < self.holds.len()).is_some_and(&is_released),
        };
        is_unused && self.entry.state.compare_exchange(state, self.state(SEIZED + rank as u32), AcqRel, Relaxed).is_ok()
    }

    /// For a seized entry whose plot has been given up.
    pub fn vacate(&self) {
        self.entry.state.store(self.state(VACANT), Release);
    }

    #[inline(always)]
    pub fn is_troubled(&self) -> bool {
        self.entry.is_troubled.load(Acquire) != 0
    }

    /// Makes the members' waits check whether they can still end. The caller then wakes them.
    pub fn mark_troubled(&self) {
        self.entry.is_troubled.store(TROUBLED, Release);
    }

    /// For a holder. Calls `report` unless another has finished doing so: the first may have been stopped half way.
    pub fn revoke(&self, rank: usize, report: impl FnOnce()) {
        _ = self.entry.revoker.compare_exchange(0, rank as u32 + 1, Release, Acquire);
        if self.entry.is_troubled.load(Acquire) != REVOCATION_REPORTED {
            self.mark_troubled();
            report();
            self.entry.is_troubled.store(REVOCATION_REPORTED, Release);
        }
    }

    pub fn revoker(&self) -> Option<usize> {
        (self.entry.revoker.load(Acquire) as usize).checked_sub(1)
    }
}
