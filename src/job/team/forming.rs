//! Making teams, and going on with fewer ranks.

use std::borrow::Cow;
use std::sync::Arc;

use bytemuck::{bytes_of, cast_slice_mut};

use super::Team;
use crate::job::Endpoint;
use crate::job::serve::DeferErrors;
use crate::progress::peers::Peers;
use crate::progress::wait::Wait;
use crate::segment::teams::TOO_MANY_TEAMS;
use crate::segment::waits::{Reason, WaitNote};
use crate::team::call::Call;
use crate::team::exchange::Exchange;
use crate::team::forming::{self, Invitations};
use crate::team::guard::TeamGuard;
use crate::team::member::TeamMember;
use crate::team::shared::SharedTeam;
use crate::{Deadline, Error, Result};

impl Endpoint {
    /// Makes a team of these ranks, numbered in this order. All of them call it, and no others.
    ///
    /// They give the same `tag`, which keeps apart the teams of one list that several threads make at once. Either all
    /// get the team or none does, and all may then try again.
    ///
    /// A rank can have created 1,024 teams at a time: those in which it is first, and some that it has shrunk to. Each
    /// counts until all its members have dropped it. Past that the first rank fails, and the others wait for its next try.
    pub fn team_of(&self, ranks: &[usize], tag: u64) -> Result<Team<'_>> {
        self.team_of_by(ranks, tag, Deadline::NEVER)
    }

    /// As [`team_of`](Self::team_of), with a deadline.
    pub fn team_of_by(&self, ranks: &[usize], tag: u64, deadline: impl Into<Deadline>) -> Result<Team<'_>> {
        let deadline = deadline.into();
        self.check_may_wait(ranks.into(), deadline)?;
        let mut is_listed = vec![false; self.size()];
        if ranks.iter().any(|&rank| std::mem::replace(&mut is_listed[rank], true)) || !is_listed[self.rank()] {
            return Err(Error::Misuse("a team's list must hold the calling rank, and no rank twice"));
        }
        self.form_team(ranks.into(), [u64::MAX, tag], deadline, || None).inspect_err(Error::trace)
    }

    /// `why_absent` says why a member may never come, though it lives.
    fn form_team(
        &self,
        ranks: Arc<[usize]>,
        occasion: [u64; 2],
        mut deadline: Deadline,
        why_absent: impl Fn() -> Option<Error>,
    ) -> Result<Team<'_>> {
        if deadline.is_now() {
            return Err(Error::Misuse("making a team cannot be tried; give it time to wait"));
        }
        let (seat, key) = (self.seat(), forming::key_of(&ranks, occasion));
        seat.segment().origin.check()?;
        deadline.remaining();
        let invitations = (ranks[0] == self.rank()).then(|| Invitations::send(seat, &ranks, key)).transpose()?;
        let why_stuck = || ranks.iter().find_map(|&rank| seat.check_alive(rank).err()).or_else(&why_absent);
        let mut accepted = None;
        let step = |wait: &mut Wait| {
            if accepted.is_none() {
                accepted = forming::accept_invitation(seat, &ranks, key)?;
            }
            accepted.as_ref().map_or(Ok(()), |member| member.shared().check_not_given_up())?;
            let awaited =
                invitations.as_ref().map_or_else(|| ranks[..usize::from(accepted.is_none())].into(), Invitations::open);
            wait.set_note(WaitNote::new(Reason::Collective, &awaited));
            Ok(accepted.take_if(|_| awaited.is_empty()).into())
        };
        let member = Wait::new(deadline, WaitNote::UNSEEN).until(&DeferErrors(self), why_stuck, step)?;
        let team = self.adopt(member);
        let met = self.pass_barrier(&team.member, deadline);
        if let Err(verdict) = team.shared().settle_forming(met.is_ok()) {
            team.shared().quit();
            return met.and(Err(verdict));
        }
        // If this rank gave up just as the last came, the barrier is complete after all.
        met.or_else(|_| self.pass_barrier(&team.member, Deadline::NOW)).map(|()| team)
    }

    fn adopt(&self, member: TeamMember) -> Team<'_> {
        let matcher = self.operations.matcher().clone();
        Team { endpoint: self, member: Cow::Owned(member.with_farewell(move |id| matcher.forget(id)).into()) }
    }
}

/// Ends a team's collectives after an error or a handler's panic, since others may be waiting for this rank.
struct QuitOnDrop<'a>(&'a SharedTeam);

impl Drop for QuitOnDrop<'_> {
    fn drop(&mut self) {
        self.0.quit();
    }
}

