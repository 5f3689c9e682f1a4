//! What a team's members share, and whether their collectives can still complete.

use std::sync::Arc;

use super::board::{Awaited, Board};
use super::succession::Succession;
use crate::error::Boxed;
use crate::os::atomic::AtomicU64;
use crate::os::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::segment::life::Status;
use crate::segment::roster::{Hold, Roster, TeamId};
use crate::segment::seat::Seat;
use crate::{Error, Result};

/// In `TeamHeader::verdict`, which otherwise is one more than a rank of the job that gave up first.
const FORMED: u32 = u32::MAX;

pub struct SharedTeam {
    board: Board,
    roster: Roster,
    seat: Arc<Seat>,
    /// A count of the job's alarms at which every member was alive. Departures from other teams then cost nothing.
    calm_at: AtomicU64,
}

impl SharedTeam {
    pub fn new(seat: &Arc<Seat>, roster: Roster, board: Board) -> Self {
        Self { board, roster, seat: seat.clone(), calm_at: 0.into() }
    }

    #[inline(always)]
    pub fn board(&self) -> &Board {
        &self.board
    }

    #[inline(always)]
    pub fn roster(&self) -> &Roster {
        &self.roster
    }

    #[inline(always)]
    pub fn seat(&self) -> &Arc<Seat> {
        &self.seat
    }

    #[inline(always)]
    pub fn is_world(&self) -> bool {
        self.roster.id() == TeamId::WORLD
    }

    pub fn job_rank(&self) -> usize {
        self.seat.rank()
    }

    pub(super) fn succession(&self) -> Succession<'_> {
        Succession { entry: self.roster.entry(), members: &self.board.progress }
    }

    /// False if `why_stuck` would find nothing.
    #[inline(always)]
    pub fn is_alarmed(&self) -> bool {
        let alarms = self.seat.segment().alarms();
        self.roster.is_troubled() || (alarms != self.calm_at.load(Relaxed) && self.has_lost_a_member(alarms))
    }

    #[cold]
    fn has_lost_a_member(&self, alarms: u64) -> bool {
        let has_lost = (0..self.board.size()).any(|rank| self.board.member(rank).is_gone());
        if !has_lost {
            self.calm_at.store(alarms, Relaxed);
        }
        has_lost
    }

    /// Why collective `number` cannot complete, if it has not.
    #[cold]
    pub fn why_stuck(&self, number: u64, awaited: Awaited) -> Option<Error> {
        // One that has posted has done its part of a barrier.
        let is_needed = |&rank: &usize| awaited == Awaited::Rank(rank) || !self.board.has_posted(rank, number);
        let needed = || (0..self.board.size()).filter(is_needed).map(|rank| self.board.job_ranks[rank]);
        let left = || needed().find(|&rank| self.board.members[rank].status() == Some(Status::Left));
        let dropped = || needed().find(|&rank| self.roster.hold_of(rank) == Some(Hold::Dropped));
        self.death()
            .or_else(|| self.roster.revoker().map(|rank| Error::Revoked { rank }))
            .or_else(|| left().map(|rank| Error::Left { rank }))
            .or_else(|| self.quitter().or_else(dropped).map(|rank| Error::Abandoned { rank }))
    }

    fn death(&self) -> Option<Error> {
        let is_dead = |&&rank: &&usize| self.board.members[rank].status() == Some(Status::Died);
        self.board.job_ranks.iter().find(is_dead).map(|&rank| Error::Died { rank })
    }

    /// A death is the better explanation of a revocation.
    #[inline(always)]
    pub fn check_not_revoked(&self) -> Result<()> {
        if self.roster.is_troubled() {
            self.look_for_revocation().map_err(Boxed::unbox)?;
        }
        Ok(())
    }

    #[cold]
    fn look_for_revocation(&self) -> Result<(), Boxed> {
        self.roster.revoker().map_or(Ok(()), |rank| Err(self.death().unwrap_or(Error::Revoked { rank }).into()))
    }

    pub fn revoke(&self) {
        self.roster.revoke(self.job_rank(), || self.seat.segment().raise_alarm());
    }

    /// Decides whether the team has been made, unless another member has. All so get the same outcome.
    pub fn settle_forming(&self, has_met_all: bool) -> Result<()> {
        let ours = if has_met_all { FORMED } else { self.job_rank() as u32 + 1 };
        match self.board.header.verdict.compare_exchange(0, ours, AcqRel, Acquire).err().unwrap_or(ours) {
            FORMED => Ok(()),
            quitter => Err(self.death().unwrap_or(Error::Abandoned { rank: quitter as usize - 1 })),
        }
    }

    /// Fails if a member has revoked the team, or given up a collective.
    pub fn check_not_given_up(&self) -> Result<()> {
        self.check_not_revoked()?;
        self.quitter().map_or(Ok(()), |rank| Err(self.death().unwrap_or(Error::Abandoned { rank })))
    }

    /// The first rank that gave up half way.
    pub fn quitter(&self) -> Option<usize> {
        (self.board.header.quitter.load(Acquire) as usize).checked_sub(1)
    }

    pub fn quit(&self) {
        self.quit_for(self.job_rank());
    }

    /// Ends the team's collectives, and blames a rank of the job.
    pub fn quit_for(&self, rank: usize) {
        if self.board.header.quitter.compare_exchange(0, rank as u32 + 1, Release, Relaxed).is_ok() {
            self.roster.mark_troubled();
            self.seat.segment().raise_alarm();
        }
    }

    pub fn wake_members(&self) {
        (0..self.board.size()).for_each(|rank| self.board.member(rank).doorbell.wake());
    }
}
