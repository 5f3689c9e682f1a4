//! What the tests of teams share.
#![allow(unsafe_code)]

use std::panic::{self, AssertUnwindSafe};
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use std::time::{Duration, Instant};

use nix::sys::signal::{SIGKILL, SIGURG, SaFlags, SigAction, SigHandler, SigSet, raise, sigaction};
use pshm::{Deadline, Endpoint, Operator, Status, Team};

use crate::common::inspect::descriptors;
use crate::common::kills::await_that;

pub const NEVER: Deadline = Deadline::NEVER;
/// For waits that must time out.
pub const BRIEFLY: Duration = Duration::from_millis(20);

/// A new team of the same members.
pub fn copy_of<'a>(team: &Team<'a>) -> Team<'a> {
    team.split(0, 0).unwrap().unwrap()
}

#[track_caller]
pub fn assert_works(team: &Team<'_>) {
    let mut sum = [team.members()[team.rank()] + 1];
    team.all_reduce(&mut sum, Operator::Sum).unwrap();
    assert_eq!(sum, [team.members().iter().sum::<usize>() + team.size()]);
}

pub fn die() -> ! {
    raise(SIGKILL).unwrap();
    unreachable!()
}

pub fn await_death(endpoint: &Endpoint, rank: usize) {
    await_that("a rank has died", || endpoint.status(rank) == Ok(Status::Died));
}

/// Unlike `panic!`, it does not end the rank.
pub fn unwind() -> ! {
    panic::resume_unwind(Box::new(()))
}

pub fn unwinds<T>(call: impl FnOnce() -> T) -> bool {
    panic::catch_unwind(AssertUnwindSafe(call)).is_err()
}

pub fn segment_len() -> u64 {
    let (path, _) = descriptors("self").into_iter().find(|(_, target)| target.contains("memfd:pshm:")).unwrap();
    std::fs::metadata(path).unwrap().len()
}

/// Whether any page of the segment from `offset` on has memory.
pub fn has_pages_from(offset: u64) -> bool {
    let (path, _) = descriptors("self").into_iter().find(|(_, target)| target.contains("memfd:pshm:")).unwrap();
    let descriptor = path.file_name().unwrap().to_str().unwrap().parse().unwrap();
    // SAFETY: it takes no pointers, and pshm does not use the file's position.
    unsafe { libc::lseek(descriptor, offset as libc::off_t, libc::SEEK_DATA) >= 0 }
}

/// From now on this thread is often held up, at any instruction, for long enough that other ranks get well ahead.
pub fn stumble() {
    static TIMER: AtomicPtr<libc::c_void> = AtomicPtr::new(ptr::null_mut());
    // Each pause sets the timer for the next, since on a slow machine a periodic one leaves no time between them.
    extern "C" fn pause(_: libc::c_int) {
        let (errno, began) = (nix::errno::Errno::last_raw(), Instant::now());
        std::thread::sleep(Duration::from_micros(150));
        let gap = (2 * began.elapsed()).min(Duration::from_millis(5));
        // SAFETY: zeros are valid in the structure, and the timer is never deleted.
        unsafe {
            let mut when: libc::itimerspec = std::mem::zeroed();
            when.it_value.tv_nsec = gap.subsec_nanos().into();
            assert_eq!(libc::timer_settime(TIMER.load(Relaxed), 0, &when, ptr::null_mut()), 0);
        }
        nix::errno::Errno::set_raw(errno);
    }
    // SAFETY: the handler only sleeps and sets a timer. Zeros are valid in the structure, and the pointers outlast the call.
    unsafe {
        sigaction(SIGURG, &SigAction::new(SigHandler::Handler(pause), SaFlags::SA_RESTART, SigSet::empty())).unwrap();
        let mut event: libc::sigevent = std::mem::zeroed();
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, libc::SIGURG);
        event.sigev_notify_thread_id = libc::gettid();
        assert_eq!(libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, TIMER.as_ptr()), 0);
    }
    raise(SIGURG).unwrap();
}
