//! Windows: memory that a rank opens to all its peers.
#![allow(unsafe_code)]

mod atomic;
mod table;

use std::fmt;
use std::ops::Range;

pub use atomic::{Atomic32, Atomic64};
pub use table::Windows;

use crate::os::fork::Origin;
use crate::os::memory::{Overlay, Region, Shared};
use crate::segment::Segment;
use crate::segment::extent::Pages;
use crate::segment::layout::Member;
use crate::{Error, Result};

/// A page-aligned region of one rank or of the job, which any rank may read or overwrite at any time.
///
/// So safe code copies in and out, or uses atomics.
/// A copy that races with a write sees a mix of old and new bytes.
pub struct Window {
    pub(crate) region: Region,
    origin: Origin,
    pages: Pages,
    owners: Shared<[Member]>,
}

impl Window {
    fn new(segment: &Segment, owners: Range<usize>, (region, pages): (Region, Pages)) -> Self {
        Self { region, origin: segment.origin, pages, owners: segment.members.map(|all| &all[owners]) }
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

    /// The kind of pages that it got.
    pub fn pages(&self) -> Pages {
        self.pages
    }

    /// Copies `bytes` into the window at `offset`.
    #[inline]
    pub fn put(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.check(offset, bytes.len()).map(|()| self.region.write(offset, bytes))
    }

    /// Fills `bytes` from the window at `offset`.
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

    /// Makes its owner's waits test their conditions again; for the common region, every rank's.
    ///
    /// Call it after the put or the atomic that they wait for. It makes a system call only for a
    /// rank that sleeps.
    #[inline]
    pub fn wake(&self) {
        self.owners.iter().for_each(|owner| owner.doorbell.wake());
    }

    /// Its address in this process, valid while the endpoint lives. Other processes have others.
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.region.pointer(0, 0).as_ptr()
    }

    /// Borrows a range without copying it.
    ///
    /// # Safety
    /// No thread of any rank may write to the range while the slice lives.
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
        if self.region.contains(offset, len) {
            Ok(())
        } else {
            Err(Error::OutsideWindow { offset, len, size: self.len() })
        }
    }
}

impl fmt::Debug for Window {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Window").field("len", &self.len()).field("pages", &self.pages).finish_non_exhaustive()
    }
}
