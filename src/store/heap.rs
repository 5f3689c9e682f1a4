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
        self.allocate_aligned(len, BLOCK_ALIGN, 0)
    }

    /// As `allocate`, for a block in which the byte at `head` is aligned. Both are multiples of `BLOCK_ALIGN`.
    pub fn allocate_aligned(&self, len: usize, align: usize, head: usize) -> Result<Option<u64>> {
        /// Blocks in the nearest bins may be too short, so only a few are tried at first.
        const TRIES: usize = 8;
        if len > self.store.plan.len {
            return Ok(None);
        }
        let (len, align, head) = (len.next_multiple_of(BLOCK_ALIGN) as u64, align as u64, head as u64);
        let (near, larger) = self.state.bins.split_at((len + align - BLOCK_ALIGN as u64).ilog2() as usize + 1);
        let near = &near[len.ilog2() as usize..];
        for (bins, tries) in [(near, TRIES), (larger, 1), (near, usize::MAX)] {
            for bin in bins.iter().filter(|bin| bin.load(Relaxed) != 0) {
                for found in self.walk::<BlockHeader>(bin, |block| &block.next_free).take(tries) {
                    let (_, offset, _) = found?;
                    let (found_len, is_free) = self.extent(offset)?;
                    let skipped = (offset + head).wrapping_neg() & (align - 1);
                    if is_free && found_len >= skipped + len {
                        return self.cut(offset, found_len, skipped, len).map(Some);
                    }
                }
            }
        }
        Ok(None)
    }

    fn cut(&self, found: u64, found_len: u64, skipped: u64, len: u64) -> Result<u64> {
        self.remove_free(found, found_len)?;
        if skipped != 0 {
            self.add_free(found, skipped)?;
        }
        let (offset, rest) = (found + skipped, found_len - skipped - len);
        if rest < LEAST_BLOCK {
            self.set_len(offset, len + rest, 0)?;
        } else {
            self.set_len(offset, len, 0)?;
            self.add_free(offset + len, rest)?;
        }
        Ok(offset)
    }

    /// Makes the bytes from `start` to the store's end free, where no block was. The caller commits.
    pub fn extend_heap(&self, start: u64) -> Result<()> {
        let (mut offset, mut last_len) = (self.store.plan.heap_start as u64, 0);
        while offset < start {
            last_len = self.extent(offset)?.0;
            offset += last_len;
        }
        if offset != start {
            return Err(Error::Damaged("the store's blocks end in the wrong place"));
        }
        self.set(&self.at::<BlockHeader>(start)?.previous_len, last_len)?;
        self.set_len(start, self.store.plan.len as u64 - start, 0)?;
        self.free(start)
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
