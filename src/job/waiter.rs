//! Waiting one step at a time.

use std::fmt;
use std::time::Duration;

use super::Endpoint;
use crate::error::Boxed;
use crate::net::local;
use crate::net::wait::Idle;
use crate::segment::waits::{Reason, Wait};
use crate::{Deadline, Result};

impl Endpoint {
    /// Starts a wait whose condition cannot be a closure, such as one in a C macro.
    ///
    /// ```
    /// # let endpoint = pshm::Endpoint::join()?;
    /// # let is_done = || true;
    /// let mut waiter = endpoint.waiter();
    /// while !is_done() {
    ///     waiter.step(None)?;
    /// }
    /// # Ok::<(), pshm::Error>(())
    /// ```
    #[inline]
    pub fn waiter(&self) -> Waiter<'_> {
        Waiter { endpoint: self, idle: Idle::new(Deadline::NEVER, Wait::new(Reason::Condition, &[])) }
    }
}

/// A wait in progress. Unlike [`Endpoint::wait_until`], it does not fail when ranks go.
pub struct Waiter<'a> {
    endpoint: &'a Endpoint,
    idle: Idle,
}

impl Waiter<'_> {
    /// Runs the handlers of what has arrived, or else spins, yields or sleeps, by how long it has been idle.
    ///
    /// Test the condition before every step. A sleep ends as in `wait_until`, or after `longest_sleep`.
    #[inline(always)]
    pub fn step(&mut self, longest_sleep: Option<Duration>) -> Result<()> {
        if self.idle.may_glance() && !local::in_handler() {
            return self.endpoint.net.glance_once(&mut self.idle, self.endpoint).map_err(Boxed::unbox);
        }
        self.step_in_full(longest_sleep)
    }

    #[inline(never)]
    fn step_in_full(&mut self, longest_sleep: Option<Duration>) -> Result<()> {
        local::check_not_in_handler()?;
        self.endpoint.held_error.report()?;
        self.endpoint.net.serve_or_pause(&mut self.idle, self.endpoint, longest_sleep)
    }

    /// Whether the next step sleeps, unless there is news. From now on, a wake-up is not missed.
    #[inline]
    #[doc(hidden)]
    pub fn is_drowsy(&self) -> bool {
        self.idle.is_drowsy()
    }
}

impl fmt::Debug for Waiter<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Waiter").finish_non_exhaustive()
    }
}
