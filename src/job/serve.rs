//! What an endpoint does for others while it polls or waits, and where a handler's error goes.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use super::Endpoint;
use crate::am::dispatch::run_one_reply;
use crate::error::Boxed;
use crate::net::inbox::Inbox;
use crate::net::wait::Serve;
use crate::{Error, Result};

impl Serve for Endpoint {
    #[inline(never)]
    fn serve(&self) -> Result<usize, Boxed> {
        let mut handled = self.dispatcher.poll(&self.net, self)?;
        if self.pending.has_any() {
            handled += self.advance_pending();
        }
        if self.departures.may_have_news(&self.net)
            && let Some(handler) = self.handlers.departure.get()
        {
            return Ok(handled + self.departures.tell(&self.net, handler)?);
        }
        Ok(handled)
    }

    #[inline(never)]
    fn serve_request(&self, inbox: &Inbox) -> Result<usize, Boxed> {
        self.dispatcher.run_one_request(&self.net, inbox, self)
    }

    #[inline(never)]
    fn serve_reply(&self, inbox: &Inbox) -> Result<usize, Boxed> {
        run_one_reply(&self.net, inbox, self)
    }
}

/// Keeps a handler's error for the next poll, since a transfer cannot be resumed.
pub(super) struct Patient<'a>(pub &'a Endpoint);

impl Patient<'_> {
    #[cold]
    fn hold(&self, error: Boxed) -> Result<usize, Boxed> {
        if !matches!(*error.0, Error::Handler(_) | Error::NoHandler { .. }) {
            return Err(error);
        }
        self.0.held_error.hold(error.unbox());
        Ok(1)
    }
}

impl Serve for Patient<'_> {
    fn serve(&self) -> Result<usize, Boxed> {
        self.0.serve().or_else(|error| self.hold(error))
    }

    fn serve_request(&self, inbox: &Inbox) -> Result<usize, Boxed> {
        self.0.serve_request(inbox).or_else(|error| self.hold(error))
    }

    fn serve_reply(&self, inbox: &Inbox) -> Result<usize, Boxed> {
        self.0.serve_reply(inbox).or_else(|error| self.hold(error))
    }
}

/// A handler's error that the call which ran it could not report.
#[derive(Default)]
pub(super) struct HeldError {
    is_held: AtomicBool,
    error: Mutex<Option<Error>>,
}

impl HeldError {
    /// Keeps the first.
    #[cold]
    pub fn hold(&self, error: Error) {
        error.trace();
        self.error.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(error);
        self.is_held.store(true, Relaxed);
    }

    #[inline(always)]
    pub fn report(&self) -> Result<()> {
        if self.is_held.load(Relaxed) {
            self.take()?;
        }
        Ok(())
    }

    #[cold]
    fn take(&self) -> Result<()> {
        let mut error = self.error.lock().unwrap_or_else(PoisonError::into_inner);
        self.is_held.store(false, Relaxed);
        error.take().map_or(Ok(()), Err)
    }
}
