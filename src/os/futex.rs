//! Sleeping on a shared word. Every wait may return early, so callers loop.

use std::ptr;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use nix::sys::time::TimeSpec;

fn futex(word: &AtomicU32, operation: i32, value: u32, timeout: Option<TimeSpec>, extra: u32) {
    let timeout = timeout.as_ref().map_or(ptr::null(), |time| ptr::from_ref::<libc::timespec>(time.as_ref()));
    // SAFETY: the pointers are valid for the call, and the kernel changes the word only atomically.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), operation, value, timeout, word.as_ptr(), extra) };
}

/// Sleeps if the word still holds `expected`.
pub fn wait(word: &AtomicU32, expected: u32, timeout: Option<Duration>) {
    // A longer time could overflow the kernel's.
    let timeout = timeout.map(|time| time.min(Duration::from_secs(1 << 30)).into());
    futex(word, libc::FUTEX_WAIT, expected, timeout, 0);
}

pub fn wake_all(word: &AtomicU32) {
    futex(word, libc::FUTEX_WAKE, i32::MAX as u32, None, 0);
}

/// Clears `bits` (below 2^11) and wakes all sleepers, in one step. Done in two, a waker stopped in
/// between would leave sleepers that nobody else knows to wake.
#[cold]
pub fn clear_and_wake_all(word: &AtomicU32, bits: u32) {
    let operation = libc::FUTEX_OP(libc::FUTEX_OP_ANDN, bits as i32, libc::FUTEX_OP_CMP_EQ, 0);
    futex(word, libc::FUTEX_WAKE_OP, i32::MAX as u32, None, operation as u32);
}

/// As `wait`, but `wake_channel` can single this sleeper out from most others.
pub fn wait_on_channel(word: &AtomicU32, expected: u32, channel: usize, timeout: Duration) {
    let end = TimeSpec::from(super::monotonic_now() + timeout);
    futex(word, libc::FUTEX_WAIT_BITSET, expected, Some(end), 1 << (channel % 32));
}

pub fn wake_channel(word: &AtomicU32, channel: usize) {
    futex(word, libc::FUTEX_WAKE_BITSET, i32::MAX as u32, None, 1 << (channel % 32));
}
