//! Payloads that outlive their place in a ring.
#![allow(unsafe_code)]

use std::ops::Deref;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, MutexGuard, PoisonError};

use super::allocator;
use super::buffer::SharedBuffer;
use super::inbox::{Inbox, Parcel};
use crate::os::atomic::AtomicU32;
use crate::os::copy::copy_bytes;
use crate::os::memory::{Region, Shared};
use crate::segment::join::Seat;
use crate::segment::layout::Member;
use crate::{Error, Result};

pub enum Body {
    Heap(Heap),
    Pages(Arc<Lease>),
    Buffer(SharedBuffer),
}

impl Deref for Body {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Heap(heap) => &bytemuck::cast_slice(&heap.words)[..heap.len],
            // SAFETY: the sender leaves lent pages alone until their mark is cleared.
            Self::Pages(lease) => unsafe { lease.bytes.bytes(0, lease.bytes.len()) },
            Self::Buffer(buffer) => buffer,
        }
    }
}

/// Private bytes, aligned to 8 like any payload.
pub struct Heap {
    words: Box<[u64]>,
    len: usize,
}

impl Heap {
    pub fn zeroed(len: usize) -> Result<Self> {
        let refused = |()| Error::NoMemory { needed: len as u64, free: 0, limit: "the heap" };
        Ok(Self { words: bytemuck::try_zeroed_slice_box(len.div_ceil(8)).map_err(refused)?, len })
    }

    pub fn copy_of(bytes: &[u8]) -> Self {
        let mut heap = Self { words: vec![0; bytes.len().div_ceil(8)].into(), len: bytes.len() };
        copy_bytes(heap.bytes_mut(), bytes);
        heap
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.words)[..self.len]
    }
}

/// A sender's pages, which go back when it is dropped.
pub struct Lease {
    bytes: Region,
    mark: Shared<AtomicU32>,
    sender: Shared<Member>,
    seat: Arc<Seat>,
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.seat.segment.origin.is_here() {
            allocator::give_back(&self.mark);
            self.sender.doorbell.offer_room();
        }
    }
}

impl Inbox {
    /// Takes over a payload's pages, if it has some and their owner can spare them.
    pub(super) fn lease(&self, page: usize, len: usize) -> Option<Arc<Lease>> {
        let link = &self.link;
        link.marks.get(page).filter(|mark| allocator::may_keep(mark))?;
        let (bytes, mark) = (link.pages.part(page * link.page_size, len), link.marks.map(|marks| &marks[page]));
        Some(Arc::new(Lease { bytes, mark, sender: link.peer.clone(), seat: link.seat.clone() }))
    }

    /// Keeps the payload of the message whose handler is running. The handler can still read it, so
    /// the inbox shares the lease until the handler has returned.
    pub fn keep_running(&self, parcel: &Parcel<'_>) -> Body {
        let mut running = self.running_lease();
        if running.is_none() {
            *running = self.lease(self.page_of(parcel), parcel.payload.len());
            self.has_running_lease.store(running.is_some(), Relaxed);
        }
        running.clone().map_or_else(|| Body::Heap(Heap::copy_of(parcel.payload)), Body::Pages)
    }

    /// Gives back the pages of a message whose handler has returned, unless it kept them.
    #[inline(never)]
    pub(super) fn finish_running(&self, page: usize) {
        if self.has_running_lease.load(Relaxed) {
            self.has_running_lease.store(false, Relaxed);
            *self.running_lease() = None;
        } else {
            self.give_back(page);
        }
    }

    fn running_lease(&self) -> MutexGuard<'_, Option<Arc<Lease>>> {
        self.running_lease.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
