//! A partition's shared state: a table of requests. `docs/stores/format.md` describes it.
//!
//! The queues are not stored, but follow from the requests. Each step of the rules changes one word of
//! one request, so a process that dies half way leaves a state from which the rules just carry on.
#![allow(unsafe_code)]

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use crate::os::memory::overlay;
use crate::sync::event::Event;
use crate::sync::mutex::RawMutex;

pub const MAX_GPUS: usize = 64;
pub const MAX_TOKENS: usize = 256;
pub const MAX_REQUESTS: usize = 1024;

/// A bit for each of a partition's GPUs.
pub type GpuSet = u64;

/// The order of a waiting request that lets a gathering one ahead of it go first. Those of release 0.1.0 have 0.
pub const GIVES_WAY: u64 = 1;

/// Up to 64 bytes, padded with NUL.
pub type Text = [AtomicU64; 8];

#[repr(C)]
pub struct Table {
    pub lock: RawMutex,
    /// A request that waited has been granted something.
    pub granted: Event,
    /// No request beyond this many is in use.
    pub used: AtomicU32,
    /// Gives requests their order.
    pub clock: AtomicU64,
    /// The store's count of deaths when the requests of the dead were last removed.
    pub reaped_at: AtomicU64,
    /// A bit for each GPU token whose holder died, until the next is told.
    pub orphaned: [AtomicU64; MAX_TOKENS / 64],
    /// As `settings::Settings` packs them.
    pub settings: [AtomicU32; 13],
    /// Grows with each change that matters to a gathering request.
    pub changes: AtomicU32,
    pub gpu_names: [Text; MAX_GPUS],
    pub requests: [RequestSlot; MAX_REQUESTS],
}

/// Room for one request for a GPU token or a lease.
#[repr(C)]
pub struct RequestSlot {
    /// `| order: 48 | state: 8 | GPU token or GPU: 8 |`, written last.
    place: AtomicU64,
    /// The member token of the store member that made the request. Its GPU token is in `place`.
    pub owner: AtomicU64,
    /// Larger is more urgent.
    pub urgency: AtomicU64,
    pub arrival: AtomicU64,
    /// Its claim on engine locks; see `engines`.
    pub claim: AtomicU64,
    /// Its expected holding time in microseconds, without and with a move.
    pub estimates: [AtomicU32; 2],
    /// One more than the GPU that its task used last, or 0. In a request with a `stamp`, its user instead.
    pub last_gpu: AtomicU32,
    pub pid: AtomicU32,
    /// Nonzero if the last holder of its GPU token died.
    pub inherited: AtomicU64,
    pub label: Text,
}

// Each of these consists of atomics.
overlay! {
    Table: 135296 { lock @ 0, granted @ 16, used @ 20, clock @ 24, reaped_at @ 32, orphaned @ 40, settings @ 72, changes @ 124, gpu_names @ 128, requests @ 4224 }
    RequestSlot: 128 { place @ 0, owner @ 8, urgency @ 16, arrival @ 24, claim @ 32, estimates @ 40, last_gpu @ 48, pid @ 52, inherited @ 56, label @ 64 }
}

/// Where a request stands. `Queued` and `Holding` give a GPU token's index, and `Leasing` a GPU's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RequestPlace {
    Free,
    /// In the priority queue.
    Waiting,
    /// In a GPU token's FIFO, behind its holder.
    Queued(usize),
    Holding(usize),
    Leasing(usize),
    /// In the priority queue, for this many GPUs. Release 0.1.0 takes it for a lease of no GPU, and so leaves it alone.
    Gathering(usize),
}

impl Table {
    #[inline]
    pub fn in_use(&self) -> &[RequestSlot] {
        &self.requests[..MAX_REQUESTS.min(self.used.load(Relaxed) as usize)]
    }

    #[inline]
    pub fn tick(&self) -> u64 {
        let now = self.clock.load(Relaxed).wrapping_add(1);
        self.clock.store(now, Relaxed);
        now
    }

