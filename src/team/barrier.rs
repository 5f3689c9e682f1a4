//! A barrier. It is complete when every rank has posted, so it needs no further step from one that has.

use super::call::Call;
use super::guard::{Arrivals, TeamGuard};
use crate::progress::Step;
use crate::{Error, Result};

/// Arrives. It never waits: whatever came before has left a slot free.
#[inline(always)]
pub fn notify(team: &mut TeamGuard<'_>, id: Option<u32>) -> Result<()> {
    team.check_may_start()?;
    team.post(Call::barrier(id));
    team.set_in_barrier(true);
    Ok(())
}

/// The rest of a barrier at which this rank has arrived. Dropping it leaves the barrier open.
pub struct Barrier(Arrivals);

impl Barrier {
    #[inline(always)]
    pub fn new(team: &TeamGuard<'_>, arrivals: Arrivals) -> Result<Self> {
        if !team.is_in_barrier() {
            return Err(Error::Misuse("there is no barrier to wait for; call barrier_notify first"));
        }
        Ok(Self(arrivals))
    }

    /// Done with the barrier's id, if any rank gave one.
    #[inline(always)]
    pub fn step(&mut self, team: &mut TeamGuard<'_>) -> Result<Step<Option<u32>>> {
        if !team.has_everyone_posted(&mut self.0) {
            return Ok(Step::Stalled);
        }
        team.set_in_barrier(false);
        let agreed = team.agreed_call();
        team.finish(agreed.is_err());
        agreed.map(|call| Step::Done(call.id()))
    }
}
