//! A channel's shared structures. One in a store lies in its file, so `docs/stores/format.md` describes them too.
#![allow(unsafe_code)]

use crate::os::atomic::{AtomicU32, AtomicU64};
use crate::os::memory::overlay;
use crate::sync::event::{Bell, Event};

pub const MAGIC: u64 = u64::from_le_bytes(*b"pshmchan");
pub const VERSION: u64 = 1;

/// How many members a channel can have at once.
pub const MAX_MEMBERS: usize = 512;
/// A GPU would go on using a page that had been given back. So those who pin share a lock on this byte, which trimming needs.
pub const PIN_BYTE: usize = MAX_MEMBERS;
/// A record's index has at most this many bits.
pub const INDEX_BITS: u32 = 22;
pub const INDEX_MASK: u64 = (1 << INDEX_BITS) - 1;

#[repr(C, align(128))]
#[derive(Default)]
pub struct Header {
    pub magic: AtomicU64,
    pub version: AtomicU64,
    /// In the order of `Settings::words`.
    pub settings: [AtomicU64; 8],
    /// When some member last looked for the dead, and for idle memory. Nanoseconds on its monotonic clock.
    pub swept_at: AtomicU64,
    pub trimmed_at: AtomicU64,
    /// The log's tail as of the last sweep.
    pub announced: AtomicU64,
    /// The samples of a work queue that have run out of retries.
    pub given_up: AtomicU64,
    /// The latest of them: `| its count: 14 | its position: 28 | its record: 22 |`.
    pub giving_up: AtomicU64,
    pub signals: Signals,
    pub floor: Floor,
    /// For samples or calls, and for answers.
    pub pools: [PoolState; 2],
    pub types: [TypeRecord; 2],
    /// The name of the samples' GPU, padded with NUL. It is empty for the host.
    pub gpu: [AtomicU64; 8],
}

/// Words that every sample's sender or receiver reads, and that seldom change.
#[repr(C, align(128))]
#[derive(Default)]
pub struct Signals {
    /// A sample has been published, or a receiver has died with one.
    pub arrived: Event,
    /// A sample has been taken or released, or a member has come or gone.
    pub room: Event,
    /// Grows after each death, and after a receiver's panic.
    pub deaths: AtomicU64,
    /// One more than the highest place ever taken.
    pub places_used: AtomicU64,
    /// Counts each publisher, producer and client before its first loan.
    pub senders_joined: AtomicU64,
}

/// The first position that is still in the log. It only grows.
#[repr(C, align(128))]
#[derive(Default)]
pub struct Floor(pub AtomicU64);

#[repr(C, align(128))]
#[derive(Default)]
pub struct PoolState {
    /// `| placements: 32 | top: 32 |`. No extent reaches past the top.
    pub layout: AtomicU64,
    /// The bytes of the arena, from its start, that have memory behind them.
    pub backed: AtomicU64,
    pub records_used: AtomicU64,
    /// No byte of the arena past this one has ever had memory behind it.
    pub reached: AtomicU64,
    /// The start and the end of a free place, each as `| placements: 32 | unit: 32 |`. It holds while `layout` has that count.
    pub gap: [AtomicU64; 2],
}

#[repr(C)]
#[derive(Default)]
pub struct TypeRecord {
    pub size: AtomicU64,
    pub align: AtomicU64,
    pub is_slice: AtomicU64,
    pub name_len: AtomicU64,
    pub name: [AtomicU64; 32],
}

/// A member's own words. Those that it writes for each sample have the first line to themselves.
#[repr(C, align(128))]
#[derive(Default)]
pub struct Place {
    /// A subscriber's next position.
    pub cursor: AtomicU64,
    /// The samples that a subscriber has lost.
    pub lost: AtomicU64,
    /// The charges of the answers that a client has taken.
    pub taken: AtomicU64,
    /// What it last had to wait for, as a `Want`, or 0.
    pub awaits: AtomicU32,
    /// For the locks between its threads.
    pub bell: Bell,
    _own_line: [AtomicU64; 4],
    /// Odd while the place is taken.
    pub generation: AtomicU32,
    /// The last even generation of which all have been told.
    pub mourned: AtomicU32,
    /// A `Role`.
    pub role: AtomicU32,
    /// A `Listening`.
    pub listening: AtomicU32,
    /// Nonzero while records may name this place as a holder.
    pub may_hold: AtomicU32,
    pub pid: AtomicU32,
    /// One of a client's calls has an answer, or has ended.
    pub answered: Event,
    /// `| the client's token: 28 | the charges of the answers to it: 36 |`
    pub charged: AtomicU64,
    /// An earlier value of `taken`, which spares servers a look at its line.
    pub taken_as_seen: AtomicU64,
    /// The token of a member whose kernels may be writing samples, even after its death; or 0. The place is not free meanwhile.
    pub gpu_writer: AtomicU64,
    /// In which such a member has its `pid`.
    pub pid_namespace: AtomicU64,
}

/// Describes one sample after another, and is never anything else. So a late look at it is harmless.
#[repr(C, align(128))]
#[derive(Default)]
pub struct Record {
    /// `| turn: 36 | token: 28 |`. The token is that of whoever is filling or changing it, or 0. Each taking is a new turn.
    pub lender: AtomicU64,
    /// Where in the log it is, or is about to be. An answer has its call's.
    pub position: AtomicU64,
    pub len: AtomicU64,
    /// A `Claim`, except in a topic.
    pub claim: AtomicU64,
    /// A call's `Answers`. In an answer, `| the part before: 22 | the call: 22 |`.
    pub link: AtomicU64,
    /// The token of a call's client.
    pub caller: AtomicU64,
    /// In a topic, a bit for each place that is reading it.
    pub holders: [AtomicU64; MAX_MEMBERS / 64],
    /// In a channel on a GPU, its length there. `len` is then its header's.
    pub gpu_len: AtomicU64,
}

// Each of these consists of atomics and padding.
overlay! {
    Header: 1280 { magic @ 0, version @ 8, settings @ 16, swept_at @ 80, trimmed_at @ 88, announced @ 96, given_up @ 104, giving_up @ 112, signals @ 128, floor @ 256, pools @ 384, types @ 640, gpu @ 1216 }
    Signals: 128 { arrived @ 0, room @ 4, deaths @ 8, places_used @ 16, senders_joined @ 24 }
    PoolState: 128 { layout @ 0, backed @ 8, records_used @ 16, reached @ 24, gap @ 32 }
    TypeRecord: 288 { size @ 0, align @ 8, is_slice @ 16, name_len @ 24, name @ 32 }
    Place: 128 { cursor @ 0, lost @ 8, taken @ 16, awaits @ 24, bell @ 28, generation @ 64, mourned @ 68, role @ 72, listening @ 76, may_hold @ 80, pid @ 84, answered @ 88, charged @ 96, taken_as_seen @ 104, gpu_writer @ 112, pid_namespace @ 120 }
    Record: 128 { lender @ 0, position @ 8, len @ 16, claim @ 24, link @ 32, caller @ 40, holders @ 48, gpu_len @ 112 }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Publisher = 1,
    Subscriber = 2,
    Producer = 3,
    Worker = 4,
    Client = 5,
    Server = 6,
}

/// How far a member counts as a receiver.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Listening {
    No = 0,
    /// Its cursor keeps samples in the log, but it has not chosen its first.
    Soon = 1,
    Yes = 2,
}

/// What a member waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Want {
    Sample = 1,
    /// For the slowest receiver to take a sample.
    Room = 2,
    Memory = 3,
    Receivers = 4,
    Answer = 5,
    /// For a client to take its answers.
    Client = 6,
}
