//! Finding the process that holds a name, and getting a descriptor from it.
//!
//! Whoever binds the Unix socket is the host. It sends each visitor one greeting with the
//! descriptors, and never reads, so no visitor can hold it up. Both sides check who the other is.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{
    self, AddressFamily, ControlMessage, ControlMessageOwned, MsgFlags, SockFlag, SockType, UnixAddr,
};
use nix::sys::stat::Mode;
use nix::unistd::geteuid;

use super::Context;
use super::file::{Identity, MemoryFile};
use super::fork::{Descriptor, Origin};
use super::pause::Pause;
use super::thread::Background;
use crate::{Deadline, Error, Result};

/// Followed by the file's identity.
const GREETING: &[u8] = b"pshm job";
/// The socket's name, where a job's path is a folder.
pub const SOCKET_NAME: &str = "pshm.socket";
const FLAGS: SockFlag = SockFlag::SOCK_CLOEXEC.union(SockFlag::SOCK_NONBLOCK);

/// Where a job's members meet, and whom they let in besides their own user.
pub struct Venue {
    address: UnixAddr,
    file: Option<SocketFile>,
    group: Option<u32>,
}

struct SocketFile {
    folder: Descriptor,
    path: PathBuf,
    origin: Origin,
}

/// What a visit to a place found.
pub enum Visit {
    /// Nobody was there, so the name is now ours.
    Host(Descriptor),
    Guest(MemoryFile),
    /// The host is coming or going.
    Retry,
}

impl Venue {
    /// A name in the abstract socket namespace, which leaves no file.
    pub fn named(name: &[u8], group: Option<u32>) -> Result<Self> {
        let scope = group.map_or_else(|| format!("pshm/{}/", geteuid()), |group| format!("pshm/g{group}/"));
        let address = UnixAddr::new_abstract(&[scope.as_bytes(), name].concat()).to("use the job's name")?;
        Ok(Self { address, file: None, group })
    }

    /// A socket file, or a folder to keep one in.
    pub fn at(path: &Path, group: Option<u32>) -> Result<Self> {
        let in_folder = path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/");
        let mut path = std::path::absolute(path).to("resolve the job's path")?;
        if in_folder {
            path.push(SOCKET_NAME);
        }
        let flags = OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
        let folder = Descriptor::new(|| nix::fcntl::open(path.parent().unwrap_or(&path), flags, Mode::empty()))
            .to("open the folder of the job's path")?;
        // A socket's path has room for 107 bytes; a longer one is reached through its folder.
        let short =
            Path::new(&format!("/proc/self/fd/{}", folder.raw())).join(path.file_name().unwrap_or(OsStr::new("")));
        let address = UnixAddr::new(&path).or_else(|_| UnixAddr::new(&short)).to("use the job's path")?;
        Ok(Self { address, file: Some(SocketFile { folder, path, origin: Origin::here() }), group })
    }

    pub fn visit(&self, deadline: &mut Deadline) -> Result<Visit> {
        let socket = new_socket()?;
        match socket::connect(socket.raw(), &self.address) {
            Ok(()) => self.receive(&socket, deadline),
            Err(Errno::ECONNREFUSED | Errno::ENOENT) => self.bind(),
            Err(Errno::EAGAIN | Errno::EINTR) => Ok(Visit::Retry),
            // A new host's file is closed to its group at first; `bind` looks again under the lock.
            Err(Errno::EACCES) if self.file.is_some() => self.bind(),
            Err(errno) => Err(errno).to("connect to the job"),
        }
    }

    fn bind(&self) -> Result<Visit> {
        let _lock = match &self.file {
            Some(file) => match file.try_lock() {
                Some(lock) if self.clear_stale(file)? => Some(lock),
                _ => return Ok(Visit::Retry),
            },
            None => None,
        };
        let listener = new_socket()?;
        match socket::bind(listener.raw(), &self.address) {
            Err(Errno::EADDRINUSE) => return Ok(Visit::Retry),
            result => result.to("claim the job's name")?,
        }
        if let Some(SocketFile { path, .. }) = &self.file {
            std::os::unix::fs::lchown(path, None, self.group).to("give the job to the group")?;
            let mode = if self.group.is_some() { 0o660 } else { 0o600 };
            fs::set_permissions(path, fs::Permissions::from_mode(mode)).to("set the job's permissions")?;
        }
        socket::listen(&listener, socket::Backlog::MAXCONN).to("listen for ranks")?;
        Ok(Visit::Host(listener))
    }

