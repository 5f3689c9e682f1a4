//! A libfabric provider over pshm. `docs/porting/libfabric.md` is its manual.
//!
//! `abi` declares libfabric's side, and `engine` matches and moves messages. Each other file is one class of libfabric's
//! objects, and turns its calls into the engine's.
//!
//! libfabric's callers promise what its manual says: that pointers are valid, and that objects have not been closed.
#![allow(unsafe_code)]

mod abi;
mod addresses;
mod counter;
mod domain;
mod endpoint;
mod engine;
mod info;
mod job;
#[path = "../../capi/src/logging.rs"]
mod logging;
mod object;
mod opening;
mod queue;
mod transfers;

use std::cell::UnsafeCell;

use abi::{fi_provider, version};

/// libfabric writes to its context.
struct Provider(UnsafeCell<fi_provider>);

// SAFETY: only libfabric touches it, under its own lock.
unsafe impl Sync for Provider {}

static PROVIDER: Provider = Provider(UnsafeCell::new(fi_provider {
    version: version(0, 1),
    // A caller of any later interface is turned away, since that may mean more by the same calls.
    fi_version: version(2, 6),
    context: [0; 4],
    name: info::NAME.as_ptr(),
    getinfo: info::getinfo,
    fabric: opening::open_fabric,
    cleanup: None,
}));

/// What libfabric looks for in each library of `FI_PROVIDER_PATH`.
#[unsafe(no_mangle)]
pub extern "C" fn fi_prov_ini() -> *mut std::ffi::c_void {
    logging::init();
    PROVIDER.0.get().cast()
}
