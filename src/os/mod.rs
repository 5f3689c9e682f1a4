//! Every system call, and all access to raw shared memory.
#![allow(unsafe_code)]

pub mod eventfd;
pub mod file;
pub mod fork;
pub mod futex;
pub mod host;
pub mod limits;
pub mod memory;
pub mod named;
pub mod peek;
pub mod rendezvous;
pub mod robust;
pub mod thread;
pub mod transparent;

use std::io;

use nix::errno::Errno;

use crate::{Error, Result};

/// The protocols import their atomics from here, so that a model checker can supply its own.
pub mod atomic {
    pub use std::sync::atomic::{AtomicU32, AtomicU64, Ordering, compiler_fence, fence};
}

pub fn page_size() -> usize {
    // SAFETY: sysconf takes no pointers, and cannot fail for this name.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Unlikely to repeat, in any process.
pub fn random() -> u64 {
    // A forked child inherits the hasher's keys.
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), (std::process::id(), std::time::Instant::now()))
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
trait Context<T> {
    fn to(self, action: &'static str) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn to(self, action: &'static str) -> Result<T> {
        self.map_err(|error| Error::Os { action, errno: error.into().raw_os_error().unwrap_or(libc::EINVAL) })
    }
}
