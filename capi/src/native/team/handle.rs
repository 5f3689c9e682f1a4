//! A team's handle, and who is in the team.

use std::ffi::c_int;
use std::sync::Arc;

use pshm::{Endpoint, Team};

use crate::native::boundary::release;
use crate::native::error::PSHM_NO_RANK;

/// Some ranks of a job, numbered from 0, with messages and collectives of their own. The manual is docs/languages/c-jobs.md.
/// Arguments and results count ranks in the team, and `pshm_last_error_rank` in the job.
pub struct pshm_team {
    /// It borrows from `endpoint`, and so is dropped first.
    pub(super) team: Team<'static>,
    pub(super) endpoint: Arc<Endpoint>,
}

impl pshm_team {
    pub(super) fn new(
        endpoint: &Arc<Endpoint>,
        make: impl FnOnce(&Endpoint) -> pshm::Result<Team<'_>>,
    ) -> pshm::Result<Self> {
        // SAFETY: this handle keeps the endpoint for as long as the team, and so do the handles that are made from it.
        let team = unsafe { std::mem::transmute::<Team<'_>, Team<'static>>(make(endpoint)?) };
        Ok(Self { team, endpoint: endpoint.clone() })
    }

    /// A handle for a team that was made from this one.
    pub(super) fn derive(&self, team: Team<'static>) -> Self {
        Self { team, endpoint: self.endpoint.clone() }
    }
}

/// Frees a handle that no call is using, or does nothing for NULL. The team's operations go on.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_team_free(team: Option<Box<pshm_team>>) {
    release(team);
}

/// This endpoint's rank in the team; or PSHM_NO_RANK for NULL.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_team_rank(team: Option<&pshm_team>) -> c_int {
    team.map_or(PSHM_NO_RANK, |handle| handle.team.rank() as c_int)
}

/// The number of its members, living or not; or 0 for NULL.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_team_size(team: Option<&pshm_team>) -> c_int {
    team.map_or(0, |handle| handle.team.size() as c_int)
}

/// The rank in the job of one of the team's ranks, or PSHM_NO_RANK.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_team_member(team: Option<&pshm_team>, rank: c_int) -> c_int {
    let member = || team?.team.members().get(usize::try_from(rank).ok()?);
    member().map_or(PSHM_NO_RANK, |&rank| rank as c_int)
}
