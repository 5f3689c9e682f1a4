//! Sleeping on a shared word. Every wait may return early, so callers loop.

use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::time::TimeSpec;

/// A longer time could overflow the kernel's.
const LONGEST_WAIT: Duration = Duration::from_secs(1 << 30);

/// The kernel's `FUTEX_WAITV_MAX`.
pub const MOST_WORDS: usize = 128;

static CAN_WAIT_ON_BOTH: AtomicBool = AtomicBool::new(true);

fn pointer_to(time: &Option<TimeSpec>) -> *const libc::timespec {
    time.as_ref().map_or(ptr::null(), |time| time.as_ref())
}

fn futex(word: &AtomicU32, operation: i32, value: u32, timeout: Option<TimeSpec>, extra: u32) -> libc::c_long {
    let timeout = pointer_to(&timeout);
    // SAFETY: the pointers are valid for the call, and the kernel changes the word only atomically.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), operation, value, timeout, word.as_ptr(), extra) }
}

/// Sleeps if the word still holds `expected`.
pub fn wait(word: &AtomicU32, expected: u32, timeout: Option<Duration>) {
    futex(word, libc::FUTEX_WAIT, expected, timeout.map(|time| time.min(LONGEST_WAIT).into()), 0);
}

/// False once `wait_on_both` has been refused: by a sandbox, or by a Linux before 5.16.
pub fn can_wait_on_both() -> bool {
    CAN_WAIT_ON_BOTH.load(Relaxed)
}

/// As `can_wait_on_both`, but it finds out.
pub fn can_wait_on_many() -> bool {
    static HAS_TRIED: AtomicBool = AtomicBool::new(false);
    if !HAS_TRIED.load(Acquire) {
        wait_on_both([(&AtomicU32::new(0), 1); 2], None);
        HAS_TRIED.store(true, Release);
    }
    can_wait_on_both()
}

/// The kernel's `futex_waitv`: a value, an address, flags, and a reserved word.
#[repr(C)]
struct Entry(u64, *mut u32, u32, u32);

impl Entry {
    fn new((word, expected): (&AtomicU32, u32)) -> Self {
        const FUTEX2_SIZE_U32: u32 = 2;
        Self(expected.into(), word.as_ptr(), FUTEX2_SIZE_U32, 0)
    }
}

/// Sleeps if each word still holds its value, until either is woken.
pub fn wait_on_both(words: [(&AtomicU32, u32); 2], timeout: Option<Duration>) {
    wait_on_entries(&words.map(Entry::new), timeout);
}

/// The same for up to `MOST_WORDS`.
pub fn wait_on_many<'a>(words: impl Iterator<Item = (&'a AtomicU32, u32)>, timeout: Option<Duration>) {
    wait_on_entries(&Vec::from_iter(words.map(Entry::new)), timeout);
}

fn wait_on_entries(entries: &[Entry], timeout: Option<Duration>) {
    let end = timeout.map(|time| (super::monotonic_now() + time.min(LONGEST_WAIT)).into());
    // SAFETY: the pointers are valid for the call.
    let result = unsafe {
        libc::syscall(
            libc::SYS_futex_waitv,
            entries.as_ptr(),
            entries.len(),
            0,
            pointer_to(&end),
            libc::CLOCK_MONOTONIC,
        )
    };
    if !matches!(Errno::result(result), Ok(_) | Err(Errno::EAGAIN | Errno::ETIMEDOUT | Errno::EINTR)) {
        CAN_WAIT_ON_BOTH.store(false, Relaxed);
    }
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

/// Has the kernel write to a word without changing it. A page that it cannot get is then an error, and no `SIGBUS`.
pub fn touch(word: &AtomicU32) -> nix::Result<()> {
    let add_nothing = libc::FUTEX_OP(libc::FUTEX_OP_ADD, 0, libc::FUTEX_OP_CMP_EQ, 0);
    Errno::result(futex(word, libc::FUTEX_WAKE_OP, 0, None, add_nothing as u32)).map(drop)
}

/// As `wait`, but `wake_channel` can single this sleeper out from most others.
pub fn wait_on_channel(word: &AtomicU32, expected: u32, channel: usize, timeout: Duration) {
    let end = TimeSpec::from(super::monotonic_now() + timeout);
    futex(word, libc::FUTEX_WAIT_BITSET, expected, Some(end), 1 << (channel % 32));
}

pub fn wake_channel(word: &AtomicU32, channel: usize) {
    futex(word, libc::FUTEX_WAKE_BITSET, i32::MAX as u32, None, 1 << (channel % 32));
}
