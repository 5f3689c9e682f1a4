//! Unnamed blocks of bytes.
#![allow(unsafe_code)]

use std::ops::Deref;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::{Pod, Zeroable};

use super::buckets::Found;
use super::entries::NewEntry;
use super::format::{BLOCK_ALIGN, Entry, MAX_NAME};
use super::hold::Hold;
use super::journal::Directory;
use super::types::{Identity, Kind, Stored, Type};
use super::{Store, opaque_debug};
use crate::{Error, Result, SharedBytes};

/// Unnamed bytes in a store, from [`Store::allocate`] or [`Store::block`].
///
/// It dereferences to [`SharedBytes`] for puts, gets and atomics. Dropping it does not [free](Store::free) them.
pub struct Block {
    id: BlockId,
    bytes: SharedBytes,
    _hold: Hold,
}

opaque_debug!(Block);

/// An unnamed block's offset, with a number that is never used again. It is plain data, to be
/// stored or sent to other processes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct BlockId {
    offset: u64,
    serial: u64,
}

// SAFETY: two integers without padding.
unsafe impl Zeroable for BlockId {}
// SAFETY: as above.
unsafe impl Pod for BlockId {}

impl Stored for BlockId {
    const NAME: &str = "pshm::BlockId";
}

impl BlockId {
    /// Where its bytes lie in the store's file.
    pub fn offset(self) -> u64 {
        self.offset
    }
}

/// What a block takes besides its data, at an alignment of up to `BLOCK_ALIGN`: an entry, its key and "u8".
pub(super) const HEAD: usize = (size_of::<Entry>() + 9 + 2).next_multiple_of(BLOCK_ALIGN);

fn key(serial: u64) -> [u8; 9] {
    let mut key = [0; 9];
    key[1..].copy_from_slice(&serial.to_le_bytes());
    key
}

impl Store {
    /// Allocates `len` zeroed bytes, aligned to a power of two of up to 4,096. They stay until freed.
    pub fn allocate(&self, len: usize, align: usize) -> Result<Block> {
        if !align.is_power_of_two() {
            return Err(Error::setting("the alignment", align, "a power of two"));
        }
        let directory = self.inner.directory(self.deadline)?;
        let serial = directory.state.serial.fetch_add(1, Relaxed).wrapping_add(1);
        let identity = Identity { align, ..Type::of::<u8>().identity(Kind::Block) };
        let construction =
            self.begin(&directory, NewEntry { name: &key(serial), identity, count: len, data_len: len })?;
        drop(directory);
        let hold = construction.finish(|_| Ok::<_, Error>(()))?;
        Ok(Block::new(BlockId { offset: hold.entry().data.load(Relaxed), serial }, hold))
    }

    /// The block that an id names, unless it has been freed.
    pub fn block(&self, id: BlockId) -> Result<Block> {
        self.with_block(id, |directory, found| Hold::new(&self.inner, directory, found, 1))
            .map(|hold| Block::new(id, hold))
    }

    /// Makes the id stale. The memory is reused once every living process has dropped its handles.
    pub fn free(&self, id: BlockId) -> Result<()> {
        self.with_block(id, |directory, found| directory.destroy(found))
    }

    /// Every block that has not been freed, such as those whose ids were lost with a dead process.
    pub fn blocks(&self) -> Result<Vec<BlockId>> {
        let (directory, mut all) = (self.inner.directory(self.deadline)?, Vec::new());
        for found in directory.entries() {
            let found = found?;
            if let [0, serial @ ..] = found.name(&self.inner.whole, &mut [0; MAX_NAME])?
                && let Ok(serial) = serial.try_into()
                && found.is_ready()
            {
                all.push(BlockId { offset: found.entry.data.load(Relaxed), serial: u64::from_le_bytes(serial) });
            }
        }
        Ok(all)
    }

    fn with_block<T>(&self, id: BlockId, act: impl FnOnce(&Directory<'_>, &Found<'_>) -> Result<T>) -> Result<T> {
        let directory = self.inner.directory(self.deadline)?;
        let is_meant = |found: &Found<'_>| found.is_ready() && found.entry.data.load(Relaxed) == id.offset;
        let found = directory.look_up(&key(id.serial))?.filter(is_meant).ok_or(Error::Stale { offset: id.offset })?;
        act(&directory, &found)
    }
}

impl Block {
    fn new(id: BlockId, hold: Hold) -> Self {
        Self { id, bytes: hold.bytes(), _hold: hold }
    }

    /// What any process can open or free it by.
    pub fn id(&self) -> BlockId {
        self.id
    }
}

impl Deref for Block {
    type Target = SharedBytes;

    #[inline]
    fn deref(&self) -> &SharedBytes {
        &self.bytes
    }
}
