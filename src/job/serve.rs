//! What an endpoint does for others while it polls or waits, and where a handler's error goes.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::Endpoint;
use crate::error::Boxed;
use crate::os::mutex::Mutex;
use crate::progress::wait::Serve;
use crate::ring::port::Port;
use crate::{Error, Result};

/// A thread stops watching idle rings once in this many polls.
const POLLS_PER_SWEEP: u32 = 1024;

impl Serve for Endpoint {
    #[inline(always)]
    fn port(&self) -> &Port {
        &self.port
    }

    #[inline(never)]
    fn serve(&self) -> Result<usize, Boxed> {
        let mut handled = self.dispatcher.poll(self)?;
        if self.attendance.count_poll().is_multiple_of(POLLS_PER_SWEEP) {
            self.dispatcher.sweep();
            self.mailbox.inboxes().sweep();
        }
        if self.pending.has_any() {
            handled += self.pending.advance();
        }
        if self.operations.has_work() {
            handled += usize::from(self.operations.advance(0));
        }
        if self.departures.may_have_news()
            && let Some(handler) = self.handlers.departure()
        {
            return Ok(handled + self.departures.tell(&self.dispatcher, handler)?);
        }
        Ok(handled)
    }

    #[inline(always)]
    fn quick_poll(&self, looks: u32) -> Option<Result<usize, Boxed>> {
        self.dispatcher.quick_poll(&self.outboxes, looks, self)
    }
}

/// Keeps a handler's error for the next poll, for a call that would lose its progress by reporting it.
pub(super) struct DeferErrors<'a>(pub &'a Endpoint);

impl DeferErrors<'_> {
    #[cold]
    fn defer(&self, error: Boxed) -> Result<usize, Boxed> {
        if !matches!(*error.0, Error::Handler(_) | Error::NoHandler { .. }) || self.0.held_error.is_off.load(Relaxed) {
            return Err(error);
        }
        self.0.held_error.hold(error.unbox());
        Ok(1)
    }
}

impl Serve for DeferErrors<'_> {
    #[inline(always)]
    fn port(&self) -> &Port {
        self.0.port()
    }

    fn serve(&self) -> Result<usize, Boxed> {
        self.0.serve().or_else(|error| self.defer(error))
    }

    #[inline(always)]
    fn quick_poll(&self, looks: u32) -> Option<Result<usize, Boxed>> {
        self.0.quick_poll(looks).map(|handled| handled.or_else(|error| self.defer(error)))
    }
}

impl Endpoint {
    /// Makes a handler's error end whichever call ran it. For a layer that gives up at any error, and may never poll again.
    #[doc(hidden)]
    pub fn never_defer_errors(&self) {
        self.held_error.is_off.store(true, Relaxed);
    }
}

/// A handler's error that the call which ran it could not report.
#[derive(Default)]
pub(super) struct HeldError {
    is_off: AtomicBool,
    is_held: AtomicBool,
    error: Mutex<Option<Error>>,
}

impl HeldError {
    /// Keeps the first.
    #[cold]
    pub fn hold(&self, error: Error) {
        error.trace();
        self.error.lock().get_or_insert(error);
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
        let mut error = self.error.lock();
        self.is_held.store(false, Relaxed);
        error.take().map_or(Ok(()), Err)
    }
}