    /// Removes the socket file if nobody listens there, and says whether the path is free.
    /// The folder must be locked, or this could remove a file that a new host has just bound.
    fn clear_stale(&self, file: &SocketFile) -> Result<bool> {
        let Ok(found) = fs::symlink_metadata(&file.path) else { return Ok(true) };
        if !found.file_type().is_socket() {
            return Err(Error::setting(
                "the job's path",
                &file.path,
                "a folder or an unused name, but a file is there",
            ));
        }
        match socket::connect(new_socket()?.raw(), &self.address) {
            Err(Errno::EACCES) if found.uid() != geteuid().as_raw() => Err(Error::Denied { owner: found.uid() }),
            Err(Errno::ECONNREFUSED | Errno::EACCES) => {
                fs::remove_file(&file.path).to("remove the socket of an earlier job").map(|()| true)
            }
            _ => Ok(false),
        }
    }

    fn receive(&self, socket: &Descriptor, deadline: &mut Deadline) -> Result<Visit> {
        check_peer(socket, self.group)?;
        let timeout = deadline.remaining().map(|left| left.max(Duration::from_millis(100)));
        if !is_readable_within(socket, timeout) {
            return Ok(Visit::Retry);
        }
        // Only a peek, since a descriptor once received cannot be closed while the file is in use.
        let mut greeting = [0; 32];
        let len = socket::recv(socket.raw(), &mut greeting, MsgFlags::MSG_PEEK).unwrap_or(0);
        let Some(identity) = read_greeting(&greeting[..len])? else { return Ok(Visit::Retry) };
        if let Some(file) = MemoryFile::reopen(identity) {
            return Ok(Visit::Guest(file));
        }

        let descriptors = Descriptor::several(|| {
            // Room for the most that Linux passes, since those of a message that is cut short would stay open.
            let mut control = nix::cmsg_space!([RawFd; 253]);
            let mut buffers = [IoSliceMut::new(&mut greeting)];
            let message =
                socket::recvmsg::<()>(socket.raw(), &mut buffers, Some(&mut control), MsgFlags::MSG_CMSG_CLOEXEC)?;

            let Some(ControlMessageOwned::ScmRights(received)) = message.cmsgs().map_err(|_| Errno::EMFILE)?.next()
            else {
                return Err(Errno::ECONNRESET);
            };
            // SAFETY: the kernel has just opened these for us.
            Ok(received.into_iter().map(|raw| unsafe { OwnedFd::from_raw_fd(raw) }).collect())
        });
        let mut descriptors = descriptors.to("receive the segment")?.into_iter();
        let segment = descriptors.next().ok_or(Errno::ECONNRESET).to("receive the segment")?;
        let huge = descriptors.next().map(|huge| MemoryFile::adopt(huge, None)).transpose()?;
        MemoryFile::adopt(segment, huge).map(Visit::Guest)
    }
}

impl Drop for Venue {
    /// Every member tidies up, since the host may have been killed.
    fn drop(&mut self) {
        let Some(file) = self.file.as_ref().filter(|file| file.origin.is_here()) else { return };
        let (mut pause, mut patience) = (Pause::default(), Duration::from_millis(50).into());
        loop {
            match file.try_lock() {
                Some(_lock) => return drop(self.clear_stale(file)),
                None if pause.take(&mut patience).is_err() => return,
                None => {}
            }
        }
    }
}

/// `None` if the host hung up. A refusal is the host's user id.
pub fn read_greeting(greeting: &[u8]) -> Result<Option<Identity>> {
    let identity = greeting.strip_prefix(GREETING).and_then(|rest| bytemuck::try_pod_read_unaligned(rest).ok());
    match *greeting {
        [] => Ok(None),
        [a, b, c, d] => Err(Error::Denied { owner: u32::from_ne_bytes([a, b, c, d]) }),
        _ => identity.map(Some).ok_or(Error::Misuse("another program answers at the job's name; choose another name")),
    }
}

struct FolderLock<'a>(&'a Descriptor);

impl SocketFile {
    fn try_lock(&self) -> Option<FolderLock<'_>> {
        // SAFETY: flock takes no pointers.
        let result = Errno::result(unsafe { libc::flock(self.folder.raw(), libc::LOCK_EX | libc::LOCK_NB) });
        // Where folders cannot be locked at all, going ahead beats never starting.
        (result != Err(Errno::EWOULDBLOCK)).then(|| FolderLock(&self.folder))
    }
}

