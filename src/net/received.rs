//! Taking one message, to hold it for a while.
#![allow(unsafe_code)]

use std::ptr::NonNull;

use super::fences::REPORT_EVERY;
use super::inbox::{Inbox, Parcel};
use super::local;
use super::ring::{Damaged, Position};

impl Inbox {
    /// Takes a message that stays until it is dropped.
    #[inline(always)]
    pub fn receive(&self) -> Result<Option<Received<'_>>, Damaged> {
        let mut reader = self.reader.lock();
        let found = reader.consumer.take()?;
        self.mark_done(reader.consumer.position());
        let Some((record, label)) = found else { return Ok(None) };
        let Parcel { payload, page, .. } = self.open(record, label)?;
        local::extend_streak(1);
        Ok(Some(Received { inbox: self, payload: payload.into(), start: record.start, page }))
    }

    /// Out of line, so that dropping a message is short enough to inline and it can stay in registers.
    #[inline(never)]
    fn release(&self, start: Position, page: usize) {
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
    start: Position,
    page: usize,
}

// SAFETY: it acts as `&[u8]`.
unsafe impl Send for Received<'_> {}
// SAFETY: as above.
unsafe impl Sync for Received<'_> {}

impl Received<'_> {
    #[inline(always)]
    pub fn payload(&self) -> &[u8] {
        // SAFETY: the bytes stay until `self` is dropped.
        unsafe { self.payload.as_ref() }
    }
}

impl Drop for Received<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.inbox.release(self.start, self.page);
    }
}
