//! Finding the process that holds a name, and getting a descriptor from it.
//!
//! Whoever binds the Unix socket is the host, whose `Usher` answers visitors. Both sides check who the other is.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::ErrorKind;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag};
use nix::sys::socket::{self, UnixAddr};
use nix::sys::stat::{Mode, UtimensatFlags, fstat, utimensat};
use nix::sys::time::TimeSpec;
use nix::unistd::geteuid;

use super::descriptor::{Descriptor, InChild};
use super::file::{Identity, MemoryFile};
use super::fork::Origin;
use super::pause::Pause;
use super::visitors::{is_readable_within, knock, new_socket, peek, receive_descriptors, refusal};
use super::{Context, users};
use crate::{Deadline, Error, Result};

/// Followed by the file's identity.
pub(super) const GREETING: &[u8] = b"pshm job";
/// The socket's name, where a path is a folder.
pub const SOCKET_NAME: &str = "pshm.socket";

/// Where the members of a job or a channel meet, and whom they let in besides their own user.
pub struct Venue {
    place: Place,
    group: Option<u32>,
}

enum Place {
    Abstract(UnixAddr),
    File(SocketFile),
}

struct SocketFile {
    folder: Descriptor,
    path: PathBuf,
    /// In a sticky folder, a user cannot remove the socket that another has left. It then listens at `PATH~UID`.
    may_stand_aside: bool,
    tidies: bool,
    origin: Origin,
}

/// What a visit to a place found.
pub enum Visit<Gift = MemoryFile> {
    /// Nobody was there, so the name is now ours.
    Host(Descriptor),
    Guest(Gift),
    /// The host is coming or going.
    Retry,
}

