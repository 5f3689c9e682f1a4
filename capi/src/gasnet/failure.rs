//! GASNet's error numbers, and the failures that a call returns.

use std::ffi::{CStr, c_char, c_int};
use std::fmt::Display;
use std::io::Write;
use std::sync::atomic::Ordering::Relaxed;

use super::state::{NODE, NODES};

/// As in `gasnet_core.h`.
pub const OK: c_int = 0;
pub const NOT_INIT: c_int = 10001;
pub const RESOURCE: c_int = 10002;
pub const BAD_ARG: c_int = 10003;
pub const NOT_READY: c_int = 10004;
pub const BARRIER_MISMATCH: c_int = 10005;

/// Prints in one write, so that the lines of several nodes do not mix.
pub fn say(message: impl Display) {
    let line = match NODES.load(Relaxed) {
        0 => format!("gasnet: {message}\n"),
        _ => format!("gasnet: node {}: {message}\n", NODE.load(Relaxed)),
    };
    _ = std::io::stderr().write_all(line.as_bytes());
}

/// Prints as well, since many clients ignore what a call returns.
#[cold]
pub fn refuse(number: c_int, message: impl Display) -> c_int {
    say(message);
    number
}

#[cold]
pub fn refuse_unattached() -> c_int {
    refuse(NOT_INIT, NOT_ATTACHED)
}

pub const NOT_ATTACHED: &str = "call gasnet_attach before communicating";

fn describe(number: c_int) -> (&'static CStr, &'static CStr) {
    match number {
        OK => (c"GASNET_OK", c"the call succeeded"),
        NOT_INIT => (c"GASNET_ERR_NOT_INIT", c"call gasnet_init and then gasnet_attach, once each, before other calls"),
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
