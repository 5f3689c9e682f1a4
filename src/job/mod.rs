//! The endpoint that users hold.

pub mod buffers;
pub mod builder;
mod collectives;
mod departures;
pub mod events;
mod gather;
pub mod handlers;
pub mod incoming;
pub mod kept;
mod large;
pub mod launcher;
mod neighbours;
pub mod outgoing;
mod pending;
pub mod plain;
pub mod progress;
pub mod queries;
mod serve;
pub mod settings;
pub mod units;
pub mod waiter;
mod windows;

use std::fmt;

use builder::Builder;
use departures::Departures;
use handlers::Handlers;
use neighbours::Neighbours;
use outgoing::Outgoing;
use pending::Pending;
use serve::HeldError;

use crate::am::dispatch::Dispatcher;
use crate::collective::Group;
use crate::error::Boxed;
use crate::net::peers::Peers;
use crate::net::wait::{Idle, Serve};
use crate::net::{Net, Tuning, local};
use crate::segment::join::Membership;
use crate::segment::layout::Kind;
use crate::segment::life::Status;
use crate::segment::waits::Reason;
use crate::window::Windows;
use crate::{Deadline, Error, Result};

/// One rank of a job. Any number of threads may use it at once; dropping it leaves the job.
///
/// Each call that can wait has a twin, named `…_by`, that takes a [`Deadline`].
pub struct Endpoint {
    membership: Membership,
    net: Net,
    dispatcher: Dispatcher,
    handlers: Handlers,
    held_error: HeldError,
    departures: Departures,
    pending: Pending,
    neighbours: Neighbours,
    group: Group,
    windows: Windows,
}

static_assertions::assert_impl_all!(Endpoint: Send, Sync);

impl Endpoint {
    /// Starts configuring an endpoint.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Joins the job that the environment names, or else a job of one.
    pub fn join() -> Result<Self> {
        Self::builder().join()
    }

    fn new(membership: Membership, handlers: Handlers, tuning: Tuning) -> Self {
        let net = Net::new(membership.seat(), tuning);
        Self {
            dispatcher: Dispatcher::new(&net),
            held_error: HeldError::default(),
            departures: Departures::new(&net),
            pending: Pending::default(),
            neighbours: Neighbours::whole(net.size()),
            group: Group::new(&net),
            windows: Windows::new(&net),
            membership,
            net,
            handlers,
        }
    }

    /// This endpoint's rank, from 0.
    #[inline]
    pub fn rank(&self) -> usize {
        self.net.rank()
    }

    /// The number of ranks in the job.
    #[inline]
    pub fn size(&self) -> usize {
        self.net.size()
    }

    /// What has become of a rank.
    pub fn status(&self, rank: usize) -> Result<Status> {
        self.net.check_rank(rank)?;
        self.net.segment().members[rank].status().ok_or(Error::Damaged("a member has vanished"))
    }

    /// The handlers, to register more.
    pub fn handlers(&self) -> &Handlers {
        &self.handlers
    }

    /// Starts a request for the handler `id` of rank `to`, which may be this rank.
    #[inline(always)]
    pub fn request(&self, to: usize, id: u16) -> Outgoing<'_> {
        Outgoing::new(self, to, id, None)
    }

    /// Runs the handlers of some messages that have arrived, and returns how many. Never waits.
    #[inline]
    pub fn poll(&self) -> Result<usize> {
        self.check_may_wait(Peers::All, Deadline::NEVER)?;
        self.net.segment().origin.check()?;
        self.held_error.report()?;
        self.serve().map_err(Boxed::unbox).inspect_err(Error::trace)
    }

    /// Runs handlers until `is_done` holds.
    ///
    /// It is tested many times, so keep it cheap: at least after each message and each [`wake`](Self::wake).
    /// The wait fails if another rank has died or all have left, once their active messages have been handled.
    #[inline(always)]
    pub fn wait_until(&self, is_done: impl FnMut() -> bool) -> Result<()> {
        self.wait_on_by(Peers::All, Deadline::NEVER, is_done)
    }

    /// As [`wait_until`](Self::wait_until), with a deadline.
    #[inline]
    pub fn wait_until_by(&self, deadline: impl Into<Deadline>, is_done: impl FnMut() -> bool) -> Result<()> {
        self.wait_on_by(Peers::All, deadline, is_done)
    }

    /// As [`wait_until`](Self::wait_until), but failing only when a rank among `on` has died or all of them have
    /// left. `on` is [`Peers::All`], a rank or a slice of ranks.
    #[inline]
    pub fn wait_on<'a>(&self, on: impl Into<Peers<'a>>, is_done: impl FnMut() -> bool) -> Result<()> {
        self.wait_on_by(on, Deadline::NEVER, is_done)
    }

    /// As [`wait_on`](Self::wait_on), with a deadline.
    #[inline(always)]
    pub fn wait_on_by<'a>(
        &self,
        on: impl Into<Peers<'a>>,
        deadline: impl Into<Deadline>,
        mut is_done: impl FnMut() -> bool,
    ) -> Result<()> {
        let (on, deadline) = (on.into(), deadline.into());
        self.check_may_wait(on, deadline)?;
        self.held_error.report()?;
        let doom = || self.net.doom(on, &[Kind::Request, Kind::Reply]);
        self.net
            .wait(&mut Idle::new(deadline, on.awaited_for(Reason::Condition)), self, doom, |_| {
                Ok(is_done().then_some(()))
            })
            .inspect_err(Error::trace)?;
        Ok(())
    }

    /// Makes this endpoint's waiting threads test their conditions again. Call it after changing one
    /// from outside a handler.
    pub fn wake(&self) {
        self.net.doorbell().wake();
    }

    #[inline(always)]
    fn check_may_wait(&self, on: Peers<'_>, deadline: Deadline) -> Result<()> {
        match on {
            Peers::All => {}
            Peers::One(rank) => self.net.check_rank(rank)?,
            Peers::These(ranks) => ranks.iter().try_for_each(|&rank| self.net.check_rank(rank))?,
        }
        if deadline.is_now() { Ok(()) } else { local::check_not_in_handler() }
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        if self.net.segment().origin.is_here() {
            self.complete_sent(usize::MAX);
            (0..self.size()).take_while(|_| self.pending.has_any()).for_each(|rank| _ = self.purge(rank));
            tracing::info!(rank = self.membership.seat().rank, "leaving");
        }
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Endpoint")
            .field("rank", &self.rank())
            .field("size", &self.size())
            .finish_non_exhaustive()
    }
}
