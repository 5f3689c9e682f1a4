//! Reading a run of messages in place, and releasing them together.

use super::fences::REPORT_EVERY;
use super::inbox::{Inbox, NO_PAGE, Parcel, Reader};
use super::local;
use super::lock::Guard;
use super::ring::{self, LONG_BODY, Position};
use crate::Result;

impl Inbox {
    /// Starts on the messages that are ready, unless another thread has.
    #[inline(always)]
    pub fn batch(&self) -> Option<Batch<'_>> {
        let reader = self.reader.try_lock()?;
        Some(Batch { inbox: self, next: reader.consumer.position(), reader, count: 0, last_page: NO_PAGE })
    }
}

/// One thread's turn at a ring. Dropping it, on a panic too, releases the messages that it has
/// read and wakes those who wait for them.
pub struct Batch<'a> {
    inbox: &'a Inbox,
    pub reader: Guard<'a, Reader>,
    next: Position,
    pub count: usize,
    last_page: usize,
}

impl Batch<'_> {
    /// Calls `handle` with each message until that returns false, or the batch is over. A long
    /// message ends it, so that its room comes back at once.
    #[inline(always)]
    pub fn each(&mut self, most: usize, mut handle: impl FnMut(Parcel<'_>) -> Result<bool>) -> Result<()> {
        let (inbox, mut next) = (self.inbox, self.next);
        for count in 1..most + 1 {
            let Some((record, label)) = next.peek(&inbox.records)? else { break };
            next = record.next();
            (self.next, self.count) = (next, count);
            let parcel = inbox.open(record, label)?;
            inbox.trace(&parcel);
            if parcel.payload.len() >= LONG_BODY || parcel.page != NO_PAGE {
                ring::unlikely();
                self.last_page = parcel.page;
                return handle(parcel).map(drop);
            }
            if !handle(parcel)? {
                break;
            }
        }
        self.next = next;
        Ok(())
    }
}

impl Drop for Batch<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        let Self { inbox, next, count, last_page, .. } = *self;
        let moved = next != self.reader.consumer.position();
        inbox.mark_done(next);
        if last_page != NO_PAGE {
            inbox.finish_running(last_page);
        }
        let total = self.reader.consumer.skip_to(next, count);
        if moved {
            local::extend_streak(count);
            inbox.link.peer.doorbell.offer_room();
            inbox.link.own_doorbell.wake();
        }
        if total % REPORT_EVERY < count as u64 {
            inbox.keep_distance(&self.reader);
        }
    }
}
