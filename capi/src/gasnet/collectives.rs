//! GASNet-1's blocking collectives among all nodes.
//!
//! Each function's buffers are NULL or as long as its collective needs. They may overlap.

use std::ffi::{c_int, c_void};

use pshm::{Endpoint, checker};

use super::barriers::check_none_is_open;
use super::fatal::{endpoint, give_up, valid};
use super::wait::poll_on_arrival;
use crate::native::team::buffers::{Input, Output, apart};

/// As in `gasnet_coll.h`.
const IN_ALLSYNC: c_int = 1 << 2;
const OUT_ALLSYNC: c_int = 1 << 5;

fn synchronized(flags: c_int, collective: impl FnOnce(&Endpoint) -> pshm::Result<()>) {
    let _library = checker::enter_library();
    let endpoint = endpoint();
    check_none_is_open();
    let barrier_for = |flag| if flags & flag != 0 { endpoint.barrier() } else { Ok(()) };
    let ended = barrier_for(IN_ALLSYNC).and_then(|()| collective(endpoint)).and_then(|()| barrier_for(OUT_ALLSYNC));
    ended.unwrap_or_else(|error| give_up(error));
    poll_on_arrival();
}

/// A broadcast's buffer. On the root it has been filled from `source`.
///
/// # Safety
/// As the module says, for as long as the buffer is used.
pub unsafe fn broadcast_buffer(destination: *mut c_void, source: Option<*const c_void>, len: usize) -> Output {
    // SAFETY: by the caller's promise.
    let buffer = valid(unsafe { Output::new(destination, len, "dst") });
    if let Some(source) = source.filter(|&source| source != destination && len != 0) {
        // SAFETY: by the caller's promise.
        valid(unsafe { Input::new(source, len, "src") });
        // SAFETY: by the caller's promise, and neither is NULL.
        unsafe { destination.copy_from(source, len) };
    }
    buffer
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pshm_gasnet_broadcast(
    destination: *mut c_void,
    root: u32,
    source: *const c_void,
    len: usize,
    flags: c_int,
) {
    synchronized(flags, |endpoint| {
        let source = (endpoint.rank() == root as usize).then_some(source);
        // SAFETY: as the module says.
        endpoint.broadcast(root as usize, unsafe { broadcast_buffer(destination, source, len) }.as_mut())
    });
}

/// Without a `root`, to all.
#[unsafe(no_mangle)]
unsafe extern "C" fn pshm_gasnet_gather(
    root: Option<&u32>,
    destination: *mut c_void,
    source: *const c_void,
    len: usize,
    flags: c_int,
) {
    synchronized(flags, |endpoint| {
        let root = root.map(|&root| root as usize);
        let parts = if root.is_none_or(|root| root == endpoint.rank()) { endpoint.size() } else { 0 };
        // SAFETY: as the module says.
        let (mine, mut all) =
            valid(unsafe { apart((source, len, "src"), (destination, len.saturating_mul(parts), "dst")) });
        match root {
            Some(root) => endpoint.world().gather(root, mine.as_ref(), all.as_mut(), None),
            None => endpoint.exchange_into(mine.as_ref(), all.as_mut()),
        }
    });
}
