//! The shared structures of a job's segment. `geometry` says where each lies.
//!
//! All fields are atomics in the machine's byte order, and all start as zero. Parts that different
//! ranks write are 128 bytes apart, since x86 prefetches lines in pairs and some Arm cores have
//! lines of that size.

use crate::os::atomic::{AtomicU32, AtomicU64};
use crate::sync::event::{Bell, Event};

pub const MAGIC: u64 = u64::from_le_bytes(*b"pshm-job");
/// Raised with every change to the layout or to a protocol over it.
pub const VERSION: u64 = 7;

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
    /// No window or shared buffer has ever reached past this; see `plots`.
    pub next_extent: AtomicU64,
    /// How joining has ended; see `join`.
    pub start: AtomicU32,
    /// Always zero. Keepers sleep here, and the kernel wakes one at each death.
    pub bell: AtomicU32,
    /// Grows at least once after each death, leaving, revocation or abandoned collective.
    pub alarms: AtomicU64,
    /// The processors that any member may run on, a bit each.
    pub cpus: [AtomicU64; 16],
    /// Nonzero if `membarrier` cannot reach some member.
    pub needs_fences: AtomicU32,
    pub huge_pages: AtomicU64,
    /// The region that belongs to no rank.
    pub common: Extent,
    /// The creator's choice; see `geometry`.
    pub working_set: AtomicU64,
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
    /// The rank's threads sleep here. Its minor news is that a message of the rank's has been released.
    pub bell: Bell,
    /// Odd while others may leave out their fence, and else 0; see `fences`.
    pub unfenced_epoch: AtomicU32,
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
    pub plot: Plot,
}

/// A range of the file that is taken; see `plots`.
#[repr(C)]
#[derive(Default)]
pub struct Plot {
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
}

#[repr(C, align(128))]
#[derive(Default)]
pub struct ReceiverSide {
    /// The position up to which records have been released.
    pub released: AtomicU64,
    /// The records before that position.
    pub messages: AtomicU64,
}

/// How many long messages can be on offer from one rank to another.
pub const TRANSFERS: usize = 16;
/// How many blocks of pages the sender of a long message may be ahead of its receiver.
pub const BLOCKS_AHEAD: usize = 8;

/// A long message in progress; see `plain::transfer`.
#[repr(C, align(128))]
pub struct Transfer {
    /// Both ends change it.
    pub state: AtomicU64,
    pub chunks: TransferChunks,
}

/// What the sender has copied to its pages.
#[repr(C, align(128))]
pub struct TransferChunks {
    /// The attempt for which the rest holds.
    pub attempt: AtomicU32,
    pub bytes_written: AtomicU64,
    /// The first page of block `n` of the message is at `n % BLOCKS_AHEAD`.
    pub blocks: [AtomicU32; BLOCKS_AHEAD],
}

/// How many of the shared buffers that one rank has created can exist at a time.
pub const MAX_BUFFERS: usize = 256;

/// A shared buffer's owner and extent; see `buffers`.
#[repr(C, align(32))]
pub struct BufferEntry {
    pub holder: AtomicU64,
    pub plot: Plot,
    /// The size class of its last buffer, plus 1 if the one before had it too.
    pub history: AtomicU64,
}

/// How many collectives a rank may be ahead of the slowest.
pub const SLOTS: usize = 64;
/// Collective data that is too long for a slot passes through its sender's chunks.
pub const CHUNK_BYTES: usize = 32 << 10;

/// How many of the teams that one rank has created can exist at a time.
pub const MAX_TEAMS: usize = 1024;

/// What is known of a team without mapping it; see `roster`. A word for each rank of the job follows it.
#[repr(C, align(128))]
#[derive(Default)]
pub struct TeamEntry {
    pub state: AtomicU64,
    /// How those who are invited find it.
    pub key: AtomicU64,
    pub plot: Plot,
    /// Nonzero once a member has revoked the team, dropped it or given up a collective.
    pub is_troubled: AtomicU32,
    /// One more than the first rank to revoke it, or zero.
    pub revoker: AtomicU32,
    /// The id of the team that it has shrunk to, or zero.
    pub successor: AtomicU64,
}

/// What the ranks of one team share for their collectives.
#[repr(C, align(128))]
#[derive(Default)]
pub struct TeamHeader {
    /// How many ranks have asked for a wake-up, through `completed` or the team's `awaited` array.
    pub sleepers: AtomicU32,
    /// One more than a rank of the job that gave up half way, or zero.
    pub quitter: AtomicU32,
    /// How making the team has ended, or zero; see `team::shared`.
    pub verdict: AtomicU32,
    /// The last post of a collective.
    pub completed: Event,
}

/// A rank's announcement of one collective.
#[repr(C, align(128))]
#[derive(Default)]
pub struct Slot {
    /// Which collective of the team this is, from 1. Written last.
    pub number: AtomicU64,
    pub operation: AtomicU64,
    pub len: AtomicU64,
    /// A hash of the calls since the ranks last compared them.
    pub history: AtomicU64,
    /// The data if it fits, or else the count of the first chunk that holds it, and how many were written before the post.
    pub data: [AtomicU64; 12],
}

/// How far a rank has got as a reader of others' slots and chunks.
#[repr(C, align(128))]
#[derive(Default)]
pub struct ReadProgress {
    /// The last collective of which it will read no more.
    pub finished: AtomicU64,
    /// How far it has read in the next one: in chunks, or in a reduction's rounds.
    pub chunks: AtomicU64,
}

#[repr(C)]
#[derive(Default)]
pub struct Progress {
    pub read: ReadProgress,
    /// The chunks that it has ever written.
    pub written: AtomicU64,
    /// The chunks in which it has also put its part of a reduction's result.
    pub folded: AtomicU64,
    /// Whether it takes part in shrinking the team, and with which value; see `team::succession`.
    pub vote: AtomicU64,
    pub value: AtomicU64,
}
