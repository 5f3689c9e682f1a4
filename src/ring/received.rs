//! A message that is held for a while, in its ring or in memory of its own.
#![allow(unsafe_code)]

use std::mem::ManuallyDrop;
use std::ptr::NonNull;

use super::inbox::{Inbox, Parcel, Reader, Taken};
use super::records::Damaged;
use crate::pages::body::{Body, Heap};

/// It is released when dropped, which takes its ring's lock.
pub struct Received<'a, State> {
    inbox: &'a Inbox<State>,
    /// No reference, which would have to stay valid after the drop has released the bytes.
    payload: NonNull<[u8]>,
    /// Its first two arguments as one word, or 0.
    tag: u64,
    start: usize,
    page: Option<u32>,
    /// If the payload lies here, the ring has been released already.
    body: ManuallyDrop<Option<Box<Body>>>,
}

// SAFETY: it acts as `&[u8]` and `&Inbox`.
unsafe impl<State: Send> Send for Received<'_, State> {}
// SAFETY: as above.
unsafe impl<State: Send> Sync for Received<'_, State> {}

impl<'a, State> Received<'a, State> {
    /// Takes the next message if `is_wanted` accepts it.
    #[inline(always)]
    pub fn take_if(
        reader: &mut Reader<'a, State>,
        is_wanted: impl FnOnce(&Parcel<'_>) -> bool,
    ) -> Result<Option<Self>, Damaged> {
        let (inbox, body) = (reader.inbox(), ManuallyDrop::new(None));
        let hold = |Taken { payload, args, start, page }| Self {
            inbox,
            payload: payload.into(),
            tag: tag_in(args),
            start,
            page,
            body,
        };
        Ok(reader.take_if(is_wanted)?.map(hold))
    }

    pub fn owning(inbox: &'a Inbox<State>, tag: u64, body: Body) -> Self {
        let body = Box::new(body);
        // The bytes are not in the box itself, so moving it leaves the pointer valid.
        Self { inbox, payload: body[..].into(), tag, start: 0, page: None, body: ManuallyDrop::new(Some(body)) }
    }

    /// Stands for a message of a batch, which releases it.
    #[inline(always)]
    pub fn in_batch(inbox: &'a Inbox<State>, parcel: &Parcel<'a>) -> ManuallyDrop<Self> {
        let (payload, tag) = (parcel.payload.into(), tag_in(parcel.args()));
        ManuallyDrop::new(Self { inbox, payload, tag, start: 0, page: None, body: ManuallyDrop::new(None) })
    }

    #[inline(always)]
    pub fn source(&self) -> usize {
        self.inbox.source()
    }

    #[inline(always)]
    pub fn payload(&self) -> &[u8] {
        // SAFETY: the bytes stay until `self` is dropped.
        unsafe { self.payload.as_ref() }
    }

    #[inline(always)]
    pub fn tag(&self) -> u64 {
        self.tag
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
        let Some(lease) = self.page.and_then(|page| self.inbox.lender().lease(page, self.payload.len())) else {
            return Body::Heap(Heap::copy_of(self.payload()));
        };
        self.page = None;
        Body::Pages(lease)
    }
}

impl<State> Drop for Received<'_, State> {
    #[inline(always)]
    fn drop(&mut self) {
        release(self.inbox, self.start, self.page, self.body.take());
    }
}

#[inline(always)]
pub fn tag_in(args: &[u32]) -> u64 {
    args.first_chunk().map_or(0, |&[low, high]| u64::from(low) | u64::from(high) << 32)
}

/// Out of line, so that dropping a message is short enough to inline and it can stay in registers.
#[inline(never)]
fn release<State>(inbox: &Inbox<State>, start: usize, page: Option<u32>, body: Option<Box<Body>>) {
    if body.is_none() && !inbox.is_inherited() {
        page.inspect(|&page| inbox.lender().give_back(page));
        inbox.read().release(start);
    }
}
