//! The system calls for signals.

use std::ffi::c_int;
use std::mem::zeroed;
use std::ptr::{self, null_mut};
use std::time::Duration;

/// While it exists, this thread does not receive some signals, nor do the threads that it starts.
pub struct Blocked {
    signals: libc::sigset_t,
    before: libc::sigset_t,
}

impl Blocked {
    pub fn these(numbers: &[c_int]) -> Self {
        // SAFETY: zeros are an empty set, and the calls get valid pointers.
        unsafe {
            let mut blocked = Self { signals: zeroed(), before: zeroed() };
            numbers.iter().for_each(|&number| _ = libc::sigaddset(&mut blocked.signals, number));
            libc::pthread_sigmask(libc::SIG_BLOCK, &blocked.signals, &mut blocked.before);
            blocked
        }
    }

    /// Sleeps until one of them arrives, or the time is over.
    pub fn take(&self, timeout: Duration) -> Option<libc::siginfo_t> {
        let timeout = libc::timespec { tv_sec: timeout.as_secs() as _, tv_nsec: timeout.subsec_nanos().into() };
        // SAFETY: zeros are a valid `siginfo_t`, and the call only fills it in.
        unsafe {
            let mut signal = zeroed();
            (libc::sigtimedwait(&self.signals, &mut signal, &timeout) > 0).then_some(signal)
        }
    }
}

impl Drop for Blocked {
    fn drop(&mut self) {
        // SAFETY: the set is valid.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.before, null_mut()) };
    }
}

pub fn action(handler: libc::sighandler_t) -> libc::sigaction {
    // SAFETY: zeros are a valid `sigaction`.
    libc::sigaction { sa_sigaction: handler, sa_flags: libc::SA_RESTART, ..unsafe { zeroed() } }
}

/// Returns the action so far. With `None`, that stays.
pub fn replace_action(signal: c_int, new: Option<libc::sigaction>) -> libc::sigaction {
    let mut old = action(libc::SIG_DFL);
    // SAFETY: both structures are valid, and so are the handlers that this module's users give.
    unsafe { libc::sigaction(signal, new.as_ref().map_or(ptr::null(), ptr::from_ref), &mut old) };
    old
}

/// Installs `handler` if the signal's action is one of `replaceable`.
pub fn catch(signal: c_int, replaceable: &[libc::sighandler_t], handler: extern "C" fn(c_int)) {
    if replaceable.contains(&replace_action(signal, None).sa_sigaction) {
        replace_action(signal, Some(action(handler as libc::sighandler_t)));
    }
}

/// Any thread that does not block the signal may receive it.
pub fn send_to_self(signal: c_int) {
    // SAFETY: neither takes a pointer.
    unsafe { libc::kill(libc::getpid(), signal) };
}
