//! What sets this process's surroundings apart from those of others.

use std::fs;
use std::os::fd::RawFd;
use std::os::unix::fs::MetadataExt;

use nix::errno::Errno;
use nix::unistd::geteuid;

use super::Context;
use crate::Result;

/// Equal for processes that a plain job name brings together: those of one boot, network namespace
/// and user, or Unix group. An id means the same only within one user namespace.
pub fn neighbourhood(group: Option<u32>) -> Result<[u64; 5]> {
    const ACTION: &str = "read /proc/sys/kernel/random/boot_id";
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").to(ACTION)?;
    let boot = u128::from_str_radix(&boot.trim().replace('-', ""), 16).map_err(|_| Errno::EINVAL).to(ACTION)?;
    let owner = group.map_or(geteuid().as_raw().into(), |group| 1 << 32 | u64::from(group));
    Ok([(boot >> 64) as u64, boot as u64, namespace("net")?, namespace("user")?, owner])
}

/// Numbers the calling thread's namespace of a kind. A kernel built without that kind has just one.
pub fn namespace(kind: &str) -> Result<u64> {
    match fs::metadata(format!("/proc/thread-self/ns/{kind}")) {
        Err(_) if fs::metadata("/proc/thread-self/ns").is_ok() => Ok(0),
        found => found.map(|file| file.ino()).to("identify this process's namespaces in /proc"),
    }
}

/// The process that made an inherited socket pair, if that is one and the process is visible from here.
pub fn creator_of(socket: RawFd) -> Option<i32> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut len = size_of_val(&peer) as libc::socklen_t;
    // SAFETY: the kernel writes at most `len` bytes to `peer`, and refuses a number that is not an open socket.
    let status =
        unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut len) };
    (status == 0 && peer.pid > 0).then_some(peer.pid)
}
