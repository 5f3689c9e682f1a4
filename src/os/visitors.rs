//! One visit over a Unix socket, at both ends: calling, checking who calls, and passing descriptors with a greeting.

use std::io::IoSlice;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{self, AddressFamily, ControlMessage, MsgFlags, SockFlag, SockType, UnixAddr};
use nix::unistd::geteuid;

use super::descriptor::{Descriptor, InChild};
use super::{Context, users};
use crate::{Error, Result};

const FLAGS: SockFlag = SockFlag::SOCK_CLOEXEC.union(SockFlag::SOCK_NONBLOCK);
const SEND_FLAGS: MsgFlags = MsgFlags::MSG_NOSIGNAL.union(MsgFlags::MSG_DONTWAIT);

pub(super) fn new_socket() -> Result<Descriptor> {
    let open = || socket::socket(AddressFamily::Unix, SockType::Stream, FLAGS, None);
    Descriptor::new(InChild::Closed, open).to("open a socket")
}

/// Connects, or says why it could not.
pub(super) fn knock(address: &UnixAddr) -> Result<nix::Result<Descriptor>> {
    let socket = new_socket()?;
    Ok(socket::connect(socket.get()?.as_raw_fd(), address).map(|()| socket))
}

pub(super) fn is_readable_within(socket: BorrowedFd<'_>, timeout: Option<Duration>) -> bool {
    let timeout = timeout.map_or(PollTimeout::NONE, |time| time.try_into().unwrap_or(PollTimeout::MAX));
    poll(&mut [PollFd::new(socket, PollFlags::POLLIN)], timeout) == Ok(1)
}

/// The next visitor, unless it has been refused. With a file, the kernel has let in only those who may write to it.
pub(super) fn accept(listener: &Descriptor, group: Option<u32>, has_file: bool) -> Result<Option<Descriptor>> {
    let listener = listener.get()?.as_raw_fd();
    // SAFETY: accept4 has just opened the descriptor for us.
    let accept = || socket::accept4(listener, FLAGS).map(|raw| unsafe { OwnedFd::from_raw_fd(raw) });
    let visitor = Descriptor::new(InChild::Closed, accept).to("accept a visitor")?;
    if users::check_peer(visitor.get()?, group, || has_file).is_ok() {
        return Ok(Some(visitor));
    }
    socket::send(visitor.get()?.as_raw_fd(), &geteuid().as_raw().to_ne_bytes(), SEND_FLAGS).map(|_| None).to("refuse")
}

/// Sends a greeting with descriptors, or says why it could not. It never waits.
pub(super) fn greet<'a>(
    visitor: &Descriptor,
    greeting: &[u8],
    gifts: impl Iterator<Item = &'a Descriptor>,
) -> Result<nix::Result<()>> {
    let numbers = gifts.map(|gift| Ok(gift.get()?.as_raw_fd())).collect::<Result<Vec<_>>>()?;
    let (greeting, control) = ([IoSlice::new(greeting)], [ControlMessage::ScmRights(&numbers)]);
    Ok(socket::sendmsg::<()>(visitor.get()?.as_raw_fd(), &greeting, &control, SEND_FLAGS, None).map(drop))
}

/// The greeting, without its descriptors: one of a job's, once received, cannot be closed while the file is in use.
pub(super) fn peek(socket: BorrowedFd<'_>) -> Vec<u8> {
    let mut greeting = [0; 32];
    let len = socket::recv(socket.as_raw_fd(), &mut greeting, MsgFlags::MSG_PEEK).unwrap_or(0);
    greeting[..len].to_vec()
}

/// At the limit of descriptors, the kernel opens as many as it can. `nix` would hide those, and so leave them open.
pub(super) fn receive_descriptors(socket: BorrowedFd<'_>) -> nix::Result<Vec<Descriptor>> {
    /// With room for the most that Linux passes.
    #[repr(C)]
    struct Control(libc::cmsghdr, [RawFd; 253]);
    Descriptor::several(InChild::Closed, || {
        // SAFETY: zeros are valid in these structures.
        let (mut message, mut control, mut greeting): (libc::msghdr, Control, [u8; 32]) = unsafe { std::mem::zeroed() };
        let mut buffer = libc::iovec { iov_base: greeting.as_mut_ptr().cast(), iov_len: greeting.len() };
        (message.msg_iov, message.msg_iovlen) = (&raw mut buffer, 1);
        (message.msg_control, message.msg_controllen) = ((&raw mut control).cast(), size_of::<Control>() as _);
        // SAFETY: every pointer is to a local of the length given.
        Errno::result(unsafe { libc::recvmsg(socket.as_raw_fd(), &mut message, libc::MSG_CMSG_CLOEXEC) })?;
        let Control(head, numbers) = control;
        let has_any = (head.cmsg_level, head.cmsg_type) == (libc::SOL_SOCKET, libc::SCM_RIGHTS);
        let len: usize = if has_any { head.cmsg_len as _ } else { size_of_val(&head) };
        let opened = numbers.into_iter().take((len - size_of_val(&head)) / size_of::<RawFd>());
        // SAFETY: the kernel has just opened these for us.
        let received = Vec::from_iter(opened.map(|raw| unsafe { OwnedFd::from_raw_fd(raw) }));
        if message.msg_flags & libc::MSG_CTRUNC == 0 { Ok(received) } else { Err(Errno::EMFILE) }
    })
}

/// What a greeting other than the expected one means. A host refuses with its user id.
pub(super) fn refusal(greeting: &[u8]) -> Error {
    match *greeting {
        [a, b, c, d] => Error::Denied { owner: u32::from_ne_bytes([a, b, c, d]) },
        _ => Error::Misuse("another program answers at that name; choose another"),
    }
}