/// Takes what a host sends.
pub(super) trait Receive<Gift>: FnMut(BorrowedFd<'_>) -> Result<Visit<Gift>> {}

impl<Gift, F: FnMut(BorrowedFd<'_>) -> Result<Visit<Gift>>> Receive<Gift> for F {}

impl Venue {
    /// A name in the abstract socket namespace, which leaves no file.
    pub fn named(name: &[u8], group: Option<u32>) -> Result<Self> {
        let scope = group.map_or_else(|| format!("pshm/{}/", geteuid()), |group| format!("pshm/g{group}/"));
        let address = UnixAddr::new_abstract(&[scope.as_bytes(), name].concat()).to("use the name")?;
        Ok(Self { place: Place::Abstract(address), group })
    }

    /// A socket file, or a folder to keep one in.
    pub fn at(path: &Path, group: Option<u32>) -> Result<Self> {
        let in_folder = path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/");
        let mut path = std::path::absolute(path).to("resolve the name's path")?;
        if in_folder {
            path.push(SOCKET_NAME);
        }
        let open =
            || nix::fcntl::open(path.parent().unwrap_or(&path), OFlag::O_DIRECTORY | OFlag::O_CLOEXEC, Mode::empty());
        let folder = Descriptor::new(InChild::Closed, open)
            .to("open the folder of the name's path (a name with a `/` is a path)")?;
        let is_sticky = fstat(folder.get()?).to("examine the folder of the name's path")?.st_mode & libc::S_ISVTX != 0;
        let file = SocketFile {
            folder,
            path,
            may_stand_aside: is_sticky && group.is_some(),
            tidies: true,
            origin: Origin::here(),
        };
        Ok(Self { place: Place::File(file), group })
    }

    pub(super) fn group(&self) -> Option<u32> {
        self.group
    }

    pub(super) fn has_file(&self) -> bool {
        matches!(self.place, Place::File(_))
    }

    /// Has this venue leave its socket's file alone when it is dropped.
    pub(super) fn leave_file(&mut self) {
        if let Place::File(file) = &mut self.place {
            file.tidies = false;
        }
    }

    pub fn visit(&self, deadline: &mut Deadline) -> Result<Visit> {
        self.visit_with(|socket| receive(socket, deadline))
    }

    pub(super) fn visit_with<Gift>(&self, mut receive: impl Receive<Gift>) -> Result<Visit<Gift>> {
        let file = match &self.place {
            Place::Abstract(address) => {
                return self.call(address, None, &mut receive)?.map_or_else(|| listen(address, || Ok(())), Ok);
            }
            Place::File(file) => file,
        };
        for path in file.paths() {
            if let Some(visit) = self.call(&file.address(&path)?, Some(&path), &mut receive)? {
                return Ok(visit);
            }
        }
        let Some(_lock) = file.try_lock()? else { return Ok(Visit::Retry) };
        let Some(path) = file.clear_stale()? else { return Ok(Visit::Retry) };
        listen(&file.address(&path)?, || {
            std::os::unix::fs::lchown(&path, None, self.group).to("give the socket to the group")?;
            let mode = if self.group.is_some() { 0o660 } else { 0o600 };
            fs::set_permissions(&path, fs::Permissions::from_mode(mode)).to("set the socket's permissions")
        })
    }

    /// `None` if nobody answers.
    fn call<Gift>(
        &self,
        address: &UnixAddr,
        path: Option<&Path>,
        receive: &mut impl Receive<Gift>,
    ) -> Result<Option<Visit<Gift>>> {
        match knock(address)? {
            Ok(socket) => {
                users::check_peer(socket.get()?, self.group, || path.is_some_and(is_owned))?;
                receive(socket.get()?).map(Some)
            }
            Err(Errno::ECONNREFUSED | Errno::ENOENT) => Ok(None),
            Err(Errno::EAGAIN | Errno::EINTR) => Ok(Some(Visit::Retry)),
            // A new host's file is closed to its group at first. `clear_stale` looks again under the lock.
            Err(Errno::EACCES) if path.is_some() => Ok(None),
            Err(errno) => Err(errno).to("connect to the name's socket"),
        }
    }
}

/// Only a file's owner may choose its times.
fn is_owned(path: &Path) -> bool {
    utimensat(AT_FDCWD, path, &TimeSpec::new(0, 0), &TimeSpec::UTIME_OMIT, UtimensatFlags::NoFollowSymlink).is_ok()
}

fn listen<Gift>(address: &UnixAddr, prepare: impl FnOnce() -> Result<()>) -> Result<Visit<Gift>> {
    let listener = new_socket()?;
    match socket::bind(listener.get()?.as_raw_fd(), address) {
        Err(Errno::EADDRINUSE) => return Ok(Visit::Retry),
        result => result.to("claim the name")?,
    }
    prepare()?;
    socket::listen(&listener.get()?, socket::Backlog::MAXCONN).to("listen for members")?;
    Ok(Visit::Host(listener))
}

fn receive(socket: BorrowedFd<'_>, deadline: &mut Deadline) -> Result<Visit> {
    let timeout = deadline.remaining().map(|left| left.max(Duration::from_millis(100)));
    if !is_readable_within(socket, timeout) {
        return Ok(Visit::Retry);
    }
    let Some(identity) = read_greeting(&peek(socket))? else { return Ok(Visit::Retry) };
    if let Some(file) = MemoryFile::reopen(identity) {
        return Ok(Visit::Guest(file));
    }
    let mut descriptors = receive_descriptors(socket).to("receive the segment")?.into_iter();
    let segment = descriptors.next().ok_or(Errno::ECONNRESET).to("receive the segment")?;
    let huge = descriptors.next().map(|huge| MemoryFile::adopt(huge, None)).transpose()?;
    MemoryFile::adopt(segment, huge).map(Visit::Guest)
}

/// `None` if the host hung up.
fn read_greeting(greeting: &[u8]) -> Result<Option<Identity>> {
    let identity = greeting.strip_prefix(GREETING).and_then(|rest| bytemuck::try_pod_read_unaligned(rest).ok());
    if greeting.is_empty() { Ok(None) } else { identity.map(Some).ok_or_else(|| refusal(greeting)) }
}

impl SocketFile {
    /// Where a host may be listening.
    fn paths(&self) -> Vec<PathBuf> {
        let (mut paths, prefix) = (vec![self.path.clone()], self.aside(""));
        if let Some(folder) = self.path.parent().filter(|_| self.may_stand_aside) {
            let is_aside = |path: &PathBuf| {
                let user = path.as_os_str().as_encoded_bytes().strip_prefix(prefix.as_os_str().as_encoded_bytes());
                user.is_some_and(|user| user.iter().all(u8::is_ascii_digit))
                    && fs::symlink_metadata(path).is_ok_and(|found| found.file_type().is_socket())
            };
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            paths.extend(entries.map(|entry| entry.path()).filter(is_aside));
        }
        paths
    }

    fn aside(&self, user: impl std::fmt::Display) -> PathBuf {
        OsString::from_iter([self.path.as_os_str(), format!("~{user}").as_ref()]).into()
    }

    /// A socket's path has room for 107 bytes; a longer one is reached through its folder.
    fn address(&self, path: &Path) -> Result<UnixAddr> {
        let short = Path::new(&self.folder.link()?).join(path.file_name().unwrap_or(OsStr::new("")));
        // This form is shorter still, but leads nowhere once the main thread has ended.
        let shortest = Path::new("/proc/self").join(short.strip_prefix("/proc/thread-self").unwrap_or(&short));
        [path, &short, &shortest]
            .into_iter()
            .find_map(|path| UnixAddr::new(path).ok())
            .ok_or(Errno::ENAMETOOLONG)
            .to("use the name's path")
    }

    /// Removes the sockets at which nobody listens. Unless somebody does, returns the path for a new host.
    /// The folder must be locked, or this could remove a file that a new host has just bound.
    fn clear_stale(&self) -> Result<Option<PathBuf>> {
        let mut free = self.path.clone();
        for path in self.paths() {
            let Ok(found) = fs::symlink_metadata(&path) else { continue };
            if !found.file_type().is_socket() {
                return Err(Error::setting(
                    "the name's path",
                    &path,
                    "a folder or an unused name, but a file is there",
                ));
            }
            match knock(&self.address(&path)?)? {
                Err(Errno::EACCES) if !users::is_own_user(found.uid(), || is_owned(&path)) => {
                    return Err(Error::Denied { owner: found.uid() });
                }
                Err(Errno::ECONNREFUSED | Errno::EACCES) => match fs::remove_file(&path) {
                    Err(error) if self.may_stand_aside && error.kind() == ErrorKind::PermissionDenied => {
                        free = self.aside(geteuid());
                    }
                    removed => removed.to("remove an earlier socket")?,
                },
                _ => return Ok(None),
            }
        }
        Ok(Some(free))
    }

    fn try_lock(&self) -> Result<Option<FolderLock<'_>>> {
        let folder = self.folder.get()?;
        // SAFETY: flock takes no pointers.
        let result = Errno::result(unsafe { libc::flock(folder.as_raw_fd(), libc::LOCK_EX | libc::LOCK_NB) });
        // Where folders cannot be locked at all, going ahead beats never starting.
        Ok((result != Err(Errno::EWOULDBLOCK)).then(|| FolderLock(folder)))
    }
}

impl Drop for SocketFile {
    /// Every member tidies up, since the host may have been killed.
    fn drop(&mut self) {
        let (mut pause, mut patience) = (Pause::default(), Duration::from_millis(50).into());
        while self.tidies
            && let Ok(lock) = self.origin.check().and_then(|()| self.try_lock())
        {
            if lock.is_some() {
                return drop(self.clear_stale());
            }
            if pause.take(&mut patience).is_err() {
                return;
            }
        }
    }
}

struct FolderLock<'a>(BorrowedFd<'a>);

impl Drop for FolderLock<'_> {
    fn drop(&mut self) {
        // SAFETY: flock takes no pointers.
        unsafe { libc::flock(self.0.as_raw_fd(), libc::LOCK_UN) };
    }
}
