//! How ranks come to hold a new team: by finding its creator's invitation, or as the survivors of an old one.

use std::sync::Arc;

use super::call::mix;
use super::member::TeamMember;
use super::shared::SharedTeam;
use crate::segment::roster::{Hold, Key, Roster, TeamId};
use crate::segment::seat::Seat;
use crate::{Error, Result};

/// Tells apart the teams that one rank may be creating at the same time.
pub fn key_of(job_ranks: &[usize], occasion: [u64; 2]) -> Key {
    Key::hashed(occasion.into_iter().chain(job_ranks.iter().map(|&rank| rank as u64)).fold(1, mix))
}

/// The invitations of a team's first rank. Dropping it withdraws those that are still open.
pub struct Invitations<'a> {
    seat: &'a Seat,
    roster: Roster,
}

impl<'a> Invitations<'a> {
    pub fn send(seat: &'a Seat, job_ranks: &[usize], key: Key) -> Result<Self> {
        let roster = seat.segment().create_team(seat.rank(), job_ranks, key)?;
        seat.segment().wake_team(&roster);
        Ok(Self { seat, roster })
    }

    /// The ranks that have not answered.
    pub fn open(&self) -> Vec<usize> {
        (0..self.seat.size()).filter(|&rank| self.roster.hold_of(rank) == Some(Hold::Invited)).collect()
    }
}

impl Drop for Invitations<'_> {
    fn drop(&mut self) {
        self.seat.segment().withdraw_team(&self.roster, self.seat.rank());
    }
}

/// Accepts the first rank's invitation, if it has come.
pub fn accept_invitation(seat: &Arc<Seat>, job_ranks: &Arc<[usize]>, key: Key) -> Result<Option<TeamMember>> {
    let is_ours = |roster: &Roster| roster.key() == Some(key);
    let accept = |roster: Roster| TeamMember::accept(seat, roster, job_ranks.clone()).transpose();
    let accepted = seat.segment().teams_of(job_ranks[0]).filter(is_ours).find_map(accept);
    accepted.inspect(|_| seat.segment().members[job_ranks[0]].doorbell.wake()).transpose()
}

/// Revokes a team, and votes for its successor.
pub fn start_shrinking(team: &SharedTeam, value: u64) {
    team.revoke();
    team.succession().vote(team.board().rank, value);
}

fn is_out(team: &SharedTeam, rank: usize) -> bool {
    team.board().member(rank).is_gone() || team.roster().hold_of(team.board().job_ranks[rank]) == Some(Hold::Dropped)
}

/// As ranks of the job.
pub fn yet_to_vote(team: &SharedTeam) -> Vec<usize> {
    let is_missing = |&rank: &usize| !team.succession().has_voted(rank) && !is_out(team, rank);
    (0..team.board().size()).filter(is_missing).map(|rank| team.board().job_ranks[rank]).collect()
}

/// The successor and the value that its members agree on, once every member has voted or gone.
pub fn try_shrink(team: &SharedTeam) -> Result<Option<(TeamMember, u64)>> {
    let Some(id) = team.succession().successor().map(Ok).or_else(|| propose(team)).transpose()? else {
        return Ok(None);
    };
    let (seat, old_ranks) = (team.seat(), &team.board().job_ranks);
    let roster = seat.segment().roster(TeamId(id)).ok_or(Error::Damaged("a team's successor does not exist"))?;
    // While this rank is invited, the entry stays the successor's.
    let survivors = Vec::from_iter((0..old_ranks.len()).filter(|&rank| roster.hold_of(old_ranks[rank]).is_some()));
    let job_ranks = survivors.iter().map(|&rank| old_ranks[rank]).collect();
    for rank in team.succession().resigned() {
        seat.segment().drop_team(&roster, old_ranks[rank], Hold::Invited, seat.rank());
    }
    let again = Error::Misuse("this rank has shrunk the team already; go on with the team that it got");
    let member = TeamMember::accept(seat, roster, job_ranks)?.ok_or(again)?;
    Ok(Some((member, team.succession().least_value(&survivors))))
}

fn propose(team: &SharedTeam) -> Option<Result<u64>> {
    let survivors = team.succession().survivors(|rank| is_out(team, rank))?;
    let (segment, job_ranks) = (team.seat().segment(), survivors.iter().map(|&rank| team.board().job_ranks[rank]));
    let candidate =
        segment.create_team(team.job_rank(), &Vec::from_iter(job_ranks), Key::succeeding(team.roster().id()));
    Some(candidate.inspect_err(|_| team.wake_members()).map(|candidate| {
        let successor = team.succession().propose(candidate.id().0);
        if successor == candidate.id().0 {
            segment.wake_team(&candidate);
        } else {
            segment.withdraw_team(&candidate, team.job_rank());
        }
        successor
    }))
}