impl<'a> Team<'a> {
    /// A collective that makes a team of the members that give each colour, ordered by `key` and then by their ranks here.
    /// A member that gives `None` gets none.
    ///
    /// If a new team's first rank is at its [limit](Endpoint::team_of), all members fail, and this team stays usable.
    pub fn split(&self, colour: impl Into<Option<u32>>, key: i64) -> Result<Option<Team<'a>>> {
        self.split_by(colour, key, Deadline::NEVER)
    }

    /// As [`split`](Self::split), with a deadline. It cannot be resumed: a time-out half way makes this team's
    /// collectives fail with [`Abandoned`](Error::Abandoned).
    pub fn split_by(
        &self,
        colour: impl Into<Option<u32>>,
        key: i64,
        deadline: impl Into<Deadline>,
    ) -> Result<Option<Team<'a>>> {
        let (endpoint, team, colour, mut deadline) = (self.endpoint, self.shared(), colour.into(), deadline.into());
        endpoint.seat().segment().origin.check()?;
        deadline.remaining();
        let may_create = endpoint.seat().segment().may_create_team(endpoint.rank());
        let (mine, mut all) = ([colour.map_or(-1, i64::from), key, may_create.into()], vec![[0_i64; 3]; self.size()]);
        let mut exchange = Exchange::new(Call::split(), endpoint.arrivals());
        let step = |team: &mut TeamGuard<'_>| exchange.step(team, bytes_of(&mine), cast_slice_mut(&mut all));
        endpoint.run_collective(&self.member, deadline, Ok(step))?;

        let mut sorted = Vec::from_iter((0..self.size()).filter(|&rank| all[rank][0] >= 0));
        sorted.sort_by_key(|&rank| (all[rank][0], all[rank][1]));
        let groups = || sorted.chunk_by(|&a, &b| all[a][0] == all[b][0]);
        if groups().any(|group| all[group[0]][2] == 0) {
            return Err(TOO_MANY_TEAMS);
        }
        let Some(group) = groups().find(|group| all[group[0]][0] == mine[0]) else { return Ok(None) };
        let ranks = group.iter().map(|&rank| self.members()[rank]).collect();
        // A member whose exchange has failed has given up, and does not come.
        let (why_absent, unfinished) = (|| team.check_not_given_up().err(), QuitOnDrop(team));
        let formed = endpoint.form_team(ranks, [team.roster().id().0, 0], deadline, why_absent);
        formed.inspect(|_| std::mem::forget(unfinished)).map(Some).inspect_err(Error::trace)
    }

    /// Ends all of the team's waits and operations, on every member, and refuses later ones. They fail with
    /// [`Revoked`](Error::Revoked), or perhaps with [`Died`](Error::Died) if a member has. Only [`shrink`](Self::shrink) still works.
    ///
    /// It never waits. Revoking the world leaves the endpoint's own sends and receives working.
    pub fn revoke(&self) -> Result<()> {
        self.endpoint.seat().segment().origin.check().map(|()| self.shared().revoke())
    }

    /// Revokes the team, and makes a new one of its living members, in the same order. All of them call it, once. They get
    /// the same team, and the least of their `value`s, such as the last checkpoint that they all have.
    ///
    /// Further deaths do not fail it. A rank that dies just as it ends may be in the new team, which then needs shrinking
    /// too.
    pub fn shrink(&self, value: u64) -> Result<(Team<'a>, u64)> {
        self.shrink_by(value, Deadline::NEVER)
    }

    /// As [`shrink`](Self::shrink), with a deadline. After a time-out the rank still counts: it calls again, and its
    /// first value stands, or it drops this team.
    pub fn shrink_by(&self, value: u64, deadline: impl Into<Deadline>) -> Result<(Team<'a>, u64)> {
        let (endpoint, team, deadline) = (self.endpoint, self.shared(), deadline.into());
        endpoint.seat().segment().origin.check()?;
        endpoint.check_may_wait(Peers::All, deadline)?;
        forming::start_shrinking(team, value);
        let step = |wait: &mut Wait| {
            wait.set_note(WaitNote::new(Reason::Collective, &forming::yet_to_vote(team)));
            forming::try_shrink(team).map(Into::into)
        };
        let shrunk = Wait::new(deadline, WaitNote::UNSEEN).until(&DeferErrors(endpoint), || None, step);
        shrunk.map(|(member, value)| (endpoint.adopt(member), value)).inspect_err(Error::trace)
    }
}
