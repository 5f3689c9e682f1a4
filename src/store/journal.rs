//! Changing the directory so that a death half way changes nothing.
//!
//! Each word's old value is noted before it is overwritten. Whoever next takes the lock undoes what
//! was not committed.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release};

use super::Inner;
use super::format::{BLOCK_ALIGN, DirectoryState, JOURNAL_ENTRIES, Plan};
use crate::os::memory::{Overlay, Region};
use crate::{Deadline, Error, Result};

/// The directory's lock. Dropping it undoes what has not been committed.
pub struct Directory<'a> {
    pub store: &'a Inner,
    pub state: &'a DirectoryState,
}

impl Inner {
    #[inline]
    pub fn directory(&self, mut deadline: Deadline) -> Result<Directory<'_>> {
        self.member.lock_inner(&self.directory_lock, &mut deadline, || "a call on the store's directory".into())?;
        let directory = Directory { store: self, state: &self.member.members.header.directory };
        directory.undo();
        Ok(directory)
    }
}

impl<'a> Directory<'a> {
    /// Every word given must lie in the store.
    pub fn set(&self, word: &AtomicU64, value: u64) -> Result<()> {
        let len = self.state.journal_len.load(Relaxed) as usize;
        let [offset, old] = self.state.journal.get(len).ok_or(Error::Damaged("the store's journal is full"))?;
        offset.store(self.store.whole.offset_of(word) as u64, Relaxed);
        old.store(word.load(Relaxed), Relaxed);
        // Releases keep these in order, for a successor as for another thread.
        self.state.journal_len.store(len as u64 + 1, Release);
        word.store(value, Release);
        Ok(())
    }

    /// Nothing written after it may become visible before it.
    pub fn commit(&self) {
        self.state.journal_len.store(0, Release);
        std::sync::atomic::fence(AcqRel);
    }

    #[inline(always)]
    pub fn undo(&self) {
        match self.state.journal_len.load(Relaxed) as usize {
            0 => {}
            len => self.undo_first(len.min(JOURNAL_ENTRIES)),
        }
    }

    /// Dying in here is harmless, since undoing twice gives the same.
    #[cold]
    fn undo_first(&self, len: usize) {
        for [offset, old] in self.state.journal[..len].iter().rev() {
            let offset = offset.load(Relaxed) as usize;
            if self.store.whole.contains(offset, size_of::<u64>()) {
                self.store.whole.atomic::<AtomicU64>(offset).store(old.load(Relaxed), Relaxed);
            }
        }
        self.commit();
    }

    /// The structure at the start of a block.
    #[inline(always)]
    pub fn at<T: Overlay>(&self, offset: u64) -> Result<&'a T> {
        block_at(&self.store.whole, &self.store.plan, offset)
    }

    /// Follows a list of blocks, giving each with the word that leads to it. The caller may unlink
    /// the block that it is given.
    pub fn walk<T: Overlay + 'a>(
        &self,
        first: &'a AtomicU64,
        next: fn(&T) -> &AtomicU64,
    ) -> impl Iterator<Item = Result<(&'a AtomicU64, u64, &'a T)>> {
        let (mut link, mut last, mut steps_left) =
            (Some(first), None::<(u64, &'a T)>, self.store.plan.len / BLOCK_ALIGN);
        std::iter::from_fn(move || {
            let mut from = link.take()?;
            if let Some((_, block)) = last.filter(|&(offset, _)| from.load(Relaxed) == offset) {
                from = next(block);
            }
            let offset = Some(from.load(Relaxed)).filter(|&offset| offset != 0)?;
            steps_left -= 1;
            let block =
                if steps_left == 0 { Err(Error::Damaged("a list in the store has no end")) } else { self.at(offset) };
            Some(block.map(|block| {
                (link, last) = (Some(from), Some((offset, block)));
                (from, offset, block)
            }))
        })
    }
}

#[inline(always)]
pub fn block_at<'a, T: Overlay>(whole: &'a Region, plan: &Plan, offset: u64) -> Result<&'a T> {
    let offset = offset as usize;
    if offset >= plan.heap_start && offset.is_multiple_of(BLOCK_ALIGN) && whole.contains(offset, size_of::<T>()) {
        Ok(whole.atomic(offset))
    } else {
        Err(Error::Damaged("an offset lies outside the store's heap"))
    }
}

impl Drop for Directory<'_> {
    #[inline]
    fn drop(&mut self) {
        self.undo();
        self.store.member.unlock(&self.state.lock);
    }
}
