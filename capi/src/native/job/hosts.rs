//! Jobs inside a runtime that spans machines.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use super::endpoint::pshm_endpoint;
use super::options::{builder_from, pshm_job_options};
use crate::native::boundary::{boundary, call_back, create, given};
use crate::native::error::{Failure, PSHM_NO_RANK};

/// Puts every global rank's `len` bytes in `all`, in the order of their ranks, and returns 0.
pub type pshm_all_gather =
    Option<unsafe extern "C" fn(mine: *const c_void, all: *mut c_void, len: usize, context: *mut c_void) -> c_int>;

/// Joins a new job with those of a runtime's `global_size` ranks that can share memory with this one.
/// Every rank of the runtime calls it, and if one fails, all do. `options` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_join_through(
    options: Option<&pshm_job_options>,
    global_size: c_int,
    all_gather: pshm_all_gather,
    context: *mut c_void,
    endpoint: Option<&mut MaybeUninit<*mut pshm_endpoint>>,
) -> c_int {
    let join = || {
        let all_gather = given(all_gather, "all_gather")?;
        if global_size < 1 {
            return Err(Failure::Argument { name: "global_size", expected: "at least 1" });
        }
        let gather = |mine: &[u8]| {
            let mut all = vec![0u8; mine.len() * global_size as usize];
            // SAFETY: `all` has room for as many ranks as the caller said there are.
            match call_back(|| unsafe {
                all_gather(mine.as_ptr().cast(), all.as_mut_ptr().cast(), mine.len(), context)
            }) {
                0 => Ok(all),
                number => Err(format!("it returned {number}")),
            }
        };
        Ok(builder_from(options).join_through(gather)?.into())
    };
    boundary(|| create(endpoint, "endpoint", join))
}

/// The global rank of one of this job's ranks, or PSHM_NO_RANK.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_global_rank(endpoint: Option<&pshm_endpoint>, local: c_int) -> c_int {
    let global = || endpoint?.shared.global_rank(local.try_into().ok()?).ok();
    global().map_or(PSHM_NO_RANK, |rank| rank as c_int)
}

/// The rank that a global rank has in this job, or PSHM_NO_RANK if it is far.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_local_rank(endpoint: Option<&pshm_endpoint>, global: c_int) -> c_int {
    let local = || endpoint?.shared.local_rank(global.try_into().ok()?);
    local().map_or(PSHM_NO_RANK, |rank| rank as c_int)
}
