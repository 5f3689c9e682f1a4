//! Reading a run of messages in place, and releasing them together.
#![allow(unsafe_code)]

use super::envelope::Label;
use super::fences::REPORT_EVERY;
use super::inbox::{Inbox, NO_PAGE, Parcel, Reader};
use super::local;
use super::ring::{LONG_BODY, unlikely};
use crate::error::Boxed;

impl Inbox {
    /// Calls `handle` with up to `most` messages, until it returns false. Then, after a failure or a
    /// panic too, releases them and wakes those who wait for that. `reader` is this inbox's.
    #[inline(always)]
    pub fn read_batch(
        &self,
        reader: &mut Reader,
        mut most: usize,
        mut handle: impl FnMut(Parcel<'_>) -> Result<bool, Boxed>,
    ) -> Result<usize, Boxed> {
        let batch = Unfinished { inbox: self, reader };
        while most != 0
            && let Some((record, label)) = batch.reader.consumer.peek()?
        {
            // SAFETY: just peeked, and `handle` cannot keep the parcel.
            let parcel = unsafe {
                batch.reader.consumer.take(record);
                self.open(record, Label(label))?
            };
            self.trace(&parcel);
            most -= 1;
            // The room of long messages comes back sooner, and pages at once.
            if !parcel.label.is_simple() {
                unlikely();
                (batch.reader.running_page, most) = (self.page_of(&parcel), 0);
            } else if record.len >= LONG_BODY {
                unlikely();
                most = most.saturating_sub(record.len / LONG_BODY);
            }
            if !handle(parcel)? {
                break;
            }
        }
        std::mem::forget(batch);
        Ok(self.finish_batch(reader))
    }

    #[inline(always)]
    fn finish_batch(&self, reader: &mut Reader) -> usize {
        self.mark_done(reader);
        if reader.running_page != NO_PAGE {
            unlikely();
            self.finish_running(std::mem::replace(&mut reader.running_page, NO_PAGE));
        }
        let (count, total) = (reader.consumer.held(), reader.consumer.release_all());
        local::extend_streak(count as usize);
        self.link.peer.doorbell.offer_room();
        self.link.own_doorbell.wake();
        if total % REPORT_EVERY < count {
            self.keep_distance(reader);
        }
        count as usize
    }

    #[cold]
    #[inline(never)]
    fn abandon_batch(&self, reader: &mut Reader) {
        self.finish_batch(reader);
    }
}

struct Unfinished<'a> {
    inbox: &'a Inbox,
    reader: &'a mut Reader,
}

impl Drop for Unfinished<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.inbox.abandon_batch(self.reader);
    }
}
