//! The endpoint's collectives.

use bytemuck::Pod;

use super::Endpoint;
use super::serve::DeferErrors;
use crate::progress::wait::Serve;
use crate::progress::{Step, in_handler};
use crate::team::barrier::{self, Barrier};
use crate::team::broadcast::Broadcast;
use crate::team::call::Call;
use crate::team::exchange::Exchange;
use crate::team::guard::{Arrivals, TeamGuard};
use crate::team::member::TeamMember;
use crate::team::waiting::{wait, wait_to_the_end};
use crate::{Deadline, Error, Result};

/// These are the [world's](Self::world) collectives. [`Team`](crate::Team) has the rest.
///
/// Every rank must call the same collectives in the same order, from one thread at a time. They run
/// handlers while they wait. Ranks that disagree get [`Mismatch`](Error::Mismatch), by the
/// next barrier at the latest, and never wrong data. If a handler fails during a broadcast or an
/// exchange, the next [`poll`](Self::poll) or [`wait_until`](Self::wait_until) reports it.
impl Endpoint {
    /// Waits until every rank has called it.
    ///
    /// Earlier messages may still be unhandled when it returns. To know that they are not, have every rank
    /// [`flush`](Self::flush) first.
    #[inline]
    pub fn barrier(&self) -> Result<()> {
        self.barrier_by(Deadline::NEVER)
    }

    /// As [`barrier`](Self::barrier), with a deadline. If it times out or a handler fails, the
    /// barrier stays open, and calling again goes on waiting for it.
    pub fn barrier_by(&self, deadline: impl Into<Deadline>) -> Result<()> {
        let deadline = deadline.into();
        let mut team = self.enter_team(&self.world, deadline)?;
        if !team.is_in_barrier() {
            barrier::notify(&mut team, None)?;
        }
        self.await_barrier(&mut team, self, deadline)?;
        Ok(())
    }

    /// Arrives at a barrier without waiting. Ranks that give an `id` must give the same.
    #[inline]
    pub fn barrier_notify(&self, id: impl Into<Option<u32>>) -> Result<()> {
        barrier::notify(&mut self.enter_team(&self.world, Deadline::NOW)?, id.into())
    }

    /// Waits for the barrier that [`barrier_notify`](Self::barrier_notify) opened, and returns its id.
    #[inline]
    pub fn barrier_wait(&self) -> Result<Option<u32>> {
        self.barrier_wait_by(Deadline::NEVER)
    }

    /// As [`barrier_wait`](Self::barrier_wait), with a deadline. It can be called again after that.
    pub fn barrier_wait_by(&self, deadline: impl Into<Deadline>) -> Result<Option<u32>> {
        let deadline = deadline.into();
        let id = self.await_barrier(&mut self.enter_team(&self.world, deadline)?, self, deadline)?;
        Ok(id)
    }

    /// Copies `root`'s `data` to every other rank's. The root may return before they have it.
    #[inline]
    pub fn broadcast<T: Pod>(&self, root: usize, data: &mut [T]) -> Result<()> {
        self.broadcast_by(root, data, Deadline::NEVER)
    }

    /// As [`broadcast`](Self::broadcast), with a deadline. It cannot be resumed: after a time-out,
    /// the job's collectives fail with [`Abandoned`](Error::Abandoned). One that is [started](crate::Team::start_broadcast) can.
    #[inline]
    pub fn broadcast_by<T: Pod>(&self, root: usize, data: &mut [T], deadline: impl Into<Deadline>) -> Result<()> {
        self.broadcast_bytes(root, bytes_mut(data), deadline.into())
    }

    /// Gathers one value from every rank, in the order of ranks.
    pub fn exchange<T: Pod>(&self, mine: &T) -> Result<Vec<T>> {
        self.exchange_by(mine, Deadline::NEVER)
    }

    /// As [`exchange`](Self::exchange), with a deadline like a [broadcast's](Self::broadcast_by).
    pub fn exchange_by<T: Pod>(&self, mine: &T, deadline: impl Into<Deadline>) -> Result<Vec<T>> {
        let mut all = vec![T::zeroed(); self.size()];
        self.exchange_into_by(std::slice::from_ref(mine), &mut all, deadline).map(|()| all)
    }

    /// Gathers `mine` from every rank into `all`, which is as many times as long.
    #[inline]
    pub fn exchange_into<T: Pod>(&self, mine: &[T], all: &mut [T]) -> Result<()> {
        self.exchange_into_by(mine, all, Deadline::NEVER)
    }

