//! A file that is found by its path: made unseen, then published whole.
//!
//! Its byte locks belong to the open file, not the process, so a program may read or copy the file
//! without losing them. A mapping keeps its open file alive, so the one that a forked child may
//! inherit comes from another.

use std::fs::{self, File, Metadata, OpenOptions};
use std::io::ErrorKind;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, FcntlArg, OFlag, fcntl};
use nix::sys::stat::{Mode, fchmod, fstat};
use nix::sys::statvfs::fstatvfs;
use nix::unistd::{geteuid, linkat};

use super::descriptor::{Descriptor, InChild};
use super::file::{allocate, byte_lock, discard, is_locked, len_of, map, share_with};
use super::mapping::Mapping;
use super::memory::Region;
use super::mutex::Mutex;
use super::pause::Pause;
use super::{Context, limits, users};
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
    hidden: Mutex<Option<Hidden>>,
    /// Keeps the locks if the program closes the descriptor. Others would take a living member for dead.
    _anchor: Region,
}

/// The name of a new file, where the file system cannot do without one.
struct Hidden(PathBuf);

impl Drop for Hidden {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.0);
    }
}

impl NamedFile {
    /// A reserved file in `folder` that has no name yet, and goes if this process does.
    pub fn create(folder: &Path, len: usize, group: Option<u32>) -> Result<Self> {
        match open(folder, libc::O_TMPFILE) {
            Ok(descriptor) => Self::prepare(descriptor, None, len, group),
            // File systems and sandboxes refuse it in many words. Any other obstacle is met again.
            Err(_) => Self::create_hidden(folder, len, group),
        }
    }

    fn create_hidden(folder: &Path, len: usize, group: Option<u32>) -> Result<Self> {
        let path = folder.join(format!(".pshm-{:016x}", super::random()));
        let descriptor = open(&path, libc::O_CREAT | libc::O_EXCL).to("create a file in the store's folder")?;
        Self::prepare(descriptor, Some(Hidden(path)), len, group)
    }

    fn prepare(descriptor: Descriptor, hidden: Option<Hidden>, len: usize, group: Option<u32>) -> Result<Self> {
        share_with(descriptor.get()?, group)?;
        let file = Self { len, hidden: Mutex::new(hidden), ..Self::describe(descriptor)? };
        file.reserve(len).map(|()| file)
    }

    /// `None` if nothing has that path. Another user's file must belong to `group`.
    pub fn open(path: &Path, group: Option<u32>) -> Result<Option<Self>> {
        Self::open_to(true, path, group)
    }

    /// As `open`, for a file that is only read. It may also be root's, who could plant anything anyway.
    pub fn open_to_read(path: &Path, group: Option<u32>) -> Result<Option<Self>> {
        Self::open_to(false, path, group)
    }

