//! The store's calls for programs that keep pointers in place of handles, as C++ containers do.
#![allow(unsafe_code)]

use super::addresses::{look_up, store_at};
use super::buckets::Found;
use super::journal::Directory;
use super::naming::check_name;
use super::{Array, Kind, Object, OfType, Opaque, Store};
use crate::{Deadline, Result};

/// Allocates bytes that have no entry and are not zeroed, in the store that `near` lies in.
///
/// # Safety
/// That store stays open during the call.
#[inline]
pub unsafe fn allocate_near(near: *const u8, len: usize, align: usize, deadline: Deadline) -> Result<*mut u8> {
    // SAFETY: the caller's promise.
    let store = unsafe { store_at(near.addr()) }?;
    store.lend_all();
    let offset = store.directory(deadline)?.allocate_bytes(len, align)?;
    Ok(store.whole.pointer(offset, 0).as_ptr())
}

/// Frees what [`allocate_near`] gave to any process, and refuses any other pointer that it can tell from those.
///
/// # Safety
/// As there, and nobody uses the bytes any more.
#[inline]
pub unsafe fn deallocate_near(near: *const u8, bytes: *const u8, deadline: Deadline) -> Result<()> {
    // SAFETY: the caller's promise.
    let store = unsafe { store_at(near.addr()) }?;
    store.directory(deadline)?.free_bytes_at(store.whole.offset_of(bytes))
}

#[doc(hidden)]
impl Store {
    /// The store that an address lies in. A forked child gets an opening of its own.
    pub fn around(address: *const u8) -> Result<Self> {
        look_up(address.addr()).map(Self::new)
    }

    /// All of its mapping, which forked children keep from now on.
    pub fn mapping(&self) -> Result<(*mut u8, usize)> {
        self.inner.member.origin.check()?;
        self.inner.lend_all();
        Ok((self.inner.whole.pointer(0, 0).as_ptr(), self.inner.whole.len()))
    }
}

/// To these calls an object is an array of one.
impl OfType<'_> {
    /// The object or the array of this name.
    pub fn values_by(self, name: &str, deadline: Deadline) -> Result<Option<Array<Opaque>>> {
        let (name, directory) = (check_name(name)?, self.store.inner.directory(deadline)?);
        self.hold_values(&directory, directory.look_up(name)?)
    }

    /// The object or the array that starts at this address.
    pub fn values_at_by(self, data: *const u8, deadline: Deadline) -> Result<Option<Array<Opaque>>> {
        let (store, directory) = (&self.store.inner, self.store.inner.directory(deadline)?);
        self.hold_values(&directory, directory.entry_with_data(store.whole.offset_of(data))?)
    }

    fn hold_values(self, directory: &Directory<'_>, found: Option<Found<'_>>) -> Result<Option<Array<Opaque>>> {
        let hold = |found: Found<'_>| match found.kind() {
            Kind::Array => self.store.hold_as(directory, &found, self.of, None),
            _ => self.store.hold_as(directory, &found, self.of, None).map(|Object(array)| array),
        };
        found.filter(Found::is_ready).map(hold).transpose()
    }
}

#[doc(hidden)]
impl<T> Array<T> {
    /// Removes its name, unless that has been done. Of many that try, one gets true.
    pub fn destroy_by(&self, deadline: Deadline) -> Result<bool> {
        let directory = self.hold.store.directory(deadline)?;
        let found = directory.entry_with_data(self.hold.file().1)?;
        found.map_or(Ok(false), |found| directory.destroy(&found).map(|()| true))
    }
}
