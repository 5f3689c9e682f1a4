//! Descriptors and mappings that a forked child does not inherit.
//!
//! A child that kept them would keep a dead job's memory and name alive, and could write into a
//! living one. So the child gets harmless stand-ins at the same numbers and addresses: a dummy
//! descriptor, and private zeros. Its handles then drop as usual, and every call finds zeros.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{MutexGuard, Once};

use memmap2::MmapRaw;

use super::mutex::Mutex;

/// Locked across each fork, and from each creation to its entry, so that a child misses nothing.
static PRIVATE: Mutex<Private> = Mutex::new(Private { descriptors: BTreeSet::new(), mappings: BTreeSet::new() });
static FORKS: AtomicU32 = AtomicU32::new(0);

struct Private {
    descriptors: BTreeSet<RawFd>,
    /// Address and length.
    mappings: BTreeSet<(usize, usize)>,
}

thread_local! {
    static HELD_ACROSS_FORK: RefCell<ManuallyDrop<Option<MutexGuard<'static, Private>>>> =
        const { RefCell::new(ManuallyDrop::new(None)) };
}

fn private() -> MutexGuard<'static, Private> {
    static HOOKS: Once = Once::new();
    // SAFETY: the hooks are plain functions, and the child's makes only async-signal-safe calls.
    HOOKS.call_once(|| _ = unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) });
    PRIVATE.lock()
}

extern "C" fn before() {
    HELD_ACROSS_FORK.with_borrow_mut(|held| **held = Some(PRIVATE.lock()));
}

extern "C" fn in_parent() {
    HELD_ACROSS_FORK.with_borrow_mut(|held| **held = None);
}

extern "C" fn in_child() {
    FORKS.fetch_add(1, Relaxed);
    let Some(private) = HELD_ACROSS_FORK.with_borrow_mut(|held| held.take()) else { return };
    for &descriptor in &private.descriptors {
        // SAFETY: the descriptor is ours, and is open again before anything else runs. Closing it
        // first leaves a number free for the dummy even at the limit.
        unsafe {
            libc::close(descriptor);
            let dummy = libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK);
            if dummy != descriptor {
                libc::dup3(dummy, descriptor, libc::O_CLOEXEC);
                libc::close(dummy);
            }
        }
    }
    let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    for &(address, len) in &private.mappings {
        // Strict overcommit may refuse that much writable memory.
        for access in [libc::PROT_READ | libc::PROT_WRITE, libc::PROT_READ] {
            // SAFETY: the range is one of our mappings, and stays mapped.
            if unsafe { libc::mmap(address as *mut _, len, access, flags, -1, 0) } != libc::MAP_FAILED {
                break;
            }
        }
    }
}

/// The process that made a handle.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Origin(u32);

impl Origin {
    pub fn here() -> Self {
        Self(FORKS.load(Relaxed))
    }

    #[inline(always)]
    pub fn is_here(self) -> bool {
        self.0 == FORKS.load(Relaxed)
    }

    #[inline(always)]
    pub fn check(self) -> crate::Result<()> {
        if self.is_here() { Ok(()) } else { Err(crate::Error::Forked) }
    }
}

/// An owned descriptor that stays in this process.
pub struct Descriptor(ManuallyDrop<OwnedFd>);

impl Descriptor {
    /// `open` must not block: forks wait for it.
    pub(super) fn new<E>(open: impl FnOnce() -> Result<OwnedFd, E>) -> Result<Self, E> {
        Self::several(|| Ok(vec![open()?])).map(|mut one| one.remove(0))
    }

    pub(super) fn several<E>(open: impl FnOnce() -> Result<Vec<OwnedFd>, E>) -> Result<Vec<Self>, E> {
        let mut private = private();
        let descriptors = open()?;
        private.descriptors.extend(descriptors.iter().map(AsRawFd::as_raw_fd));
        Ok(descriptors.into_iter().map(|descriptor| Self(ManuallyDrop::new(descriptor))).collect())
    }

    pub(super) fn raw(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

impl AsFd for Descriptor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        let mut private = private();
        private.descriptors.remove(&self.raw());
        // SAFETY: dropped once, here.
        unsafe { ManuallyDrop::drop(&mut self.0) };
    }
}

/// A shared mapping that stays in this process.
pub struct Mapping(ManuallyDrop<MmapRaw>);

impl Mapping {
    pub(super) fn new(map: impl FnOnce() -> std::io::Result<MmapRaw>) -> std::io::Result<Self> {
        let mut private = private();
        let mapping = map()?;
        private.mappings.insert((mapping.as_ptr() as usize, mapping.len()));
        Ok(Self(ManuallyDrop::new(mapping)))
    }

    pub(super) fn start(&self) -> NonNull<u8> {
        NonNull::new(self.0.as_mut_ptr()).expect("mmap never returns null")
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let mut private = private();
        private.mappings.remove(&(self.0.as_ptr() as usize, self.0.len()));
        // SAFETY: dropped once, here.
        unsafe { ManuallyDrop::drop(&mut self.0) };
    }
}
