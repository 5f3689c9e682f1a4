//! A rank's payload pages: the allocator, shared between threads and backed by reserved memory.

use std::sync::atomic::AtomicU32;

use super::allocator::Allocator;
use super::local;
use super::lock::{Guard, Lock};
use crate::Result;
use crate::os::memory::{Region, Shared};
use crate::os::prefetch::prefetch_for_writing;
use crate::segment::Segment;
use crate::segment::geometry::{PoolSpans, Span};
use crate::segment::layout::{Kind, MAX_PAYLOAD};

/// Pages that have left both ends' private caches are written and read a third faster.
const LAP_BYTES: usize = 1 << 20;

pub struct Pool {
    segment: Segment,
    kind: Kind,
    spans: PoolSpans,
    marks: Shared<[AtomicU32]>,
    pages: Region,
    state: Lock<State>,
}

struct State {
    allocator: Allocator,
    /// The pages from the start that have memory behind them.
    reserved: usize,
}

/// Plain messages and requests have a share each, so that unread ones do not hold up the others.
fn shares_per_rank(kind: Kind) -> usize {
    if kind == Kind::Reply { 1 } else { 2 }
}

fn borrower(rank: usize, kind: Kind) -> usize {
    rank * shares_per_rank(kind) + usize::from(kind == Kind::Request)
}

impl Pool {
    pub fn new(segment: &Segment, rank: usize, kind: Kind) -> Self {
        let spans = segment.geometry.pool(rank, kind);
        let (page_size, borrowers) = (segment.geometry.shape.page_size, segment.members.len() * shares_per_rank(kind));
        let (marks, pages) = (segment.array(spans.marks), segment.region(spans.pages));
        let lap = if segment.is_crowded() { 0 } else { LAP_BYTES / page_size };
        let allocator = Allocator::new(marks.clone(), MAX_PAYLOAD.div_ceil(page_size), borrowers, lap);
        let doorbell = segment.members.map(|members| &members[rank].doorbell);
        Self {
            segment: segment.clone(),
            kind,
            spans,
            marks,
            pages,
            state: Lock::new(State { allocator, reserved: 0 }, doorbell),
        }
    }

    /// Lends `to` pages for `len` bytes, if it may have more and there are some. Returns the first.
    pub fn allocate(&self, to: usize, kind: Kind, len: usize) -> Result<Option<usize>> {
        let mut state = self.state();
        let find =
            |allocator: &mut Allocator| allocator.may_borrow(borrower(to, kind)).then(|| allocator.find()).flatten();
        let Some(page) = self.retry_without_departed(&mut state, find) else { return Ok(None) };
        self.lend_locked(&mut state, page, to, kind, len).map(Some)
    }

    pub fn may_borrow(&self, to: usize, kind: Kind) -> bool {
        let may = |allocator: &mut Allocator| allocator.may_borrow(borrower(to, kind)).then_some(());
        self.retry_without_departed(&mut self.state(), may).is_some()
    }

    /// Sets aside room for any payload, to `lend` or `put_back` later.
    pub fn set_aside(&self) -> Option<usize> {
        self.retry_without_departed(&mut self.state(), Allocator::find)
    }

    pub fn lend(&self, page: usize, to: usize, kind: Kind, len: usize) -> Result<usize> {
        self.lend_locked(&mut self.state(), page, to, kind, len)
    }

    /// After a payload, guesses that the next is as long. If this thread then has to wait, it takes that
    /// one's lines from the caches of their last readers.
    pub fn expect_another(&self, len: usize) {
        let page = self.state().allocator.likely_next();
        prefetch_for_writing(self.marks.as_ptr().wrapping_add(page + 16));
        let start = self.pages.pointer(0, 0).addr().get() + page * self.segment.geometry.shape.page_size;
        local::expect_to_write(start..start + len);
    }

    pub fn put_back(&self, page: usize) {
        self.state().allocator.put_back(page);
    }

    fn lend_locked(&self, state: &mut State, mut page: usize, to: usize, kind: Kind, len: usize) -> Result<usize> {
        let pages = len.div_ceil(self.segment.geometry.shape.page_size);
        if page + pages > state.reserved {
            match self.reserve(state.reserved, page + pages) {
                Ok(()) => state.reserved = page + pages,
                Err(error) => page = state.allocator.trade_down(page, pages, state.reserved).ok_or(error)?,
            }
        }
        state.allocator.lend(page, pages, borrower(to, kind));
        state.allocator.pin(page);
        Ok(page)
    }

    #[cold]
    fn reserve(&self, from_page: usize, to_page: usize) -> Result<()> {
        for (all, each) in
            [(self.spans.marks, size_of::<u32>()), (self.spans.pages, self.segment.geometry.shape.page_size)]
        {
            self.segment.reserve(Span { offset: all.offset + from_page * each, len: (to_page - from_page) * each })?;
        }
        Ok(())
    }

    fn retry_without_departed<T>(&self, state: &mut State, attempt: impl Fn(&mut Allocator) -> Option<T>) -> Option<T> {
        attempt(&mut state.allocator).or_else(|| {
            (self.segment.alarms() != 0).then_some(())?;
            state
                .allocator
                .collect(|borrower| self.segment.members[borrower / shares_per_rank(self.kind)].is_released());
            attempt(&mut state.allocator)
        })
    }

    fn state(&self) -> Guard<'_, State> {
        self.state.lock()
    }
}
