//! The page-granular first-fit allocator for payloads.
//!
//! Only the owner knows where blocks begin and end. A borrower returns a block by clearing the
//! shared mark of its first page, and the owner's next search finds it free.

use crate::os::atomic::AtomicU32;
use crate::os::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::os::memory::Shared;

/// The bits of a mark.
const LENT: u32 = 1;
/// The owner is short of pages, so the borrower must not keep the block for long.
const SCARCE: u32 = 2;
/// The owner is still using the block, so it is not taken back even if the borrower goes.
const PINNED: u32 = 4;
/// The bits above these count the block's pages, for `pshm inspect` alone.
const ONE_PAGE: u32 = 8;

pub fn may_keep(mark: &AtomicU32) -> bool {
    mark.load(Relaxed) % ONE_PAGE == LENT
}

#[cfg(feature = "cli")]
pub fn pages_lent(mark: &AtomicU32) -> usize {
    (mark.load(Relaxed) / ONE_PAGE) as usize
}

/// Only the owner may, before the borrower has the block.
pub fn set_pinned(mark: &AtomicU32, pinned: bool) {
    mark.store(mark.load(Relaxed) & !PINNED | if pinned { PINNED } else { 0 }, Release);
}

/// Returns the block that starts at this mark's page.
#[inline]
pub fn give_back(mark: &AtomicU32) {
    // Pairs with `Allocator::is_free`: the borrower has finished reading.
    mark.store(0, Release);
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    Free,
    /// Found, and not yet lent.
    SetAside,
    Lent {
        borrower: u16,
    },
}

#[derive(Debug, Clone, Copy)]
struct Block {
    pages: usize,
    state: State,
}

pub struct Allocator {
    marks: Shared<[AtomicU32]>,
    /// An entry for each page used so far; only those that start a block mean anything. Pages beyond
    /// are taken only when these do not suffice, or are fewer than `lap`.
    blocks: Vec<Block>,
    /// The pages that pass before one is used again.
    lap: usize,
    /// The block at which the next search starts.
    cursor: usize,
    /// The pages of the largest payload.
    largest: usize,
    /// What each borrower is charged, and the sum. They lag until returned blocks are found.
    debts: Vec<usize>,
    total_debt: usize,
}

impl Allocator {
    pub fn new(marks: Shared<[AtomicU32]>, largest: usize, borrowers: usize, lap: usize) -> Self {
        Self {
            blocks: Vec::with_capacity(marks.len()),
            lap: lap.min(marks.len().saturating_sub(largest)),
            marks,
            cursor: 0,
            largest,
            debts: vec![0; borrowers],
            total_debt: 0,
        }
    }

    /// Sets aside the first run of pages that could hold the largest payload. Every payload needs
    /// such a run, so small ones cannot starve a large one.
    pub fn find(&mut self) -> Option<usize> {
        let ahead = self.search(self.cursor).or_else(|| (self.blocks.len() < self.lap).then(|| self.grow()).flatten());
        let start = ahead.or_else(|| self.search(0)).or_else(|| self.grow());
        // Merging may have swallowed the block that the cursor was at.
        self.cursor = start.unwrap_or(0);
        self.split(start?, self.largest, State::SetAside);
        start
    }

    /// What `find` will give, if the pages have come back by then.
    pub fn likely_next(&self) -> usize {
        if self.cursor + self.largest <= self.blocks.len() { self.cursor } else { 0 }
    }

    /// Lends the first `pages` of a run that `find` set aside, and frees the rest.
    pub fn lend(&mut self, start: usize, pages: usize, borrower: usize) {
        debug_assert_eq!(self.blocks[start].state, State::SetAside);
        let mark = (pages as u32 * ONE_PAGE) | LENT;
        self.marks[start].store(mark, Relaxed);
        self.split(start, pages, State::Lent { borrower: borrower as u16 });
        self.debts[borrower] += self.charge(pages);
        self.total_debt += self.charge(pages);
        // Kept blocks alone must never use up a share, or their borrower could get no more.
        let is_scarce = |this: &Self| 4 * this.total_debt + this.first_blocks() > this.marks.len();
        if is_scarce(self) && {
            self.collect(|_| false);
            is_scarce(self)
        } {
            self.marks[start].store(mark | SCARCE, Relaxed);
        }
    }

