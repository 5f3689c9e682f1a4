//! Named objects and crash-safe locks, for processes that know only a name.
//!
//! ```
//! # let folder = tempfile::tempdir().unwrap();
//! # let name = folder.path().join("render");
//! let store = pshm::Store::open_or_create(name, 1 << 20)?;
//! let frames = store.mutex("frames", || 0u64)?;
//! *frames.lock()? += 1;
//! # Ok::<(), pshm::Error>(())
//! ```
//!
//! Every handle keeps its store open and its object's memory in place, and works among threads as
//! among processes.

mod addresses;
mod barrier;
mod block;
mod buckets;
mod condvar;
mod deadlines;
pub mod embedded;
mod entries;
pub(crate) mod format;
mod growth;
mod heap;
mod hold;
mod joining;
mod journal;
mod members;
mod message_queue;
mod mutex;
mod naming;
mod object;
mod opaque;
mod open;
mod pointers;
mod queue;
mod read_only;
mod rwlock;
mod semaphore;
mod slabs;
mod types;
mod waiting;

use std::ffi::OsStr;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

pub use barrier::Barrier;
pub use block::{Block, BlockId};
pub use condvar::Condvar;
pub use embedded::guard::{GuardError, GuardResult};
pub use message_queue::{MessageQueue, Received};
pub use mutex::{LockError, LockResult, Mutex, MutexGuard, Mutexes};
pub use naming::Named;
pub use object::{Array, Object};
#[doc(hidden)]
pub use opaque::OfType;
pub use open::Options;
#[doc(hidden)]
pub use pointers::{allocate_near, deallocate_near};
pub use queue::Queue;
pub use read_only::{ReadOnlyArray, ReadOnlyStore};
pub use rwlock::{ReadGuard, RwLock, WriteGuard};
pub use semaphore::Semaphore;
#[doc(hidden)]
pub use types::Opaque;
pub use types::{Kind, Listing, Stored};
pub(crate) use {hold::Hold, naming::Handle, types::Type};
#[cfg(feature = "cli")]
pub(crate) use {
    members::token,
    open::{FOLDER, PREFIX, path_of},
};

use once_cell::race::OnceBox;

use crate::os::mapping::OnLoan;
use crate::os::memory::{Region, Shared};
use crate::sync::mutex::RawMutex;
use crate::{Deadline, Result};

/// An open store: a named file of named objects and locks. The [module](self) has an example.
///
/// Clones share one opening, which ends with the last clone or handle.
///
/// # What it assumes about its file
/// While any process has the store open, nothing but pshm may write to its file or change its length. Like any mapping
/// of a file, a guard's reference is sound only then: a write changes the value under it, and shortening the file raises
/// `SIGBUS`. Reading, copying, renaming and removing the file are harmless.
#[derive(Clone)]
pub struct Store {
    inner: Arc<Inner>,
    deadline: Deadline,
    only_new: bool,
}

pub(crate) struct Inner {
    member: members::Membership,
    whole: Region,
    plan: format::Plan,
    directory_lock: Shared<RawMutex>,
    holds: crate::os::mutex::Mutex<hold::Holds>,
    /// Until this member next looks at all destroyed entries.
    allocations_until_sweep: AtomicUsize,
    path: PathBuf,
    shares_in_kernel: embedded::SharesInKernel,
    /// Keeps all of the store in a forked child, once the program has pointers that no handle stands for.
    on_loan: OnceBox<OnLoan>,
    /// In a forked child: its own membership, once it has needed one.
    successor: OnceBox<Arc<Inner>>,
}

impl Store {
    /// Starts choosing a group or a lifetime.
    pub fn options() -> Options {
        Options::default()
    }

    /// [`Options::create`], for a store that is private to this user and lasts until it is removed.
    pub fn create(name: impl AsRef<OsStr>, size: usize) -> Result<Self> {
        Self::options().create(name, size)
    }

    /// [`Options::open`], for a store of this user's.
    pub fn open(name: impl AsRef<OsStr>) -> Result<Self> {
        Self::options().open(name)
    }

    /// [`Options::open_or_create`], with the defaults of [`create`](Self::create).
    pub fn open_or_create(name: impl AsRef<OsStr>, size: usize) -> Result<Self> {
        Self::options().open_or_create(name, size)
    }

    /// [`Options::remove`], for a store of this user's.
    pub fn remove(name: impl AsRef<OsStr>) -> Result<bool> {
        Self::options().remove(name)
    }

    /// [`Options::open_read_only`], for a store of this user's or root's.
    pub fn open_read_only(name: impl AsRef<OsStr>) -> Result<ReadOnlyStore> {
        Self::options().open_read_only(name)
    }

    /// [`Options::grow`], for a store of this user's.
    pub fn grow(name: impl AsRef<OsStr>, size: usize) -> Result<()> {
        Self::options().grow(name, size)
    }

    fn new(inner: Arc<Inner>) -> Self {
        Self { inner, deadline: Deadline::NEVER, only_new: false }
    }

    /// The same store, with a deadline on each of its own calls.
    pub(crate) fn by(&self, deadline: impl Into<Deadline>) -> Self {
        Self { deadline: deadline.into(), ..self.clone() }
    }

    /// The same store, whose constructors fail with [`Exists`](crate::Error::Exists) where they would
    /// find an object.
    #[must_use]
    pub fn only_new(&self) -> Self {
        Self { only_new: true, ..self.clone() }
    }

    /// The path that it was opened by.
    pub fn path(&self) -> &Path {
        &self.inner.path
    }

    /// The size that it was created with, or has grown to.
    pub fn size(&self) -> usize {
        self.inner.plan.size
    }

    /// The bytes that are free, in all. Each object takes about 300 besides its data.
    pub fn free_bytes(&self) -> Result<usize> {
        let directory = self.inner.directory(self.deadline)?;
        directory.collect_garbage()?;
        Ok(directory.free_bytes(0)?.saturating_add(directory.free_in_slabs()?))
    }

    /// The bytes that unnamed blocks could still hold, with one block in each gap.
    #[doc(hidden)]
    pub fn available_by(&self, deadline: impl Into<Deadline>) -> Result<usize> {
        let directory = self.inner.directory(deadline.into())?;
        directory.collect_garbage()?;
        directory.free_bytes(block::HEAD)
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Store").field("path", &self.path()).field("size", &self.size()).finish_non_exhaustive()
    }
}

/// Handles show only what they are: their contents may be changing.
macro_rules! opaque_debug {
    ($name:ident $(<$type:ident>)?) => {
        impl$(<$type>)? std::fmt::Debug for $name$(<$type>)? {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                formatter.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    };
}
use opaque_debug;
