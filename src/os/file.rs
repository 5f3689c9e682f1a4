//! The memory file behind a segment: its pages, its mappings and its byte locks.

use std::sync::{Arc, MutexGuard};

use memmap2::{Advice, MmapOptions};
use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, FcntlArg, SealFlag, fallocate, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::stat::{Mode, fchmod, fstat};
use nix::sys::statfs::fstatfs;

use super::fork::{Descriptor, Mapping, Origin};
use super::memory::Region;
use super::mutex::Mutex;
use super::{Context, limits, uninterrupted};
use crate::{Error, Result};

/// Closing any descriptor of a file drops all of the process's locks on it. So they are kept here
/// until the last `MemoryFile` for that file is dropped.
static OPEN: Mutex<Vec<Open>> = Mutex::new(Vec::new());

struct Open {
    identity: Identity,
    origin: Origin,
    /// All users share the first. There are more only if threads received the file at the same time.
    descriptors: Vec<Arc<Descriptor>>,
    huge: Option<Identity>,
}

/// Device and inode.
pub type Identity = [u64; 2];

fn open_files() -> MutexGuard<'static, Vec<Open>> {
    OPEN.lock()
}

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

    fn new_sealed(label: &[u8], len: usize, flags: MFdFlags) -> Result<Descriptor> {
        limits::check_file_size(len)?;
        let flags = flags | MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
        let descriptor = Descriptor::new(|| memfd_create(label, flags)).to("create the segment")?;
        fchmod(&descriptor, Mode::S_IRUSR | Mode::S_IWUSR).to("make the segment private")?;
        uninterrupted(|| nix::unistd::ftruncate(&descriptor, len as libc::off_t)).to("size the segment")?;
        let seals = SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_SEAL;
        fcntl(&descriptor, FcntlArg::F_ADD_SEALS(seals)).to("seal the segment")?;
        Ok(descriptor)
    }

    /// Takes a descriptor that another member sent.
    pub fn adopt(descriptor: Descriptor, huge: Option<Self>) -> Result<Self> {
        let seals = fcntl(&descriptor, FcntlArg::F_GET_SEALS).unwrap_or(0);
        if seals & libc::F_SEAL_SHRINK == 0 {
            return Err(Error::Damaged("its file could shrink"));
        }
        let status = fstat(&descriptor).to("examine the segment")?;
        let (identity, origin) = ([status.st_dev, status.st_ino], Origin::here());
        let huge = huge.as_ref().map(|file| file.identity);
        let mut files = open_files();
        match files.iter_mut().find(|open| open.identity == identity && open.origin.is_here()) {
            Some(open) => open.descriptors.push(descriptor.into()),
            None => files.push(Open { identity, origin, descriptors: vec![descriptor.into()], huge }),
        }
        Ok(Self::share(&files, identity).expect("just entered"))
    }

    /// The file, if this process has it open.
    pub fn reopen(identity: Identity) -> Option<Self> {
        Self::share(&open_files(), identity)
    }

    fn share(files: &[Open], identity: Identity) -> Option<Self> {
        let open = files.iter().find(|open| open.identity == identity && open.origin.is_here())?;
        let huge = open.huge.and_then(|identity| Self::share(files, identity)).map(Box::new);
        Some(Self { descriptor: Some(open.descriptors[0].clone()), identity, huge, origin: open.origin })
    }

    pub fn descriptor(&self) -> &Descriptor {
        self.descriptor.as_ref().expect("present until dropped")
    }

    pub fn page_size(&self) -> Result<usize> {
        Ok(fstatfs(self.descriptor()).to("examine the segment")?.block_size() as usize)
    }

    /// Makes the file at least `len` long, without allocating pages.
    pub fn grow(&self, len: usize) -> Result<()> {
        limits::check_file_size(len)?;
        match uninterrupted(|| nix::unistd::ftruncate(self.descriptor(), len as libc::off_t)) {
            // The seal says that it is longer already.
            Err(Errno::EPERM) => Ok(()),
            result => result.to("size the segment"),
        }
    }

    /// Allocates pages, growing the file if need be, so that a shortage is an error now and no
    /// `SIGBUS` later.
    pub fn reserve(&self, offset: usize, len: usize) -> Result<()> {
        limits::check_memory(len)?;
        self.allocate(offset, len)
    }

    /// As `reserve`, whatever memory is free: explicit huge pages come from a pool of their own.
    pub fn allocate(&self, offset: usize, len: usize) -> Result<()> {
        allocate(self.descriptor(), offset, len)
    }

    /// Gives pages back to the system.
    pub fn discard(&self, offset: usize, len: usize) {
        let flags = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        _ = uninterrupted(|| fallocate(self.descriptor(), flags, offset as libc::off_t, len as libc::off_t));
    }

    /// Maps a range, which is checked against the file's length.
    pub fn map(&self, offset: usize, len: usize) -> Result<Region> {
        map(self.descriptor(), offset, len)
    }

    /// Takes a classic lock on one byte, unless another process has it. Forked children do not
    /// inherit it, and it goes only when the process's last thread has ended.
    pub fn try_lock(&self, byte: usize) -> Result<bool> {
        match fcntl(self.descriptor(), FcntlArg::F_SETLK(&byte_lock(byte, libc::F_WRLCK))) {
            Err(Errno::EAGAIN | Errno::EACCES) => Ok(false),
            result => result.map(|_| true).to("lock the segment"),
        }
    }

    pub fn unlock(&self, byte: usize) {
        _ = fcntl(self.descriptor(), FcntlArg::F_SETLK(&byte_lock(byte, libc::F_UNLCK)));
    }

    /// The process that has the lock, if this one's PID namespace can name it.
    pub fn lock_holder(&self, byte: usize) -> Option<nix::unistd::Pid> {
        let mut lock = byte_lock(byte, libc::F_WRLCK);
        fcntl(self.descriptor(), FcntlArg::F_OFD_GETLK(&mut lock)).ok()?;
        (lock.l_type != libc::F_UNLCK as i16 && lock.l_pid > 0).then(|| nix::unistd::Pid::from_raw(lock.l_pid))
    }

    /// Whether any process, this one included, has the lock. In doubt, it has.
    pub fn is_locked(&self, byte: usize) -> bool {
        is_locked(self.descriptor(), byte)
    }
}

