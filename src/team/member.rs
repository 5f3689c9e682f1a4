//! A rank's membership of a team. Dropping it lets the team go.

use std::sync::Arc;

use super::backlog::Backlog;
use super::board::Board;
use super::chunks::Chunks;
use super::guard::{Sequence, TeamGuard};
use super::shared::SharedTeam;
use crate::os::memory::Region;
use crate::segment::geometry::{Span, TeamSpans};
use crate::segment::layout::SLOTS;
use crate::segment::roster::{Hold, Roster, TeamId};
use crate::segment::seat::Seat;
use crate::segment::waits::{Reason, WaitNote};
use crate::sync::biased::{Guard, Lock};
use crate::{Error, Result};

type Farewell = Box<dyn FnOnce(TeamId) + Send + Sync>;

pub struct TeamMember {
    shared: SharedTeam,
    sequence: Lock<Sequence>,
    backlog: Backlog,
    farewell: Option<Farewell>,
}

impl TeamMember {
    pub fn world(seat: &Arc<Seat>) -> Self {
        let (segment, spans) = (seat.segment(), seat.segment().geometry.world);
        let region = segment.region(Span { offset: 0, len: spans.chunks.end() });
        let roster = segment.roster(TeamId::WORLD).expect("the world always has an entry");
        Self::new(seat, roster, (0..seat.size()).collect(), &region, spans)
    }

    /// Takes up an invitation to a team of these ranks, of which this is one. `None` if it is not open to this rank.
    pub fn accept(seat: &Arc<Seat>, roster: Roster, job_ranks: Arc<[usize]>) -> Result<Option<Self>> {
        let (segment, rank) = (seat.segment(), seat.rank());
        if !roster.change(rank, Hold::Invited, Hold::Holding) {
            return Ok(None);
        }
        let decline = |_: &Error| segment.drop_team(&roster, rank, Hold::Holding, rank);
        let region = segment.map_team(&roster, job_ranks.len()).inspect_err(decline)?;
        let spans = segment.geometry.team_of(job_ranks.len());
        Ok(Some(Self::new(seat, roster, job_ranks, &region, spans)))
    }

    fn new(seat: &Arc<Seat>, roster: Roster, job_ranks: Arc<[usize]>, region: &Region, spans: TeamSpans) -> Self {
        let (segment, size) = (seat.segment(), job_ranks.len());
        let board = Board {
            rank: job_ranks.iter().position(|&rank| rank == seat.rank()).expect("the caller is a member"),
            header: region.view(spans.header.offset),
            job_ranks,
            members: segment.members.clone(),
            awaited: region.slice(spans.awaited.offset, size),
            cpus: region.slice(spans.cpus.offset, size),
            progress: region.slice(spans.progress.offset, size),
            slots: region.slice(spans.slots.offset, size * SLOTS),
        };
        let Span { offset, len } = spans.chunks;
        let start = if roster.id() == TeamId::WORLD { 0 } else { roster.entry().plot.span().offset };
        let chunks = Chunks::new(segment, region.part(offset, len), start + offset, &board);
        Self {
            sequence: seat.new_lock(Sequence::new(chunks)),
            backlog: Backlog::new(seat),
            shared: SharedTeam::new(seat, roster, board),
            farewell: None,
        }
    }

    /// `farewell` is called once the team has been let go.
    pub fn with_farewell(mut self, farewell: impl FnOnce(TeamId) + Send + Sync + 'static) -> Self {
        self.farewell = Some(Box::new(farewell));
        self
    }

    #[inline(always)]
    pub fn shared(&self) -> &SharedTeam {
        &self.shared
    }

    #[inline(always)]
    pub fn backlog(&self) -> &Backlog {
        &self.backlog
    }

    #[inline(always)]
    pub fn try_enter(&self) -> Option<TeamGuard<'_>> {
        self.sequence.try_lock().map(|sequence| TeamGuard::new(&self.shared, sequence))
    }

    /// What a wait for the backlog waits for.
    pub fn wait_note(&self) -> WaitNote {
        WaitNote::new(Reason::Collective, &self.backlog.awaited_ranks(|| self.try_enter()).unwrap_or_default())
    }

    /// For a blocking collective.
    #[inline(always)]
    pub fn enter(&self) -> Result<TeamGuard<'_>> {
        let Some(sequence) = self.sequence.try_lock().or_else(|| self.lock_between_steps()) else {
            return Err(Error::Misuse("this rank is already in a collective of the team; call them one at a time"));
        };
        Ok(TeamGuard::new(&self.shared, sequence))
    }

    /// A thread that steps the backlog has the lock only briefly.
    #[cold]
    #[inline(never)]
    fn lock_between_steps(&self) -> Option<Guard<'_, Sequence>> {
        self.backlog.between_steps(|| self.sequence.try_lock())
    }
}

impl Drop for TeamMember {
    fn drop(&mut self) {
        let (team, seat) = (&self.shared, self.shared.seat());
        if team.is_world() || seat.is_inherited() {
            return;
        }
        let (segment, rank) = (seat.segment(), seat.rank());
        if let Some(successor) = team.succession().resign(team.board().rank).and_then(|id| segment.roster(TeamId(id))) {
            segment.drop_team(&successor, rank, Hold::Invited, rank);
        }
        segment.drop_team(team.roster(), rank, Hold::Holding, rank);
        self.farewell.take().into_iter().for_each(|farewell| farewell(team.roster().id()));
    }
}
