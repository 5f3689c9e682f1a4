//! Sending in general: waiting for room, taking pages, and filling a message in place.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::mem::ManuallyDrop;

use super::envelope::{Label, PAGE_REFERENCE};
use super::lock::Guard;
use super::outbox::{Envelope, Outbox, copy, fill};
use super::ring::{Producer, Record};
use super::turn::Turns;
use super::wait::Serve;
use super::{Net, allocator, local};
use crate::os::memory::Region;
use crate::segment::layout::{Kind, MAX_ARGS, MAX_PAYLOAD};
use crate::{Deadline, Error, Result};

/// A message with room, to be filled and committed. Dropping it sends nothing.
pub struct Draft<'a> {
    producer: Guard<'a, Producer>,
    outbox: &'a Outbox,
    record: Record,
    label: Label,
    len: usize,
    pages: Option<Pages<'a>>,
}

/// Pages that go back unless they are sent.
pub(super) struct Pages<'a> {
    pub outbox: &'a Outbox,
    pub first: usize,
}

impl Drop for Pages<'_> {
    #[cold]
    fn drop(&mut self) {
        if !self.outbox.link.is_inherited() {
            allocator::give_back(&self.outbox.link.marks[self.first]);
            self.outbox.link.own_doorbell.wake();
        }
    }
}

impl Net {
    /// Finds room for a message, serving handlers while there is none.
    pub fn draft(&self, envelope: Envelope<'_>, deadline: Deadline, serve: &impl Serve) -> Result<Draft<'_>> {
        Ok(self.draft_with(envelope, deadline, serve, || Ok(Some(())))?.0)
    }

    /// Also takes what else the message needs, in its turn: taken earlier, that could hold up those ahead of it.
    #[inline(always)]
    pub(super) fn draft_with<T>(
        &self,
        envelope: Envelope<'_>,
        deadline: Deadline,
        serve: &impl Serve,
        take_extra: impl Fn() -> Result<Option<T>>,
    ) -> Result<(Draft<'_>, T)> {
        if !deadline.is_now() {
            local::check_not_in_handler()?;
        }

        let outbox = self.outbox_for(envelope)?;
        if outbox.producer.is_held_by_this_thread() {
            return Err(Error::Misuse("this thread has a buffer reserved for that rank; commit or drop it first"));
        }
        let mut place = outbox.turns.join(self.doorbell());
        let attempt = || {
            self.check_alive(envelope.to)?;
            if !place.may_go() {
                return Ok(None);
            }
            let Some(draft) = self.try_draft(outbox, envelope, || self.take_pages(envelope, None))? else {
                return Ok(None);
            };
            Ok(take_extra()?.map(|extra| (draft, extra)))
        };
        self.wait_for_room(outbox, deadline, serve, attempt)
    }

    /// For a ring that a send has opened.
    pub fn turns(&self, to: usize, kind: Kind) -> Option<&Turns> {
        self.outbox(to, kind).map(|outbox| &outbox.turns)
    }

    /// Tries to find room for the first of a ring's queued messages.
    pub fn draft_queued(&self, envelope: Envelope<'_>) -> Result<Option<Draft<'_>>> {
        self.check_alive(envelope.to)?;
        let outbox = self.outbox_for(envelope)?;
        if !outbox.turns.queue_may_go() {
            return Ok(None);
        }
        let draft = self.try_draft(outbox, envelope, || self.take_pages(envelope, None))?;
        if draft.is_none() {
            self.doorbell().want_room();
        }
        Ok(draft)
    }

    /// Drafts a reply in the room that `has_reply_room` found, with `spare` for its pages.
    #[inline(never)]
    pub fn draft_reply(&self, envelope: Envelope<'_>, spare: &Cell<Option<usize>>) -> Result<Draft<'_>> {
        let outbox = self.outbox_for(envelope)?;
        self.check_alive(envelope.to)?;
        let draft = self.try_draft(outbox, envelope, || self.take_pages(envelope, Some(spare)))?;
        draft.ok_or(Error::Damaged("the room for a reply has gone"))
    }

    /// As `try_send`, for a payload that takes pages. The record comes last, since the receiver would take
    /// its line back during the copy.
    pub fn try_send_paged(
        &self,
        envelope: Envelope<'_>,
        payload: &[u8],
        spare: Option<&Cell<Option<usize>>>,
    ) -> Result<bool> {
        let Envelope { to, kind, tag, args, len } = envelope;
        let record_len = Label::record_len(args.len(), PAGE_REFERENCE);
        if let Some(outbox) = self.outbox(to, kind).filter(|outbox| outbox.may_send(args))
            && (self.longest_inline + 1..=MAX_PAYLOAD).contains(&len)
            && let Some(mut producer) = outbox.producer.try_lock()
            && producer.has_room(record_len)
            && let Some(first) = self.take_pages(envelope, spare)?
        {
            let link = &outbox.link;
            link.pages.write(first * link.page_size, payload);
            let record = producer.claim_known_room(record_len, false).expect("the room has been checked");
            allocator::set_pinned(&link.marks[first], false);
            // SAFETY: just claimed.
            unsafe { outbox.send(producer, record, Label::new(tag, args.len(), true), args, &reference(first, len)) };
            self.pool(kind).expect_another(len);
            return Ok(true);
        }
        Ok(false)
    }

    /// A reply has its pages set aside in `spare`.
    #[inline(always)]
    fn take_pages(&self, envelope: Envelope<'_>, spare: Option<&Cell<Option<usize>>>) -> Result<Option<usize>> {
        let Envelope { to, kind, len, .. } = envelope;
        match spare {
            None => self.pool(kind).allocate(to, kind, len),
            Some(spare) => spare.take().map(|page| self.pool(kind).lend(page, to, kind, len)).transpose(),
        }
    }

    /// Whether the largest reply to `to` would find room in its ring and its share of the pages.
    /// Only the thread that runs `to`'s requests may ask.
    #[inline(always)]
    pub fn has_reply_room(&self, to: usize, sent_pages: bool) -> bool {
        let longest = Label::record_len(MAX_ARGS, self.longest_inline);
        self.outbox(to, Kind::Reply).is_none_or(|outbox| outbox.producer.lock().has_room(longest))
            && (!sent_pages || self.pool(Kind::Reply).may_borrow(to, Kind::Reply))
    }

    fn try_draft<'a>(
        &self,
        outbox: &'a Outbox,
        envelope: Envelope<'_>,
        allocate: impl FnOnce() -> Result<Option<usize>>,
    ) -> Result<Option<Draft<'a>>> {
        let Some(mut producer) = outbox.producer.try_lock() else { return Ok(None) };
        let paged = envelope.len > self.longest_inline;
        let len = Label::record_len(envelope.args.len(), if paged { PAGE_REFERENCE } else { envelope.len });
        let Some(record) = producer.claim(len) else { return Ok(None) };
        let pages = match paged.then(allocate).transpose()? {
            Some(None) => return Ok(None),
            first => first.flatten().map(|first| Pages { outbox, first }),
        };
        Ok(Some(Draft::new(producer, outbox, record, envelope, pages)))
    }
}

fn reference(first_page: usize, len: usize) -> [u8; PAGE_REFERENCE] {
    bytemuck::cast([first_page as u32, len as u32])
}

impl<'a> Draft<'a> {
    #[inline(always)]
    fn new(
        producer: Guard<'a, Producer>,
        outbox: &'a Outbox,
        record: Record,
        envelope: Envelope<'_>,
        pages: Option<Pages<'a>>,
    ) -> Self {
        let Envelope { tag, args, len, .. } = envelope;
        let reference = pages.as_ref().map(|pages| reference(pages.first, len));
        // SAFETY: `try_draft` has just claimed it.
        unsafe { fill(&producer, record, reference.as_ref().map_or(&[], |bytes| bytes), args) };
        let label = Label::new(tag, args.len(), pages.is_some());
        Self { producer, outbox, record, label, len, pages }
    }