impl Drop for MemoryFile {
    fn drop(&mut self) {
        if self.origin.is_here() {
            let mut files = open_files();
            self.descriptor = None;
            files.retain(|open| Arc::strong_count(&open.descriptors[0]) > 1);
        }
    }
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

pub(super) fn allocate(descriptor: &Descriptor, offset: usize, len: usize) -> Result<()> {
    /// Older kernels undo a call that a signal interrupts, so a long one might never finish.
    const STEP: usize = 1 << 20;
    limits::check_file_size(offset.saturating_add(len))?;
    (offset..offset + len).step_by(STEP).try_for_each(|at| {
        let step = STEP.min(offset + len - at) as libc::off_t;
        uninterrupted(|| fallocate(descriptor, FallocateFlags::empty(), at as libc::off_t, step))
            .to("reserve shared memory")
    })
}

pub(super) fn map(descriptor: &Descriptor, offset: usize, len: usize) -> Result<Region> {
    let file_len = fstat(descriptor).to("examine the segment")?.st_size as usize;
    if !offset.is_multiple_of(super::page_size()) || offset.checked_add(len).is_none_or(|end| end > file_len) {
        return Err(Error::Damaged("a region lies outside its file"));
    }
    let mapping = Mapping::new(|| {
        let mapping = MmapOptions::new().offset(offset as u64).len(len).map_raw(descriptor.raw())?;
        // A core dump would allocate every page of the sparse file.
        _ = mapping.advise(Advice::DontDump);
        Ok(mapping)
    });
    Ok(Region::whole(mapping.to("map the segment (is `ulimit -v` too low?)")?))
}

pub(super) fn is_locked(descriptor: &Descriptor, byte: usize) -> bool {
    let mut lock = byte_lock(byte, libc::F_WRLCK);
    fcntl(descriptor, FcntlArg::F_OFD_GETLK(&mut lock)).is_err() || lock.l_type != libc::F_UNLCK as i16
}
