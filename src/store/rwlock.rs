//! A value behind a named reader-writer lock.
#![allow(unsafe_code)]

use std::alloc::Layout;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use super::embedded::guard::{GuardError, GuardResult};
use super::embedded::{self, Guard};
use super::hold::Hold;
use super::naming::Handle;
use super::types::{Kind, Stored};
use super::{Store, opaque_debug};
use crate::{Deadline, Result};

/// A value in a store that one writer or any number of readers have at a time, by the rules of [`embedded::RwLock`].
pub struct RwLock<T> {
    hold: Hold,
    value_offset: usize,
    _value: PhantomData<T>,
}

opaque_debug!(RwLock<T>);

/// A reader's share of a [`RwLock`], and access to its value. Dropping it unlocks.
#[must_use = "dropping it unlocks at once"]
pub struct ReadGuard<'a, T> {
    _share: embedded::ReadGuard<'a>,
    of: &'a RwLock<T>,
}

/// The writer's lock of a [`RwLock`], and access to its value. Dropping it unlocks.
#[must_use = "dropping it unlocks at once"]
pub struct WriteGuard<'a, T> {
    lock: Guard<'a, embedded::RwLock>,
    of: &'a RwLock<T>,
}

impl Store {
    /// Finds a reader-writer lock, or constructs it around `initial()`.
    pub fn rwlock<T: Stored>(&self, name: &str, initial: impl FnOnce() -> T) -> Result<RwLock<T>> {
        let offset = value_offset(Layout::new::<T>());
        self.construct(name, 1, |hold| hold.write_initial(offset, bytemuck::bytes_of(&initial())))
    }
}

pub(super) fn value_offset(value: Layout) -> usize {
    size_of::<embedded::RwLock>().next_multiple_of(value.align())
}

impl<T> RwLock<T> {
    /// Waits until no writer has the lock or waits for it, and takes a share.
    #[inline]
    pub fn read(&self) -> GuardResult<ReadGuard<'_, T>> {
        self.read_by(Deadline::NEVER)
    }

    /// As [`read`](Self::read), with a deadline. [`Deadline::NOW`] only tries.
    #[inline]
    pub fn read_by(&self, deadline: impl Into<Deadline>) -> GuardResult<ReadGuard<'_, T>> {
        GuardError::wrap(self.lock().read_by(deadline), |_share| ReadGuard { _share, of: self })
    }

    /// Waits until nobody else has the lock, and takes it.
    #[inline]
    pub fn write(&self) -> GuardResult<WriteGuard<'_, T>> {
        self.write_by(Deadline::NEVER)
    }

    /// As [`write`](Self::write), with a deadline. [`Deadline::NOW`] only tries.
    #[inline]
    pub fn write_by(&self, deadline: impl Into<Deadline>) -> GuardResult<WriteGuard<'_, T>> {
        GuardError::wrap(self.lock().write_by(deadline), |lock| WriteGuard { lock, of: self })
    }

    /// The addresses of the lock and of the value, valid while the handle lives.
    #[doc(hidden)]
    pub fn as_ptrs(&self) -> (*const embedded::RwLock, *mut u8) {
        (self.lock(), self.value().as_ptr().cast())
    }

    #[inline]
    fn lock(&self) -> &embedded::RwLock {
        self.hold.data.atomic(0)
    }

    #[inline]
    fn value(&self) -> NonNull<T> {
        self.hold.data.pointer(self.value_offset, 0).cast()
    }
}

impl<T> WriteGuard<'_, T> {
    /// Says that the value is whole again, so that later readers and writers are not told of the death.
    pub fn mark_repaired(&mut self) {
        self.lock.mark_repaired();
    }
}

impl<T> Deref for ReadGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the share keeps writers off the value, which is aligned, and valid whatever its bytes. Safe code
        // cannot reach the lock's own bytes.
        unsafe { self.of.value().as_ref() }
    }
}

impl<T> Deref for WriteGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: as for a reader, and the lock keeps readers off too.
        unsafe { self.of.value().as_ref() }
    }
}

impl<T> DerefMut for WriteGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as above.
        unsafe { self.of.value().as_mut() }
    }
}

impl<T> fmt::Debug for ReadGuard<'_, T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("ReadGuard").finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for WriteGuard<'_, T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("WriteGuard").finish_non_exhaustive()
    }
}

impl<T> Handle for RwLock<T> {
    type Value = T;
    const KIND: Kind = Kind::RwLock;

    fn data_len(value: Layout, count: usize) -> Option<usize> {
        (count == 1).then_some(value_offset(value) + value.size())
    }

    fn wrap(hold: Hold, value: Layout) -> Self {
        Self { hold, value_offset: value_offset(value), _value: PhantomData }
    }
}
