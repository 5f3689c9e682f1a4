//! Taking one message, to hold it for a while.
#![allow(unsafe_code)]

use std::mem::ManuallyDrop;
use std::ptr::NonNull;

use super::envelope::Label;
use super::fences::REPORT_EVERY;
use super::inbox::{Inbox, NO_PAGE, Parcel};
use super::kept::{Body, Heap};
use super::local;
use super::ring::Damaged;

impl Inbox {
    /// Takes the next message if `is_wanted` accepts it. It stays until it is dropped.
    #[inline(always)]
    pub fn receive_if(&self, is_wanted: impl FnOnce(&Parcel<'_>) -> bool) -> Result<Option<Received<'_>>, Damaged> {
        let mut reader = self.reader.lock();
        let mut received = None;
        if let Some((record, label)) = reader.consumer.peek()?
            // SAFETY: just peeked. `Received` releases it, and lends its bytes no longer.
            && let parcel = unsafe { self.open(record, Label(label)) }?
            && is_wanted(&parcel)
        {
            // SAFETY: just peeked.
            unsafe { reader.consumer.take(record) };
            local::extend_streak(1);
            self.trace(&parcel);
            received = Some((parcel.payload.into(), record.start, self.page_of(&parcel)));
        }
        self.mark_done(&reader);
        if reader.consumer.release_lap_end() {
            self.link.peer.doorbell.offer_room();
        }
        Ok(received.map(|(payload, start, page)| Received {
            inbox: self,
            payload,
            start,
            page,
            body: ManuallyDrop::new(None),
        }))
    }

    /// Out of line, so that dropping a message is short enough to inline and it can stay in registers.
    #[inline(never)]
    fn release(&self, start: usize, page: usize, body: Option<Box<Body>>) {
        if body.is_some() || self.link.is_inherited() {
            return;
        }
        self.give_back(page);
        let mut reader = self.reader.lock();
        if reader.consumer.release(start).is_multiple_of(REPORT_EVERY) {
            self.keep_distance(&reader);
        }
        drop(reader);
        self.link.peer.doorbell.offer_room();
    }
}

/// A message that is released when dropped.
pub struct Received<'a> {
    pub inbox: &'a Inbox,
    /// No reference, which would have to stay valid after the drop has released the bytes.
    payload: NonNull<[u8]>,
    start: usize,
    page: usize,
    /// If the payload lies here, the ring has been released already.
    body: ManuallyDrop<Option<Box<Body>>>,
}

// SAFETY: it acts as `&[u8]`.
unsafe impl Send for Received<'_> {}
// SAFETY: as above.
unsafe impl Sync for Received<'_> {}

impl<'a> Received<'a> {
    pub fn owning(inbox: &'a Inbox, body: Body) -> Self {
        let body = Box::new(body);
        // The bytes are not in the box itself, so moving it leaves the pointer valid.
        Self { inbox, payload: body[..].into(), start: 0, page: NO_PAGE, body: ManuallyDrop::new(Some(body)) }
    }

    pub fn is_buffer(&self) -> bool {
        matches!(self.body.as_deref(), Some(Body::Buffer(_)))
    }

    /// Releases the message's place in the ring, and keeps its bytes.
    pub fn into_body(mut self) -> Body {
        if let Some(body) = self.body.take() {
            std::mem::forget(self);
            return *body;
        }
        let Some(lease) = self.inbox.lease(self.page, self.payload.len()) else {
            return Body::Heap(Heap::copy_of(self.payload()));
        };
        self.page = NO_PAGE;
        Body::Pages(lease)
    }

    #[inline(always)]
    pub fn payload(&self) -> &[u8] {
        // SAFETY: the bytes stay until `self` is dropped.
        unsafe { self.payload.as_ref() }
    }
}

impl Drop for Received<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.inbox.release(self.start, self.page, self.body.take());
    }
}
