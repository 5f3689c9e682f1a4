//! Whether another process has wholly gone.

use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::time::Duration;

use nix::errno::Errno;

use super::descriptor::{Descriptor, InChild};
use super::visitors::is_readable_within;

/// Names the PID namespace of this process. It is 0 if that is unknown.
pub fn pid_namespace() -> u64 {
    super::host::namespace("pid").unwrap_or(0)
}

/// Whether all of its threads have ended, and so closed their files. `None` if that cannot be seen from here.
pub fn has_gone(pid: u32, namespace: u64) -> Option<bool> {
    (namespace != 0 && namespace == pid_namespace()).then_some(())?;
    // SAFETY: it takes no pointers, and gives a new descriptor.
    let open = || unsafe {
        Errno::result(libc::syscall(libc::SYS_pidfd_open, pid, 0)).map(|raw| OwnedFd::from_raw_fd(raw as RawFd))
    };
    match Descriptor::new(InChild::Closed, open) {
        Ok(process) => Some(is_readable_within(process.get().ok()?, Some(Duration::ZERO))),
        Err(Errno::ESRCH) => Some(true),
        Err(_) => None,
    }
}
