//! Windows: memory that a rank opens to all its peers.

mod atomic;
mod atomic_code;
mod bytes;
mod strided;
mod table;
#[cfg(test)]
mod tests;
mod walk;

use std::fmt;
use std::ops::{Deref, Range};

pub use atomic::{Atomic32, Atomic64};
pub use bytes::SharedBytes;
pub use strided::{Dimension, MAX_DIMENSIONS};
pub use table::Windows;

use crate::os::mapping::OnLoan;
use crate::os::memory::{Region, Shared};
use crate::segment::Segment;
use crate::segment::extent::Pages;
use crate::segment::layout::Member;

/// A page-aligned region of one rank or of the job, which any rank may read or overwrite at any time.
///
/// It comes from [`create_window`](crate::Endpoint::create_window), [`window`](crate::Endpoint::window) or
/// [`common`](crate::Endpoint::common), and dereferences to [`SharedBytes`] for puts, gets and atomics.
pub struct Window {
    bytes: SharedBytes,
    pages: Pages,
    owners: Shared<[Member]>,
    _on_loan: OnLoan,
}

impl Window {
    fn new(segment: &Segment, owners: Range<usize>, (region, pages): (Region, Pages)) -> Self {
        let (_on_loan, bytes) = (region.lend(), SharedBytes::new(region, segment.origin));
        Self { bytes, pages, _on_loan, owners: segment.members.map(|all| &all[owners]) }
    }

    /// The kind of pages that it got.
    pub fn pages(&self) -> Pages {
        self.pages
    }

    /// Makes its owner's waits test their conditions again; for the common region, every rank's.
    ///
    /// Call it after the put or the atomic that they wait for. It makes a system call only for a
    /// rank that sleeps.
    #[inline]
    pub fn wake(&self) {
        self.owners.iter().for_each(|owner| owner.doorbell.wake());
    }
}

impl Deref for Window {
    type Target = SharedBytes;

    #[inline(always)]
    fn deref(&self) -> &SharedBytes {
        &self.bytes
    }
}

impl fmt::Debug for Window {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Window").field("len", &self.len()).field("pages", &self.pages).finish_non_exhaustive()
    }
}
