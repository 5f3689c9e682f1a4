//! A file that is found by its path: made unseen, then published whole.
//!
//! Its byte locks belong to the open file, not the process, so a program may read or copy the file
//! without losing them. `fork` keeps children from sharing them.

use std::fs::{self, File, Metadata, OpenOptions};
use std::io::ErrorKind;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, FcntlArg, fcntl};
use nix::sys::stat::{Mode, fchmod, fstat};
use nix::sys::statvfs::fstatvfs;
use nix::unistd::{Gid, fchown, geteuid, linkat};

use super::file::{allocate, byte_lock, is_locked, map};
use super::fork::Descriptor;
use super::memory::Region;
use super::{Context, limits};
use crate::{Error, Result};

#[derive(Clone, Copy)]
pub enum Access {
    None = libc::F_UNLCK as isize,
    Shared = libc::F_RDLCK as isize,
    Exclusive = libc::F_WRLCK as isize,
}

pub struct NamedFile {
    descriptor: Descriptor,
    device: u64,
    pub inode: u64,
    pub len: usize,
}

impl NamedFile {
    /// A reserved file in `folder` that has no name yet, and goes if this process does.
    pub fn create(folder: &Path, len: usize, group: Option<u32>) -> Result<Self> {
        let descriptor = open(folder, libc::O_TMPFILE).to("create a file in the store's folder")?;
        fchown(&descriptor, None, group.map(Gid::from_raw)).to("give the store to the group")?;
        let mode = Mode::from_bits_truncate(if group.is_some() { 0o660 } else { 0o600 });
        fchmod(&descriptor, mode).to("set the store's permissions")?;
        let file = Self { len, ..Self::describe(descriptor)? };
        file.reserve(len).map(|()| file)
    }

    /// `None` if nothing has that path. Another user's file must belong to `group`.
    pub fn open(path: &Path, group: Option<u32>) -> Result<Option<Self>> {
        let is_trusted = |file: &Metadata| file.uid() == geteuid().as_raw() || Some(file.gid()) == group;
        // A link that another user has planted is theirs too.
        for look in [fs::symlink_metadata(path), fs::metadata(path)] {
            match look {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
                Ok(found) if !is_trusted(&found) => return Err(Error::Denied { owner: found.uid() }),
                Ok(found) if !found.is_file() && !found.is_symlink() => return Err(Error::NotAStore),
                look => look.to("look at the store")?,
            };
        }
        let descriptor = match open(path, libc::O_NONBLOCK | libc::O_NOCTTY) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            result => result.to("open the store")?,
        };
        let status = fstat(&descriptor).to("examine the store")?;
        if status.st_uid != geteuid().as_raw() && Some(status.st_gid) != group {
            return Err(Error::Denied { owner: status.st_uid });
        }
        Self::describe(descriptor).map(Some)
    }

    fn describe(descriptor: Descriptor) -> Result<Self> {
        let status = fstat(&descriptor).to("examine the store")?;
        Ok(Self { descriptor, device: status.st_dev, inode: status.st_ino, len: status.st_size as usize })
    }

    /// Puts memory behind any holes, such as a copy may have, so that touching them cannot fault.
    pub fn fill_holes(&self) -> Result<()> {
        let allocated = fstat(&self.descriptor).to("examine the store")?.st_blocks as usize * 512;
        if allocated < self.len { self.reserve(self.len - allocated) } else { Ok(()) }
    }

    fn reserve(&self, needed: usize) -> Result<()> {
        let check_room = || {
            let system = fstatvfs(&self.descriptor).to("examine the store's file system")?;
            let free = system.blocks_available() * system.fragment_size();
            // A tmpfs without a limit reports no blocks at all.
            let is_short = system.blocks() != 0 && needed as u64 > free;
            if is_short {
                Err(Error::NoMemory { needed: needed as u64, free, limit: "the store's file system" })
            } else {
                Ok(())
            }
        };
        check_room()?;
        if nix::sys::statfs::fstatfs(&self.descriptor)
            .is_ok_and(|system| system.filesystem_type() == nix::sys::statfs::TMPFS_MAGIC)
        {
            limits::check_memory(needed)?;
        }
        allocate(&self.descriptor, 0, self.len).or_else(|error| check_room().and(Err(error)))
    }

    pub fn map(&self, len: usize) -> Result<Region> {
        map(&self.descriptor, 0, len)
    }

    /// False if the path is taken.
    pub fn publish(&self, path: &Path) -> Result<bool> {
        let own = format!("/proc/self/fd/{}", self.descriptor.raw());
        match linkat(AT_FDCWD, own.as_str(), AT_FDCWD, path, AtFlags::AT_SYMLINK_FOLLOW) {
            Err(Errno::EEXIST) => Ok(false),
            result => result.map(|()| true).to("give the store its name (is /proc mounted?)"),
        }
    }

    pub fn is_at(&self, path: &Path) -> bool {
        fs::metadata(path).is_ok_and(|found| (found.dev(), found.ino()) == (self.device, self.inode))
    }

    /// Removes the path, if it still leads to this file.
    pub fn unlink(&self, path: &Path) -> Result<()> {
        match self.is_at(path).then(|| fs::remove_file(path)) {
            Some(Err(error)) if error.kind() != ErrorKind::NotFound => Err(error).to("remove the store"),
            _ => Ok(()),
        }
    }

    /// Changes this open file's lock on a byte, unless another's is in the way.
    pub fn try_lock(&self, byte: usize, access: Access) -> Result<bool> {
        match fcntl(&self.descriptor, FcntlArg::F_OFD_SETLK(&byte_lock(byte, access as libc::c_int))) {
            Err(Errno::EAGAIN | Errno::EACCES) => Ok(false),
            result => result.map(|_| true).to("lock the store"),
        }
    }

    /// Whether another open file has a lock on the byte.
    pub fn is_locked(&self, byte: usize) -> bool {
        is_locked(&self.descriptor, byte)
    }
}

fn open(path: &Path, flags: libc::c_int) -> std::io::Result<Descriptor> {
    Descriptor::new(|| {
        OpenOptions::new().read(true).write(true).mode(0o600).custom_flags(flags).open(path).map(File::into)
    })
}
