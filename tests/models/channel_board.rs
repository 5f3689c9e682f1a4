//! Stands in for a channel's `Board` and `Kind`, on the heap. Each unit of an arena is a cell, so that a data race fails.
#![allow(unsafe_code)]

use loom::cell::UnsafeCell;

use crate::channel::arena::Arena;
use crate::channel::format::{Place, PoolState, Record};
use crate::channel::log::Log;
use crate::os::atomic::AtomicU64;
use crate::os::memory::Shared;
use crate::sync::event::Event;
use crate::zeroed;

pub const SAMPLES: usize = 0;
pub const ANSWERS: usize = 1;
pub const RECORDS: usize = 2;
pub const UNITS: u32 = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Topic,
    WorkQueue,
    Service,
}

pub struct Settings {
    pub kind: Kind,
    pub history: usize,
    pub retries: u32,
}

#[derive(Default)]
pub struct Header {
    pub given_up: AtomicU64,
    pub giving_up: AtomicU64,
    pub floor: AtomicU64,
    pub arrived: Event,
    pub room: Event,
}

#[derive(Default)]
struct Pool {
    state: PoolState,
    extents: [AtomicU64; RECORDS],
    records: [Record; RECORDS],
    units: [UnsafeCell<u64>; UNITS as usize],
}

pub struct Board {
    pub header: Header,
    pub places: Shared<[Place]>,
    pub settings: Settings,
    slots: [AtomicU64; RECORDS],
    pools: Shared<[Pool]>,
}

impl Board {
    pub fn new(settings: Settings, places: usize) -> Self {
        let pools = zeroed(if settings.kind == Kind::Service { 2 } else { 1 });
        Self { header: Header::default(), places: zeroed(places), settings, slots: Default::default(), pools }
    }

    pub fn log(&self) -> Log<'_> {
        Log { floor: &self.header.floor, slots: &self.slots, records: &self.pools[SAMPLES].records }
    }

    pub fn arena(&self, pool: usize) -> Arena<'_> {
        Arena { state: &self.pools[pool].state, extents: &self.pools[pool].extents, units: UNITS }
    }

    pub fn record(&self, pool: usize, index: usize) -> &Record {
        &self.pools[pool].records[index % RECORDS]
    }

    pub fn used_places(&self) -> &[Place] {
        &self.places
    }

    pub fn write(&self, pool: usize, unit: usize, value: u64) {
        // SAFETY: loom panics on a race, and there is only one real thread.
        self.pools[pool].units[unit].with_mut(|unit| unsafe { *unit = value });
    }

    pub fn read(&self, pool: usize, unit: usize) -> u64 {
        // SAFETY: as above.
        self.pools[pool].units[unit].with(|unit| unsafe { *unit })
    }
}
