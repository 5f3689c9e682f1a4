//! The store's file. `docs/stores/format.md` describes it, and every later release opens it.
#![allow(unsafe_code)]

use crate::os::atomic::Ordering::Relaxed;
use crate::os::atomic::{AtomicU32, AtomicU64};
use crate::os::memory::overlay;
use crate::sync::event::Event;
use crate::sync::mutex::RawMutex;
use crate::{Error, Result};

pub const MAGIC: u64 = u64::from_le_bytes(*b"pshmstor");
pub const VERSION: u64 = 1;
/// The version of a store that has been grown.
pub const GROWN_VERSION: u64 = 2;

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
/// Those who only read share a lock on this one.
pub const READERS_BYTE: usize = MAX_MEMBERS + 2;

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
    /// The block of the [`SlabLists`], or 0. It belongs to the directory's holder, as do the next three.
    pub slab_lists: AtomicU64,
    /// In a grown store: the size that it was created with, which places the first buckets and the heap.
    pub first_size: AtomicU64,
    /// In a grown store: where its blocks end. That is short of its length until the last growth has been finished.
    pub blocks_end: AtomicU64,
    /// In a grown store: the newest [`Table`], or 0.
    pub last_table: AtomicU64,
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
    /// Not the member's: those who wait for an embedded lock sleep on one of these, by the lock's offset.
    pub parked: Event,
    /// For people only: the offset of the event or the lock for which its latest sleeper waits, or 0.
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

/// A block with the further buckets of a grown store, which follow.
#[repr(C)]
pub struct Table {
    pub block: BlockHeader,
    pub previous: AtomicU64,
    pub buckets: AtomicU64,
    _padding: [AtomicU64; 2],
}

/// The length and the alignment of a slab.
pub const SLAB_LEN: usize = 4096;
/// A slab's cells are multiples of this, up to `SLAB_CLASSES` times.
pub const CELL_UNIT: usize = 16;
pub const SLAB_CLASSES: usize = 32;
/// `Allocation::mark` is one of these, xor the block's offset. It tells the block from any other bytes.
pub const SLAB_MARK: u64 = u64::from_le_bytes(*b"\xa7pshslab");
pub const WHOLE_MARK: u64 = u64::from_le_bytes(*b"\xd3pshwhol");

/// A block that is one allocation, or the start of a slab of small ones.
#[repr(C)]
pub struct Allocation {
    pub block: BlockHeader,
    pub mark: AtomicU64,
    /// The rest is a slab's: the length of its cells in units, less one.
    pub class: AtomicU64,
    /// Among the slabs of its class that have a free cell.
    pub next: AtomicU64,
    pub previous: AtomicU64,
}

/// The cells follow.
#[repr(C)]
pub struct Slab {
    pub head: Allocation,
    /// A bit for each free cell.
    pub free: [AtomicU64; 4],
}

#[repr(C)]
pub struct SlabLists {
    pub block: BlockHeader,
    /// How many slabs there are, full ones too.
    pub slabs: AtomicU64,
    pub first: [AtomicU64; SLAB_CLASSES],
}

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

/// Then come a u32 for each place in the queue, and the [`Letter`]s. All of it belongs to the holder of `lock`.
#[repr(C)]
pub struct MessageQueueState {
    pub lock: RawMutex,
    /// The last serial number.
    pub sent: AtomicU64,
    _own_line: [AtomicU64; 5],
    pub len: AtomicU64,
    pub arrived: Event,
    pub taken: Event,
    _padding: [AtomicU64; 6],
}

/// A place in a message queue. The bytes follow.
#[repr(C)]
pub struct Letter {
    /// 0 while the place is free.
    pub serial: AtomicU64,
    pub priority: AtomicU32,
    pub len: AtomicU32,
}

// Each of these consists of atomics and padding.
overlay! {
    Header: 34304 { magic @ 0, version @ 8, size @ 16, temporary @ 24, deaths @ 32, bell @ 40, created @ 44, places_used @ 48, searched_at @ 56, slab_lists @ 64, first_size @ 72, blocks_end @ 80, last_table @ 88, directory @ 128, members @ 1536 }
    DirectoryState: 1408 { lock @ 0, journal_len @ 16, serial @ 24, destroyed @ 32, bins @ 40, journal @ 552 }
    Member: 32 { generation @ 0, life @ 8, pid @ 12, may_hold @ 16, parked @ 20, awaited @ 24 }
    BlockHeader: 32 { len @ 0, previous_len @ 8, next_free @ 16, previous_free @ 24 }
    Entry: 232 { next @ 32, hash @ 40, builder @ 48, kind @ 56, name_len @ 60, type_name_len @ 64, type_align @ 68, type_size @ 72, count @ 80, data @ 88, data_len @ 96, holders @ 104 }
    Table: 64 { previous @ 32, buckets @ 40 }
    Allocation: 64 { mark @ 32, class @ 40, next @ 48, previous @ 56 }
    Slab: 96 { free @ 64 }
    SlabLists: 296 { slabs @ 32, first @ 40 }
    RawMutex: 16 { unlocked @ 8 }
    CondvarState: 8 { notifications @ 0, notified @ 4 }
    BarrierState: 8208 { round @ 0, changed @ 8, parties @ 16 }
    QueueEnd: 128 { lock @ 0, count @ 64, moved @ 72 }
    MessageQueueState: 128 { lock @ 0, sent @ 16, len @ 64, arrived @ 72, taken @ 76 }
    Letter: 16 { serial @ 0, priority @ 8, len @ 12 }
}

