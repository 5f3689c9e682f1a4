//! A rank's payload pages: the allocator, shared between threads and backed by reserved memory.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::allocator::Allocator;
use crate::Result;
use crate::segment::Segment;
use crate::segment::geometry::{PoolSpans, Span};
use crate::segment::layout::{Kind, MAX_PAYLOAD};

pub struct Pool {
    segment: Segment,
    kind: Kind,
    spans: PoolSpans,
    state: Mutex<State>,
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
        let largest = MAX_PAYLOAD.div_ceil(segment.geometry.shape.page_size);
        let allocator =
            Allocator::new(segment.array(spans.marks), largest, segment.members.len() * shares_per_rank(kind));
        Self { segment: segment.clone(), kind, spans, state: Mutex::new(State { allocator, reserved: 0 }) }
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

    pub fn put_back(&self, page: usize) {
        self.state().allocator.put_back(page);
    }

    fn lend_locked(&self, state: &mut State, page: usize, to: usize, kind: Kind, len: usize) -> Result<usize> {
        let pages = len.div_ceil(self.segment.geometry.shape.page_size);
        if page + pages > state.reserved {
            self.reserve(state.reserved, page + pages).inspect_err(|_| state.allocator.put_back(page))?;
            state.reserved = page + pages;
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

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
