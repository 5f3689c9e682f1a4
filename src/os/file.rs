//! The memory file behind a segment: its pages, its mappings and its byte locks.

use std::os::fd::BorrowedFd;
use std::sync::Arc;

use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, FcntlArg, SealFlag, fallocate, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::stat::{Mode, fchmod, fstat};
use nix::sys::statfs::fstatfs;

use super::descriptor::{Descriptor, InChild};
use super::fork::{Origin, PerProcess};
use super::mapping::Mapping;
use super::memory::Region;
use super::{Context, futex, limits, uninterrupted};
use crate::{Error, Result};

/// Closing any descriptor of a file drops all of the process's locks on it. So they are kept here
/// until the last `MemoryFile` for that file is dropped.
static OPEN: PerProcess<Vec<Open>> = PerProcess::new();

struct Open {
    identity: Identity,
    /// All users share the first. There are more only if threads received the file at the same time.
    descriptors: Vec<Arc<Descriptor>>,
    huge: Option<Identity>,
}

/// Device and inode.
pub type Identity = [u64; 2];

pub struct MemoryFile {
    /// `None` only while dropping.
    descriptor: Option<Arc<Descriptor>>,
    pub identity: Identity,
    /// A second file, of explicit huge pages, that goes wherever this one does.
    pub huge: Option<Box<MemoryFile>>,
    origin: Origin,
}

impl MemoryFile {
    /// A sparse file that nothing can shrink.
    pub fn create(label: &[u8], len: usize, huge: Option<Self>) -> Result<Self> {
        Self::adopt(Self::new_sealed(label, len, MFdFlags::empty())?, huge)
    }

    /// An empty file of explicit huge pages. Getting one does not mean that any such page is free.
    pub fn create_huge(label: &[u8]) -> Result<Self> {
        Self::adopt(Self::new_sealed(label, 0, MFdFlags::MFD_HUGETLB)?, None)
    }

    /// As `create`, for a file that each member opens anew, and that carries no classic locks.
    pub fn create_for_group(label: &[u8], len: usize, group: Option<u32>) -> Result<Descriptor> {
        let descriptor = Self::new_sealed(label, len, MFdFlags::empty())?;
        share_with(descriptor.get()?, group).map(|()| descriptor)
    }

    fn new_sealed(label: &[u8], len: usize, flags: MFdFlags) -> Result<Descriptor> {
        limits::check_file_size(len)?;
        let flags = flags | MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
        let descriptor = Descriptor::new(InChild::Closed, || memfd_create(label, flags)).to("create the segment")?;
        let file = descriptor.get()?;
        fchmod(file, Mode::S_IRUSR | Mode::S_IWUSR).to("make the segment private")?;
        uninterrupted(|| nix::unistd::ftruncate(file, len as libc::off_t)).to("size the segment")?;
        let seals = SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_SEAL;
        fcntl(file, FcntlArg::F_ADD_SEALS(seals)).to("seal the segment")?;
        Ok(descriptor)
    }

    /// Takes a descriptor that another member sent.
    pub fn adopt(descriptor: Descriptor, huge: Option<Self>) -> Result<Self> {
        check_is_sealed(&descriptor)?;
        let status = fstat(descriptor.get()?).to("examine the segment")?;
        let identity = [status.st_dev, status.st_ino];
        let huge = huge.as_ref().map(|file| file.identity);
        let mut files = OPEN.lock();
        match files.iter_mut().find(|open| open.identity == identity) {
            Some(open) => open.descriptors.push(descriptor.into()),
            None => files.push(Open { identity, descriptors: vec![descriptor.into()], huge }),
        }
        Ok(Self::share(&files, identity).expect("just entered"))
    }

    /// The file, if this process has it open.
    pub fn reopen(identity: Identity) -> Option<Self> {
        Self::share(&OPEN.lock(), identity)
    }

    fn share(files: &[Open], identity: Identity) -> Option<Self> {
        let open = files.iter().find(|open| open.identity == identity)?;
        let huge = open.huge.and_then(|identity| Self::share(files, identity)).map(Box::new);
        Some(Self { descriptor: Some(open.descriptors[0].clone()), identity, huge, origin: Origin::here() })
    }

