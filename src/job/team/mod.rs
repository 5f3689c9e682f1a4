//! The teams that users hold.

mod collectives;
mod forming;
pub mod messages;
mod reductions;

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use super::Endpoint;
use crate::segment::roster::TeamId;
use crate::team::member::TeamMember;
use crate::team::shared::SharedTeam;
use crate::{Error, Result};

/// Some ranks of a job, numbered from 0, with messages and collectives of their own.
///
/// It comes from [`Endpoint::world`], [`Endpoint::team_of`], [`split`](Self::split) or [`shrink`](Self::shrink). Arguments
/// and results count ranks in the team. Errors name ranks of the job, which [`members`](Self::members) lists.
///
/// Clones are the same team. When the last has been dropped and its operations have ended, the rank lets the team go.
///
/// ```
/// use pshm::Operator;
///
/// let endpoint = pshm::Endpoint::join()?;
/// let row = endpoint.world().split(endpoint.rank() as u32 / 4, 0)?.expect("it gave a colour");
/// let mut sum = [1.0];
/// row.all_reduce(&mut sum, Operator::Sum)?;
/// assert_eq!(sum, [row.size() as f64]);
/// # Ok::<(), pshm::Error>(())
/// ```
#[derive(Clone)]
pub struct Team<'a> {
    endpoint: &'a Endpoint,
    member: Cow<'a, Arc<TeamMember>>,
}

impl Endpoint {
    /// The team of all ranks. Its messages are the endpoint's plain messages, and its collectives are the endpoint's.
    #[inline]
    pub fn world(&self) -> Team<'_> {
        Team { endpoint: self, member: Cow::Borrowed(&self.world) }
    }
}

impl Team<'_> {
    #[inline(always)]
    fn shared(&self) -> &SharedTeam {
        self.member.shared()
    }

    /// This endpoint's rank in the team.
    #[inline]
    pub fn rank(&self) -> usize {
        self.shared().board().rank
    }

    /// The number of its members, living or not.
    #[inline]
    pub fn size(&self) -> usize {
        self.members().len()
    }

    /// Each member's rank in the job.
    #[inline]
    pub fn members(&self) -> &[usize] {
        &self.shared().board().job_ranks
    }

    #[inline(always)]
    fn job_rank(&self, rank: usize) -> Result<usize> {
        self.members().get(rank).copied().ok_or_else(|| Error::NoSuchRank {
            rank,
            size: self.size(),
            is_team: self.shared().roster().id() != TeamId::WORLD,
        })
    }
}

impl fmt::Debug for Team<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Team")
            .field("rank", &self.rank())
            .field("members", &self.members())
            .finish_non_exhaustive()
    }
}
