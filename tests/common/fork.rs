//! Forking inside a rank.
#![allow(unsafe_code)]

use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};

/// Returns in the child. The parent waits for it, and returns `false`.
pub fn is_child() -> bool {
    // SAFETY: the other threads are libtest's and pshm's, and the child uses none of their locks.
    let ForkResult::Parent { child } = unsafe { fork() }.unwrap() else { return true };
    assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 0)));
    false
}