    fn open_to(writes: bool, path: &Path, group: Option<u32>) -> Result<Option<Self>> {
        let is_roots = |owner: u32| !writes && owner == 0;
        let is_trusted =
            |file: &Metadata| file.uid() == geteuid().as_raw() || Some(file.gid()) == group || is_roots(file.uid());
        let mut owner = 0;
        // A link that another user has planted is theirs too.
        for look in [fs::symlink_metadata(path), fs::metadata(path)] {
            owner = match look {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
                Ok(found) if !is_trusted(&found) => return Err(Error::Denied { owner: found.uid() }),
                Ok(found) if !found.is_file() && !found.is_symlink() => return Err(Error::NotAStore),
                look => look.to("look at the store")?.uid(),
            };
        }
        let descriptor = match open_to(writes, path, libc::O_NONBLOCK | libc::O_NOCTTY) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            // Naming a group does not make this user one of it.
            Err(error) if error.kind() == ErrorKind::PermissionDenied && !users::is_own_user(owner, || false) => {
                return Err(Error::Denied { owner });
            }
            result => result.to("open the store")?,
        };
        let status = fstat(descriptor.get()?).to("examine the store")?;
        // Only a file's owner may set this flag.
        let is_owner = || descriptor.get().is_ok_and(|file| fcntl(file, FcntlArg::F_SETFL(OFlag::O_NOATIME)).is_ok());
        if !(users::is_own_user(status.st_uid, is_owner)
            || users::is_group(status.st_gid, group)
            || is_roots(status.st_uid))
        {
            return Err(Error::Denied { owner: status.st_uid });
        }
        Self::describe(descriptor).map(Some)
    }

    /// The same file, through an open file of its own.
    pub fn reopen(descriptor: &Descriptor) -> Result<Self> {
        Self::describe(open_anew(descriptor)?)
    }

    /// For a forked child: the open file that `pass_on_with` has left it, if any.
    pub fn inherit(&self) -> Result<Self> {
        let own = self.descriptor.get().or(Err(Error::Forked))?;
        Self::describe(Descriptor::new(InChild::Closed, || own.try_clone_to_owned()).to("inherit the store")?)
    }

    /// Lets a forked child that keeps the mapping `inherit` the file.
    pub fn pass_on_with(&self, mapping: &Region) {
        mapping.pass_on_with(&self.descriptor);
    }

    /// Takes the right to write from the file's group.
    pub fn let_group_only_read(&self) -> Result<()> {
        fchmod(self.descriptor.get()?, Mode::from_bits_truncate(0o640)).to("set the file's permissions")
    }

    /// Maps an open file that will never have locks, so that a forked child may keep the mapping.
    pub fn map_unlocked(descriptor: &Descriptor, len: usize) -> Result<Region> {
        map(descriptor.get()?, 0, len)
    }

    pub fn open_again(&self) -> Result<Self> {
        Self::reopen(&self.descriptor)
    }

    pub fn open_without_locks(&self) -> Result<Descriptor> {
        open_anew(&self.descriptor)
    }

    /// Tells a place in this file from all others on the machine.
    pub fn key(&self, offset: usize) -> [u64; 3] {
        [self.device, self.inode, offset as u64]
    }

    /// For a sparse file in memory.
    pub fn reserve_part(&self, offset: usize, len: usize) -> Result<()> {
        limits::check_memory(len)?;
        allocate(self.descriptor.get()?, offset, len)
    }

    /// Gives the whole pages within a range back to the system, if it can.
    pub fn discard(&self, offset: usize, len: usize) {
        let page = super::page_size();
        let (start, end) = (offset.next_multiple_of(page), (offset + len) / page * page);
        _ = self.descriptor.get().is_ok_and(|file| start < end && discard(file, start, end - start));
    }

    fn describe(descriptor: Descriptor) -> Result<Self> {
        let status = fstat(descriptor.get()?).to("examine the store")?;
        Ok(Self {
            _anchor: Region::whole(Mapping::with_access(descriptor.get()?, 0, 1, libc::PROT_NONE)?),
            descriptor,
            device: status.st_dev,
            inode: status.st_ino,
            len: status.st_size as usize,
            hidden: Mutex::default(),
        })
    }

    /// Brings `len` up to date.
    pub fn measure(&mut self) -> Result<usize> {
        self.len = len_of(self.descriptor.get()?)?;
        Ok(self.len)
    }

    /// Cuts the file, or adds reserved bytes. A failure may leave some of them.
    pub fn resize(&mut self, len: usize) -> Result<()> {
        let (before, file) = (std::mem::replace(&mut self.len, len), self.descriptor.get()?);
        if len > before {
            return self.reserve(len - before);
        }
        super::uninterrupted(|| nix::unistd::ftruncate(file, len as libc::off_t)).to("size the store")
    }

    /// Puts memory behind any holes, such as a copy may have, so that touching them cannot fault.
    pub fn fill_holes(&self) -> Result<()> {
        let allocated = fstat(self.descriptor.get()?).to("examine the store")?.st_blocks as usize * 512;
        if allocated < self.len { self.reserve(self.len - allocated) } else { Ok(()) }
    }

    fn reserve(&self, needed: usize) -> Result<()> {
        let check_room = || {
            let system = fstatvfs(self.descriptor.get()?).to("examine the store's file system")?;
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
        if nix::sys::statfs::fstatfs(self.descriptor.get()?)
            .is_ok_and(|system| system.filesystem_type() == nix::sys::statfs::TMPFS_MAGIC)
        {
            limits::check_memory(needed)?;
        }
        allocate(self.descriptor.get()?, 0, self.len).or_else(|error| check_room().and(Err(error)))
    }

    pub fn map(&self, len: usize) -> Result<Region> {
        map(self.descriptor.get()?, 0, len)
    }

    /// As `map`. Writing to it raises `SIGSEGV`. A forked child that keeps it keeps this open file's locks.
    pub fn map_to_read(&self, len: usize) -> Result<Region> {
        if len > self.len {
            return Err(Error::Damaged("a region lies outside its file"));
        }
        Mapping::with_access(self.descriptor.get()?, 0, len, libc::PROT_READ).map(Region::whole)
    }

    /// As `map`, through another open file, which has no locks. It is found through `/proc`, or else at `path`.
    pub fn map_to_lend(&self, path: &Path, len: usize) -> Result<Region> {
        let reopen = |path: &Path| open(path, libc::O_NONBLOCK | libc::O_NOCTTY);
        let again =
            reopen(&self.own_path()?).or_else(|_| reopen(path)).to("open the store again (is /proc mounted?)")?;
        let status = fstat(again.get()?).to("examine the store")?;
        let is_same = (status.st_dev, status.st_ino) == (self.device, self.inode);
        is_same.then_some(()).ok_or(Errno::ESTALE).to("open the store again")?;
        map(again.get()?, 0, len)
    }

    fn own_path(&self) -> Result<PathBuf> {
        let hidden = self.hidden.lock().as_ref().map(|hidden| hidden.0.clone());
        hidden.map_or_else(|| self.descriptor.link().map(PathBuf::from), Ok)
    }

    /// False if the path is taken.
    pub fn publish(&self, path: &Path) -> Result<bool> {
        let own = self.own_path()?;
        let _hidden = self.hidden.lock().take();
        match linkat(AT_FDCWD, &own, AT_FDCWD, path, AtFlags::AT_SYMLINK_FOLLOW) {
            Err(Errno::EEXIST) => Ok(false),
            result => result.map(|()| true).to("give the store its name (is /proc mounted?)"),
        }
    }

    /// Fails if the program has closed its descriptor.
    pub fn check(&self) -> Result<()> {
        self.descriptor.get().map(drop)
    }

    pub fn is_at(&self, path: &Path) -> bool {
        fs::metadata(path).is_ok_and(|found| (found.dev(), found.ino()) == (self.device, self.inode))
    }

    /// Removes the path, if it still leads to this file. Of a symbolic link, it is the target that goes.
    pub fn unlink(&self, path: &Path, byte: usize) -> Result<()> {
        // Without the lock, another could remove this file and a third create one, which we would then
        // remove. A holder that is stopped is not waited for.
        let (mut pause, mut patience) = (Pause::default(), Duration::from_secs(1).into());
        while self.try_lock(byte, Access::Exclusive) == Ok(false) && pause.take(&mut patience).is_ok() {}
        let removed = self.is_at(path).then(|| fs::canonicalize(path).and_then(fs::remove_file));
        self.try_lock(byte, Access::None)?;
        match removed {
            Some(Err(error)) if error.kind() != ErrorKind::NotFound => Err(error).to("remove the store"),
            _ => Ok(()),
        }
    }

    /// Changes this open file's lock on a byte, unless another's is in the way.
    pub fn try_lock(&self, byte: usize, access: Access) -> Result<bool> {
        match fcntl(self.descriptor.get()?, FcntlArg::F_OFD_SETLK(&byte_lock(byte, access as libc::c_int))) {
            Err(Errno::EAGAIN | Errno::EACCES) => Ok(false),
            result => result.map(|_| true).to("lock the store"),
        }
    }

    /// Whether another open file has a lock on the byte.
    pub fn is_locked(&self, byte: usize) -> bool {
        is_locked(&self.descriptor, byte)
    }
}

fn open_anew(descriptor: &Descriptor) -> Result<Descriptor> {
    open(descriptor.link()?.as_ref(), libc::O_NONBLOCK | libc::O_NOCTTY).to("open shared memory anew through /proc")
}

fn open(path: &Path, flags: libc::c_int) -> std::io::Result<Descriptor> {
    open_to(true, path, flags)
}

fn open_to(writes: bool, path: &Path, flags: libc::c_int) -> std::io::Result<Descriptor> {
    Descriptor::new(InChild::Closed, || {
        OpenOptions::new().read(true).write(writes).mode(0o600).custom_flags(flags).open(path).map(File::into)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hidden_name_goes_whether_or_not_the_file_is_published() {
        let folder = tempfile::tempdir().unwrap();
        let create = || NamedFile::create_hidden(folder.path(), 100, None).unwrap();
        let (first, path) = (create(), folder.path().join("store"));
        drop(create());
        assert_eq!([first.publish(&path), create().publish(&path)], [Ok(true), Ok(false)]);
        assert!(first.is_at(&path));
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
