//! A team's collectives that move data.

use bytemuck::Pod;

use super::Team;
use super::messages::unboxed;
use crate::job::collectives::{UNEQUAL_EXCHANGE, bytes, bytes_mut};
use crate::job::operation::{Operation, Part};
use crate::progress::{Buffers, Step};
use crate::segment::waits::WaitNote;
use crate::team::backlog::Started;
use crate::team::barrier::{self, Barrier};
use crate::team::broadcast::Broadcast;
use crate::team::call::{Call, Flow};
use crate::team::exchange::Exchange;
use crate::team::guard::TeamGuard;
use crate::team::shuffle::{Parts, Shuffle};
use crate::{Deadline, Error, Result};

/// A collective, as the step that it takes with its buffers.
pub(super) trait Steps<B>: FnMut(&mut TeamGuard<'_>, &mut B) -> Result<Step<()>> {}

impl<B, F: FnMut(&mut TeamGuard<'_>, &mut B) -> Result<Step<()>>> Steps<B> for F {}

/// Collectives.
///
/// Every member makes the same calls in the same order, from one thread at a time; a `start_` form counts as its
/// blocking twin. Members that disagree get [`Mismatch`](Error::Mismatch), and never wrong data. A call that is refused for
/// its arguments still counts. Different teams' collectives are independent.
///
/// A blocking call waits for as long as it takes, running handlers. For a deadline, start the collective and
/// [wait](crate::AnyOperation::complete_by) for that.
///
/// Where a buffer has a part for each rank, they lie in the order of ranks. `lengths` counts the values in each; with
/// `None`, all are equally long. A buffer that only the root uses, and its lengths, are ignored elsewhere.
impl<'a> Team<'a> {
    /// Waits until every member has called it.
    #[inline]
    pub fn barrier(&self) -> Result<()> {
        // After a failure it would go on with the last barrier, which may be complete.
        self.shared().check_not_revoked()?;
        self.endpoint.pass_barrier(&self.member, Deadline::NEVER)
    }

    /// Starts [`barrier`](Self::barrier).
    pub fn start_barrier(&self) -> Operation<'a, ()> {
        let (mut open, arrivals) = (None::<Barrier>, self.endpoint.arrivals());
        let step = move |team: &mut TeamGuard<'_>, (): &mut ()| {
            let barrier = match &mut open {
                Some(barrier) => barrier,
                None => open.insert(barrier::notify(team, None).and_then(|()| Barrier::new(team, arrivals))?),
            };
            barrier.step(team).map(|step| step.map(drop))
        };
        self.start(Ok(step), ())
    }

    /// Copies `root`'s `data` to every other member's. The root may return before they have it.
    #[inline]
    pub fn broadcast<T: Pod>(&self, root: usize, data: &mut [T]) -> Result<()> {
        self.run(self.plan_broadcast(root), data)
    }

    /// Starts [`broadcast`](Self::broadcast).
    pub fn start_broadcast<T: Pod, B: AsMut<[T]> + Send + 'static>(&self, root: usize, data: B) -> Operation<'a, B> {
        self.start(self.plan_broadcast(root), data)
    }

    #[inline(always)]
    fn plan_broadcast<T: Pod, B: AsMut<[T]>>(&self, root: usize) -> Result<impl Steps<B> + use<T, B>> {
        let mut broadcast = self.job_rank(root).map(|_| Broadcast::new(root))?;
        Ok(move |team: &mut TeamGuard<'_>, data: &mut B| broadcast.step(team, bytes_mut(data.as_mut())))
    }

    /// Gathers `mine` from every member into everyone's `all`, which is as many times as long.
    #[inline]
    pub fn exchange_into<T: Pod>(&self, mine: &[T], all: &mut [T]) -> Result<()> {
        self.endpoint.exchange_bytes(&self.member, bytes(mine), bytes_mut(all), Deadline::NEVER)
    }

    /// Starts [`exchange_into`](Self::exchange_into).
    pub fn start_exchange_into<T: Pod, I, O>(&self, mine: I, mut all: O) -> Operation<'a, (I, O)>
    where
        I: AsRef<[T]> + Send + 'static,
        O: AsMut<[T]> + Send + 'static,
    {
        let fits = mine.as_ref().len().checked_mul(self.size()) == Some(all.as_mut().len());
        let mut exchange = Exchange::new(Call::exchange(size_of_val(mine.as_ref())), self.endpoint.arrivals());
        let step = move |team: &mut TeamGuard<'_>, (mine, all): &mut (I, O)| {
            exchange.step(team, bytes(mine.as_ref()), bytes_mut(all.as_mut()))
        };
        self.start(fits.then_some(step).ok_or(UNEQUAL_EXCHANGE), (mine, all))
    }

    /// Gathers `mine` from every member into `root`'s `all`.
    pub fn gather<T: Pod>(&self, root: usize, mine: &[T], all: &mut [T], lengths: Option<&[usize]>) -> Result<()> {
        self.shuffle(Flow::ToRoot(root), (mine, all), [None, lengths])
    }

    /// Starts [`gather`](Self::gather).
    pub fn start_gather<T: Pod, I, O>(
        &self,
        root: usize,
        mine: I,
        all: O,
        lengths: Option<&[usize]>,
    ) -> Operation<'a, (I, O)>
    where
        I: AsRef<[T]> + Send + 'static,
        O: AsMut<[T]> + Send + 'static,
    {
        self.start_shuffle(Flow::ToRoot(root), (mine, all), [None, lengths])
    }

    /// Copies each part of `root`'s `all` to its member's `mine`.
    pub fn scatter<T: Pod>(&self, root: usize, all: &[T], mine: &mut [T], lengths: Option<&[usize]>) -> Result<()> {
        self.shuffle(Flow::FromRoot(root), (all, mine), [lengths, None])
    }

    /// Starts [`scatter`](Self::scatter).
    pub fn start_scatter<T: Pod, I, O>(
        &self,
        root: usize,
        all: I,
        mine: O,
        lengths: Option<&[usize]>,
    ) -> Operation<'a, (I, O)>
    where
        I: AsRef<[T]> + Send + 'static,
        O: AsMut<[T]> + Send + 'static,
    {
        self.start_shuffle(Flow::FromRoot(root), (all, mine), [lengths, None])
    }

    /// Copies part `j` of member `i`'s `sent` to part `i` of member `j`'s `received`. `lengths` has those of both.
    #[inline]
    pub fn all_to_all<T: Pod>(
        &self,
        sent: &[T],
        received: &mut [T],
        lengths: Option<(&[usize], &[usize])>,
    ) -> Result<()> {
        self.shuffle(Flow::AllToAll, (sent, received), lengths.unzip().into())
    }

    /// Starts [`all_to_all`](Self::all_to_all).
    pub fn start_all_to_all<T: Pod, I, O>(
        &self,
        sent: I,
        received: O,
        lengths: Option<(&[usize], &[usize])>,
    ) -> Operation<'a, (I, O)>
    where
        I: AsRef<[T]> + Send + 'static,
        O: AsMut<[T]> + Send + 'static,
    {
        self.start_shuffle(Flow::AllToAll, (sent, received), lengths.unzip().into())
    }

    #[inline]
    fn shuffle<T: Pod>(&self, flow: Flow, mut buffers: (&[T], &mut [T]), lengths: [Option<&[usize]>; 2]) -> Result<()> {
        self.run(self.plan_shuffle(flow, &mut buffers, lengths), buffers)
    }

    fn start_shuffle<T: Pod, I, O>(
        &self,
        flow: Flow,
        mut buffers: (I, O),
        lengths: [Option<&[usize]>; 2],
    ) -> Operation<'a, (I, O)>
    where
        I: AsRef<[T]> + Send + 'static,
        O: AsMut<[T]> + Send + 'static,
    {
        self.start(self.plan_shuffle(flow, &mut buffers, lengths), buffers)
    }

    #[inline(always)]
    fn plan_shuffle<T: Pod, I: AsRef<[T]>, O: AsMut<[T]>>(
        &self,
        flow: Flow,
        (input, result): &mut (I, O),
        [sent, expected]: [Option<&[usize]>; 2],
    ) -> Result<impl Steps<(I, O)> + use<T, I, O>> {
        let (input, result) = (input.as_ref(), &*result.as_mut());
        let each = |values: &[T], lengths| Parts::new(values.len(), size_of::<T>(), self.size(), lengths);
        let at_root = |root: usize, values: &[T], lengths| {
            self.job_rank(root)?;
            if root == self.rank() { each(values, lengths) } else { Ok(Parts::Whole(0)) }
        };
        let (sent, expected) = match flow {
            Flow::ToRoot(root) => (Parts::Whole(size_of_val(input)), at_root(root, result, expected)?),
            Flow::FromRoot(root) => (at_root(root, input, sent)?, Parts::Whole(size_of_val(result))),
            Flow::AllToAll => (each(input, sent)?, each(result, expected)?),
        };
        let mut shuffle = Shuffle::new(flow, sent, expected, self.endpoint.arrivals());
        Ok(move |team: &mut TeamGuard<'_>, (input, result): &mut (I, O)| {
            shuffle.step(team, bytes(input.as_ref()), bytes_mut(result.as_mut()))
        })
    }

    #[inline(always)]
    pub(super) fn run<B>(&self, mut plan: Result<impl Steps<B>>, mut buffers: B) -> Result<()> {
        let step = match &mut plan {
            Ok(step) => Ok(
                #[inline(always)]
                |team: &mut TeamGuard<'_>| step(team, &mut buffers),
            ),
            Err(error) => Err(error.clone()),
        };
        self.endpoint.run_collective(&self.member, Deadline::NEVER, step)
    }

    pub(super) fn start<B: Send + 'static>(
        &self,
        mut plan: Result<impl Steps<B> + Send + 'static>,
        mut buffers: B,
    ) -> Operation<'a, B> {
        let is_in_operator = || self.member.backlog().is_held_by_this_thread().then_some(Error::InHandler);
        if let Some(error) = self.endpoint.seat().segment().origin.check().err().or_else(is_in_operator) {
            return Operation::ended(self.endpoint, Err(error), Some(buffers));
        }
        if let Ok(step) = &mut plan
            && let Some(result) = self.endpoint.operations.try_collective(&self.member, |team| step(team, &mut buffers))
        {
            return Operation::ended(self.endpoint, result, Some(buffers));
        }
        let (refusal, mut plan) = (plan.as_ref().err().cloned(), plan.ok());
        let step = Box::new(move |team: &mut TeamGuard<'_>, buffers: &mut Buffers| match &mut plan {
            Some(step) => step(team, buffers.downcast_mut().expect("they were boxed just below")),
            None => Ok(team.post_refusal()),
        });
        let started = |id| Started { id, buffers: Box::new(buffers), step, refusal };
        let id = self.endpoint.operations.start_collective(&self.member, started);
        let started = (id, Part::Collective, WaitNote::UNSEEN);
        Operation::started(self.endpoint, self.member.clone(), started, |buffers, _| unboxed(buffers))
    }
}
