//! The store's allocator: free lists by powers of two, and neighbours merged on freeing.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::format::{BLOCK_ALIGN, BlockHeader, FREE};
use super::journal::Directory;
use crate::{Error, Result};

/// A smaller rest is not worth splitting off.
const LEAST_BLOCK: u64 = 256;

impl<'a> Directory<'a> {
    /// Makes the whole heap one free block.
    pub fn format_heap(&self) -> Result<()> {
        let plan = self.store.plan;
        self.add_free(plan.heap_start as u64, (plan.len - plan.heap_start) as u64)?;
        self.commit();
        Ok(())
    }

    /// A block of at least `len` bytes, its header included. The caller commits.
    pub fn allocate(&self, len: usize) -> Result<Option<u64>> {
        /// Blocks in the length's own bin may be too short, so only a few are tried at first.
        const TRIES: usize = 8;
        let len = len.next_multiple_of(BLOCK_ALIGN) as u64;
        let (own, bins) = (len.ilog2() as usize, &self.state.bins);
        let larger = bins[own + 1..].iter().map(|bin| (bin, 1));
        for (bin, tries) in [(&bins[own], TRIES)].into_iter().chain(larger).chain([(&bins[own], usize::MAX)]) {
            for found in self.walk::<BlockHeader>(bin, |block| &block.next_free).take(tries) {
                let (_, offset, _) = found?;
                let (found_len, is_free) = self.extent(offset)?;
                if is_free && found_len >= len {
                    return self.cut(offset, found_len, len).map(|()| Some(offset));
                }
            }
        }
        Ok(None)
    }

    fn cut(&self, offset: u64, found_len: u64, len: u64) -> Result<()> {
        self.remove_free(offset, found_len)?;
        if found_len - len < LEAST_BLOCK {
            return self.set_len(offset, found_len, 0);
        }
        self.set_len(offset, len, 0)?;
        self.add_free(offset + len, found_len - len)
    }

    /// The caller commits.
    pub fn free(&self, mut offset: u64) -> Result<()> {
        let (mut len, false) = self.extent(offset)? else { return Err(Error::Damaged("a block was freed twice")) };
        if offset + len < self.store.plan.len as u64
            && let (next_len, true) = self.extent(offset + len)?
        {
            self.remove_free(offset + len, next_len)?;
            len += next_len;
        }
        let previous_len = self.at::<BlockHeader>(offset)?.previous_len.load(Relaxed);
        if previous_len != 0 && self.extent(offset.wrapping_sub(previous_len))? == (previous_len, true) {
            (offset, len) = (offset - previous_len, len + previous_len);
            self.remove_free(offset, previous_len)?;
        }
        self.add_free(offset, len)
    }

    /// The bytes in all free blocks, less `head` for each.
    pub fn free_bytes(&self, head: usize) -> Result<usize> {
        let mut blocks = self.state.bins.iter().flat_map(|bin| self.walk::<BlockHeader>(bin, |block| &block.next_free));
        blocks.try_fold(0, |all: usize, found| {
            Ok(all.saturating_add((self.extent(found?.1)?.0 as usize).saturating_sub(head)))
        })
    }

    /// The length of one of the longest free blocks.
    pub fn longest_free(&self) -> Result<u64> {
        let bin = self.state.bins.iter().rfind(|bin| bin.load(Relaxed) != 0);
        let mut blocks =
            bin.into_iter().flat_map(|bin| self.walk::<BlockHeader>(bin, |block| &block.next_free)).take(64);
        blocks.try_fold(0, |longest: u64, found| Ok(longest.max(self.extent(found?.1)?.0)))
    }

    /// A block's length, and whether it is free.
    pub fn extent(&self, offset: u64) -> Result<(u64, bool)> {
        let word = self.at::<BlockHeader>(offset)?.len.load(Relaxed);
        let len = word & !FREE;
        if len == 0
            || !len.is_multiple_of(BLOCK_ALIGN as u64)
            || !self.store.whole.contains(offset as usize, len as usize)
        {
            return Err(Error::Damaged("a block overruns the store"));
        }
        Ok((len, word & FREE != 0))
    }

    fn set_len(&self, offset: u64, len: u64, flags: u64) -> Result<()> {
        self.set(&self.at::<BlockHeader>(offset)?.len, len | flags)?;
        if offset + len < self.store.plan.len as u64 {
            self.set(&self.at::<BlockHeader>(offset + len)?.previous_len, len)?;
        }
        Ok(())
    }

    fn bin(&self, len: u64) -> &'a AtomicU64 {
        &self.state.bins[len.ilog2() as usize]
    }

    fn add_free(&self, offset: u64, len: u64) -> Result<()> {
        let (block, first) = (self.at::<BlockHeader>(offset)?, self.bin(len).load(Relaxed));
        self.set_len(offset, len, FREE)?;
        self.set(&block.next_free, first)?;
        self.set(&block.previous_free, 0)?;
        if first != 0 {
            self.set(&self.at::<BlockHeader>(first)?.previous_free, offset)?;
        }
        self.set(self.bin(len), offset)
    }

    fn remove_free(&self, offset: u64, len: u64) -> Result<()> {
        let block = self.at::<BlockHeader>(offset)?;
        let (previous, next) = (block.previous_free.load(Relaxed), block.next_free.load(Relaxed));
        self.set(if previous == 0 { self.bin(len) } else { &self.at::<BlockHeader>(previous)?.next_free }, next)?;
        if next != 0 {
            self.set(&self.at::<BlockHeader>(next)?.previous_free, previous)?;
        }
        Ok(())
    }
}
