//! Whether this thread is running a handler, and so may not wait or poll.

use std::cell::Cell;

use crate::{Deadline, Error, Result};

thread_local! {
    static IN_HANDLER: Cell<bool> = const { Cell::new(false) };
}

#[inline(always)]
pub fn in_handler() -> bool {
    IN_HANDLER.get()
}

/// A call that only tries is allowed anywhere.
#[inline(always)]
pub fn may_wait(deadline: Deadline) -> bool {
    deadline.is_now() || !in_handler()
}

#[inline(always)]
pub fn check_may_wait(deadline: Deadline) -> Result<()> {
    if may_wait(deadline) { Ok(()) } else { Err(Error::InHandler) }
}

/// While it exists, this thread is in a handler.
pub struct InHandler(());

impl InHandler {
    #[inline(always)]
    pub fn enter() -> Self {
        IN_HANDLER.set(true);
        Self(())
    }
}

impl Drop for InHandler {
    #[inline(always)]
    fn drop(&mut self) {
        IN_HANDLER.set(false);
    }
}
