//! The endpoint that users hold.

pub mod buffers;
pub mod builder;
mod collectives;
pub mod environment;
pub mod events;
mod flush;
mod gather;
pub mod handlers;
pub mod incoming;
pub mod kept;
pub mod launcher;
mod neighbours;
pub mod operation;
pub mod outgoing;
pub mod plain;
pub mod progress;
pub mod queries;
pub mod receive;
pub mod rejoin;
mod serve;
pub mod settings;
pub mod team;
pub mod units;
pub mod waiter;
mod windows;

use std::fmt;
use std::sync::Arc;

use builder::Builder;
use handlers::Handlers;
use neighbours::Neighbours;
use once_cell::race::OnceBox;
use outgoing::Outgoing;
use serve::HeldError;
use settings::Settings;

use crate::am::departures::Departures;
use crate::am::dispatch::Dispatcher;
use crate::error::Boxed;
use crate::operation::Operations;
use crate::operation::driver::Driver;
use crate::pages::buffer::Buffers;
use crate::plain::long_send::Transfers;
use crate::plain::mailbox::Mailbox;
use crate::plain::matcher::Matcher;
use crate::plain::sends::Sends;
use crate::progress::attendance::Attendance;
use crate::progress::in_handler;
use crate::progress::peers::Peers;
use crate::progress::pending::Pending;
use crate::progress::wait::{Serve, Wait};
use crate::ring::draft::{Admission, Draft, Envelope};
use crate::ring::outbox::Outboxes;
use crate::ring::port::Port;
use crate::segment::join::Membership;
use crate::segment::life::Status;
use crate::segment::seat::Seat;
use crate::segment::waits::{Reason, WaitNote};
use crate::team::member::TeamMember;
use crate::window::Windows;
use crate::{Deadline, Error, Result};

/// One rank of a job. Any number of threads may use it at once; dropping it leaves the job.
///
/// Each call that can wait takes a [`Deadline`], or has a twin, named `…_by`, that does.
pub struct Endpoint {
    membership: Membership,
    settings: Settings,
    port: Arc<Port>,
    outboxes: Arc<Outboxes>,
    pending: Arc<Pending>,
    dispatcher: Dispatcher,
    handlers: Handlers,
    held_error: HeldError,
    departures: Departures,
    attendance: Attendance,
    mailbox: Arc<Mailbox>,
    transfers: Arc<Transfers>,
    buffers: Arc<Buffers>,
    neighbours: Neighbours,
    world: Arc<TeamMember>,
    windows: Arc<Windows>,
    operations: Arc<Operations>,
    driver: OnceBox<Driver>,
    told: crate::os::mutex::Mutex<events::Told>,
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

    fn new(membership: Membership, handlers: Handlers, settings: Settings) -> Self {
        let (seat, tuning) = (membership.seat(), settings.tuning);
        let (port, buffers) = (Arc::new(Port::new(seat)), Arc::new(Buffers::new(seat)));
        let outboxes = Arc::new(Outboxes::new(&port));
        let (pending, transfers) =
            (Arc::new(Pending::new(&outboxes, tuning.pending_limit)), Arc::new(Transfers::new(&outboxes)));
        let mailbox = Arc::new(Mailbox::new(&port, &buffers, tuning.receive_limit, tuning.direct_threshold));
        let matcher = Matcher::new(&mailbox, &outboxes, tuning.unmatched_limit);
        Self {
            operations: Operations::new(&port, &pending, matcher, Sends::new(seat, &transfers)).into(),
            driver: OnceBox::new(),
            told: crate::os::mutex::Mutex::new(events::Told::new(seat)),
            dispatcher: Dispatcher::new(&port),
            held_error: HeldError::default(),
            departures: Departures::new(seat),
            attendance: Attendance::default(),
            neighbours: Neighbours::whole(seat.size()),
            world: TeamMember::world(seat).into(),
            windows: Windows::new(seat).into(),
            membership,
            settings,
            pending,
            mailbox,
            transfers,
            port,
            outboxes,
            handlers,
            buffers,
        }
    }

    #[inline(always)]
    fn seat(&self) -> &Arc<Seat> {
        self.membership.seat()
    }

    /// This endpoint's rank, from 0.
    #[inline]
    pub fn rank(&self) -> usize {
        self.seat().rank()
    }

    /// The number of ranks in the job.
    #[inline]
    pub fn size(&self) -> usize {
        self.seat().size()
    }

    /// What has become of a rank.
    pub fn status(&self, rank: usize) -> Result<Status> {
        self.seat().check_rank(rank)?;
        self.seat().segment().members[rank].status().ok_or(Error::Damaged("a member has vanished"))
    }

    /// A lock that costs no atomic operation while one thread at a time uses it. Nobody may wait while holding it.
    #[doc(hidden)]
    pub fn new_lock<T>(&self, value: T) -> crate::Lock<T> {
        self.seat().new_lock(value)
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
        self.seat().segment().origin.check()?;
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
        let why_stuck = || on.why_stuck(self.seat(), |rank| self.dispatcher.is_drained(rank));
        Wait::new(deadline, on.awaited_for(Reason::Condition))
            .until(self, why_stuck, |_| Ok(is_done().then_some(()).into()))
            .inspect_err(Error::trace)?;
        Ok(())
    }

    /// Makes this endpoint's waiting threads test their conditions again. Call it after changing one
    /// from outside a handler.
    pub fn wake(&self) {
        self.seat().doorbell().wake();
    }

    #[inline(always)]
    fn check_may_wait(&self, on: Peers<'_>, deadline: Deadline) -> Result<()> {
        on.check(self.seat())?;
        in_handler::check_may_wait(deadline)
    }

    /// Finds room for a message, running handlers while there is none.
    #[inline]
    fn draft<'a>(&'a self, envelope: Envelope<'a>, deadline: Deadline, serve: &impl Serve) -> Result<Draft<'a>> {
        self.draft_unless(envelope, deadline, serve, || None)
    }

    #[inline]
    fn draft_unless<'a>(
        &'a self,
        envelope: Envelope<'a>,
        deadline: Deadline,
        serve: &impl Serve,
        why_stuck: impl Fn() -> Option<Error>,
    ) -> Result<Draft<'a>> {
        in_handler::check_may_wait(deadline)?;
        let mut admission = Admission::new(&self.outboxes, envelope)?;
        Wait::new(deadline, WaitNote::new(Reason::Room, &[envelope.to]))
            .until(serve, why_stuck, |_| Ok(admission.step()?.into()))
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        drop(std::mem::take(&mut self.driver));
        if self.seat().is_inherited() {
            // A thread that is not here may have been half way through changing them.
            std::mem::forget(self.operations.has_work().then(|| self.operations.clone()));
        } else {
            self.pending.complete_sent(usize::MAX);
            (0..self.size()).take_while(|_| self.pending.has_any()).for_each(|rank| _ = self.pending.purge(rank));
            tracing::info!(rank = self.rank(), "leaving");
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
