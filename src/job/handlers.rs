//! Registering handlers.

use std::fmt;
use std::sync::OnceLock;

use super::Endpoint;
use super::incoming::{ActiveMessage, Request};
use crate::am::departures::DepartureHandler;
use crate::am::dispatch::{HasTables, Tables};
use crate::am::table::Table;
use crate::error::Boxed;
use crate::{Error, Result, Status};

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
    tables: Tables<Endpoint>,
    departure: OnceLock<Box<DepartureHandler>>,
}

impl Handlers {
    pub(super) fn new() -> Self {
        Self { tables: Tables { requests: Table::default(), replies: Table::default() }, departure: OnceLock::new() }
    }

    pub(super) fn departure(&self) -> Option<&DepartureHandler> {
        self.departure.get().map(|handler| &**handler)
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
        self.tables.requests.register(
            id.into(),
            Box::new(move |endpoint, parcel, room| {
                handler(Request(ActiveMessage { endpoint, parcel }, room)).into_result()
            }),
        )
    }

    /// As [`on_request`](Self::on_request), for replies, which have ids of their own.
    pub fn on_reply<R: Outcome>(
        &self,
        id: impl Into<Option<u16>>,
        handler: impl Fn(ActiveMessage<'_>) -> R + Send + Sync + 'static,
    ) -> Result<u16> {
        self.tables.replies.register(
            id.into(),
            Box::new(move |endpoint, parcel| handler(ActiveMessage { endpoint, parcel }).into_result()),
        )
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

impl HasTables for Endpoint {
    #[inline(always)]
    fn tables(&self) -> &Tables<Self> {
        &self.handlers.tables
    }
}
