//! Joining and leaving, and who is in the job.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use pshm::{Endpoint, Error, Status, checker};

use super::options::{
    PSHM_JOB_DIRECT_THRESHOLD, PSHM_JOB_LONGEST_INLINE, PSHM_JOB_QUEUE_DEPTH, PSHM_JOB_QUEUE_MEMORY,
    PSHM_JOB_RECEIVE_LIMIT, PSHM_JOB_UNMATCHED_LIMIT, builder_from, pshm_job_options,
};
use super::ranks::one_rank;
use crate::native::boundary::{boundary, create, given};
use crate::native::error::{Failure, PSHM_NO_RANK, Result};

/// A rank's status: it is a member, though it may be stopped or slow.
pub const PSHM_RANK_ALIVE: c_int = 0;
/// A rank's status: it called `pshm_leave`.
pub const PSHM_RANK_LEFT: c_int = 1;
/// A rank's status: its process ended, or called `exec`, without leaving.
pub const PSHM_RANK_DIED: c_int = 2;

/// One rank of a job. Any number of threads may use it at once.
pub struct pshm_endpoint {
    pub(super) shared: Arc<Endpoint>,
    /// Waits that call a condition, which must not free the endpoint under them.
    pub(super) waits: AtomicUsize,
}

impl pshm_endpoint {
    fn is_calling_back(&self) -> bool {
        // A handler is refused even a wait that is already over.
        self.waits.load(Relaxed) != 0 || self.shared.wait_until(|| true) == Err(Error::InHandler)
    }
}

impl From<Endpoint> for pshm_endpoint {
    fn from(endpoint: Endpoint) -> Self {
        Self { shared: Arc::new(endpoint), waits: 0.into() }
    }
}

#[inline(always)]
pub(crate) fn endpoint_of(handle: Option<&pshm_endpoint>) -> Result<&Arc<Endpoint>> {
    given(handle, "endpoint").map(|handle| &handle.shared)
}

pub(super) fn status_number(status: Status) -> c_int {
    match status {
        Status::Alive => PSHM_RANK_ALIVE,
        Status::Left => PSHM_RANK_LEFT,
        _ => PSHM_RANK_DIED,
    }
}

/// Joins a job, and returns when all its ranks have. `options` may be NULL.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_join(
    options: Option<&pshm_job_options>,
    endpoint: Option<&mut MaybeUninit<*mut pshm_endpoint>>,
) -> c_int {
    boundary(|| create(endpoint, "endpoint", || Ok(builder_from(options).join()?.into())))
}

/// Frees an endpoint that no other thread is using, or does nothing for NULL.
/// The rank leaves once its messages, teams, operations and event descriptors have been released too.
/// It fails, and frees nothing, inside a handler or a wait's condition.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_leave(endpoint: *mut pshm_endpoint) -> c_int {
    boundary(|| {
        // SAFETY: the header asks for a valid handle.
        let Some(handle) = (unsafe { endpoint.as_ref() }) else { return Ok(()) };
        if handle.is_calling_back() {
            return Err(Error::Misuse("a handler or a wait is running; leave after it has returned").into());
        }
        // SAFETY: `create` made the box, and no call is using it.
        drop(unsafe { Box::from_raw(endpoint) });
        Ok(())
    })
}

/// Leaves the job, and joins a new one of the same name, with the same rank, settings and handlers. All survivors call
/// it, while the newcomers call `pshm_join`. `*endpoint` keeps its value, and no other thread may be using it.
/// It gives PSHM_ERR_MISUSE, and does nothing, inside a handler or a wait's condition, or while the endpoint has
/// messages, teams, operations or event descriptors. Any other failure frees the endpoint, and sets `*endpoint` to
/// NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_rejoin(endpoint: Option<&mut *mut pshm_endpoint>) -> c_int {
    boundary(|| {
        let place = given(endpoint, "endpoint")?;
        // SAFETY: the header asks for a valid handle.
        let handle = given(unsafe { place.as_ref() }, "*endpoint")?;
        if Arc::strong_count(&handle.shared) != 1 {
            let remedy =
                "the endpoint still has messages, teams, operations or event descriptors; free them, then rejoin";
            return Err(Error::Misuse(remedy).into());
        }
        if handle.is_calling_back() {
            return Err(Error::Misuse("a handler or a wait is running; rejoin after it has returned").into());
        }
        // SAFETY: `create` made the box, and no call is using it.
        let mut handle = unsafe { Box::from_raw(std::mem::replace(place, std::ptr::null_mut())) };
        // The same box, since handlers may have its address as their context.
        handle.shared = Arc::into_inner(handle.shared).expect("nothing else holds it").rejoin()?.into();
        *place = Box::into_raw(handle);
        Ok(())
    })
}

/// Whether `pshm run --restart` has started this process in place of one that failed.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_is_restart() -> bool {
    let _library = checker::enter_library();
    pshm::is_restart()
}

/// This endpoint's rank, from 0; or PSHM_NO_RANK for NULL.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_rank(endpoint: Option<&pshm_endpoint>) -> c_int {
    endpoint.map_or(PSHM_NO_RANK, |endpoint| endpoint.shared.rank() as c_int)
}

/// The number of ranks in the job; or 0 for NULL.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_size(endpoint: Option<&pshm_endpoint>) -> c_int {
    endpoint.map_or(0, |endpoint| endpoint.shared.size() as c_int)
}

/// Says what has become of a rank: one of PSHM_RANK_*.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_rank_status(
    endpoint: Option<&pshm_endpoint>,
    rank: c_int,
    status: Option<&mut MaybeUninit<c_int>>,
) -> c_int {
    boundary(|| {
        given(status, "status")?.write(status_number(endpoint_of(endpoint)?.status(one_rank(rank, "rank")?)?));
        Ok(())
    })
}

/// Gives the PSHM_JOB_QUEUE_DEPTH, _QUEUE_MEMORY, _RECEIVE_LIMIT, _UNMATCHED_LIMIT, _DIRECT_THRESHOLD or
/// _LONGEST_INLINE in force.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_limit(
    endpoint: Option<&pshm_endpoint>,
    setting: c_int,
    value: Option<&mut MaybeUninit<usize>>,
) -> c_int {
    boundary(|| {
        let limits = endpoint_of(endpoint)?.limits();
        given(value, "value")?.write(match setting {
            PSHM_JOB_QUEUE_DEPTH => limits.queue_depth,
            PSHM_JOB_QUEUE_MEMORY => limits.queue_memory,
            PSHM_JOB_RECEIVE_LIMIT => limits.receive_limit,
            PSHM_JOB_DIRECT_THRESHOLD => limits.direct_threshold,
            PSHM_JOB_LONGEST_INLINE => limits.longest_inline,
            PSHM_JOB_UNMATCHED_LIMIT => limits.unmatched_limit,
            _ => return Err(Failure::Argument { name: "setting", expected: "one of PSHM_JOB_* that is a limit" }),
        });
        Ok(())
    })
}
