//! The system calls of jobs and stores, and views of shared memory.
#![allow(unsafe_code)]

pub mod background;
pub mod caches;
pub mod checker;
pub mod copy;
pub mod cpu;
pub mod descriptor;
pub mod door;
pub mod eventfd;
pub mod exits;
pub mod file;
pub mod fork;
pub mod futex;
pub mod host;
pub mod limits;
#[cfg(feature = "cli")]
pub mod look;
pub mod mapping;
pub mod maps;
pub mod memory;
pub mod mutex;
pub mod named;
pub mod pause;
pub mod peek;
#[cfg(feature = "cli")]
pub mod processes;
pub mod rendezvous;
pub mod robust;
pub mod thread;
pub mod transparent;
pub mod users;
pub mod usher;
mod visitors;

use std::io;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use once_cell::race::OnceBox;

use crate::{Error, Result};

/// The protocols import their atomics from here, so that a model checker can supply its own.
pub mod atomic {
    pub use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64, AtomicUsize, Ordering, compiler_fence, fence};

    /// A full fence, where the thread's last write that matters was a read-modify-write. On x86 that has been one.
    #[inline(always)]
    pub fn fence_after_update() {
        if cfg!(target_arch = "x86_64") { compiler_fence(Ordering::SeqCst) } else { fence(Ordering::SeqCst) }
    }
}

pub fn page_size() -> usize {
    // SAFETY: sysconf takes no pointers, and cannot fail for this name.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// An instant on the monotonic clock, in a form that other processes can compare.
pub fn monotonic_nanos(instant: Instant) -> u64 {
    // One reading, so that equal instants give equal numbers.
    static BASE: OnceBox<(Instant, Duration)> = OnceBox::new();
    let (base, at) = *BASE.get_or_init(|| Box::new((Instant::now(), monotonic_now())));
    let time = at
        .saturating_add(instant.saturating_duration_since(base))
        .saturating_sub(base.saturating_duration_since(instant));
    time.as_nanos().min(u64::MAX.into()) as u64
}

fn monotonic_now() -> Duration {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `now` is valid for writing.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut now) };
    Duration::new(now.tv_sec as u64, now.tv_nsec as u32)
}

/// Unlikely to repeat, in any process.
pub fn random() -> u64 {
    // A forked child inherits the hasher's keys, and may share its process id with one in another container.
    let salt = (std::process::id(), Instant::now(), std::fs::read_link("/proc/thread-self/ns/pid").ok());
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), salt)
}

/// Repeats a call that a signal interrupted.
fn uninterrupted<T>(mut call: impl FnMut() -> nix::Result<T>) -> nix::Result<T> {
    loop {
        match call() {
            Err(Errno::EINTR) => {}
            result => return result,
        }
    }
}

/// Says what a failed system call was meant to do.
pub trait Context<T> {
    fn to(self, action: &'static str) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn to(self, action: &'static str) -> Result<T> {
        self.map_err(|error| Error::Os { action, errno: error.into().raw_os_error().unwrap_or(libc::EINVAL) })
    }
}
