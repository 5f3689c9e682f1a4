//! Objects whose type is known only at run time, as in a binding for another language.
#![allow(unsafe_code)]

use super::hold::Hold;
use super::mutex::value_offset;
use super::naming::Handle;
use super::types::{Opaque, Type};
use super::{Array, Mutex, Mutexes, Object, Queue, RwLock, Store, rwlock};
use crate::{Deadline, Error, Result};

/// A store's constructors for values of one type. They make and find the same objects as the typed ones.
///
/// An initialiser is given zeroed bytes, aligned for the type. If it fails, nothing is constructed.
///
/// ```
/// # let folder = tempfile::tempdir().unwrap();
/// # let store = pshm::Store::create(folder.path().join("render"), 1 << 20)?;
/// use pshm::store::{Mutex, Opaque};
///
/// let typed = store.mutex("frames", || 0u64)?;
/// let words = store.of_type("u64", 8, 8)?;
/// let opaque: Mutex<Opaque> = words.wait_for_by("frames", pshm::Deadline::NOW)?;
/// assert_eq!(opaque.as_ptr(), typed.as_ptr());
/// # Ok::<(), pshm::Error>(())
/// ```
#[derive(Debug, Clone, Copy)]
pub struct OfType<'a> {
    pub(super) store: &'a Store,
    pub(super) of: Type<'a>,
}

impl Store {
    /// For objects whose type is known only at run time, by its [name](super::Stored::NAME), size and alignment.
    ///
    /// The name has up to 255 bytes. The alignment is a power of two of up to 4,096 that divides the size.
    #[doc(hidden)]
    pub fn of_type<'a>(&'a self, name: &'a str, size: usize, align: usize) -> Result<OfType<'a>> {
        Type::new(name, size, align).map(|of| OfType { store: self, of })
    }
}

#[allow(private_bounds, reason = "the handles are sealed")]
impl OfType<'_> {
    /// As [`Store::find_by`], for a handle of [`Opaque`] values.
    pub fn find_by<H: Handle<Value = Opaque>>(self, name: &str, deadline: impl Into<Deadline>) -> Result<Option<H>> {
        self.store.find_as(name, self.of, deadline.into())
    }

    /// As [`Store::wait_for_by`], for a handle of [`Opaque`] values.
    pub fn wait_for_by<H: Handle<Value = Opaque>>(self, name: &str, deadline: impl Into<Deadline>) -> Result<H> {
        self.store.by(deadline).wait_for_as(name, self.of)
    }

    /// As [`Store::object_by`].
    pub fn object_by<E: From<Error>>(
        self,
        name: &str,
        deadline: impl Into<Deadline>,
        initialise: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<Object<Opaque>, E> {
        self.store.by(deadline).construct_as(name, self.of, 1, |new| lend(new, 0, new.data.len(), initialise))
    }

    /// As [`Store::array_by`]. The initialiser is given all the values at once.
    pub fn array_by<E: From<Error>>(
        self,
        name: &str,
        len: usize,
        deadline: impl Into<Deadline>,
        initialise: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<Array<Opaque>, E> {
        self.store.by(deadline).construct_as(name, self.of, len, |new| lend(new, 0, new.data.len(), initialise))
    }

    /// As [`Store::mutex_by`].
    pub fn mutex_by<E: From<Error>>(
        self,
        name: &str,
        deadline: impl Into<Deadline>,
        initialise: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<Mutex<Opaque>, E> {
        self.store.by(deadline).construct_as(name, self.of, 1, |new| self.lend_guarded(new, 0, initialise))
    }

    /// As [`Store::mutexes_by`].
    pub fn mutexes_by<E: From<Error>>(
        self,
        name: &str,
        len: usize,
        deadline: impl Into<Deadline>,
        mut initialise: impl FnMut(usize, &mut [u8]) -> Result<(), E>,
    ) -> Result<Mutexes<Opaque>, E> {
        self.store.by(deadline).construct_as(name, self.of, len, |new| {
            (0..len).try_for_each(|index| {
                new.member().origin.check()?;
                self.lend_guarded(new, index, |value| initialise(index, value))
            })
        })
    }

    /// As [`Store::rwlock_by`].
    pub fn rwlock_by<E: From<Error>>(
        self,
        name: &str,
        deadline: impl Into<Deadline>,
        initialise: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<RwLock<Opaque>, E> {
        let (offset, len) = (rwlock::value_offset(self.of.layout), self.of.layout.size());
        self.store.by(deadline).construct_as(name, self.of, 1, |new| lend(new, offset, len, initialise))
    }

    /// As [`Store::queue_by`].
    pub fn queue_by(self, name: &str, capacity: usize, deadline: impl Into<Deadline>) -> Result<Queue<Opaque>> {
        self.store.by(deadline).construct_as(name, self.of, capacity, |_| Ok(()))
    }

    fn lend_guarded<R>(self, new: &Hold, index: usize, to: impl FnOnce(&mut [u8]) -> R) -> R {
        lend(new, value_offset(self.of.layout, index), self.of.layout.size(), to)
    }
}

/// Lends a part of an object that this thread is constructing.
fn lend<R>(new: &Hold, offset: usize, len: usize, to: impl FnOnce(&mut [u8]) -> R) -> R {
    // SAFETY: the range is checked, and nobody else gets a handle until the construction has finished.
    to(unsafe { std::slice::from_raw_parts_mut(new.data.pointer(offset, len).as_ptr(), len) })
}