/// Where the first buckets and the heap lie.
#[derive(Debug, Clone, Copy)]
pub struct Plan {
    pub size: usize,
    pub buckets: usize,
    pub heap_start: usize,
    pub len: usize,
    pub is_grown: bool,
}

impl Plan {
    pub const BUCKETS_START: usize = size_of::<Header>();

    pub fn new(size: usize) -> Result<Self> {
        Error::at_most("the store's size", size, MAX_SIZE)?;
        let buckets = buckets_for(size);
        let heap_start = Self::BUCKETS_START + buckets * size_of::<u64>();
        let len = heap_start + size.next_multiple_of(BLOCK_ALIGN) + HEAP_EXTRA;
        Ok(Self { size, buckets, heap_start, len, is_grown: false })
    }

    /// Nothing moves. The heap also gains room for each [`Table`] that growing step by step would have added.
    pub fn grown_to(self, size: usize) -> Result<Self> {
        let unmoved = Self::new(size)?;
        let tables = 2 * (unmoved.buckets.saturating_sub(self.buckets)) * size_of::<u64>();
        let heads = unmoved.buckets.ilog2().saturating_sub(self.buckets.ilog2()) as usize * size_of::<Table>();
        let len = self.heap_start + (unmoved.len - unmoved.heap_start) + tables + heads;
        Ok(Self { size, len, is_grown: true, ..self })
    }

    /// Of a header, only the first two words mean anything in other versions.
    pub fn check_version(header: &Header) -> Result<bool> {
        match header.version.load(Relaxed) {
            version @ (VERSION | GROWN_VERSION) => Ok(version == GROWN_VERSION),
            theirs => Err(Error::StoreVersion { ours: GROWN_VERSION, theirs }),
        }
    }

    pub fn read(header: &Header, file_len: usize) -> Result<Self> {
        let size = header.size.load(Relaxed) as usize;
        let plan = if Self::check_version(header)? {
            // A grower that was killed may have left the file too long.
            let first = Self::new(header.first_size.load(Relaxed) as usize).ok().filter(|first| first.size <= size);
            first.and_then(|first| first.grown_to(size).ok()).filter(|plan| plan.len <= file_len)
        } else {
            Self::new(size).ok().filter(|plan| plan.len == file_len)
        };
        plan.ok_or(Error::Damaged("the store's file has the wrong length"))
    }

    /// The offset and the number of buckets of each table, newest first. A name is in the one that was newest when it came.
    /// `read` gives a table's `previous` and `buckets`.
    pub fn tables(
        self,
        header: &Header,
        read: impl Fn(usize) -> Result<[u64; 2]>,
    ) -> impl Iterator<Item = Result<(usize, usize)>> {
        let mut next = Some(if self.is_grown { header.last_table.load(Relaxed) as usize } else { 0 });
        let mut fewer_than = usize::MAX;
        std::iter::from_fn(move || match next.take()? {
            0 => Some(Ok((Self::BUCKETS_START, self.buckets))),
            offset => Some(read(offset).and_then(|[previous, buckets]| {
                let (start, buckets) = (offset + size_of::<Table>(), buckets as usize);
                let fits = buckets <= self.len.saturating_sub(start) / size_of::<u64>();
                if !(fits && buckets.is_power_of_two() && buckets < fewer_than) {
                    return Err(Error::Damaged("a table of names makes no sense"));
                }
                (next, fewer_than) = (Some(previous as usize), buckets);
                Ok((start, buckets))
            })),
        })
    }
}

/// How many buckets suit a store of this size.
pub fn buckets_for(size: usize) -> usize {
    (size / 512).next_power_of_two().clamp(1 << 10, 1 << 22)
}

/// FNV-1a, folded so that the low bits depend on all.
pub fn hash(name: &[u8]) -> u64 {
    let hash = name
        .iter()
        .fold(0xcbf2_9ce4_8422_2325, |hash: u64, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
    hash ^ hash >> 32
}