    pub fn descriptor(&self) -> &Descriptor {
        self.descriptor.as_ref().expect("present until dropped")
    }

    pub fn page_size(&self) -> Result<usize> {
        Ok(fstatfs(self.descriptor().get()?).to("examine the segment")?.block_size() as usize)
    }

    /// Makes the file at least `len` long, without allocating pages.
    pub fn grow(&self, len: usize) -> Result<()> {
        grow(self.descriptor().get()?, len)
    }

    /// Allocates pages, growing the file if need be, so that a shortage is an error now and no
    /// `SIGBUS` later.
    pub fn reserve(&self, offset: usize, len: usize) -> Result<()> {
        limits::check_memory(len)?;
        self.allocate(offset, len)
    }

    /// As `reserve`, whatever memory is free: explicit huge pages come from a pool of their own.
    pub fn allocate(&self, offset: usize, len: usize) -> Result<()> {
        allocate(self.descriptor().get()?, offset, len)
    }

    /// Gives whole pages back to the system, and says whether it could.
    pub fn discard(&self, offset: usize, len: usize) -> bool {
        self.descriptor().get().is_ok_and(|file| discard(file, offset, len))
    }

    /// Makes whole pages read as zeros, and gives them back if it can.
    pub fn erase(&self, offset: usize, len: usize) -> Result<()> {
        if !self.discard(offset, len) {
            let len = len.min(len_of(self.descriptor().get()?)?.saturating_sub(offset));
            (len != 0).then(|| self.map(offset, len)).transpose()?.inspect(Region::zero);
        }
        Ok(())
    }

    /// Maps a range, which is checked against the file's length.
    pub fn map(&self, offset: usize, len: usize) -> Result<Region> {
        map(self.descriptor().get()?, offset, len)
    }

    /// Maps a range that must not be touched before the file has grown to its end.
    pub fn map_ahead(&self, offset: usize, len: usize) -> Result<Region> {
        Mapping::new(self.descriptor().get()?, offset, len).map(Region::whole)
    }

    /// Takes a classic lock on one byte, unless another process has it. Forked children do not
    /// inherit it, and it goes only when the process's last thread has ended.
    pub fn try_lock(&self, byte: usize) -> Result<bool> {
        match fcntl(self.descriptor().get()?, FcntlArg::F_SETLK(&byte_lock(byte, libc::F_WRLCK))) {
            Err(Errno::EAGAIN | Errno::EACCES) => Ok(false),
            result => result.map(|_| true).to("lock the segment"),
        }
    }

    pub fn unlock(&self, byte: usize) {
        // If the program has closed the descriptor, the lock has gone with it.
        _ = self.descriptor().get().map(|file| fcntl(file, FcntlArg::F_SETLK(&byte_lock(byte, libc::F_UNLCK))));
    }

    /// The process that has the lock, if this one's PID namespace can name it.
    pub fn lock_holder(&self, byte: usize) -> Option<nix::unistd::Pid> {
        let holder = lock_at(self.descriptor().get().ok()?, byte).ok()??;
        (holder > 0).then(|| nix::unistd::Pid::from_raw(holder))
    }

    /// Whether any process, this one included, has the lock. In doubt, it has.
    pub fn is_locked(&self, byte: usize) -> bool {
        is_locked(self.descriptor(), byte)
    }
}

impl Drop for MemoryFile {
    fn drop(&mut self) {
        if self.origin.is_here() {
            let mut files = OPEN.lock();
            self.descriptor = None;
            files.retain(|open| Arc::strong_count(&open.descriptors[0]) > 1);
        }
    }
}

pub(super) fn check_is_sealed(descriptor: &Descriptor) -> Result<()> {
    let seals = fcntl(descriptor.get()?, FcntlArg::F_GET_SEALS).unwrap_or(0);
    if seals & libc::F_SEAL_SHRINK == 0 { Err(Error::Damaged("its file could shrink")) } else { Ok(()) }
}

/// Opens a file to its owner and the group alone, whatever the umask.
pub(super) fn share_with(file: BorrowedFd<'_>, group: Option<u32>) -> Result<()> {
    nix::unistd::fchown(file, None, group.map(nix::unistd::Gid::from_raw)).to("give the file to the group")?;
    let mode = Mode::from_bits_truncate(if group.is_some() { 0o660 } else { 0o600 });
    fchmod(file, mode).to("set the file's permissions")
}

