//! Flushing this process's streams, and ending it.

use std::ffi::c_int;

unsafe extern "C" {
    static stdout: *mut libc::FILE;
    static stderr: *mut libc::FILE;
}

pub fn flush_console() {
    // SAFETY: the standard streams always exist, even once closed.
    unsafe { (libc::fflush(stdout), libc::fflush(stderr)) };
}

pub fn flush_everything() {
    // SAFETY: NULL stands for all streams.
    unsafe { libc::fflush(std::ptr::null_mut()) };
}

pub fn flush_and_end(status: c_int) -> ! {
    flush_everything();
    end(status)
}

/// Runs no destructors, since other threads may be using what they would destroy.
pub fn end(status: c_int) -> ! {
    // SAFETY: it takes no pointers.
    unsafe { libc::_exit(status) }
}
