//! A rank's payload pages: the allocator, shared between threads and backed by reserved memory.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use super::allocator::{self, Allocator};
use crate::Result;
use crate::os::cpu::prefetch_for_writing;
use crate::os::memory::{Region, Shared};
use crate::segment::geometry::{PoolSpans, Span};
use crate::segment::layout::{Kind, MAX_PAYLOAD};
use crate::segment::seat::Seat;
use crate::sync::biased::Lock;

pub struct Pool {
    seat: Arc<Seat>,
    kind: Kind,
    spans: PoolSpans,
    marks: Shared<[AtomicU32]>,
    pages: Region,
    page_size: usize,
    state: Lock<State>,
}

struct State {
    allocator: Allocator,
    /// The pages from the start that have memory behind them.
    reserved: usize,
}

/// The first page of a run that could hold any payload, set aside to `lend` or `put_back` later.
pub struct Spare(usize);

/// Plain messages and requests have a share each, so that unread ones do not hold up the others.
fn shares_per_rank(kind: Kind) -> usize {
    if kind == Kind::Reply { 1 } else { 2 }
}

fn borrower(rank: usize, kind: Kind) -> usize {
    rank * shares_per_rank(kind) + usize::from(kind == Kind::Request)
}

impl Pool {
    pub fn new(seat: &Arc<Seat>, kind: Kind) -> Self {
        let segment = seat.segment();
        let spans = segment.geometry.pool(seat.rank(), kind);
        let (page_size, borrowers) = (segment.geometry.shape.page_size, seat.size() * shares_per_rank(kind));
        let (marks, pages) = (segment.array(spans.marks), segment.region(spans.pages));
        // Where ranks share their cores, they share their caches too.
        let lap = if segment.ranks_per_cpu() > 1 { 0 } else { segment.geometry.working_set / page_size };
        let allocator = Allocator::new(marks.clone(), MAX_PAYLOAD.div_ceil(page_size), borrowers, lap);
        let state = seat.new_lock(State { allocator, reserved: 0 });
        Self { seat: seat.clone(), kind, spans, marks, pages, page_size, state }
    }

    /// Lends `to` pages for `len` bytes, if it may have more and there are some.
    pub fn allocate(&self, to: usize, kind: Kind, len: usize) -> Result<Option<Loan<'_>>> {
        let mut state = self.state.lock();
        let find =
            |allocator: &mut Allocator| allocator.may_borrow(borrower(to, kind)).then(|| allocator.find()).flatten();
        let Some(page) = self.retry_without_departed(&mut state, find) else { return Ok(None) };
        self.lend_locked(&mut state, page, to, kind, len).map(Some)
    }

    pub fn may_borrow(&self, to: usize, kind: Kind) -> bool {
        let may = |allocator: &mut Allocator| allocator.may_borrow(borrower(to, kind)).then_some(());
        self.retry_without_departed(&mut self.state.lock(), may).is_some()
    }

    pub fn set_aside(&self) -> Option<Spare> {
        self.retry_without_departed(&mut self.state.lock(), Allocator::find).map(Spare)
    }

    /// `spare` is this pool's.
    pub fn lend(&self, spare: Spare, to: usize, kind: Kind, len: usize) -> Result<Loan<'_>> {
        self.lend_locked(&mut self.state.lock(), spare.0, to, kind, len)
    }

    /// `spare` is this pool's.
    pub fn put_back(&self, spare: Spare) {
        self.state.lock().allocator.put_back(spare.0);
        self.seat.doorbell().wake();
    }

    fn lend_locked(&self, state: &mut State, mut page: usize, to: usize, kind: Kind, len: usize) -> Result<Loan<'_>> {
        let pages = len.div_ceil(self.page_size);
        if page + pages > state.reserved {
            match self.reserve(state.reserved, page + pages) {
                Ok(()) => state.reserved = page + pages,
                Err(error) => page = state.allocator.trade_down(page, pages, state.reserved).ok_or(error)?,
            }
        }
        state.allocator.lend(page, pages, borrower(to, kind));
        state.allocator.pin(page);
        Ok(Loan { pool: self, first: page, len, likely_next: state.allocator.likely_next() })
    }

    #[cold]
    fn reserve(&self, from_page: usize, to_page: usize) -> Result<()> {
        for (all, each) in [(self.spans.marks, size_of::<u32>()), (self.spans.pages, self.page_size)] {
            let span = Span { offset: all.offset + from_page * each, len: (to_page - from_page) * each };
            self.seat.segment().reserve(span)?;
        }
        Ok(())
    }

    fn retry_without_departed<T>(&self, state: &mut State, attempt: impl Fn(&mut Allocator) -> Option<T>) -> Option<T> {
        let segment = self.seat.segment();
        attempt(&mut state.allocator).or_else(|| {
            (segment.alarms() != 0).then_some(())?;
            state.allocator.collect(|borrower| segment.members[borrower / shares_per_rank(self.kind)].is_released());
            attempt(&mut state.allocator)
        })
    }
}

/// Pages that are charged to a borrower, and that their owner is still using. Dropping it takes them back.
pub struct Loan<'a> {
    pool: &'a Pool,
    first: usize,
    len: usize,
    /// The page at which the pool's next loan will probably start.
    likely_next: usize,
}

impl Loan<'_> {
    pub fn first_page(&self) -> usize {
        self.first
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// For pages that the borrower has not been told of.
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the pages are this loan's alone.
        unsafe { self.pool.pages.bytes(self.first * self.pool.page_size, self.len) }
    }

    /// As `bytes`.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: the pages are this loan's alone.
        unsafe { self.pool.pages.bytes_mut(self.first * self.pool.page_size, self.len) }
    }

    /// For pages that the borrower may be reading.
    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        assert!(offset + bytes.len() <= self.len);
        self.pool.pages.write(self.first * self.pool.page_size + offset, bytes);
    }

    /// Leaves it to the borrower to give the pages back. Returns the address at which the next payload will probably go.
    pub fn hand_over(self) -> usize {
        let Self { pool, first, likely_next, .. } = self;
        std::mem::forget(self);
        allocator::set_pinned(&pool.marks[first], false);
        prefetch_for_writing(pool.marks.as_ptr().wrapping_add(likely_next + 16));
        pool.pages.pointer(0, 0).addr().get() + likely_next * pool.page_size
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        if !self.pool.seat.is_inherited() {
            allocator::give_back(&self.pool.marks[self.first]);
            self.pool.seat.doorbell().wake();
        }
    }
}
