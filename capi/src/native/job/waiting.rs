//! Polling, waiting and waking.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use pshm::Peers;

use super::endpoint::{endpoint_of, pshm_endpoint};
use super::ranks::{one_or_any, rank_list};
use crate::native::boundary::{boundary, call_back, deadline, given, report};
use crate::native::error::Result;

/// Says whether a wait is over. It must not throw or `longjmp`.
pub type pshm_wait_condition = Option<unsafe extern "C" fn(context: *mut c_void) -> bool>;

/// Counts a wait for as long as it lives.
struct Counted<'a>(&'a AtomicUsize);

impl Drop for Counted<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

/// # Safety
/// `is_done` can be called with `context`.
#[inline(always)]
unsafe fn wait(
    endpoint: Option<&pshm_endpoint>,
    on: Peers<'_>,
    is_done: pshm_wait_condition,
    context: *mut c_void,
    timeout: i64,
) -> Result<()> {
    let (handle, is_done) = (given(endpoint, "endpoint")?, given(is_done, "is_done")?);
    handle.waits.fetch_add(1, Relaxed);
    let _counted = Counted(&handle.waits);
    // SAFETY: the caller's promise.
    Ok(handle.shared.wait_on_by(on, deadline(timeout)?, || call_back(|| unsafe { is_done(context) }))?)
}

/// Runs the handlers of some messages that have arrived, and never waits. `handled` counts them, and may be NULL.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_poll(endpoint: Option<&pshm_endpoint>, handled: Option<&mut MaybeUninit<usize>>) -> c_int {
    boundary(|| {
        report(handled, endpoint_of(endpoint)?.poll()?);
        Ok(())
    })
}

/// Runs handlers until `is_done` holds, testing it after each message and after `pshm_wake`.
/// It fails if another rank has died or all have left.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_wait_until(
    endpoint: Option<&pshm_endpoint>,
    is_done: pshm_wait_condition,
    context: *mut c_void,
    timeout: i64,
) -> c_int {
    // SAFETY: the header asks for a valid function.
    boundary(|| unsafe { wait(endpoint, Peers::All, is_done, context, timeout) })
}

/// As `pshm_wait_until`, depending only on `count` ranks. With none, no departure ends it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_wait_among(
    endpoint: Option<&pshm_endpoint>,
    ranks: *const c_int,
    count: usize,
    is_done: pshm_wait_condition,
    context: *mut c_void,
    timeout: i64,
) -> c_int {
    // SAFETY: the header asks for valid pointers.
    boundary(|| unsafe { wait(endpoint, Peers::These(&rank_list(ranks, count)?), is_done, context, timeout) })
}

/// Makes this endpoint's waiting threads test their conditions. Call it after changing one outside a handler.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_wake(endpoint: Option<&pshm_endpoint>) -> c_int {
    boundary(|| endpoint_of(endpoint).map(|endpoint| endpoint.wake()))
}

/// Waits until a rank, or with PSHM_ANY_RANK every rank, has handled or released all that was sent to it.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_flush(endpoint: Option<&pshm_endpoint>, to: c_int, timeout: i64) -> c_int {
    boundary(|| Ok(endpoint_of(endpoint)?.flush_by(one_or_any(to, "to")?, deadline(timeout)?)?))
}