    /// A free slot, to be filled and then placed.
    #[inline]
    pub fn vacancy(&self) -> Option<&RequestSlot> {
        let used = self.in_use();
        used.iter()
            .find(|request| request.place() == RequestPlace::Free)
            .or_else(|| self.requests.get(used.len()).inspect(|_| self.used.store(used.len() as u32 + 1, Relaxed)))
    }

    #[inline]
    pub fn vacate(&self, request: &RequestSlot) {
        request.move_to(RequestPlace::Free, 0);
        let used =
            self.in_use().iter().rposition(|request| request.place() != RequestPlace::Free).map_or(0, |last| last + 1);
        self.used.store(used as u32, Release);
    }
}

impl RequestSlot {
    /// Its owner reads it without the lock.
    #[inline]
    pub fn place(&self) -> RequestPlace {
        let word = self.place.load(Acquire);
        let index = usize::from(word as u8);
        match (word >> 8) as u8 {
            1 => RequestPlace::Waiting,
            2 => RequestPlace::Queued(index),
            3 => RequestPlace::Holding(index),
            4 if index > MAX_GPUS => RequestPlace::Gathering(index - MAX_GPUS),
            4 => RequestPlace::Leasing(index),
            _ => RequestPlace::Free,
        }
    }

    /// When it came to its FIFO. Elsewhere it is 0, `GIVES_WAY` or a `stamp`.
    #[inline]
    pub fn order(&self) -> u64 {
        self.place.load(Relaxed) >> 16
    }

    pub fn gives_way(&self) -> bool {
        self.order() >= GIVES_WAY
    }

    /// When it came to its place, if it keeps that.
    #[inline]
    pub fn stamp(&self) -> Option<u64> {
        Some(self.order()).filter(|&order| order > GIVES_WAY && !matches!(self.place(), RequestPlace::Queued(_)))
    }

    /// Gives it a stamp, unless it has one or is in a FIFO. The caller has the lock, or owns it and it holds a token.
    pub fn restamp(&self) {
        if self.stamp().is_none() && !matches!(self.place(), RequestPlace::Queued(_)) {
            self.move_to(self.place(), stamp());
        }
    }

    #[inline]
    pub fn move_to(&self, place: RequestPlace, order: u64) {
        let (state, index) = match place {
            RequestPlace::Free => (0, 0),
            RequestPlace::Waiting => (1, 0),
            RequestPlace::Queued(gpu_token) => (2, gpu_token),
            RequestPlace::Holding(gpu_token) => (3, gpu_token),
            RequestPlace::Leasing(gpu) => (4, gpu),
            RequestPlace::Gathering(count) => (4, MAX_GPUS + count),
        };
        self.place.store(order << 16 | state << 8 | index as u64, Release);
    }

    /// The most urgent has the least rank, and ties go by arrival.
    pub fn rank(&self) -> (u64, u64) {
        (!self.urgency.load(Relaxed), self.arrival.load(Relaxed))
    }
}

/// The milliseconds on the monotonic clock, for people.
pub fn stamp() -> u64 {
    (crate::os::monotonic_nanos(std::time::Instant::now()) / 1_000_000).max(GIVES_WAY + 1)
}

/// Keeps whole characters.
pub fn pack_text(text: &str) -> [u64; 8] {
    let mut words = [0; 8];
    let len = (0..=text.len().min(size_of::<Text>())).rfind(|&len| text.is_char_boundary(len)).unwrap_or(0);
    bytemuck::bytes_of_mut(&mut words)[..len].copy_from_slice(&text.as_bytes()[..len]);
    words
}

#[inline]
pub fn write_text(place: &Text, words: &[u64; 8]) {
    place.iter().zip(words).for_each(|(place, &word)| place.store(word, Relaxed));
}

pub fn read_text(place: &Text) -> String {
    let words = place.each_ref().map(|word| word.load(Relaxed));
    String::from_utf8_lossy(bytemuck::bytes_of(&words)).trim_end_matches('\0').to_owned()
}

pub fn urgency_of(level: i32) -> u64 {
    level.abs_diff(i32::MIN).into()
}

/// `None` for a deadline.
pub fn level_of(urgency: u64) -> Option<i32> {
    u32::try_from(urgency).ok().map(|above_least| i32::MIN.wrapping_add_unsigned(above_least))
}