    #[inline(always)]
    fn place(&self) -> (&Region, usize) {
        let link = &self.outbox.link;
        match &self.pages {
            None => (self.producer.records(), self.record.body),
            Some(pages) => (&link.pages, pages.first * link.page_size),
        }
    }

    pub fn payload(&self) -> &[u8] {
        let (region, offset) = self.place();
        // SAFETY: the record and its pages are ours until `commit`.
        unsafe { region.bytes(offset, self.len) }
    }

    #[inline(always)]
    pub fn payload_mut(&mut self) -> &mut [u8] {
        let (region, offset) = self.place();
        // SAFETY: the record and its pages are ours until `commit`.
        unsafe { region.bytes_mut(offset, self.len) }
    }

    /// Copies the payload in and commits.
    #[inline(always)]
    pub fn send(mut self, payload: &[u8]) {
        copy(self.payload_mut(), payload);
        self.commit();
    }

    #[inline(always)]
    pub fn commit(self) {
        let Self { producer, outbox, record, label, pages, .. } = self;
        if let Some(pages) = pages.map(ManuallyDrop::new) {
            allocator::set_pinned(&outbox.link.marks[pages.first], false);
        }
        // SAFETY: the guard has been held since the claim.
        unsafe { outbox.publish(producer, record, label) };
    }
}
