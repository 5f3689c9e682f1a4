//! The store's file, version 1. `docs/store-format.md` describes it, and every later release opens it.
#![allow(unsafe_code)]

use crate::os::atomic::Ordering::Relaxed;
use crate::os::atomic::{AtomicU32, AtomicU64};
use crate::os::memory::overlay;
use crate::sync::event::Event;
use crate::sync::mutex::RawMutex;
use crate::{Error, Result};

pub const MAGIC: u64 = u64::from_le_bytes(*b"pshmstor");
pub const VERSION: u64 = 1;

/// How many times a store can be open at once.
pub const MAX_MEMBERS: usize = 1024;
/// The longest name of an object or of a type, in bytes.
pub const MAX_NAME: usize = 255;
/// The largest alignment of an object.
pub const MAX_ALIGN: usize = 4096;
const MAX_SIZE: usize = 1 << 46;
/// Added to the heap, so that the entries of the first several hundred names take none of the size.
const HEAP_EXTRA: usize = 256 << 10;

/// Member `i` locks byte `i` of the file. Every member shares a lock on this one.
pub const USERS_BYTE: usize = MAX_MEMBERS;
/// Whoever removes the file's name locks this one.
pub const UNLINK_BYTE: usize = MAX_MEMBERS + 1;

pub const JOURNAL_ENTRIES: usize = 48;

#[repr(C, align(128))]
pub struct Header {
    pub magic: AtomicU64,
    pub version: AtomicU64,
    /// The usable bytes, from which the whole layout follows.
    pub size: AtomicU64,
    /// For a store that goes with its last user: its file's inode, which tells it from a copy. Else 0.
    pub temporary: AtomicU64,
    /// Grows at least once after each token has ended, unless its member left nothing behind; and after each construction
    /// that was given up.
    pub deaths: AtomicU64,
    /// Always zero. Keepers sleep here.
    pub bell: AtomicU32,
    /// An object has been created, or given up on.
    pub created: Event,
    /// One more than the highest place ever taken.
    pub places_used: AtomicU64,
    /// What `deaths` was before the last search for unfinished entries. Earlier releases leave it as it is.
    pub searched_at: AtomicU64,
    pub directory: DirectoryState,
    pub members: [Member; MAX_MEMBERS],
}

/// Everything here, and the buckets, block headers and entries, belongs to the holder of `lock`.
#[repr(C, align(128))]
pub struct DirectoryState {
    pub lock: RawMutex,
    /// How many of `journal`'s entries a repair must undo.
    pub journal_len: AtomicU64,
    /// The last number given to an unnamed block.
    pub serial: AtomicU64,
    /// The first entry that has been destroyed and not yet freed.
    pub destroyed: AtomicU64,
    /// The first free block of each power of two.
    pub bins: [AtomicU64; 64],
    /// An offset in the file, and the word that was there.
    pub journal: [[AtomicU64; 2]; JOURNAL_ENTRIES],
}

#[repr(C, align(32))]
pub struct Member {
    /// Odd while the place is taken. It moves by random steps, so that no token comes again, even in a torn copy.
    pub generation: AtomicU64,
    /// The keeper's thread id, or the kernel's mark of death.
    pub life: AtomicU32,
    /// For people only.
    pub pid: AtomicU32,
    /// Nonzero while entries may name this place as a holder.
    pub may_hold: AtomicU32,
    /// For people only: the offset of the event on which its latest sleeper sleeps, or 0.
    pub awaited: AtomicU64,
}

/// Blocks start at multiples of this.
pub const BLOCK_ALIGN: usize = 64;
/// In `BlockHeader::len`.
pub const FREE: u64 = 1;

#[repr(C)]
pub struct BlockHeader {
    pub len: AtomicU64,
    /// That of the block before, or 0.
    pub previous_len: AtomicU64,
    pub next_free: AtomicU64,
    pub previous_free: AtomicU64,
}

