//! Locks that lie anywhere in a store's memory, such as in a struct that a C++ program has put there.
//!
//! They have no name and guard no value of their own. Zeros are an unlocked lock, and there can be any number of them.
//! They outlive their holders as a store's [`Mutex`](super::Mutex) does, and work in a forked child too.
//!
//! ```
//! # let folder = tempfile::tempdir().unwrap();
//! # let store = pshm::Store::create(folder.path().join("render"), 1 << 20)?;
//! use pshm::store::embedded::Mutex;
//!
//! // struct { interprocess_mutex mutex; uint64_t count; }
//! let block = store.allocate(size_of::<Mutex>() + 8, 8)?;
//! let guard = Mutex::at(&block, 0)?.lock()?;
//! block.put(size_of::<Mutex>(), &7u64.to_ne_bytes())?;
//! drop(guard);
//! # Ok::<(), pshm::Error>(())
//! ```
//!
//! A lock belongs to the thread that took it, for as long as that opening of the store lasts. Its memory may be reused
//! as soon as it is unlocked, posted or notified for the last time, even before that call has returned.
#![allow(unsafe_code)]

mod condvar;
pub(super) mod guard;
mod mutex;
mod rwlock;
mod semaphore;

pub use condvar::Condvar;
#[doc(hidden)]
pub use guard::Exclusive;
pub use guard::Guard;
use guard::{GuardError, GuardResult};
pub use mutex::{Mutex, RecursiveMutex};
pub(super) use rwlock::SharesInKernel;
pub use rwlock::{ReadGuard, RwLock};
pub use semaphore::Semaphore;

use super::Inner;
use super::addresses::{known_store_at, store_at};
use super::members::{Bed, PARKED_FOR_HOLDERS};
use crate::os::fork::Origin;
use crate::os::memory::{Overlay, overlay};
use crate::sync::event::{Event, Fenced};
use crate::{Error, Result, SharedBytes};

// Each of these consists of atomics.
overlay! {
    Mutex: 24 {}
    RecursiveMutex: 32 {}
    RwLock: 128 {}
    Condvar: 8 {}
    Semaphore: 8 {}
}

macro_rules! embedded {
    ($($name:ident),*) => {$(
        super::opaque_debug!($name);

        impl $name {
            /// The one at this offset in an object, an array or a block. It must be in range and aligned.
            pub fn at(bytes: &SharedBytes, offset: usize) -> Result<&Self> {
                at(bytes, offset)
            }
        }
    )*};
}

embedded!(Mutex, RecursiveMutex, RwLock, Condvar, Semaphore);

fn at<T: Overlay>(bytes: &SharedBytes, offset: usize) -> Result<&T> {
    Error::within(offset, size_of::<T>(), bytes.len())?;
    if !offset.is_multiple_of(align_of::<T>()) {
        return Err(Error::Misaligned { offset, size: align_of::<T>() });
    }
    Ok(bytes.region.atomic(offset))
}

#[inline(always)]
fn store_of<T: Overlay>(lock: &T) -> Result<&Inner> {
    // SAFETY: a reference into a store is borrowed from a handle, which keeps the store open.
    unsafe { store_at(std::ptr::from_ref(lock).addr()) }
}

#[inline(always)]
fn known_store_of<T: Overlay>(lock: &T) -> Option<&Inner> {
    // SAFETY: as above.
    known_store_at(std::ptr::from_ref(lock).addr()).map(|store| unsafe { store.as_ref() })
}

/// Why a thread that does not have a lock may be unlocking it. A forked child may be dropping its parent's guard.
#[cold]
fn not_held(may_be_parents: bool) -> Error {
    if may_be_parents && Origin::here().forks() != 0 {
        return Error::Forked;
    }
    Error::Misuse("this thread does not have the lock; unlock it once, on the thread that locked it")
}

/// Where the waiters for one word of a lock sleep. That is in the store's header, which is never reused.
#[derive(Clone, Copy)]
struct Parking<'a> {
    store: &'a Inner,
    address: usize,
    /// They wait for a lock's holder, and so are also woken when a member leaves.
    is_for_holder: bool,
}

impl<'a> Parking<'a> {
    #[inline(always)]
    fn for_holder_of<T>(store: &'a Inner, word: &T) -> Self {
        Self { store, address: std::ptr::from_ref(word).addr(), is_for_holder: true }
    }

    #[inline(always)]
    fn for_news_of<T>(store: &'a Inner, word: &T) -> Self {
        Self { is_for_holder: false, ..Self::for_holder_of(store, word) }
    }

    fn offset(self) -> usize {
        self.address - self.store.whole.pointer(0, 0).addr().get()
    }

    fn place(self) -> usize {
        let hash = (self.offset() as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - PARKED_FOR_HOLDERS.ilog2());
        hash as usize + if self.is_for_holder { 0 } else { PARKED_FOR_HOLDERS }
    }

    fn bed(self) -> Bed {
        let event = self.store.member.members.header.map(|header| &header.members[self.place()].parked);
        Bed { event, awaited: self.address }
    }

    fn event(self) -> &'a Event {
        &self.store.member.members.header.members[self.place()].parked
    }

    #[inline(never)]
    fn wake(self) {
        self.event().notify(Fenced::ByBoth);
    }
}
