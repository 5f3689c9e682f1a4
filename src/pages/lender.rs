//! Another rank's pool, as its borrower sees it.
#![allow(unsafe_code)]

use std::cell::OnceCell;
use std::ops::Deref;
use std::sync::Arc;

use super::allocator;
use crate::os::atomic::AtomicU32;
use crate::os::mapping::OnLoan;
use crate::os::memory::{Region, Shared};
use crate::segment::layout::{Kind, Member};
use crate::segment::seat::Seat;

pub struct Lender {
    seat: Arc<Seat>,
    owner: Shared<Member>,
    marks: Shared<[AtomicU32]>,
    pages: Region,
    page_size: usize,
}

impl Lender {
    pub fn new(seat: &Arc<Seat>, owner: usize, kind: Kind) -> Self {
        let segment = seat.segment();
        let spans = segment.geometry.pool(owner, kind);
        Self {
            seat: seat.clone(),
            owner: seat.member(owner),
            marks: segment.array(spans.marks),
            pages: segment.region(spans.pages),
            page_size: segment.geometry.shape.page_size,
        }
    }

    /// `None` if the range lies outside the pool.
    ///
    /// # Safety
    /// The owner has lent this block, and it is not given back while the bytes are in use.
    pub unsafe fn bytes(&self, page: u32, len: usize) -> Option<&[u8]> {
        let offset = page as usize * self.page_size;
        // SAFETY: the owner leaves lent pages alone until their mark is cleared.
        self.pages.contains(offset, len).then(|| unsafe { self.pages.bytes(offset, len) })
    }

    /// Copies from a block that its owner may be writing. False if the range lies outside the pool.
    pub fn read(&self, page: u32, offset: usize, into: &mut [u8]) -> bool {
        let offset = page as usize * self.page_size + offset;
        self.pages.contains(offset, into.len()).then(|| self.pages.read(offset, into)).is_some()
    }

    /// The caller then offers the owner room.
    #[inline(always)]
    pub fn give_back(&self, page: u32) {
        if let Some(mark) = self.marks.get(page as usize) {
            allocator::give_back(mark);
        }
    }

    /// Takes over the duty to give a block back, if its owner can spare it. `bytes` has accepted the range.
    pub fn lease(&self, page: u32, len: usize) -> Option<Arc<Lease>> {
        let page = page as usize;
        self.marks.get(page).filter(|mark| allocator::may_keep(mark))?;
        let (bytes, mark) = (self.pages.part(page * self.page_size, len), self.marks.map(|marks| &marks[page]));
        Some(Arc::new(Lease {
            _on_loan: bytes.lend(),
            bytes,
            mark,
            owner: self.owner.clone(),
            seat: self.seat.clone(),
        }))
    }
}

/// The block of a running handler's message. It goes back when this is dropped, and any lease on it too.
pub struct Borrowed<'a> {
    lender: &'a Lender,
    page: u32,
    lease: OnceCell<Option<Arc<Lease>>>,
}

impl<'a> Borrowed<'a> {
    pub fn new(lender: &'a Lender, page: u32) -> Self {
        Self { lender, page, lease: OnceCell::new() }
    }

    /// As `Lender::lease`. The handler can still read the block, so the lease is shared until it has returned.
    pub fn lease(&self, len: usize) -> Option<Arc<Lease>> {
        self.lease.get_or_init(|| self.lender.lease(self.page, len)).clone()
    }
}

impl Drop for Borrowed<'_> {
    fn drop(&mut self) {
        if !matches!(self.lease.get(), Some(Some(_))) {
            self.lender.give_back(self.page);
        }
    }
}

/// A sender's pages, which go back when it is dropped.
pub struct Lease {
    bytes: Region,
    mark: Shared<AtomicU32>,
    owner: Shared<Member>,
    seat: Arc<Seat>,
    _on_loan: OnLoan,
}

impl Deref for Lease {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the owner leaves lent pages alone until their mark is cleared.
        unsafe { self.bytes.bytes(0, self.bytes.len()) }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if !self.seat.is_inherited() {
            allocator::give_back(&self.mark);
            self.owner.doorbell.offer_room();
        }
    }
}