    /// As [`exchange_into`](Self::exchange_into), with a deadline like a
    /// [broadcast's](Self::broadcast_by).
    #[inline]
    pub fn exchange_into_by<T: Pod>(&self, mine: &[T], all: &mut [T], deadline: impl Into<Deadline>) -> Result<()> {
        self.exchange_bytes(&self.world, bytes(mine), bytes_mut(all), deadline.into())
    }

    #[inline(always)]
    fn enter_team<'t>(&self, team: &'t TeamMember, deadline: Deadline) -> Result<TeamGuard<'t>> {
        self.seat().segment().origin.check()?;
        in_handler::check_may_wait(deadline)?;
        if team.backlog().has_any() {
            self.await_backlog(team, deadline)?;
        }
        team.enter()
    }

    /// Collectives that have been started come first.
    #[cold]
    #[inline(never)]
    fn await_backlog(&self, team: &TeamMember, deadline: Deadline) -> Result<()> {
        self.await_ending(
            &DeferErrors(self),
            deadline,
            || team.wait_note(),
            || (!team.backlog().has_any()).then_some(()),
        )
    }

    #[inline(always)]
    pub(super) fn arrivals(&self) -> Arrivals {
        Arrivals::new(self.port.is_crowded())
    }

    /// As `barrier_by`, but a handler's error does not end it.
    pub(super) fn pass_barrier(&self, team: &TeamMember, deadline: Deadline) -> Result<()> {
        let mut team = self.enter_team(team, deadline)?;
        if !team.is_in_barrier() {
            barrier::notify(&mut team, None)?;
        }
        self.await_barrier(&mut team, &DeferErrors(self), deadline)?;
        Ok(())
    }

    #[inline(always)]
    fn await_barrier(&self, team: &mut TeamGuard<'_>, serve: &impl Serve, deadline: Deadline) -> Result<Option<u32>> {
        let mut barrier = Barrier::new(team, Arrivals::new(self.port.is_crowded() && !deadline.is_now()))?;
        wait(
            team,
            serve,
            deadline,
            #[inline(always)]
            |team| barrier.step(team),
        )
        .inspect_err(Error::trace)
    }

    fn broadcast_bytes(&self, root: usize, data: &mut [u8], deadline: Deadline) -> Result<()> {
        let mut broadcast = Broadcast::new(root);
        let step = |team: &mut TeamGuard<'_>| broadcast.step(team, data);
        self.run_collective(&self.world, deadline, self.seat().check_rank(root).map(|()| step))
    }

    pub(super) fn exchange_bytes(
        &self,
        team: &TeamMember,
        mine: &[u8],
        all: &mut [u8],
        deadline: Deadline,
    ) -> Result<()> {
        let fits = mine.len().checked_mul(team.shared().board().size()) == Some(all.len());
        let mut exchange = Exchange::new(Call::exchange(mine.len()), self.arrivals());
        let step = |team: &mut TeamGuard<'_>| exchange.step(team, mine, all);
        self.run_collective(team, deadline, if fits { Ok(step) } else { Err(UNEQUAL_EXCHANGE) })
    }

    /// `step` is an error for a call with bad arguments.
    #[inline(always)]
    pub(super) fn run_collective(
        &self,
        team: &TeamMember,
        deadline: Deadline,
        step: Result<impl FnMut(&mut TeamGuard<'_>) -> Result<Step<()>>>,
    ) -> Result<()> {
        let team = &mut self.enter_team(team, deadline)?;
        match step {
            Ok(step) => wait_to_the_end(team, &DeferErrors(self), deadline, step),
            Err(error) => self.refuse(team, deadline).and(Err(error)),
        }
        .inspect_err(Error::trace)
    }

    #[cold]
    fn refuse(&self, team: &mut TeamGuard<'_>, deadline: Deadline) -> Result<()> {
        wait_to_the_end(team, &DeferErrors(self), deadline, |team| Ok(team.post_refusal()))
    }
}

pub(super) const UNEQUAL_EXCHANGE: Error =
    Error::Misuse("the result of an exchange needs room for exactly one part from each rank");

/// The cast can fail only for values of no size, which have no bytes.
#[inline(always)]
pub(super) fn bytes<T: Pod>(values: &[T]) -> &[u8] {
    bytemuck::try_cast_slice(values).unwrap_or_default()
}

#[inline(always)]
pub(super) fn bytes_mut<T: Pod>(values: &mut [T]) -> &mut [u8] {
    bytemuck::try_cast_slice_mut(values).unwrap_or_default()
}
