//! Sending: from finding room for a message to ringing its receiver's doorbell.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::slice::from_raw_parts_mut;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};

use bytemuck::Pod;
use tracing::Level;

use super::envelope::{Label, PAGE_REFERENCE};
use super::fences::REPORT_EVERY;
use super::lock::{Guard, Lock};
use super::ring::{Producer, Record};
use super::wait::Serve;
use super::{Link, Net, allocator, local};
use crate::os::memory::Region;
use crate::segment::doorbell::{Lane, NEVER_HEARD};
use crate::segment::layout::{Kind, MAX_ARGS, MAX_PAYLOAD};
use crate::{Deadline, Error, Result};

/// Failed attempts after which a thread has waited long.
const PATIENCE: u32 = 8;
const UNKNOWN: usize = usize::MAX;

/// The sending end of one ring.
pub struct Outbox {
    producer: Lock<Producer>,
    /// A thread that has waited long, and goes next; or 0. Without it, a thread that sends small
    /// messages could take all room as it appears.
    turn: AtomicUsize,
    lane: Lane,
    heard_in: AtomicU32,
    /// The ring, and where its next record goes, for `expect_to_send`.
    records: Region,
    next_offset: AtomicUsize,
    link: Link,
}

/// What a message needs room for.
#[derive(Clone, Copy)]
pub struct Envelope<'a> {
    pub to: usize,
    pub kind: Kind,
    pub tag: u16,
    pub args: &'a [u32],
    pub len: usize,
}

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
struct Pages<'a> {
    outbox: &'a Outbox,
    first: usize,
}

impl Drop for Pages<'_> {
    #[cold]
    fn drop(&mut self) {
        allocator::give_back(&self.outbox.link.marks[self.first]);
        self.outbox.link.own_doorbell.wake();
    }
}

impl Net {
    /// A message that ends a wait is likely to be answered. Taking the answer's lines from the peer
    /// that polls them can overlap with handling the message.
    #[inline(always)]
    pub fn expect_to_send(&self, to: usize, kind: Kind) {
        let Some(outbox) = self.outbox(to, kind) else { return };
        let offset = outbox.next_offset.load(Relaxed);
        if offset != UNKNOWN {
            outbox.records.prefetch_for_writing(offset);
            outbox.records.prefetch_for_writing(offset + 64);
        }
    }

    #[inline(always)]
    fn outbox(&self, to: usize, kind: Kind) -> Option<&Outbox> {
        self.peers.get(to)?.outboxes[kind as usize].get().map(Box::as_ref)
    }

    /// The common case: sends a message that fits an open ring with room, or else does nothing.
    #[inline(always)]
    pub fn try_send(&self, Envelope { to, kind, tag, args, len }: Envelope<'_>, payload: &[u8]) -> bool {
        let Some(outbox) = self.outbox(to, kind) else { return false };
        let fits = args.len() <= MAX_ARGS && len <= self.longest_inline;
        if !fits || !outbox.link.peer.is_alive() || outbox.turn.load(Relaxed) != 0 {
            return false;
        }
        let Some(mut producer) = outbox.producer.try_lock() else { return false };
        let Some(record) = producer.claim(Label::record_len(args.len(), len)) else { return false };
        fill(&producer, record, payload, args);
        outbox.publish(producer, record, Label { tag, args: args.len(), paged: false });
        true
    }

