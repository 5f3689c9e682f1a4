//! Barriers, broadcasts and exchanges.

use std::borrow::Cow;
use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use super::endpoint::{endpoint_of, pshm_endpoint};
use super::ranks::one_rank;
use crate::native::boundary::{boundary, deadline, report, slice, slice_mut};
use crate::native::error::Failure;

/// In place of a barrier's id: none, which matches any.
pub const PSHM_NO_BARRIER_ID: i64 = -1;

/// Waits until every rank has called it. After a time-out or a handler's failure, calling again goes on waiting.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_job_barrier(endpoint: Option<&pshm_endpoint>, timeout: i64) -> c_int {
    boundary(|| Ok(endpoint_of(endpoint)?.barrier_by(deadline(timeout)?)?))
}

/// Arrives at a barrier without waiting. `id` is PSHM_NO_BARRIER_ID, or 32 bits that the other ranks' must match.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_job_barrier_notify(endpoint: Option<&pshm_endpoint>, id: i64) -> c_int {
    boundary(|| {
        let invalid = |_| Failure::Argument { name: "id", expected: "a uint32_t or PSHM_NO_BARRIER_ID" };
        let id = (id != PSHM_NO_BARRIER_ID).then(|| u32::try_from(id)).transpose().map_err(invalid)?;
        Ok(endpoint_of(endpoint)?.barrier_notify(id)?)
    })
}

/// Waits for the barrier that `pshm_job_barrier_notify` opened. `id` gets its id, and may be NULL.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_job_barrier_wait(
    endpoint: Option<&pshm_endpoint>,
    timeout: i64,
    id: Option<&mut MaybeUninit<i64>>,
) -> c_int {
    boundary(|| {
        report(id, endpoint_of(endpoint)?.barrier_wait_by(deadline(timeout)?)?.map_or(PSHM_NO_BARRIER_ID, i64::from));
        Ok(())
    })
}

/// Copies `root`'s `data` to every other rank's. A time-out ends the job's collectives.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_job_broadcast(
    endpoint: Option<&pshm_endpoint>,
    root: c_int,
    data: *mut c_void,
    len: usize,
    timeout: i64,
) -> c_int {
    boundary(|| {
        // SAFETY: the header asks for a valid pointer.
        let data = unsafe { slice_mut(data.cast::<u8>(), len, "data") }?;
        Ok(endpoint_of(endpoint)?.broadcast_by(one_rank(root, "root")?, data, deadline(timeout)?)?)
    })
}

/// Gathers every rank's `len` bytes into `all`, which has room for them and may contain `mine`.
/// A time-out ends the job's collectives.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_job_exchange(
    endpoint: Option<&pshm_endpoint>,
    mine: *const c_void,
    all: *mut c_void,
    len: usize,
    timeout: i64,
) -> c_int {
    boundary(|| {
        let endpoint = endpoint_of(endpoint)?;
        let total = len.saturating_mul(endpoint.size());
        // SAFETY: the header asks for a valid pointer.
        let part = unsafe { slice(mine.cast::<u8>(), len, "mine") }?;
        let overlaps = mine.addr() < all.addr().saturating_add(total) && all.addr() < mine.addr().saturating_add(len);
        let part = if overlaps { Cow::Owned(part.to_vec()) } else { Cow::Borrowed(part) };
        // SAFETY: as above, and nothing else refers to these bytes now.
        let all = unsafe { slice_mut(all.cast::<u8>(), total, "all") }?;
        Ok(endpoint.exchange_into_by(&part, all, deadline(timeout)?)?)
    })
}
