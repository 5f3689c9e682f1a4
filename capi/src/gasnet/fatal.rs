//! The failures that end the job.

use std::ffi::{CStr, c_char};
use std::fmt::Display;

use pshm::{Endpoint, Error};

use super::exit;
use super::failure::{NOT_ATTACHED, say};
use super::ids::index_of;
use super::state::attached;
use crate::native::error::Failure;

#[cold]
pub fn fatal(message: impl Display) -> ! {
    exit::flush_console();
    say(format_args!("fatal: {message}"));
    std::process::abort()
}

/// For a call that cannot return an error.
#[cold]
pub fn give_up(error: Error) -> ! {
    match error {
        Error::Died { .. } | Error::Left { .. } => exit::await_end(),
        Error::NoHandler { rank, kind, id, .. } => {
            let index = index_of(id);
            fatal(format_args!(
                "node {rank} sent a {kind} to handler {index}, which is not registered for such a message"
            ))
        }
        Error::InHandler => fatal("a handler may not send a request, poll or wait"),
        Error::Forked => fatal("a process that was forked after gasnet_init is not a node"),
        error => fatal(error),
    }
}

/// For the checks of buffers that this layer shares with `pshm.h`.
#[inline(always)]
pub fn valid<T>(checked: Result<T, Failure>) -> T {
    checked.unwrap_or_else(|failure| fatal(failure.message()))
}

/// For calls that cannot return an error.
#[inline(always)]
pub fn endpoint() -> &'static Endpoint {
    attached().unwrap_or_else(|| fatal(NOT_ATTACHED))
}

/// # Safety
/// `message` is a string.
#[unsafe(no_mangle)]
unsafe extern "C" fn pshm_gasnet_fatal(message: *const c_char) -> ! {
    // SAFETY: by the caller's promise.
    fatal(unsafe { CStr::from_ptr(message) }.to_string_lossy())
}