    /// Finds room for a message, serving handlers while there is none.
    pub fn draft(&self, envelope: Envelope<'_>, deadline: Deadline, serve: &impl Serve) -> Result<Draft<'_>> {
        if !deadline.is_now() {
            local::check_not_in_handler()?;
        }

        let outbox = self.outbox_for(envelope)?;
        if outbox.producer.is_held_by_this_thread() {
            return Err(Error::Misuse("this thread has a buffer reserved for that rank; commit or drop it first"));
        }
        let (mut turn, mut attempts) = (Turn { outbox, taken: false }, 0);
        let attempt = || {
            self.check_alive(envelope.to)?;
            attempts += 1;
            if !turn.may_go(attempts > PATIENCE) {
                return Ok(None);
            }
            self.try_draft(outbox, envelope, || {
                self.pool(envelope.kind).allocate(envelope.to, envelope.kind, envelope.len)
            })
        };
        self.wait_for_room(deadline, serve, attempt)
    }

    /// Drafts a reply in the room that `has_reply_room` found, with `spare` for its pages.
    #[inline(never)]
    pub fn draft_reply(&self, envelope: Envelope<'_>, spare: &Cell<Option<usize>>) -> Result<Draft<'_>> {
        let outbox = self.outbox_for(envelope)?;
        self.check_alive(envelope.to)?;
        let lend = || {
            spare
                .take()
                .map(|page| self.pool(Kind::Reply).lend(page, envelope.to, Kind::Reply, envelope.len))
                .transpose()
        };
        self.try_draft(outbox, envelope, lend)?.ok_or(Error::Damaged("the room for a reply has gone"))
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

    /// Checks the envelope, and opens its ring on first use.
    fn outbox_for(&self, Envelope { to, kind, args, len, .. }: Envelope<'_>) -> Result<&Outbox> {
        self.check_rank(to)?;
        Error::at_most("the number of arguments", args.len(), MAX_ARGS)?;
        Error::at_most("the payload's length", len, MAX_PAYLOAD)?;
        let slot = &self.peers[to].outboxes[kind as usize];
        if let Some(outbox) = slot.get() {
            return Ok(outbox);
        }
        self.check_alive(to)?;
        self.segment().reserve(self.segment().geometry.ring(self.rank(), to, kind))?;
        Ok(slot.get_or_init(|| {
            let (control, records, link) = self.link(self.rank(), to, kind);
            let producer = self.new_lock(Producer::new(control, records.clone()));
            Box::new(Outbox {
                producer,
                turn: 0.into(),
                heard_in: NEVER_HEARD.into(),
                records,
                next_offset: 0.into(),
                lane: Lane::new(self.rank(), kind),
                link,
            })
        }))
    }
}

/// A waiting sender's claim to go next.
struct Turn<'a> {
    outbox: &'a Outbox,
    taken: bool,
}

impl Turn<'_> {
    fn may_go(&mut self, has_waited_long: bool) -> bool {
        if has_waited_long && !self.taken {
            self.taken = self.outbox.turn.compare_exchange(0, local::thread_id(), Relaxed, Relaxed).is_ok();
        }
        self.taken || self.outbox.turn.load(Relaxed) == 0
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        if self.taken {
            self.outbox.turn.store(0, Relaxed);
            self.outbox.link.own_doorbell.wake();
        }
    }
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
        match &pages {
            Some(pages) => fill(&producer, record, bytemuck::cast_slice(&[pages.first as u32, len as u32]), args),
            None => fill(&producer, record, &[], args),
        }
        let label = Label { tag, args: args.len(), paged: pages.is_some() };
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
        std::mem::forget(pages);
        outbox.publish(producer, record, label);
    }
}

impl Outbox {
    #[inline(always)]
    fn publish(&self, mut producer: Guard<'_, Producer>, record: Record, label: Label) {
        let count = producer.publish(record, label.pack());
        // The peer would take the header's line back while a longer message was being written.
        let is_short = record.len <= 40 && !label.paged;
        self.next_offset.store(if is_short { record.next().offset() } else { UNKNOWN }, Relaxed);
        drop(producer);
        self.link.peer.doorbell.ring_unless_heard(self.lane, &self.heard_in);
        local::end_streak();
        if count.is_multiple_of(REPORT_EVERY) {
            self.link.fences.report_traffic();
        }
        if tracing::level_enabled!(Level::TRACE) {
            trace(self.link.peer_rank, record.len);
        }
    }
}

#[cold]
fn trace(to: usize, record_len: usize) {
    tracing::trace!(to, record_len, "sent a message");
}

/// Writes the start of a claimed record's body, and the arguments at its end.
#[inline(always)]
fn fill(producer: &Producer, record: Record, start: &[u8], args: &[u32]) {
    let args_offset = Label::args_offset(record.len - size_of_val(args));
    // SAFETY: `claim` found the record inside the ring, and it is ours until it is published. Its
    // end is a multiple of 16, so the padding is inside it.
    let body = unsafe {
        from_raw_parts_mut(producer.records().pointer(0, 0).add(record.body).as_ptr(), args_offset + size_of_val(args))
    };
    copy(body, start);
    if !args.is_empty() {
        copy(&mut body[args_offset..], bytemuck::cast_slice(args));
    }
}

/// Copies to the start of `to`. Calling `memcpy` would cost a fifth of a small send, so short slices
/// go as two overlapping halves of a fixed size.
#[inline(always)]
fn copy(to: &mut [u8], from: &[u8]) {
    #[inline(always)]
    fn halves<Word: Pod>(to: &mut [u8], from: &[u8]) {
        for at in [0, from.len() - size_of::<Word>()] {
            let word: Word = bytemuck::pod_read_unaligned(&from[at..][..size_of::<Word>()]);
            // SAFETY: the slice is as long as the word.
            unsafe { to[at..][..size_of::<Word>()].as_mut_ptr().cast::<Word>().write_unaligned(word) };
        }
    }
    let to = &mut to[..from.len()];
    match from.len() {
        8..=16 => halves::<u64>(to, from),
        4..8 => halves::<u32>(to, from),
        17..=32 => halves::<u128>(to, from),
        0 => {}
        _ => to.copy_from_slice(from),
    }
}
