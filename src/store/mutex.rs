//! A value behind a lock that outlives its holder.
#![allow(unsafe_code)]

use std::alloc::Layout;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::{fmt, thread};

use super::format::BLOCK_ALIGN;
use super::hold::Hold;
use super::naming::Handle;
use super::types::{Kind, Stored};
use super::{Store, opaque_debug};
use crate::os::memory::{Region, Shared};
use crate::sync::mutex::RawMutex;
use crate::{Deadline, Error, Result};

/// A value in a store that one thread of one process has at a time.
///
/// If the holder's process dies, or the holder panics, the next locker gets the lock in
/// [`LockError::OwnerDied`]. So does every later one, until the value is marked as repaired.
/// It is not fair, and a thread that locks it twice waits for itself.
#[derive(Clone)]
pub struct Mutex<T> {
    hold: Arc<Hold>,
    raw: Shared<RawMutex>,
    value: Region,
    _value: PhantomData<T>,
}

/// A fixed number of mutexes under one name, each on cache lines of its own.
#[derive(Clone)]
pub struct Mutexes<T> {
    hold: Arc<Hold>,
    value: Layout,
    _values: PhantomData<T>,
}

opaque_debug!(Mutex<T>);
opaque_debug!(Mutexes<T>);

/// The result of locking. `?` turns its error into an [`Error`], and unlocks.
pub type LockResult<'a, T> = Result<MutexGuard<'a, T>, LockError<'a, T>>;

/// Why locking did not simply succeed.
pub enum LockError<'a, T> {
    /// The lock is held, but an earlier holder died or panicked and may have left the value half changed.
    OwnerDied(MutexGuard<'a, T>),
    /// The lock is not held.
    Failed(Error),
}

impl Store {
    /// Finds a mutex, or constructs it around `initial()`.
    pub fn mutex<T: Stored>(&self, name: &str, initial: impl FnOnce() -> T) -> Result<Mutex<T>> {
        let offset = value_offset(Layout::new::<T>(), 0);
        self.construct(name, 1, |hold| hold.write_initial(offset, bytemuck::bytes_of(&initial())))
    }

    /// Finds an array of mutexes of this length, or constructs it around `initial(index)`.
    pub fn mutexes<T: Stored>(
        &self,
        name: &str,
        len: usize,
        mut initial: impl FnMut(usize) -> T,
    ) -> Result<Mutexes<T>> {
        let offset = |index: usize| value_offset(Layout::new::<T>(), index);
        self.construct(name, len, |hold| {
            (0..len).for_each(|index| hold.write_initial(offset(index), bytemuck::bytes_of(&initial(index))))
        })
    }
}

/// From a lock to its value.
fn gap(value: Layout) -> usize {
    size_of::<RawMutex>().next_multiple_of(value.align())
}

/// From a lock to the next.
fn stride(value: Layout) -> usize {
    (gap(value) + value.size()).next_multiple_of(BLOCK_ALIGN)
}

pub(super) fn value_offset(value: Layout, index: usize) -> usize {
    index * stride(value) + gap(value)
}

impl<T> Mutex<T> {
    fn at(hold: Arc<Hold>, value: Layout, index: usize) -> Self {
        Self {
            raw: hold.data.view(index * stride(value)),
            value: hold.data.part(value_offset(value, index), value.size()),
            hold,
            _value: PhantomData,
        }
    }

    /// Waits for the lock.
    #[inline]
    pub fn lock(&self) -> LockResult<'_, T> {
        self.lock_by(Deadline::NEVER)
    }

    /// As [`lock`](Self::lock), with a deadline. [`Deadline::NOW`] only tries.
    #[inline]
    pub fn lock_by(&self, deadline: impl Into<Deadline>) -> LockResult<'_, T> {
        let call = || format!("locking {}", self.hold.name());
        self.hold.member().lock(&self.raw, &mut deadline.into(), call).map_err(LockError::Failed)?;
        let guard = self.guard();
        if self.raw.is_broken() { Err(LockError::OwnerDied(guard)) } else { Ok(guard) }
    }

    /// Takes up a lock whose guard was [forgotten](std::mem::forget), for a holder that cannot keep a borrow.
    ///
    /// # Safety
    /// A guard of this handle has been forgotten, and has not been taken up since.
    #[inline]
    #[doc(hidden)]
    pub unsafe fn assume_locked(&self) -> Result<MutexGuard<'_, T>> {
        self.hold.member().origin.check().map(|()| self.guard())
    }

    /// Whether a locker has found a holder dead, and nobody has marked the value as repaired since.
    /// Without the lock, the answer may be out of date.
    #[doc(hidden)]
    pub fn owner_died(&self) -> Result<bool> {
        self.hold.member().origin.check().map(|()| self.raw.is_broken())
    }

    /// The value's address in this process, valid while the handle lives. Use it only with the lock.
    #[doc(hidden)]
    pub fn as_ptr(&self) -> *mut u8 {
        self.value.pointer(0, 0).as_ptr()
    }

    #[inline]
    fn guard(&self) -> MutexGuard<'_, T> {
        MutexGuard { mutex: self, was_panicking: thread::panicking() }
    }
}

