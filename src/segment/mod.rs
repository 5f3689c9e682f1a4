//! A job's segment: its layout, how members get it, and who is alive.

pub mod buffers;
pub mod doorbell;
pub mod extent;
pub mod fences;
pub mod geometry;
pub mod join;
mod keeper;
pub mod layout;
pub mod life;
mod overlay;
mod plots;
pub mod roster;
pub mod seat;
pub mod teams;
pub mod waits;

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use extent::Commit;
use geometry::{Geometry, Shape, Span};
use layout::{Header, Member};

use crate::Result;
use crate::os::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::os::atomic::fence;
use crate::os::caches::Caches;
use crate::os::file::MemoryFile;
use crate::os::fork::Origin;
use crate::os::memory::{Overlay, Region, Shared};
use crate::os::mutex::Mutex;
use crate::os::{futex, limits};

/// How the label of a segment's file starts.
pub const LABEL_PREFIX: &[u8] = b"pshm:";

/// As much of a job's name as fits in the 249 bytes that the kernel allows a label.
pub fn label_of(name: &[u8]) -> &[u8] {
    &name[name.len().saturating_sub(240)..]
}

/// The mapped segment.
#[derive(Clone)]
pub struct Segment {
    pub geometry: Geometry,
    pub header: Shared<Header>,
    pub members: Shared<[Member]>,
    pub origin: Origin,
    pub file: Arc<MemoryFile>,
    whole: Region,
    own: Arc<Own>,
}

/// What a rank's threads and its keeper share outside the segment.
#[derive(Default)]
struct Own {
    /// The largest sum of all plots that this rank has seen.
    most_claimed: AtomicUsize,
    /// The largest sum of its own buffers in use. It is locked to create one, or to free spare ones.
    most_in_buffers: Mutex<usize>,
    /// Locked to take an entry for a new team.
    creating_team: Mutex<()>,
    /// The keeper's scans until it wakes the rank, or 0.
    scans_to_wake_up: AtomicU32,
}

impl Segment {
    pub fn create(name: &[u8], shape: Shape) -> Result<Self> {
        let working_set = geometry::working_set(Caches::here(), limits::free_memory().0, shape.ranks);
        let geometry = Geometry::new(shape, working_set);
        let label = |prefix: &[u8]| [prefix, label_of(name)].concat();
        let huge = shape.huge_pages.then(|| MemoryFile::create_huge(&label(b"pshmhuge:")).ok()).flatten();
        let file = MemoryFile::create(&label(LABEL_PREFIX), geometry.len(), huge)?;
        file.reserve(0, geometry.reserved_len())?;
        let segment = Self::map(file, geometry)?;
        segment.header.next_extent.store(segment.geometry.len() as u64, Relaxed);
        if shape.common_len != 0 {
            segment.add_window(&segment.header.common, shape.common_len, Commit::Now)?;
        }
        segment.header.working_set.store(working_set as u64, Relaxed);
        shape.publish(&segment.header);
        Ok(segment)
    }

    /// Maps a segment that another member made, if it has the expected shape.
    pub fn open(file: MemoryFile, shape: Shape) -> Result<Self> {
        let header = file.map(0, size_of::<Header>())?.view(0);
        shape.check(&header)?;
        Self::map(file, Geometry::new(shape, geometry::working_set_in(&header)?))
    }

    fn map(file: MemoryFile, geometry: Geometry) -> Result<Self> {
        let whole = file.map(0, geometry.len())?;
        whole.lend_only_a_view(geometry.messages_start(), file.descriptor());
        let members = whole.slice(geometry.members.offset, geometry.shape.ranks);
        Ok(Self {
            header: whole.view(0),
            members,
            origin: Origin::here(),
            file: Arc::new(file),
            whole,
            geometry,
            own: Arc::default(),
        })
    }

    /// Puts memory behind a span before its first use.
    pub fn reserve(&self, span: Span) -> Result<()> {
        self.file.reserve(span.offset, span.len)
    }

    pub fn region(&self, span: Span) -> Region {
        self.whole.part(span.offset, span.len)
    }

    pub fn array<T: Overlay>(&self, span: Span) -> Shared<[T]> {
        self.whole.slice(span.offset, span.len / size_of::<T>())
    }

    /// Over the processors that they may use, rounded up.
    pub fn ranks_per_cpu(&self) -> u32 {
        let cpus: u32 = self.header.cpus.iter().map(|word| word.load(Relaxed).count_ones()).sum();
        (self.members.len() as u32).div_ceil(cpus.max(1))
    }

    /// Nonzero once any rank has gone, revoked a team or given up a collective, and different after each further one.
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

    /// Has `rank`, which is this process's, woken in some milliseconds, or at worst in a second.
    pub fn wake_soon(&self, rank: usize) {
        if self.own.scans_to_wake_up.compare_exchange(0, 3, Relaxed, Relaxed).is_ok() {
            futex::wake_channel(&self.header.bell, rank);
        }
    }

    /// Tells everyone if `rank` has gone, unless that has been done.
    fn report(&self, rank: usize) {
        self.members[rank].report_once(|| {
            self.raise_alarm();
            self.settle_start();
        });
    }
}