/// Gives whole pages back to the system, and says whether it could. A sandbox may deny each of the two ways.
pub(super) fn discard(file: BorrowedFd<'_>, offset: usize, len: usize) -> bool {
    let flags = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
    // SAFETY: the range is a mapping of our own.
    let remove = |pages: Mapping| unsafe { libc::madvise(pages.start().as_ptr().cast(), len, libc::MADV_REMOVE) };
    uninterrupted(|| fallocate(file, flags, offset as libc::off_t, len as libc::off_t)).is_ok()
        || Mapping::new(file, offset, len).map(remove) == Ok(0)
}

pub(super) fn byte_lock(byte: usize, kind: libc::c_int) -> libc::flock {
    libc::flock {
        l_type: kind as i16,
        l_whence: libc::SEEK_SET as i16,
        l_start: byte as libc::off_t,
        l_len: 1,
        l_pid: 0,
    }
}

pub(super) fn len_of(file: BorrowedFd<'_>) -> Result<usize> {
    Ok(fstat(file).to("examine shared memory")?.st_size as usize)
}

fn grow(file: BorrowedFd<'_>, len: usize) -> Result<()> {
    limits::check_file_size(len)?;
    if len_of(file)? >= len {
        return Ok(());
    }
    match uninterrupted(|| nix::unistd::ftruncate(file, len as libc::off_t)) {
        // A segment's seal says that another rank has just made it longer.
        Err(Errno::EPERM) if len_of(file)? >= len => Ok(()),
        result => result.to("size shared memory"),
    }
}

pub(super) fn allocate(file: BorrowedFd<'_>, offset: usize, len: usize) -> Result<()> {
    /// Older kernels undo a call that a signal interrupts, so a long one might never finish.
    const STEP: usize = 1 << 20;
    limits::check_file_size(offset.saturating_add(len))?;
    let allocated = (offset..offset + len).step_by(STEP).try_for_each(|at| {
        let step = STEP.min(offset + len - at) as libc::off_t;
        uninterrupted(|| fallocate(file, FallocateFlags::empty(), at as libc::off_t, step))
    });
    match allocated {
        Err(Errno::EOPNOTSUPP | Errno::ENOSYS | Errno::EPERM | Errno::EACCES | Errno::EINVAL) => {
            touch(file, offset, len)
        }
        result => result.to("reserve shared memory"),
    }
}

/// Allocates pages without `fallocate`. Others may be using them, so their bytes stay as they are.
fn touch(file: BorrowedFd<'_>, offset: usize, len: usize) -> Result<()> {
    let (page_size, end) = (super::page_size(), offset + len);
    let start = offset / page_size * page_size;
    grow(file, end)?;
    let pages = Region::whole(Mapping::new(file, start, (end - start).next_multiple_of(page_size))?);
    let touched = (0..pages.len()).step_by(page_size).try_for_each(|at| futex::touch(pages.atomic(at)));
    touched.map_err(|errno| if errno == Errno::EFAULT { Errno::ENOSPC } else { errno }).to("reserve shared memory")
}

pub(super) fn map(file: BorrowedFd<'_>, offset: usize, len: usize) -> Result<Region> {
    let file_len = len_of(file)?;
    if !offset.is_multiple_of(super::page_size()) || offset.checked_add(len).is_none_or(|end| end > file_len) {
        return Err(Error::Damaged("a region lies outside its file"));
    }
    Mapping::new(file, offset, len).map(Region::whole)
}

pub(super) fn is_locked(descriptor: &Descriptor, byte: usize) -> bool {
    !descriptor.get().is_ok_and(|file| lock_at(file, byte) == Ok(None))
}

/// `None` if the byte is not locked. Else its holder's id, or 0 or less if that cannot be told.
pub(super) fn lock_at(file: BorrowedFd<'_>, byte: usize) -> nix::Result<Option<libc::pid_t>> {
    let mut lock = byte_lock(byte, libc::F_WRLCK);
    fcntl(file, FcntlArg::F_OFD_GETLK(&mut lock))?;
    Ok((lock.l_type != libc::F_UNLCK as i16).then_some(lock.l_pid))
}
