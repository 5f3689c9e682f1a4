//! GPU partitions: opening, leases and status.

mod options;
mod task;

use std::ffi::{CString, c_char, c_int, c_void};
use std::mem::MaybeUninit;

use pshm::gpu::{Lease, Partition, RequestState};

use self::options::pshm_partition_options;
use super::boundary::{boundary, call_back, create, deadline, given, release, text};
use super::error::Failure;
use super::store::{c_text, pshm_store};

/// Some GPUs, and the tasks that share them. Threads may share it. A GPU is an index into its names.
pub struct pshm_partition {
    partition: Partition,
    names: Vec<CString>,
}

/// A share of one GPU in a partition's pool. It ends when it is freed, or its process dies.
pub struct pshm_lease(#[allow(dead_code, reason = "it is kept to be dropped")] Lease);

/// In place of a GPU's or a token's index: none.
pub const PSHM_NO_INDEX: c_int = -1;

/// What a request does: it waits in the priority queue.
pub const PSHM_GPU_WAITING: c_int = 1;
/// It waits in a token's FIFO.
pub const PSHM_GPU_QUEUED: c_int = 2;
/// It has a token.
pub const PSHM_GPU_HOLDING: c_int = 3;
/// It has a lease.
pub const PSHM_GPU_LEASING: c_int = 4;

/// A request in a partition. A later release may add fields at the end.
#[repr(C)]
pub struct pshm_gpu_request {
    /// Its task's label.
    pub label: *const c_char,
    /// Its process, in that process's own PID namespace.
    pub pid: u32,
    /// One of PSHM_GPU_*.
    pub state: c_int,
    /// Or PSHM_NO_INDEX.
    pub gpu: c_int,
    /// Or PSHM_NO_INDEX.
    pub token: c_int,
}

/// Is shown one request, whose label lasts until it returns. No lock is held. Returning false ends the list.
pub type pshm_gpu_request_visitor =
    Option<unsafe extern "C" fn(request: *const pshm_gpu_request, context: *mut c_void) -> bool>;

/// Finds the partition of this name, or creates it if the options give its GPUs. `options` may be NULL.
/// Settings that are left out are adopted; one that differs from the creator's is PSHM_ERR_CONFLICT.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_partition_open(
    store: Option<&pshm_store>,
    name: *const c_char,
    options: Option<&pshm_partition_options>,
    timeout: i64,
    partition: Option<&mut MaybeUninit<*mut pshm_partition>>,
) -> c_int {
    boundary(|| {
        create(partition, "partition", || {
            // SAFETY: the caller's promise.
            let (store, name) = (given(store, "store")?, unsafe { text(name, "name") }?);
            let options = options.map_or_else(Partition::options, |options| options.0.clone());
            let partition = options.open_by(&store.0, name, deadline(timeout)?)?;
            Ok(pshm_partition { names: partition.gpus().iter().map(|name| c_text(name)).collect(), partition })
        })
    })
}

/// Its tasks and leases stay valid.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_partition_free(partition: Option<Box<pshm_partition>>) {
    release(partition);
}

/// Its number of GPUs; or 0 for NULL.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_partition_gpu_count(partition: Option<&pshm_partition>) -> c_int {
    partition.map_or(0, |partition| partition.names.len() as c_int)
}

/// How many tasks may use one GPU at a time; or 0 for NULL.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_partition_tokens_per_gpu(partition: Option<&pshm_partition>) -> c_int {
    partition.map_or(0, |partition| partition.partition.tokens_per_gpu() as c_int)
}

/// A GPU's name, which lasts as long as the handle.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_partition_gpu_name(
    partition: Option<&pshm_partition>,
    gpu: c_int,
    name: Option<&mut MaybeUninit<*const c_char>>,
) -> c_int {
    boundary(|| {
        let found = given(partition, "partition")?.names.get(gpu_index(gpu, "gpu")?).ok_or(no_such_gpu("gpu"))?;
        given(name, "name")?.write(found.as_ptr());
        Ok(())
    })
}

fn gpu_index(gpu: c_int, name: &'static str) -> Result<usize, Failure> {
    gpu.try_into().or(Err(no_such_gpu(name)))
}

fn no_such_gpu(name: &'static str) -> Failure {
    Failure::Argument { name, expected: "the index of one of the partition's GPUs, from 0" }
}

/// Shows `visit` each request: holders and leases first, and then the others in the order of their service.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_partition_requests(
    partition: Option<&pshm_partition>,
    visit: pshm_gpu_request_visitor,
    context: *mut c_void,
    timeout: i64,
) -> c_int {
    boundary(|| {
        let visit = given(visit, "visit")?;
        for status in given(partition, "partition")?.partition.requests_by(deadline(timeout)?)? {
            let (state, gpu, token) = match status.state {
                RequestState::Holding { token, gpu, .. } => (PSHM_GPU_HOLDING, gpu as c_int, token as c_int),
                RequestState::Queued { token, gpu, .. } => (PSHM_GPU_QUEUED, gpu as c_int, token as c_int),
                RequestState::Leasing { gpu, .. } => (PSHM_GPU_LEASING, gpu as c_int, PSHM_NO_INDEX),
                _ => (PSHM_GPU_WAITING, PSHM_NO_INDEX, PSHM_NO_INDEX),
            };
            let label = c_text(&status.label);
            let request = pshm_gpu_request { label: label.as_ptr(), pid: status.pid, state, gpu, token };
            // SAFETY: the caller's promise.
            if !call_back(|| unsafe { visit(&request, context) }) {
                break;
            }
        }
        Ok(())
    })
}

/// Leases the first GPU from `preferred` on that has the fewest leases. Leases never wait for each other.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_partition_lease(
    partition: Option<&pshm_partition>,
    preferred: c_int,
    timeout: i64,
    gpu: Option<&mut MaybeUninit<c_int>>,
    lease: Option<&mut MaybeUninit<*mut pshm_lease>>,
) -> c_int {
    boundary(|| {
        create(lease, "lease", || {
            let (partition, gpu) = (&given(partition, "partition")?.partition, given(gpu, "gpu")?);
            let lease = partition.lease_by(gpu_index(preferred, "preferred")?, deadline(timeout)?)?;
            gpu.write(lease.gpu() as c_int);
            Ok(pshm_lease(lease))
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn pshm_lease_free(lease: Option<Box<pshm_lease>>) {
    release(lease);
}
