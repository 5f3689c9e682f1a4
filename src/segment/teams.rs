//! The entries and extents of a job's teams: creating, finding and freeing them.

use super::Segment;
use super::geometry::Span;
use super::layout::{MAX_TEAMS, TeamEntry};
use super::roster::{Hold, Key, Roster, TeamId};
use crate::os::atomic::Ordering::{Acquire, Release, SeqCst};
use crate::os::atomic::{AtomicU32, fence};
use crate::os::memory::{Region, Shared};
use crate::{Error, Result};

pub const TOO_MANY_TEAMS: Error = Error::too_many("the number of teams that one rank has created", MAX_TEAMS);

impl Segment {
    /// `None` if the id names an entry that has never been used.
    pub fn roster(&self, id: TeamId) -> Option<Roster> {
        if id == TeamId::WORLD {
            return Some(self.roster_at(id, self.geometry.world_entry));
        }
        let exists = id.creator() < self.members.len() && id.index() < self.team_count(id.creator());
        exists.then(|| self.roster_at(id, self.geometry.team_entry(id.creator(), id.index())))
    }

    fn roster_at(&self, id: TeamId, span: Span) -> Roster {
        let region = self.region(span);
        Roster::new(id, region.view(0), region.slice(size_of::<TeamEntry>(), self.members.len()))
    }

    fn team_counts(&self) -> Shared<[AtomicU32]> {
        self.array(self.geometry.team_counts)
    }

    fn team_count(&self, creator: usize) -> usize {
        (self.team_counts()[creator].load(Acquire) as usize).min(MAX_TEAMS)
    }

    /// Each entry that a rank has ever used, in its latest use.
    pub fn teams_of(&self, creator: usize) -> impl Iterator<Item = Roster> {
        (0..self.team_count(creator)).map(move |index| self.latest_use(creator, index))
    }

    fn latest_use(&self, creator: usize, index: usize) -> Roster {
        self.roster_at(TeamId::new(creator, index, 0), self.geometry.team_entry(creator, index)).latest()
    }

    /// Fails if a team has been revoked. The caller holds it.
    pub fn check_not_revoked(&self, id: TeamId) -> Result<()> {
        // A `Roster` would count references, for each message of a job that has had an alarm.
        let entry = if id == TeamId::WORLD {
            self.geometry.world_entry
        } else {
            self.geometry.team_entry(id.creator(), id.index())
        };
        let revoker: &AtomicU32 = self.whole.atomic(entry.offset + std::mem::offset_of!(TeamEntry, revoker));
        (revoker.load(Acquire) as usize).checked_sub(1).map_or(Ok(()), |rank| Err(Error::Revoked { rank }))
    }

    pub fn may_create_team(&self, rank: usize) -> bool {
        self.team_count(rank) < MAX_TEAMS || self.teams_of(rank).any(|roster| roster.is_vacant())
    }

    /// Invites `members`, of which `rank` is one, to a team whose extent is all zeros and has no memory yet.
    pub fn create_team(&self, rank: usize, members: &[usize], key: Key) -> Result<Roster> {
        let roster = self.seize_team_entry(rank)?;
        let len = self.geometry.team_of(members.len()).chunks.end();
        self.claim(&roster.entry().plot, len, self.geometry.shape.page_size).inspect_err(|_| roster.vacate())?;
        roster.invite(members, key);
        Ok(roster)
    }

    fn seize_team_entry(&self, rank: usize) -> Result<Roster> {
        let _creating = self.own.creating_team.lock();
        if let Some(vacant) = self.teams_of(rank).find(Roster::is_vacant) {
            return Ok(vacant.seize_vacant());
        }
        let index = Some(self.team_count(rank)).filter(|&count| count < MAX_TEAMS).ok_or(TOO_MANY_TEAMS)?;
        self.reserve(self.geometry.team_entry(rank, index))?;
        self.team_counts()[rank].store(index as u32 + 1, Release);
        Ok(self.latest_use(rank, index).seize_vacant())
    }

    /// For a holder. Every member reserves what all of them read, so that none depends on another's having done so.
    pub fn map_team(&self, roster: &Roster, ranks: usize) -> Result<Region> {
        let (Span { offset, len }, spans) = (roster.entry().plot.span(), self.geometry.team_of(ranks));
        self.check_extent(offset)?;
        if len < spans.chunks.end() || !offset.is_multiple_of(self.geometry.shape.page_size) {
            return Err(Error::Damaged("a team overruns its place"));
        }
        let region = self.file.map_ahead(offset, len)?;
        self.file.grow(offset.saturating_add(len))?;
        self.file.reserve(offset, spans.chunks.offset).map(|()| region)
    }

    /// Ends `member`'s hold on a team, if it is still `hold`. Waits for it then fail. `rank` is this process's.
    pub fn drop_team(&self, roster: &Roster, member: usize, hold: Hold, rank: usize) {
        if roster.change(member, hold, Hold::Dropped) {
            self.report_drop(roster, rank);
        }
    }

    /// Drops a team for all who have not accepted it.
    pub fn withdraw_team(&self, roster: &Roster, rank: usize) {
        self.withdraw_unless(roster, rank, |_| false);
    }

    fn withdraw_unless(&self, roster: &Roster, rank: usize, may_come: impl Fn(usize) -> bool) {
        let withdraw = |&member: &usize| {
            let is_needless = roster.hold_of(member) == Some(Hold::Invited) && !may_come(member);
            is_needless && roster.change(member, Hold::Invited, Hold::Dropped)
        };
        if (0..self.members.len()).filter(withdraw).count() != 0 {
            self.report_drop(roster, rank);
        }
    }

    fn report_drop(&self, roster: &Roster, rank: usize) {
        // If the entry has been reused by now, its new members only take a needless look.
        roster.mark_troubled();
        self.wake_team(roster);
        self.free_team_if_unused(roster, rank);
    }

    pub fn wake_team(&self, roster: &Roster) {
        fence(SeqCst);
        let is_member = |&rank: &usize| matches!(roster.hold_of(rank), Some(Hold::Invited | Hold::Holding));
        (0..self.members.len()).filter(is_member).for_each(|rank| self.members[rank].doorbell.wake_after_fence());
    }

    fn free_team_if_unused(&self, roster: &Roster, rank: usize) {
        if !roster.seize_if_unused(rank, |member| self.members[member].is_released()) {
            return;
        }
        let Span { offset, len } = roster.entry().plot.span();
        // Bytes that cannot be erased must never pass for zeros. The entry then stays seized until this rank goes.
        if len == 0 || self.check_extent(offset).is_err() || self.file.erase(offset, len).is_ok() {
            roster.entry().plot.give_up();
            roster.vacate();
        }
    }

    /// Frees the teams whose last holders have died, or whose creators died before they could withdraw them.
    pub(super) fn free_lost_teams(&self, rank: usize) {
        for roster in (0..self.members.len()).flat_map(|creator| self.teams_of(creator)) {
            if let Some(key) = self.members[roster.id().creator()].is_released().then(|| roster.key()).flatten() {
                let old = key.predecessor().and_then(|id| self.roster(id));
                let may_come = |member| old.as_ref().is_some_and(|old| old.leads_to(roster.id(), member));
                self.withdraw_unless(&roster, rank, may_come);
            }
            self.free_team_if_unused(&roster, rank);
        }
    }
}
