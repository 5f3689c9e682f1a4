//! Telling users apart, in user namespaces too.
//!
//! The kernel reports every id that a namespace does not map as one overflow id, 65534 as a rule. So where that is this
//! process's own, or the group's that it lets in, an equal number proves nothing.

use std::fs;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use nix::errno::Errno;
use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::{Pid, geteuid};

use super::Context;
use crate::{Error, Result};

/// Whether a user id that the kernel has reported is this process's. `can_act_on_it` decides where numbers cannot.
pub fn is_own_user(reported: u32, can_act_on_it: impl FnOnce() -> bool) -> bool {
    reported == geteuid().as_raw() && (!stands_for_many(reported, "uid") || can_act_on_it())
}

/// Whether a group id that the kernel has reported is the one that is let in.
pub fn is_group(reported: u32, group: Option<u32>) -> bool {
    Some(reported) == group && !stands_for_many(reported, "gid")
}

fn stands_for_many(id: u32, kind: &str) -> bool {
    let overflow = fs::read_to_string(format!("/proc/sys/kernel/overflow{kind}")).ok();
    let maps_some = |map: String| !map.split_whitespace().eq(["0", "0", "4294967295"]);
    id == overflow.and_then(|text| text.trim().parse().ok()).unwrap_or(65534)
        && fs::read_to_string(format!("/proc/thread-self/{kind}_map")).ok().is_none_or(maps_some)
}

/// Accepts our own user, and members of `group`. `is_vouched_for` may know that the peer is one of those.
pub fn check_peer(socket: BorrowedFd<'_>, group: Option<u32>, is_vouched_for: impl FnOnce() -> bool) -> Result<()> {
    let peer = getsockopt(&socket, sockopt::PeerCredentials).to("identify the other rank")?;
    // No signal is sent. The kernel only says whether one could be, by the users' true ids.
    let may_signal = || peer.pid() > 0 && nix::sys::signal::kill(Pid::from_raw(peer.pid()), None).is_ok();
    let others = || group.and_then(|_| peer_groups(socket).ok()).unwrap_or_default();
    let is_in_group = || others().into_iter().chain([peer.gid()]).any(|reported| is_group(reported, group));
    if is_own_user(peer.uid(), || may_signal() || is_vouched_for()) || is_in_group() {
        Ok(())
    } else {
        Err(Error::Denied { owner: peer.uid() })
    }
}

fn peer_groups(socket: BorrowedFd<'_>) -> io::Result<Vec<u32>> {
    const MAX_GROUPS: usize = 65536;
    let mut groups = vec![0u32; MAX_GROUPS];
    let mut len = size_of_val(&groups[..]) as libc::socklen_t;
    // SAFETY: `groups` has room for `len` bytes.
    Errno::result(unsafe {
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_PEERGROUPS,
            groups.as_mut_ptr().cast(),
            &mut len,
        )
    })?;
    groups.truncate(len as usize / size_of::<u32>());
    Ok(groups)
}
