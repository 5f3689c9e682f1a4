//! Safe access to bytes that other processes may be writing.
#![allow(unsafe_code)]

use std::fmt;

use super::{Atomic32, Atomic64};
use crate::os::fork::Origin;
use crate::os::memory::{Overlay, Region};
use crate::{Error, Result};

/// The bytes of a [`Window`](crate::Window), a [`Block`](crate::store::Block) or a store's object, which any
/// process may read or overwrite at any time.
///
/// So safe code copies in and out, or uses atomics. A copy that races with a write sees a mix of old and new bytes.
/// Offsets are in bytes, every range is checked, and no call waits. To copy other values, cast them:
///
/// ```
/// use pshm::bytemuck::{cast_slice, cast_slice_mut};
///
/// let endpoint = pshm::Endpoint::join()?;
/// let window = endpoint.create_window(16)?;
/// window.put(0, cast_slice(&[0.5_f64, 1.5]))?;
/// let mut second = [0.0_f64];
/// window.get(8, cast_slice_mut(&mut second))?;
/// assert_eq!(second, [1.5]);
/// # Ok::<(), pshm::Error>(())
/// ```
pub struct SharedBytes {
    pub(crate) region: Region,
    origin: Origin,
}

impl SharedBytes {
    pub(crate) fn new(region: Region, origin: Origin) -> Self {
        Self { region, origin }
    }

    /// Its size in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.region.len()
    }

    /// Whether its size is 0.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Copies `bytes` in at `offset`.
    #[inline]
    pub fn put(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.check(offset, bytes.len()).map(|()| self.region.write(offset, bytes))
    }

    /// Fills `bytes` from `offset`.
    #[inline]
    pub fn get(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        self.check(offset, bytes.len()).map(|()| self.region.read(offset, bytes))
    }

    /// The 32-bit word at `offset`, which must be a multiple of 4.
    #[inline]
    pub fn atomic32(&self, offset: usize) -> Result<Atomic32<'_>> {
        self.word(offset).map(Atomic32)
    }

    /// The 64-bit word at `offset`, which must be a multiple of 8.
    #[inline]
    pub fn atomic64(&self, offset: usize) -> Result<Atomic64<'_>> {
        self.word(offset).map(Atomic64)
    }

    /// Its address in this process, valid while the endpoint or the store's handle lives. It differs elsewhere.
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.region.pointer(0, 0).as_ptr()
    }

    /// Borrows a range without copying it.
    ///
    /// # Safety
    /// No thread of any process may write to the range while the slice lives.
    #[inline]
    pub unsafe fn slice(&self, offset: usize, len: usize) -> Result<&[u8]> {
        // SAFETY: the caller keeps writers away.
        self.check(offset, len).map(|()| unsafe { self.region.bytes(offset, len) })
    }

    #[inline]
    fn word<T: Overlay>(&self, offset: usize) -> Result<&T> {
        self.check(offset, size_of::<T>())?;
        self.region.aligned_word(offset)
    }

    #[inline]
    pub(crate) fn check(&self, offset: usize, len: usize) -> Result<()> {
        self.origin.check()?;
        Error::within(offset, len, self.len())
    }
}

impl fmt::Debug for SharedBytes {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("SharedBytes").field("len", &self.len()).finish_non_exhaustive()
    }
}
