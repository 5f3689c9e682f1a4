//! A job's segment: its layout, how members get it, and who is alive.

pub mod buffers;
pub mod doorbell;
pub mod geometry;
pub mod join;
mod keeper;
pub mod layout;
pub mod life;
mod overlay;

use std::sync::Arc;

use geometry::{Geometry, Shape, Span};
use layout::{Header, Member};

use crate::os::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::os::atomic::fence;
use crate::os::file::MemoryFile;
use crate::os::fork::Origin;
use crate::os::limits;
use crate::os::memory::{Overlay, Region, Shared};
use crate::{Error, Result};

/// The mapped segment.
#[derive(Clone)]
pub struct Segment {
    pub geometry: Geometry,
    pub header: Shared<Header>,
    pub members: Shared<[Member]>,
    pub origin: Origin,
    pub file: Arc<MemoryFile>,
    whole: Region,
}

impl Segment {
    pub fn create(name: &[u8], shape: Shape) -> Result<Self> {
        /// The kernel allows a label of 249 bytes.
        const NAME_BYTES: usize = 240;
        let geometry = Geometry::new(shape);
        let label = [b"pshm:", &name[name.len().saturating_sub(NAME_BYTES)..]].concat();
        let file = MemoryFile::create(&label, geometry.len())?;
        file.reserve(0, geometry.reserved_len())?;
        let segment = Self::map(file, geometry)?;
        segment.header.next_extent.store(segment.geometry.len() as u64, Relaxed);
        shape.publish(&segment.header);
        Ok(segment)
    }

    /// Maps a segment that another member made, if it has the expected shape.
    pub fn open(file: MemoryFile, shape: Shape) -> Result<Self> {
        shape.check(&file.map(0, size_of::<Header>())?.view(0))?;
        Self::map(file, Geometry::new(shape))
    }

    fn map(file: MemoryFile, geometry: Geometry) -> Result<Self> {
        let whole = file.map(0, geometry.len())?;
        let members = whole.slice(geometry.members.offset, geometry.shape.ranks);
        Ok(Self { header: whole.view(0), members, origin: Origin::here(), file: Arc::new(file), whole, geometry })
    }

    /// Puts memory behind a span before its first use.
    pub fn reserve(&self, span: Span) -> Result<()> {
        self.file.reserve(span.offset, span.len)
    }

    /// Adds reserved pages for `len` bytes to the file, beyond the fixed part.
    pub fn add_extent(&self, len: usize) -> Result<Span> {
        /// Half of the address space that Linux gives a process.
        const LARGEST: usize = 1 << 46;
        Error::at_most("the region's size", len, LARGEST)?;
        let len = len.max(1).next_multiple_of(self.geometry.shape.page_size);
        // The limits come first, so that a refused extent does not push later ones past them.
        limits::check_memory(len)?;
        limits::check_file_size((self.header.next_extent.load(Relaxed) as usize).saturating_add(len))?;
        let offset = self.header.next_extent.fetch_add(len as u64, Relaxed) as usize;
        self.check_extent(offset)?;
        self.file.reserve(offset, len).inspect_err(|_| self.file.discard(offset, len))?;
        Ok(Span { offset, len })
    }

    pub fn map_extent(&self, offset: usize, len: usize) -> Result<Region> {
        self.check_extent(offset)?;
        Ok(self.file.map(offset, len.max(1))?.part(0, len))
    }

    fn check_extent(&self, offset: usize) -> Result<()> {
        if offset < self.geometry.len() { Err(Error::Damaged("a region overlaps the queues")) } else { Ok(()) }
    }

    pub fn region(&self, span: Span) -> Region {
        self.whole.part(span.offset, span.len)
    }

    pub fn array<T: Overlay>(&self, span: Span) -> Shared<[T]> {
        self.whole.slice(span.offset, span.len / size_of::<T>())
    }

    /// Nonzero once any rank has gone or given up a collective, and different after each further one.
    #[inline(always)]
    pub fn alarms(&self) -> u64 {
        self.header.alarms.load(Acquire)
    }

    /// Makes every waiting rank check whether its wait can still end.
    pub fn raise_alarm(&self) {
        self.header.alarms.fetch_add(1, Release);
        fence(SeqCst);
        self.members.iter().filter(|member| member.is_alive()).for_each(|member| member.doorbell.wake_after_fence());
    }

    /// Tells everyone if `rank` has gone, unless that has been done.
    fn report(&self, rank: usize) {
        self.members[rank].report_once(|| {
            self.raise_alarm();
            self.settle_start();
        });
    }
}
