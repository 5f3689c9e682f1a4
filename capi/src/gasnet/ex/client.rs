//! `gex_Client_Init`, and the client that it makes.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering::Relaxed};

use crate::gasnet::attach::open;
use crate::gasnet::failure::OK;
use crate::gasnet::start::pshm_gasnet_init;
use crate::gasnet::state::JOB;

/// As in `gasnet_fwd.h`.
const USES_GASNET1: u32 = 1;

/// What a `gex_Client_t` points to.
#[repr(C)]
struct Client {
    data: AtomicPtr<c_void>,
    name: AtomicPtr<c_char>,
    flags: AtomicU32,
}

/// It starts as `gasnet_init` leaves it.
#[unsafe(export_name = "pshm_gasnet_client")]
static CLIENT: Client = Client {
    data: AtomicPtr::new(null_mut()),
    name: AtomicPtr::new(c"LEGACY".as_ptr().cast_mut()),
    flags: AtomicU32::new(USES_GASNET1),
};

/// What a `gex_EP_t` points to: the client's data.
#[unsafe(export_name = "pshm_gasnet_endpoint")]
static ENDPOINT: AtomicPtr<c_void> = AtomicPtr::new(null_mut());

/// # Safety
/// `configuration` and `name` are strings.
#[unsafe(no_mangle)]
unsafe extern "C" fn pshm_gasnet_init_client(configuration: *const c_char, name: *const c_char, flags: u32) -> c_int {
    // SAFETY: by the caller's promise.
    let (outcome, name) = unsafe { (pshm_gasnet_init(configuration), CStr::from_ptr(name)) };
    if let (OK, Some(job)) = (outcome, JOB.get()) {
        CLIENT.name.store(CString::from(name).into_raw(), Relaxed);
        CLIENT.flags.store(flags, Relaxed);
        open(&job.endpoint);
    }
    outcome
}
