//! One process's view of a channel.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Acquire;
use std::time::Instant;

use super::arena::{Arena, Extent};
use super::format::{Header, MAX_MEMBERS, Place, Record, Signals};
use super::gpu::GpuPool;
use super::log::Log;
use super::settings::{HEADER_ROOM, Plan, Settings};
use crate::os::fork::Origin;
use crate::os::mapping::OnLoan;
use crate::os::memory::{Region, Shared};
use crate::os::mutex::Mutex;
use crate::os::named::NamedFile;
use crate::store::Hold;
use crate::{Error, Result};

/// The pool of samples or calls, and that of answers.
pub const SAMPLES: usize = 0;
pub const ANSWERS: usize = 1;

pub struct Board {
    pub header: Shared<Header>,
    pub places: Shared<[Place]>,
    slots: Shared<[AtomicU64]>,
    /// Without a second pool, both are the first.
    pub pools: [Pool; 2],
    pub origin: Origin,
    pub plan: Plan,
    pub settings: Settings,
    pub name: Box<str>,
    pub home: Home,
    /// The places of this process. Their locks are all on one open file, which cannot see them.
    pub own_places: Mutex<Vec<usize>>,
    pub gpu: Option<GpuPool>,
    /// For each place: a dead `gpu_writer`, and when this process first saw it so.
    pub dead_writers: Mutex<BTreeMap<usize, (u64, Instant)>>,
    _on_loan: OnLoan,
}

/// Where a channel lies. The member in place `i` locks byte `offset + i`.
pub struct Home {
    pub file: NamedFile,
    pub offset: usize,
    pub whole: Region,
    /// In a store, whose memory is all reserved, and stays so.
    pub hold: Option<Hold>,
}

pub struct Pool {
    extents: Shared<[AtomicU64]>,
    pub records: Shared<[Record]>,
    pub bytes: Region,
}

impl Home {
    /// Puts memory behind a part of the channel, so that a shortage is an error now.
    pub fn reserve(&self, offset: usize, len: usize) -> Result<()> {
        if self.hold.is_some() { Ok(()) } else { self.file.reserve_part(offset, len) }
    }
}

pub fn read_settings(whole: &Region) -> Result<Settings> {
    if !whole.contains(0, size_of::<Header>()) {
        return Err(Error::Damaged("a channel has no header"));
    }
    Settings::read(&whole.view(0), whole.len())
}

impl Board {
    /// `settings` were read from its memory.
    pub fn new(home: Home, settings: Settings, gpu: Option<GpuPool>, name: &str) -> Self {
        let (whole, plan) = (&home.whole, Plan::new(&settings));
        let pools = [SAMPLES, settings.kind.pools() - 1].map(|pool| Pool {
            extents: whole.slice(plan.extents(pool), plan.records),
            records: whole.slice(plan.records(pool), plan.records),
            bytes: whole.part(plan.arena(pool), plan.host_arena_len),
        });
        Self {
            header: whole.view(0),
            places: whole.slice(Plan::PLACES, MAX_MEMBERS),
            slots: whole.slice(Plan::SLOTS, plan.records),
            pools,
            origin: Origin::here(),
            plan,
            settings,
            name: name.into(),
            own_places: Mutex::default(),
            gpu,
            dead_writers: Mutex::default(),
            _on_loan: whole.lend(),
            home,
        }
    }

    #[inline(always)]
    pub fn signals(&self) -> &Signals {
        &self.header.signals
    }

    #[inline(always)]
    pub fn log(&self) -> Log<'_> {
        Log { floor: &self.header.floor.0, slots: &self.slots, records: &self.pools[SAMPLES].records }
    }

    #[inline(always)]
    pub fn arena(&self, pool: usize) -> Arena<'_> {
        Arena { state: &self.header.pools[pool], extents: &self.pools[pool].extents, units: self.plan.units }
    }

    /// Any index will do.
    #[inline(always)]
    pub fn record(&self, pool: usize, index: usize) -> &Record {
        &self.pools[pool].records[index & (self.plan.records - 1)]
    }

    #[inline(always)]
    pub fn used_places(&self) -> &[Place] {
        &self.places[..(self.signals().places_used.load(Acquire) as usize).min(MAX_MEMBERS)]
    }

    /// Where a record's bytes start, for a prefetch.
    #[inline(always)]
    pub fn address_of(&self, pool: usize, index: usize) -> usize {
        self.pools[pool].bytes.pointer(0, 0).addr().get().wrapping_add(self.place_on_host(pool, index).0)
    }

    /// The offset and the room of a record's bytes, or of its header if those are on a GPU.
    #[inline(always)]
    pub fn place_on_host(&self, pool: usize, index: usize) -> (usize, usize) {
        if self.plan.is_on_gpu {
            return (index * HEADER_ROOM, HEADER_ROOM);
        }
        let extent = self.arena(pool).extent(index);
        (self.offset_of(&extent), extent.len() << self.plan.unit_bits)
    }

    #[inline(always)]
    pub fn offset_of(&self, extent: &Extent) -> usize {
        (extent.start as usize) << self.plan.unit_bits
    }
}
