//! The shared structures of a job's segment. `geometry` says where each lies.
//!
//! All fields are atomics in the machine's byte order, and all start as zero. Parts that different
//! ranks write are 128 bytes apart, since x86 prefetches lines in pairs and some Arm cores have
//! lines of that size.

use crate::os::atomic::{AtomicU32, AtomicU64};

pub const MAGIC: u64 = u64::from_le_bytes(*b"pshm-job");
/// Raised with every change to the layout or to a protocol over it.
pub const VERSION: u64 = 4;

/// The most ranks that a job can have.
pub const MAX_RANKS: usize = 1024;
/// The largest payload of a Medium active message or a reserved buffer, in bytes.
pub const MAX_PAYLOAD: usize = 64 << 10;
/// The most arguments that an active message can carry.
pub const MAX_ARGS: usize = 16;

/// Each ordered pair of ranks has a ring for each kind of message.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs, reason = "only the command sees it")]
pub enum Kind {
    Plain,
    Request,
    Reply,
}

pub const KINDS: [Kind; 3] = [Kind::Plain, Kind::Request, Kind::Reply];

#[repr(C, align(128))]
#[derive(Default)]
pub struct Header {
    /// Written last and checked first. It and `version` keep their places in every version.
    pub magic: AtomicU64,
    pub version: AtomicU64,
    pub ranks: AtomicU64,
    pub page_size: AtomicU64,
    pub queue_depth: AtomicU64,
    pub queue_memory: AtomicU64,
    /// Where the next window or shared buffer goes in the file.
    pub next_extent: AtomicU64,
    /// How joining has ended; see `join`.
    pub start: AtomicU32,
    /// Always zero. Keepers sleep here, and the kernel wakes one at each death.
    pub bell: AtomicU32,
    /// Grows at least once after each death, leaving or abandoned collective.
    pub alarms: AtomicU64,
    /// The processors that any member may run on, a bit each.
    pub cpus: [AtomicU64; 16],
    /// Nonzero if `membarrier` cannot reach some member.
    pub needs_fences: AtomicU32,
    pub huge_pages: AtomicU64,
    /// The region that belongs to no rank.
    pub common: Extent,
}

/// One rank. Senders read the first line with every message, so it is rarely written.
#[repr(C, align(128))]
pub struct Member {
    /// Absent, the keeper's thread id, dead or left; see `life`.
    pub life: AtomicU32,
    /// How far the others have got in dealing with its departure; see `life`.
    pub farewell: AtomicU32,
    pub doorbell: Doorbell,
    /// For messages to people only: ids repeat, and differ between containers.
    pub pid: AtomicU32,
    /// How many of its entries for shared buffers have ever been used.
    pub buffers: AtomicU32,
    pub window: Extent,
    /// For people only: what each sleeping thread waits for, or 0; see `waits`.
    pub waits: [AtomicU64; 8],
}

/// How others get a rank's attention; see `doorbell`.
#[repr(C)]
pub struct Doorbell {
    pub sleep: AtomicU32,
    /// While others may leave out their fence, the odd number of that spell; else 0. See `net::fences`.
    pub relaxed: AtomicU32,
    /// Bit `i` is set while `watched[i]` may be nonzero.
    pub summary: AtomicU64,
    /// The rings that the rank polls. Word `3 * (sender / 64) + kind` has a bit for each sender.
    pub watched: [AtomicU64; KINDS.len() * MAX_RANKS / 64],
}

/// A range of the file beyond the fixed part. It exists once `offset` is nonzero.
#[repr(C)]
#[derive(Default)]
pub struct Extent {
    /// A multiple of the page size, plus a number for the kind of pages; see `extent`.
    pub offset: AtomicU64,
    pub len: AtomicU64,
}

/// The start of each ring; its records follow.
#[repr(C)]
#[derive(Default)]
pub struct RingControl {
    pub sender: SenderSide,
    pub receiver: ReceiverSide,
}

#[repr(C, align(128))]
#[derive(Default)]
pub struct SenderSide {
    pub messages: AtomicU64,
    /// Sends that found no room at first.
    pub pushed_back: AtomicU64,
    pub transfer: Transfer,
}

/// The most blocks of pages that a long message passes through.
pub const PIPELINE_BLOCKS: usize = 8;

/// The ring's one long message in progress; see `net::large`.
#[repr(C)]
#[derive(Default)]
pub struct Transfer {
    /// Both ends change it.
    pub state: AtomicU64,
    /// The state for which the rest holds.
    pub serving: AtomicU64,
    pub chunks_written: AtomicU64,
    pub block_count: AtomicU32,
    pub blocks: [AtomicU32; PIPELINE_BLOCKS],
}

#[repr(C, align(128))]
#[derive(Default)]
pub struct ReceiverSide {
    /// The position up to which records have been released.
    pub released: AtomicU64,
    /// The records before that position.
    pub messages: AtomicU64,
    pub chunks_read: AtomicU64,
}

/// How many of the shared buffers that one rank has created can exist at a time.
pub const MAX_BUFFERS: usize = 256;

/// A shared buffer's owner and extent; see `buffers`.
#[repr(C, align(32))]
pub struct BufferEntry {
    pub holder: AtomicU64,
    pub offset: AtomicU64,
    pub capacity: AtomicU64,
}

/// How many collectives a rank may be ahead of the slowest.
pub const SLOTS: usize = 64;
/// Collective data that is too long for a slot passes through this many chunks per rank.
pub const CHUNKS: usize = 32;
pub const CHUNK_BYTES: usize = 32 << 10;

/// What the ranks of one group share for their collectives.
#[repr(C, align(128))]
#[derive(Default)]
pub struct GroupHeader {
    /// How many ranks have a nonzero entry in the group's `awaited` array.
    pub sleepers: AtomicU32,
    /// One more than a rank that gave up half way, or zero.
    pub quitter: AtomicU32,
}

/// A rank's announcement of one collective.
#[repr(C, align(128))]
#[derive(Default)]
pub struct Slot {
    /// Which collective of the group this is, from 1. Written last.
    pub number: AtomicU64,
    pub operation: AtomicU64,
    pub len: AtomicU64,
    /// A hash of the calls since the ranks last compared them.
    pub history: AtomicU64,
    /// The data if it fits, or else the count of the first chunk that holds it.
    pub data: [AtomicU64; 12],
}

/// How far a rank has got as a reader of others' slots and chunks.
#[repr(C, align(128))]
#[derive(Default)]
pub struct ReadProgress {
    /// The last collective of which it will read no more.
    pub finished: AtomicU64,
    /// The chunks that it has read in the next one.
    pub chunks: AtomicU64,
}

#[repr(C)]
#[derive(Default)]
pub struct Progress {
    pub read: ReadProgress,
    /// The chunks that it has ever written.
    pub written: AtomicU64,
}
