//! Registering handlers, and finding the one that a message names.

use std::fmt;
use std::sync::OnceLock;

use super::Endpoint;
use super::departures::DepartureHandler;
use super::incoming::{ActiveMessage, Request};
use crate::am::LONG;
use crate::am::dispatch::{Deliver, Delivery, ReplyRoom};
use crate::am::table::Table;
use crate::error::Boxed;
use crate::{Error, Result, Status};

type RequestHandler = dyn Fn(ActiveMessage<'_>, &ReplyRoom) -> Result<(), Boxed> + Send + Sync;
type ReplyHandler = dyn Fn(ActiveMessage<'_>) -> Result<(), Boxed> + Send + Sync;

/// What a handler may return: nothing, or a result whose error goes to the call that polled, as
/// [`Error::Handler`].
pub trait Outcome: sealed::Sealed {}

mod sealed {
    pub trait Sealed {
        fn into_result(self) -> Result<(), crate::error::Boxed>;
    }
}

impl Outcome for () {}
impl sealed::Sealed for () {
    #[inline(always)]
    fn into_result(self) -> Result<(), Boxed> {
        Ok(())
    }
}

impl Outcome for Result<()> {}
impl sealed::Sealed for Result<()> {
    #[inline(always)]
    fn into_result(self) -> Result<(), Boxed> {
        self.map_err(|error| Error::Handler(Box::new(error)).into())
    }
}

/// An endpoint's handlers, from [`Builder::handlers`](crate::Builder::handlers) or [`Endpoint::handlers`].
///
/// They run only inside calls that poll or wait, one at a time and in order for each source and
/// kind. They must not wait or poll themselves. A panic reaches the call that polled, and the
/// endpoint stays usable.
///
/// A send or a wait may run a handler on its own thread, so make none while holding a lock that a handler takes.
pub struct Handlers {
    requests: Table<RequestHandler>,
    replies: Table<ReplyHandler>,
    pub(super) departure: OnceLock<Box<DepartureHandler>>,
}

impl Handlers {
    pub(super) fn new() -> Self {
        Self { requests: Table::default(), replies: Table::default(), departure: OnceLock::new() }
    }

    /// Registers a handler for requests, and returns its id.
    ///
    /// With `None`, the highest free id below [`MAX_HANDLERS`](crate::MAX_HANDLERS) is assigned, so
    /// ranks that register in the same order get the same ids.
    pub fn on_request<R: Outcome>(
        &self,
        id: impl Into<Option<u16>>,
        handler: impl Fn(Request<'_>) -> R + Send + Sync + 'static,
    ) -> Result<u16> {
        self.requests.register(id.into(), Box::new(move |message, room| handler(Request(message, room)).into_result()))
    }

    /// As [`on_request`](Self::on_request), for replies, which have ids of their own.
    pub fn on_reply<R: Outcome>(
        &self,
        id: impl Into<Option<u16>>,
        handler: impl Fn(ActiveMessage<'_>) -> R + Send + Sync + 'static,
    ) -> Result<u16> {
        self.replies.register(id.into(), Box::new(move |reply| handler(reply).into_result()))
    }

    /// Registers the one handler that is told when another rank has died or left.
    ///
    /// It runs once for each, after the active messages that have arrived from that rank. For ranks that
    /// went before it was registered, it runs in the next poll or after the next [`wake`](Endpoint::wake).
    pub fn on_departure<R: Outcome>(&self, handler: impl Fn(usize, Status) -> R + Send + Sync + 'static) -> Result<()> {
        let taken = Error::Misuse("a handler for departures is already registered; there can be only one");
        self.departure.set(Box::new(move |rank, status| handler(rank, status).into_result())).map_err(|_| taken)
    }
}

impl fmt::Debug for Handlers {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Handlers").finish_non_exhaustive()
    }
}

impl Deliver for Endpoint {
    #[inline(always)]
    fn request(&self, delivery: &Delivery<'_>, room: &ReplyRoom) -> Result<(), Boxed> {
        let id = delivery.parcel.tag() & !LONG;
        let Some(handler) = self.handlers.requests.get(id) else {
            return unregistered(delivery.inbox.source(), "request", id);
        };
        handler(ActiveMessage { endpoint: self, delivery }, room)
    }

    #[inline(always)]
    fn reply(&self, delivery: &Delivery<'_>) -> Result<(), Boxed> {
        let id = delivery.parcel.tag() & !LONG;
        let Some(handler) = self.handlers.replies.get(id) else {
            return unregistered(delivery.inbox.source(), "reply", id);
        };
        handler(ActiveMessage { endpoint: self, delivery })
    }
}

#[cold]
fn unregistered(rank: usize, kind: &'static str, id: u16) -> Result<(), Boxed> {
    let error = Error::NoHandler { rank, kind, id };
    tracing::warn!(%error);
    Err(error.into())
}
