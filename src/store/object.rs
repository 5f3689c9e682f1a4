//! Named values and arrays, without a lock.

use std::alloc::Layout;
use std::marker::PhantomData;

use super::hold::Hold;
use super::naming::Handle;
use super::types::{Kind, Stored};
use super::{Store, opaque_debug};
use crate::{Error, Result, SharedBytes};

/// A value in a store. A read that races with a write sees a mix of both; a [`Mutex`](super::Mutex) does not.
pub struct Object<T>(pub(super) Array<T>);

/// A fixed number of values in a store. A read that races with a write sees a mix of both.
pub struct Array<T> {
    bytes: SharedBytes,
    pub(super) hold: Hold,
    _values: PhantomData<T>,
}

opaque_debug!(Object<T>);
opaque_debug!(Array<T>);

impl Store {
    /// Finds a value, or constructs it with `initial`.
    ///
    /// Of many that try at once, one runs its closure and the others wait. If it dies or panics, another
    /// takes over. The closure may use the store, but not this name. The other constructors do the same.
    pub fn object<T: Stored>(&self, name: &str, initial: impl FnOnce() -> T) -> Result<Object<T>> {
        self.construct(name, 1, |hold| hold.write_initial(0, bytemuck::bytes_of(&initial())))
    }

    /// Finds an array of this length, or constructs it with `initial(index)`.
    pub fn array<T: Stored>(&self, name: &str, len: usize, mut initial: impl FnMut(usize) -> T) -> Result<Array<T>> {
        let fill = |hold: &Hold| {
            (0..len).for_each(|index| hold.write_initial(index * size_of::<T>(), bytemuck::bytes_of(&initial(index))))
        };
        self.construct(name, len, fill)
    }
}

impl<T: Stored> Object<T> {
    /// Copies the value out.
    pub fn get(&self) -> Result<T> {
        self.0.get(0)
    }

    /// Overwrites the value.
    pub fn set(&self, value: T) -> Result<()> {
        self.0.set(0, value)
    }
}

impl<T> Object<T> {
    /// Its bytes, for atomics or a pointer.
    pub fn bytes(&self) -> &SharedBytes {
        self.0.bytes()
    }
}

impl<T> Array<T> {
    /// The number of values.
    pub fn len(&self) -> usize {
        self.hold.count
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Its bytes, for atomics or a pointer.
    pub fn bytes(&self) -> &SharedBytes {
        &self.bytes
    }
}

impl<T: Stored> Array<T> {
    /// Copies one value out.
    pub fn get(&self, index: usize) -> Result<T> {
        let mut value = [T::zeroed()];
        self.read(index, &mut value).map(|()| value[0])
    }

    /// Overwrites one value.
    pub fn set(&self, index: usize, value: T) -> Result<()> {
        self.write(index, &[value])
    }

    /// Fills `values` from index `start` on.
    pub fn read(&self, start: usize, values: &mut [T]) -> Result<()> {
        self.bytes.get(self.offset(start, values.len())?, bytemuck::try_cast_slice_mut(values).unwrap_or_default())
    }

    /// Overwrites the values from index `start` on.
    pub fn write(&self, start: usize, values: &[T]) -> Result<()> {
        self.bytes.put(self.offset(start, values.len())?, bytemuck::try_cast_slice(values).unwrap_or_default())
    }

    fn offset(&self, start: usize, len: usize) -> Result<usize> {
        Error::at_most("the end of the range", start.saturating_add(len), self.len()).map(|()| start * size_of::<T>())
    }
}

impl<T> Handle for Object<T> {
    type Value = T;
    const KIND: Kind = Kind::Object;

    fn data_len(value: Layout, count: usize) -> Option<usize> {
        (count == 1).then_some(value.size())
    }

    fn wrap(hold: Hold, value: Layout) -> Self {
        Self(Array::wrap(hold, value))
    }
}

impl<T> Handle for Array<T> {
    type Value = T;
    const KIND: Kind = Kind::Array;

    fn data_len(value: Layout, count: usize) -> Option<usize> {
        count.checked_mul(value.size())
    }

    fn wrap(hold: Hold, _: Layout) -> Self {
        Self { bytes: hold.bytes(), hold, _values: PhantomData }
    }
}
