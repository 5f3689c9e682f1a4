//! The descriptor for event loops.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;

use pshm::Events;

use super::endpoint::{endpoint_of, pshm_endpoint};
use crate::native::boundary::{boundary, create, given, release};

/// A descriptor that becomes readable on a message, on room after a refused send, when a rank goes, and on `pshm_wake`.
pub struct pshm_events(Events);

/// Makes a descriptor for `poll` or `epoll`. It owns a thread, and keeps the rank in the job.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_events_open(
    endpoint: Option<&pshm_endpoint>,
    events: Option<&mut MaybeUninit<*mut pshm_events>>,
) -> c_int {
    boundary(|| create(events, "events", || Ok(pshm_events(endpoint_of(endpoint)?.events()?))))
}

/// The descriptor, to watch but not to read or close; or -1 for NULL.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_events_fd(events: Option<&pshm_events>) -> c_int {
    events.map_or(-1, |events| events.0.as_raw_fd())
}

/// Call it first whenever the descriptor is readable. Then poll, and receive and send with PSHM_NOW.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_events_clear(events: Option<&pshm_events>) -> c_int {
    boundary(|| Ok(given(events, "events")?.0.clear()?))
}

/// Closes the descriptor, or does nothing for NULL.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_events_free(events: Option<Box<pshm_events>>) {
    release(events);
}
