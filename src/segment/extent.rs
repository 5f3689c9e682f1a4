//! Extents: ranges that are added beyond the fixed part, and mapped separately.
//!
//! One with explicit huge pages lies in the second file, and leaves a hole at the same offsets in the first.

use super::Segment;
use super::geometry::Span;
use super::layout::{Extent, Plot};
use crate::os::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::os::file::MemoryFile;
use crate::os::memory::Region;
use crate::os::{limits, transparent};
use crate::{Error, Result};

/// The kind of pages behind a [`Window`](crate::Window).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pages {
    /// Those of the machine's base size.
    Ordinary = 0,
    /// Transparent huge pages. The kernel fills in with ordinary ones when memory is fragmented.
    Transparent = 1,
    /// Huge pages from the pool that `vm.nr_hugepages` sets aside.
    Explicit = 2,
}

const PAGES: [Pages; 3] = [Pages::Ordinary, Pages::Transparent, Pages::Explicit];
/// The bits of `Extent::offset` that hold its `Pages`.
const PAGES_BITS: usize = 3;

/// When a window gets its memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Commit {
    Now,
    OnTouch,
}

impl Segment {
    pub fn map_extent(&self, offset: usize, len: usize) -> Result<Region> {
        self.check_extent(offset)?;
        Ok(self.file.map(offset, len.max(1))?.part(0, len))
    }

    /// Adds `len` bytes of the best pages that can be had, and announces them in `extent`.
    pub fn add_window(&self, extent: &Extent, len: usize, commit: Commit) -> Result<(Region, Pages)> {
        check_len(len)?;
        let (offset, region, pages) = match self.add_explicit(&extent.plot, len, commit) {
            Some((offset, region)) => (offset, region, Pages::Explicit),
            None => self.add_pageable(&extent.plot, len, commit)?,
        };
        extent.len.store(len as u64, Relaxed);
        extent.offset.store(offset as u64 | pages as u64, Release); // Pairs with `map_window`.
        Ok((region.part(0, len), pages))
    }

    /// Maps what `add_window` has announced, if it has.
    pub fn map_window(&self, extent: &Extent) -> Result<Option<(Region, Pages)>> {
        let word @ 1.. = extent.offset.load(Acquire) as usize else { return Ok(None) };
        let (offset, len) = (word & !PAGES_BITS, extent.len.load(Relaxed) as usize);
        let region = match (PAGES.get(word & PAGES_BITS), self.file.huge.as_deref()) {
            (Some(Pages::Explicit), Some(file)) => map_whole_pages(file, offset, len)?.part(0, len),
            (Some(Pages::Transparent), _) => self.map_extent(offset, len).inspect(transparent::ask_for)?,
            (Some(Pages::Ordinary), _) => self.map_extent(offset, len)?,
            _ => return Err(Error::Damaged("a window has pages of no known kind")),
        };
        Ok(Some((region, PAGES[word & PAGES_BITS])))
    }

    /// Mapping them takes them from their pool, so they cannot be committed on touch.
    fn add_explicit(&self, plot: &Plot, len: usize, commit: Commit) -> Option<(usize, Region)> {
        let file = self.file.huge.as_deref().filter(|_| commit == Commit::Now)?;
        let span = self.claim(plot, len, file.page_size().ok()?).ok()?;
        let region = file.allocate(span.offset, span.len).and_then(|()| file.map(span.offset, span.len));
        let give_back = |error: &Error| {
            tracing::debug!(%error, len, "no explicit huge pages");
            undo_claim(file, plot);
        };
        Some((span.offset, region.inspect_err(give_back).ok()?))
    }

    fn add_pageable(&self, plot: &Plot, len: usize, commit: Commit) -> Result<(usize, Region, Pages)> {
        let huge_size = self.geometry.shape.huge_pages.then(transparent::page_size).flatten();
        let page_size = huge_size.unwrap_or(self.geometry.shape.page_size);
        if commit == Commit::Now {
            limits::check_memory(len.next_multiple_of(page_size))?;
        }
        let Span { offset, len } = self.claim(plot, len, page_size)?;
        let fill = |region: Region| {
            self.file.grow(offset + len)?;
            if huge_size.is_some() {
                transparent::ask_for(&region);
                // `fallocate` knows nothing of that request, so it comes second, to report a shortage.
                (commit == Commit::Now).then(|| region.prefault());
            }
            if commit == Commit::Now {
                self.file.allocate(offset, len)?;
            }
            Ok((offset, region, huge_size.map_or(Pages::Ordinary, |_| Pages::Transparent)))
        };
        // A mapping is refused most often, so it comes before the file grows for good.
        self.file.map_ahead(offset, len).and_then(fill).inspect_err(|_| undo_claim(&self.file, plot))
    }
}

/// For pages that nobody has written. Where they cannot be given back, they are still zeros for the next claim.
pub(super) fn undo_claim(file: &MemoryFile, plot: &Plot) {
    let Span { offset, len } = plot.span();
    if len != 0 {
        file.discard(offset, len);
    }
    plot.give_up();
}

pub(super) fn check_len(len: usize) -> Result<()> {
    /// Half of the address space that Linux gives a process.
    const LARGEST: usize = 1 << 46;
    Error::at_most("the region's size", len, LARGEST)
}

/// A part of a huge page could not be unmapped.
fn map_whole_pages(file: &MemoryFile, offset: usize, len: usize) -> Result<Region> {
    file.map(offset, len.max(1).checked_next_multiple_of(file.page_size()?).unwrap_or(usize::MAX))
}
