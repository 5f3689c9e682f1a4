//! One process's view of a channel, and the rules for which of its samples are still needed.

use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

use super::arena::{Arena, Extent};
use super::format::{Header, INDEX_MASK, Listening, MAX_MEMBERS, Place, Record, Signals};
use super::log::Log;
use super::record::Phase;
use super::settings::{Kind, Plan, Settings};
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

/// What is still needed of a record whose lender has let go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Nothing,
    /// A call has been served, and its client waits for the answers.
    RecordAlone,
    Everything,
}

/// How far the log has been read, as of some time.
#[derive(Clone, Copy, Default)]
pub struct Marks {
    pub floor: u64,
    /// The slowest receiver's next position.
    pub slowest: u64,
}

impl Home {
    /// Puts memory behind a part of the channel, so that a shortage is an error now.
    pub fn reserve(&self, offset: usize, len: usize) -> Result<()> {
        if self.hold.is_some() { Ok(()) } else { self.file.reserve_part(offset, len) }
    }
}

impl Board {
    pub fn new(home: Home, name: &str) -> Result<Self> {
        let whole = &home.whole;
        if !whole.contains(0, size_of::<Header>()) {
            return Err(Error::Damaged("a channel has no header"));
        }
        let header = whole.view::<Header>(0);
        let settings = Settings::read(&header, whole.len())?;
        let plan = Plan::new(&settings);
        let pools = [SAMPLES, settings.kind.pools() - 1].map(|pool| Pool {
            extents: whole.slice(plan.extents(pool), plan.records),
            records: whole.slice(plan.records(pool), plan.records),
            bytes: whole.part(plan.arena(pool), plan.arena_len()),
        });
        Ok(Self {
            header,
            places: whole.slice(Plan::PLACES, MAX_MEMBERS),
            slots: whole.slice(Plan::SLOTS, plan.records),
            pools,
            origin: Origin::here(),
            plan,
            settings,
            name: name.into(),
            own_places: Mutex::default(),
            _on_loan: whole.lend(),
            home,
        })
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

    /// The places of the living that listen at least that much.
    pub fn listeners(&self, least: Listening) -> impl Iterator<Item = &Place> {
        let listens = move |place: &&Place| {
            place.generation.load(Acquire) & 1 != 0 && place.listening.load(Acquire) >= least as u32
        };
        self.used_places().iter().filter(listens)
    }

    #[inline(always)]
    pub fn offset_of(&self, extent: &Extent) -> usize {
        (extent.start as usize) << self.plan.unit_bits
    }

    /// Looks how far the receivers are. In a topic, it takes what all have read out of the log, but for `history` samples.
    pub fn take_stock(&self, tail: u64, history: usize) -> Marks {
        let log = self.log();
        if self.settings.kind != Kind::Topic {
            let floor = log.floor();
            return Marks { floor, slowest: floor };
        }
        // Pairs with the one in `Subscription::start`. A subscriber that this misses finds at least this tail.
        fence(SeqCst);
        let slowest = self.listeners(Listening::Soon).map(|place| place.cursor.load(Acquire)).fold(tail, u64::min);
        let floor = log.raise_floor(slowest.min(tail.saturating_sub(history as u64)));
        Marks { floor, slowest: slowest.max(floor) }
    }

    /// A sample passes from the log to its receivers, so this looks in that order. `floor` may be an earlier value.
    #[inline(always)]
    pub fn need_for(&self, pool: usize, index: usize, floor: u64) -> Need {
        let (record, places) = (self.record(pool, index), &*self.places);
        let is_read = match self.settings.kind {
            _ if pool == ANSWERS => self.is_answer_needed(record),
            _ if self.log().has(index, floor) => true,
            Kind::Topic => record.has_reader(|| self.used_places()),
            Kind::WorkQueue => matches!(record.claim().phase(), Phase::Held | Phase::Dropped),
            Kind::Service if record.claim().is_held_by_living(places) => true,
            Kind::Service if record.is_awaited(places) => return Need::RecordAlone,
            Kind::Service => false,
        };
        if is_read { Need::Everything } else { Need::Nothing }
    }

    #[inline(always)]
    fn is_answer_needed(&self, answer: &Record) -> bool {
        let is_awaited = || {
            let call = self.record(SAMPLES, (answer.link.load(Relaxed) & INDEX_MASK) as usize);
            call.position.load(Acquire) == answer.position.load(Relaxed) && call.is_awaited(&self.places)
        };
        // The client may take it and end the call between the two looks at the claim.
        (answer.claim().phase() == Phase::Open && is_awaited()) || answer.claim().is_held_by_living(&self.places)
    }
}
