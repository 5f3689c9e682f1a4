//! Bytes in a store, and unnamed blocks of them.
#![allow(unsafe_code)]

use std::sync::atomic::Ordering::Relaxed;

use bytemuck::{Pod, Zeroable};

use super::entries::{Found, Request};
use super::format::MAX_NAME;
use super::hold::Hold;
use super::journal::Directory;
use super::types::{Identity, Kind, Stored, Type};
use super::{Store, opaque_debug};
use crate::os::memory::Overlay;
use crate::{Atomic32, Atomic64, Error, Result};

/// Bytes in a store, which any process may read or overwrite at any time.
///
/// So safe code copies in and out, or uses atomics. A copy that races with a write sees a mix.
pub struct Block(pub(super) Hold);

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

fn key(serial: u64) -> [u8; 9] {
    let mut key = [0; 9];
    key[1..].copy_from_slice(&serial.to_le_bytes());
    key
}

impl Store {
    /// Allocates `len` zeroed bytes, aligned to a power of two of up to 4,096. They stay until freed.
    pub fn allocate(&self, len: usize, align: usize) -> Result<(BlockId, Block)> {
        if !align.is_power_of_two() {
            return Err(Error::setting("the alignment", align, "a power of two"));
        }
        let directory = self.inner.directory(self.deadline)?;
        let serial = directory.state.serial.fetch_add(1, Relaxed).wrapping_add(1);
        let identity = Identity { align, ..Type::of::<u8>().identity(Kind::Block) };
        let construction =
            self.begin(&directory, Request { name: &key(serial), identity, count: len, data_len: len })?;
        drop(directory);
        let hold = construction.finish(|_| Ok::<_, Error>(()))?;
        Ok((BlockId { offset: hold.entry().data.load(Relaxed), serial }, Block(hold)))
    }

    /// The block that an id names, unless it has been freed.
    pub fn block(&self, id: BlockId) -> Result<Block> {
        self.with_block(id, |directory, found| Hold::new(&self.inner, directory, found, 1).map(Block))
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
            if let [0, serial @ ..] = directory.name(&found, &mut [0; MAX_NAME])?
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
    /// Its size in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.0.data.len()
    }

    /// Whether its size is 0.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Copies `bytes` in at `offset`.
    #[inline]
    pub fn put(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.check(offset, bytes.len()).map(|()| self.0.data.write(offset, bytes))
    }

    /// Fills `bytes` from `offset`.
    #[inline]
    pub fn get(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        self.check(offset, bytes.len()).map(|()| self.0.data.read(offset, bytes))
    }

    /// The 32-bit word at `offset`, which must be a multiple of 4.
    #[inline]
    pub fn atomic32(&self, offset: usize) -> Result<Atomic32<'_>> {
        self.word(offset).map(Atomic32)
    }

    /// The 64-bit word at `offset`, which must be a multiple of 8.
    #[inline]
    pub fn atomic64(&self, offset: usize) -> Result<Atomic64<'_>> {
        self.word(offset).map(Atomic64)
    }

    /// Its address in this process, valid while the handle lives.
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.0.data.pointer(0, 0).as_ptr()
    }

    #[inline]
    fn word<T: Overlay>(&self, offset: usize) -> Result<&T> {
        self.check(offset, size_of::<T>())?;
        self.0.data.aligned_word(offset)
    }

    #[inline]
    fn check(&self, offset: usize, len: usize) -> Result<()> {
        self.0.member().origin.check()?;
        if self.0.data.contains(offset, len) {
            Ok(())
        } else {
            Err(Error::OutsideBlock { offset, len, size: self.len() })
        }
    }
}
