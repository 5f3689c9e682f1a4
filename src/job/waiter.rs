//! Waiting one step at a time.

use std::fmt;
use std::time::Duration;

use super::Endpoint;
use crate::error::Boxed;
use crate::progress::in_handler::{check_may_wait, in_handler};
use crate::progress::wait::Wait;
use crate::segment::waits::{Reason, WaitNote};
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
        Waiter { endpoint: self, wait: Wait::new(Deadline::NEVER, WaitNote::new(Reason::Condition, &[])) }
    }
}

/// A wait in progress. Unlike [`Endpoint::wait_until`], it does not fail when ranks go.
pub struct Waiter<'a> {
    endpoint: &'a Endpoint,
    wait: Wait,
}

impl Waiter<'_> {
    /// Runs the handlers of what has arrived, or else spins, yields or sleeps, by how long it has been idle.
    ///
    /// Test the condition before every step. A sleep ends as in `wait_until`, or after `longest_sleep`.
    #[inline(always)]
    pub fn step(&mut self, longest_sleep: Option<Duration>) -> Result<()> {
        if self.wait.may_poll_quickly() && !in_handler() && !self.endpoint.seat().is_inherited() {
            return self.wait.poll_quickly(self.endpoint).map_err(Boxed::unbox);
        }
        self.step_in_full(longest_sleep)
    }

    #[inline(never)]
    fn step_in_full(&mut self, longest_sleep: Option<Duration>) -> Result<()> {
        check_may_wait(Deadline::NEVER)?;
        self.endpoint.seat().segment().origin.check()?;
        self.endpoint.held_error.report()?;
        self.wait.poll_or_pause(self.endpoint, longest_sleep)
    }

    /// Whether the next step sleeps, unless there is news. From now on, a wake-up is not missed.
    #[inline]
    #[doc(hidden)]
    pub fn is_drowsy(&self) -> bool {
        self.wait.is_drowsy()
    }
}

impl fmt::Debug for Waiter<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Waiter").finish_non_exhaustive()
    }
}