/// A block in use. The name and the type's name follow, and then, aligned, the data.
#[repr(C)]
pub struct Entry {
    pub block: BlockHeader,
    /// In its bucket, or among the destroyed.
    pub next: AtomicU64,
    pub hash: AtomicU64,
    /// The token of the member that is constructing it, or `READY`.
    pub builder: AtomicU64,
    pub kind: AtomicU32,
    pub name_len: AtomicU32,
    pub type_name_len: AtomicU32,
    pub type_align: AtomicU32,
    pub type_size: AtomicU64,
    /// Elements, mutexes, parties or places in a queue.
    pub count: AtomicU64,
    /// The data's offset in the file, and its length.
    pub data: AtomicU64,
    pub data_len: AtomicU64,
    /// A bit for each member that has a handle. Members clear their own without the lock.
    pub holders: [AtomicU64; MAX_MEMBERS / 64],
}

pub const READY: u64 = u64::MAX;

#[repr(C)]
pub struct CondvarState {
    pub notifications: AtomicU32,
    pub notified: Event,
}

#[repr(C)]
pub struct BarrierState {
    /// `| resets: 16 | completed rounds: 24 | arrivals: 24 |`
    pub round: AtomicU64,
    pub changed: Event,
    /// The tokens of the members that take part, by place.
    pub parties: [AtomicU64; MAX_MEMBERS],
}

/// In `BarrierState::round`.
pub const ARRIVALS: u64 = (1 << 24) - 1;

/// A queue is one of these for its senders, one for its receivers, and then the values.
#[repr(C)]
pub struct QueueEnd {
    pub lock: RawMutex,
    _own_line: [AtomicU64; 6],
    /// The values that have passed this end.
    pub count: AtomicU64,
    pub moved: Event,
    _padding: [AtomicU64; 6],
}

// Each of these consists of atomics and padding.
overlay! {
    Header: 34304 { magic @ 0, version @ 8, size @ 16, temporary @ 24, deaths @ 32, bell @ 40, created @ 44, places_used @ 48, searched_at @ 56, directory @ 128, members @ 1536 }
    DirectoryState: 1408 { lock @ 0, journal_len @ 16, serial @ 24, destroyed @ 32, bins @ 40, journal @ 552 }
    Member: 32 { generation @ 0, life @ 8, pid @ 12, may_hold @ 16, awaited @ 24 }
    BlockHeader: 32 { len @ 0, previous_len @ 8, next_free @ 16, previous_free @ 24 }
    Entry: 232 { next @ 32, hash @ 40, builder @ 48, kind @ 56, name_len @ 60, type_name_len @ 64, type_align @ 68, type_size @ 72, count @ 80, data @ 88, data_len @ 96, holders @ 104 }
    RawMutex: 16 { unlocked @ 8 }
    CondvarState: 8 { notifications @ 0, notified @ 4 }
    BarrierState: 8208 { round @ 0, changed @ 8, parties @ 16 }
    QueueEnd: 128 { lock @ 0, count @ 64, moved @ 72 }
}

/// Where the buckets and the heap lie.
#[derive(Debug, Clone, Copy)]
pub struct Plan {
    pub size: usize,
    pub buckets: usize,
    pub heap_start: usize,
    pub len: usize,
}

impl Plan {
    pub const BUCKETS_START: usize = size_of::<Header>();

    pub fn new(size: usize) -> Result<Self> {
        Error::at_most("the store's size", size, MAX_SIZE)?;
        let buckets = (size / 512).next_power_of_two().clamp(1 << 10, 1 << 22);
        let heap_start = Self::BUCKETS_START + buckets * size_of::<u64>();
        Ok(Self { size, buckets, heap_start, len: heap_start + size.next_multiple_of(BLOCK_ALIGN) + HEAP_EXTRA })
    }

    /// Checks a header, of which only the first two words mean anything in other versions.
    pub fn read(header: &Header, file_len: usize) -> Result<Self> {
        match header.version.load(Relaxed) {
            VERSION => {}
            theirs => return Err(Error::StoreVersion { ours: VERSION, theirs }),
        }
        let plan = Self::new(header.size.load(Relaxed) as usize).ok().filter(|plan| plan.len == file_len);
        plan.ok_or(Error::Damaged("the store's file has the wrong length"))
    }
}

/// FNV-1a, folded so that the low bits depend on all.
pub fn hash(name: &[u8]) -> u64 {
    let hash = name
        .iter()
        .fold(0xcbf2_9ce4_8422_2325, |hash: u64, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
    hash ^ hash >> 32
}
