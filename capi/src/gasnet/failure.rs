//! GASNet's error numbers, and the failures that a call returns.

use std::ffi::{CStr, c_char, c_int};
use std::fmt::Display;
use std::io::Write;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

/// As in `gasnet_core.h`.
pub const OK: c_int = 0;
pub const NOT_INIT: c_int = 10001;
pub const RESOURCE: c_int = 10002;
pub const BAD_ARG: c_int = 10003;
pub const NOT_READY: c_int = 10004;
pub const BARRIER_MISMATCH: c_int = 10005;

/// The node that messages name, once there is one.
pub static SPEAKER: OnceLock<usize> = OnceLock::new();

/// Whether refusals are printed.
#[unsafe(export_name = "pshm_gasnet_is_verbose")]
static IS_VERBOSE: AtomicI32 = AtomicI32::new(1);

/// Prints in one write, so that the lines of several nodes do not mix.
pub fn say(message: impl Display) {
    let line = match SPEAKER.get() {
        None => format!("gasnet: {message}\n"),
        Some(node) => format!("gasnet: node {node}: {message}\n"),
    };
    _ = std::io::stderr().write_all(line.as_bytes());
}

/// Prints as well, since many clients ignore what a call returns.
#[cold]
pub fn refuse(number: c_int, message: impl Display) -> c_int {
    if IS_VERBOSE.load(Relaxed) != 0 {
        say(message);
    }
    number
}

/// # Safety
/// `message` is a string.
#[unsafe(no_mangle)]
unsafe extern "C" fn pshm_gasnet_refuse(number: c_int, message: *const c_char) -> c_int {
    // SAFETY: by the caller's promise.
    refuse(number, unsafe { CStr::from_ptr(message) }.to_string_lossy())
}

#[cold]
pub fn refuse_unattached() -> c_int {
    refuse(NOT_INIT, NOT_ATTACHED)
}

pub const NOT_ATTACHED: &str = "call gasnet_attach before communicating, or gex_Client_Init";

fn describe(number: c_int) -> (&'static CStr, &'static CStr) {
    match number {
        OK => (c"GASNET_OK", c"the call succeeded"),
        NOT_INIT => {
            (c"GASNET_ERR_NOT_INIT", c"first call gex_Client_Init, or gasnet_init and then gasnet_attach, once each")
        }
        RESOURCE => (c"GASNET_ERR_RESOURCE", c"the machine is short of memory or of another resource"),
        BAD_ARG => (c"GASNET_ERR_BAD_ARG", c"an argument is not valid"),
        NOT_READY => (c"GASNET_ERR_NOT_READY", c"the operation has not finished; try again"),
        BARRIER_MISMATCH => (c"GASNET_ERR_BARRIER_MISMATCH", c"the barrier's ids differ, or a node forced a mismatch"),
        _ => (c"unknown", c"this is not one of GASNet's error numbers"),
    }
}

#[unsafe(no_mangle)]
extern "C" fn pshm_gasnet_error_name(number: c_int) -> *const c_char {
    describe(number).0.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn pshm_gasnet_error_description(number: c_int) -> *const c_char {
    describe(number).1.as_ptr()
}