    pub fn pin(&self, start: usize) {
        set_pinned(&self.marks[start], true);
    }

    /// Frees a run that `find` set aside, and sets aside the first one instead, if `pages` from there end by `limit`.
    #[cold]
    pub fn trade_down(&mut self, start: usize, pages: usize, limit: usize) -> Option<usize> {
        self.put_back(start);
        (self.lap, self.cursor) = (0, 0);
        let first = self.find()?;
        if first + pages > limit {
            self.put_back(first);
            return None;
        }
        Some(first)
    }

    /// Frees a run that `find` set aside.
    pub fn put_back(&mut self, start: usize) {
        self.blocks[start].state = State::Free;
    }

    /// Whether the borrower may have another block: its first, or while it owes less than would be
    /// left. So one that has stalled takes at most half of what the others leave. Room for everyone's
    /// first block, up to half of the pages, is not counted as left.
    pub fn may_borrow(&mut self, borrower: usize) -> bool {
        let within_share = |this: &Self| {
            let debt = this.debts[borrower];
            debt == 0 || debt + this.total_debt + this.first_blocks() <= this.marks.len()
        };
        within_share(self) || {
            self.collect(|_| false);
            within_share(self)
        }
    }

    fn first_blocks(&self) -> usize {
        let largest = self.charge(self.largest);
        (self.debts.len() * largest).min(self.marks.len() / 2).max(2 * largest)
    }

    /// Frees every returned block, and those of borrowers that are gone.
    pub fn collect(&mut self, is_gone: impl Fn(usize) -> bool) {
        let mut start = 0;
        while let Some(&Block { pages, state }) = self.blocks.get(start) {
            if matches!(state, State::Lent { borrower } if is_gone(borrower.into()))
                && self.marks[start].load(Acquire) & PINNED == 0
            {
                give_back(&self.marks[start]);
            }
            self.is_free(start);
            start += pages;
        }
    }

    /// A block can also spoil a run of free pages beside it, so that is charged too. Then whatever
    /// is not charged can really be used, however the blocks are scattered.
    fn charge(&self, pages: usize) -> usize {
        pages + self.largest - 1
    }

    fn search(&mut self, mut start: usize) -> Option<usize> {
        while start < self.blocks.len() {
            if self.is_free(start) && self.merge_from(start) >= self.largest {
                return Some(start);
            }
            start += self.blocks[start].pages;
        }
        None
    }

    /// Lets a free block swallow the free ones after it until it is large enough.
    fn merge_from(&mut self, start: usize) -> usize {
        loop {
            let pages = self.blocks[start].pages;
            if pages >= self.largest || start + pages == self.blocks.len() || !self.is_free(start + pages) {
                return pages;
            }
            self.blocks[start].pages += self.blocks[start + pages].pages;
        }
    }

    /// Takes unused pages, after a search has failed.
    fn grow(&mut self) -> Option<usize> {
        let mut start = 0;
        while self
            .blocks
            .get(start)
            .is_some_and(|last| start + last.pages < self.blocks.len() || last.state != State::Free)
        {
            start += self.blocks[start].pages;
        }
        if start + self.largest > self.marks.len() {
            return None;
        }
        let run = Block { pages: self.largest, state: State::Free };
        self.blocks.resize(start + self.largest, run);
        self.blocks[start] = run;
        Some(start)
    }

    fn split(&mut self, start: usize, pages: usize, state: State) {
        let rest = self.blocks[start].pages - pages;
        self.blocks[start] = Block { pages, state };
        if rest > 0 {
            self.blocks[start + pages] = Block { pages: rest, state: State::Free };
        }
        self.cursor = start + pages;
    }

    fn is_free(&mut self, start: usize) -> bool {
        let Block { pages, state } = self.blocks[start];
        // Pairs with `give_back`.
        if let State::Lent { borrower } = state
            && self.marks[start].load(Acquire) == 0
        {
            self.blocks[start].state = State::Free;
            self.debts[usize::from(borrower)] -= self.charge(pages);
            self.total_debt -= self.charge(pages);
        }
        self.blocks[start].state == State::Free
    }
}