impl<T> Mutexes<T> {
    /// The number of mutexes.
    pub fn len(&self) -> usize {
        self.hold.count
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// A handle on one of them.
    pub fn get(&self, index: usize) -> Option<Mutex<T>> {
        (index < self.len()).then(|| Mutex::at(self.hold.clone(), self.value, index))
    }
}

/// The lock of a [`Mutex`], and access to its value. Dropping it unlocks.
#[must_use = "dropping it unlocks at once"]
pub struct MutexGuard<'a, T> {
    pub(super) mutex: &'a Mutex<T>,
    was_panicking: bool,
}

impl<T> MutexGuard<'_, T> {
    /// Says that the value is whole again, so that later lockers are not told of the death.
    pub fn mark_repaired(&mut self) {
        if self.mutex.hold.member().origin.is_here() {
            self.mutex.raw.set_broken(false);
        }
    }
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the lock keeps others off the value, which is aligned. `T` is `Stored` or `Opaque`, so it is
        // valid whatever its bytes.
        unsafe { self.mutex.value.pointer(0, 0).cast().as_ref() }
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as above.
        unsafe { self.mutex.value.pointer(0, 0).cast().as_mut() }
    }
}

impl<T> Drop for MutexGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        let member = self.mutex.hold.member();
        // In a forked child, the lock is the parent's.
        if !member.origin.is_here() {
            return;
        }
        if thread::panicking() && !self.was_panicking {
            self.mutex.raw.set_broken(true);
            member.members.note_leftover();
        }
        member.unlock(&self.mutex.raw);
    }
}

impl<T> Drop for Mutex<T> {
    /// A guard may have been forgotten.
    fn drop(&mut self) {
        let member = self.hold.member();
        if self.raw.holder() == member.token {
            member.members.note_leftover();
        }
    }
}

impl<T> fmt::Debug for MutexGuard<'_, T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("MutexGuard").finish_non_exhaustive()
    }
}

impl<T> LockError<'_, T> {
    fn cause(&self) -> &Error {
        match self {
            Self::OwnerDied(_) => &Error::OwnerDied,
            Self::Failed(error) => error,
        }
    }
}

/// For an error of locking, which has a `cause`.
macro_rules! convert_lock_error {
    (<$parameter:ident> $error:ty) => {
        impl<$parameter> From<$error> for Error {
            fn from(error: $error) -> Self {
                error.cause().clone()
            }
        }

        impl<$parameter> std::fmt::Debug for $error {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Debug::fmt(self.cause(), formatter)
            }
        }

        impl<$parameter> std::fmt::Display for $error {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Display::fmt(self.cause(), formatter)
            }
        }

        /// It is no `std::error::Error` itself, so that `?` can box it without the guard's lifetime.
        impl<$parameter> From<$error> for Box<dyn std::error::Error> {
            fn from(error: $error) -> Self {
                Box::new(Error::from(error))
            }
        }

        impl<$parameter> From<$error> for Box<dyn std::error::Error + Send + Sync> {
            fn from(error: $error) -> Self {
                Box::new(Error::from(error))
            }
        }
    };
}
pub(super) use convert_lock_error;

convert_lock_error!(<T> LockError<'_, T>);

impl<T> Handle for Mutex<T> {
    type Value = T;
    const KIND: Kind = Kind::Mutex;

    fn data_len(value: Layout, count: usize) -> Option<usize> {
        (count == 1).then_some(stride(value))
    }

    fn wrap(hold: Hold, value: Layout) -> Self {
        Self::at(hold.into(), value, 0)
    }
}

impl<T> Handle for Mutexes<T> {
    type Value = T;
    const KIND: Kind = Kind::Mutexes;

    fn data_len(value: Layout, count: usize) -> Option<usize> {
        count.checked_mul(stride(value))
    }

    fn wrap(hold: Hold, value: Layout) -> Self {
        Self { hold: hold.into(), value, _values: PhantomData }
    }
}