impl Drop for FolderLock<'_> {
    fn drop(&mut self) {
        // SAFETY: flock takes no pointers.
        unsafe { libc::flock(self.0.raw(), libc::LOCK_UN) };
    }
}

/// The host's thread that answers visitors. It stays for the whole job, so that a latecomer who
/// claims a taken rank is told so.
pub struct Usher {
    listener: Arc<Descriptor>,
    _thread: Background,
}

impl Usher {
    pub fn start(listener: Descriptor, place: &Venue, file: Arc<MemoryFile>) -> Result<Self> {
        let listener = Arc::new(listener);
        let (door, group) = (listener.clone(), place.group);
        let thread = Background::spawn("pshm-usher", move || {
            while is_open_for_visitors(&door) {
                // SAFETY: accept4 has just opened the descriptor for us.
                let accept = || socket::accept4(door.raw(), FLAGS).map(|raw| unsafe { OwnedFd::from_raw_fd(raw) });
                match Descriptor::new(accept) {
                    Ok(visitor) => greet(&visitor, group, &file),
                    // Out of descriptors or memory: the visitor is still queued.
                    Err(_) => std::thread::sleep(Duration::from_millis(10)),
                }
            }
        })?;
        Ok(Self { listener, _thread: thread })
    }
}

impl Drop for Usher {
    fn drop(&mut self) {
        _ = socket::shutdown(self.listener.raw(), socket::Shutdown::Both);
    }
}

fn greet(visitor: &Descriptor, group: Option<u32>, file: &MemoryFile) {
    let flags = MsgFlags::MSG_NOSIGNAL | MsgFlags::MSG_DONTWAIT;
    // A visitor that gets nothing calls again.
    _ = match check_peer(visitor, group) {
        Ok(()) => {
            let files = [file].into_iter().chain(file.huge.as_deref());
            let descriptors: Vec<_> = files.map(|file| file.descriptor().raw()).collect();
            let control = [ControlMessage::ScmRights(&descriptors)];
            socket::sendmsg::<()>(
                visitor.raw(),
                &[GREETING, bytemuck::bytes_of(&file.identity)].map(IoSlice::new),
                &control,
                flags,
                None,
            )
        }
        Err(_) => socket::send(visitor.raw(), &geteuid().as_raw().to_ne_bytes(), flags),
    };
}

fn new_socket() -> Result<Descriptor> {
    Descriptor::new(|| socket::socket(AddressFamily::Unix, SockType::Stream, FLAGS, None)).to("open a socket")
}

fn wait_for_input(socket: &Descriptor, timeout: Option<Duration>) -> PollFlags {
    let timeout = timeout.map_or(PollTimeout::NONE, |time| time.try_into().unwrap_or(PollTimeout::MAX));
    let mut polled = [PollFd::new(std::os::fd::AsFd::as_fd(socket), PollFlags::POLLIN)];
    _ = poll(&mut polled, timeout);
    polled[0].revents().unwrap_or(PollFlags::empty())
}

fn is_readable_within(socket: &Descriptor, timeout: Option<Duration>) -> bool {
    !wait_for_input(socket, timeout).is_empty()
}

fn is_open_for_visitors(listener: &Descriptor) -> bool {
    !wait_for_input(listener, None).intersects(PollFlags::POLLHUP | PollFlags::POLLNVAL)
}

/// Accepts our own user, and members of `group`.
fn check_peer(socket: &Descriptor, group: Option<u32>) -> Result<()> {
    let peer = socket::getsockopt(socket, socket::sockopt::PeerCredentials).to("identify the other rank")?;
    let in_group = |group: u32| peer.gid() == group || peer_groups(socket).is_ok_and(|groups| groups.contains(&group));
    if peer.uid() == geteuid().as_raw() || group.is_some_and(in_group) {
        Ok(())
    } else {
        Err(Error::Denied { owner: peer.uid() })
    }
}

fn peer_groups(socket: &Descriptor) -> io::Result<Vec<u32>> {
    const MAX_GROUPS: usize = 65536;
    let mut groups = vec![0u32; MAX_GROUPS];
    let mut len = size_of_val(&groups[..]) as libc::socklen_t;
    // SAFETY: `groups` has room for `len` bytes.
    Errno::result(unsafe {
        libc::getsockopt(socket.raw(), libc::SOL_SOCKET, libc::SO_PEERGROUPS, groups.as_mut_ptr().cast(), &mut len)
    })?;
    groups.truncate(len as usize / size_of::<u32>());
    Ok(groups)
}
