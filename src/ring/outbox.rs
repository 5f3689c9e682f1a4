//! The sending end of a ring, and the way through it for a message that finds room at once.
#![allow(unsafe_code)]

use std::ptr::slice_from_raw_parts_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use once_cell::race::OnceBox;
use tracing::Level;

use super::fairness::Fairness;
use super::pace::{self, NextLines};
use super::port::Port;
use super::records::{LONG_BODY, Label, PageReference, Producer, Record};
use crate::Result;
use crate::os::copy::{SHORT_COPY, copy_bytes_inline, copy_short};
use crate::os::cpu::prefetch_for_writing;
use crate::os::memory::Shared;
use crate::pages::pool::Loan;
use crate::segment::doorbell::Lane;
use crate::segment::fences::{REPORT_EVERY, RungIn};
use crate::segment::layout::{Kind, MAX_ARGS, MAX_PAYLOAD, Member};
use crate::sync::biased::{Guard, Lock};

/// A stream's lines are taken this many bytes ahead, which triples its rate between distant cores.
const STREAM_AHEAD: usize = 512;
/// The same for long records, and how much is taken for each. Within one, the processor's own prefetcher takes over.
const LONG_STREAM_AHEAD: usize = 4096;
const LONG_STREAM_TAKEN: usize = 2048;
/// The reader of a longer body overtakes a sender that moves its lines to the shared cache.
const LONGEST_DEMOTED: usize = 2048;
/// A ring is busy after this many paged payloads. Until then pages are better: a receiver can keep them without a copy.
const PAGED_UNTIL_BUSY: u64 = 64;

/// The rings for plain messages and requests to each rank, opened on first use.
pub struct Outboxes {
    port: Arc<Port>,
    by_rank: Box<[[OnceBox<Outbox>; 2]]>,
}

/// A `Sender` that the rank's threads share.
pub struct Outbox {
    sender: Lock<Sender>,
    fairness: Fairness,
    /// A copy of `Sender::next_lines`, to be read without the lock.
    next_lines: AtomicUsize,
}

pub struct Sender {
    producer: Producer,
    receiver: Shared<Member>,
    rung_in: RungIn,
    next_lines: NextLines,
    to: usize,
    kind: Kind,
    port: Arc<Port>,
    /// Whether the ring has yet to try for the rest of its span.
    may_grow: bool,
    /// The payloads that are still to take pages before any may skip them.
    paged_until_busy: u64,
}

impl Outboxes {
    pub fn new(port: &Arc<Port>) -> Self {
        Self { port: port.clone(), by_rank: (0..port.seat().size()).map(|_| Default::default()).collect() }
    }

    pub fn port(&self) -> &Port {
        &self.port
    }

    /// The common case: sends a message that fits an open ring with room, or else does nothing.
    #[inline(always)]
    pub fn try_send(&self, to: usize, kind: Kind, tag: u16, args: &[u32], payload: &[u8]) -> bool {
        let Some(outbox) = self.get(to, kind).filter(|outbox| outbox.fairness.is_free()) else { return false };
        // This way makes no call before the message is out, and so saves no registers.
        if payload.len() <= SHORT_COPY
            && let Some(mut sender) = outbox.sender.try_lock_favoured()
            && sender.try_send_short(tag, args, payload)
        {
            outbox.note_next_lines(&sender);
            return true;
        }
        outbox.try_send(tag, args, payload)
    }

    /// As `Sender::next_lines`, without the lock.
    #[inline(always)]
    pub fn next_lines(&self, to: usize, kind: Kind) -> NextLines {
        self.get(to, kind).map_or(NextLines::NONE, |outbox| NextLines(outbox.next_lines.load(Relaxed)))
    }

    #[inline(always)]
    pub fn get(&self, to: usize, kind: Kind) -> Option<&Outbox> {
        self.by_rank.get(to)?[kind as usize].get()
    }

    /// The caller has checked the rank.
    pub fn open(&self, to: usize, kind: Kind) -> Result<&Outbox> {
        self.by_rank[to][kind as usize].get_or_try_init(|| {
            self.port.seat().check_alive(to)?;
            let sender = self.port.seat().new_lock(Sender::open(&self.port, to, kind)?);
            Ok(Box::new(Outbox { sender, fairness: Fairness::default(), next_lines: 0.into() }))
        })
    }
}

impl Outbox {
    #[inline(never)]
    fn try_send(&self, tag: u16, args: &[u32], payload: &[u8]) -> bool {
        let Some(mut sender) = self.sender.try_lock() else { return false };
        let has_sent = sender.try_send(tag, args, payload) || sender.try_send_paged(tag, args, payload);
        self.note_next_lines(&sender);
        has_sent
    }

    #[inline(always)]
    pub(super) fn note_next_lines(&self, sender: &Sender) {
        self.next_lines.store(sender.next_lines.0, Relaxed);
    }

    pub(super) fn try_lock(&self) -> Option<Guard<'_, Sender>> {
        self.sender.try_lock()
    }

    pub(super) fn is_held_by_this_thread(&self) -> bool {
        self.sender.is_held_by_this_thread()
    }

    pub fn fairness(&self) -> &Fairness {
        &self.fairness
    }
}

impl Sender {
    /// A rank makes one for each ring.
    #[cold]
    pub fn open(port: &Arc<Port>, to: usize, kind: Kind) -> Result<Self> {
        let (seat, lap) = (port.seat(), port.seat().segment().geometry.first_lap);
        port.reserve_ring(to, kind, lap)?;
        let (control, records) = port.ring(seat.rank(), to, kind);
        // A longer lap gains nothing where both ends share a core, and so its caches.
        let is_apart = !port.is_crowded() && to != seat.rank();
        Ok(Self {
            may_grow: is_apart && lap < records.len(),
            paged_until_busy: if is_apart { PAGED_UNTIL_BUSY } else { u64::MAX },
            producer: Producer::new(control, records, lap),
            receiver: seat.member(to),
            rung_in: RungIn::NEVER,
            next_lines: NextLines::NONE,
            to,
            kind,
            port: port.clone(),
        })
    }

    /// As `try_send`, for at most `SHORT_COPY` bytes and the room that is known of.
    #[inline(always)]
    pub fn try_send_short(&mut self, tag: u16, args: &[u32], payload: &[u8]) -> bool {
        self.try_send_in_known_room(tag, args, payload, false)
    }

    /// Sends a message if its payload can travel in the ring, there is room, and the receiver lives.
    #[inline(always)]
    pub fn try_send(&mut self, tag: u16, args: &[u32], payload: &[u8]) -> bool {
        (payload.len() <= self.port.longest_inline() || self.may_skip_pages(payload.len()))
            && self.has_room(Label::record_len(args.len().min(MAX_ARGS), payload.len()))
            && self.try_send_in_known_room(tag, args, payload, is_in_conversation())
    }

    /// Pages cost some hundreds of nanoseconds more than the ring, so a busy pair uses that while it is mostly empty. The
    /// rest of it still holds as many records as there are pages for.
    fn may_skip_pages(&mut self, len: usize) -> bool {
        self.paged_until_busy == 0 && len <= MAX_PAYLOAD && self.producer.has_room_to_spare(len)
    }

    #[inline(always)]
    fn try_send_in_known_room(&mut self, tag: u16, args: &[u32], payload: &[u8], wants_gap: bool) -> bool {
        if args.len() <= MAX_ARGS
            && self.receiver.is_alive()
            && let Some(record) = self.producer.place(Label::record_len(args.len(), payload.len()), wants_gap)
        {
            // SAFETY: just placed.
            unsafe { self.send(record, Label::new(tag, args.len(), false), args, payload) };
            return true;
        }
        false
    }

    /// Sends a message whose payload takes pages, if there is room for both and the receiver lives.
    #[inline(never)]
    fn try_send_paged(&mut self, tag: u16, args: &[u32], payload: &[u8]) -> bool {
        if (self.port.longest_inline() + 1..=MAX_PAYLOAD).contains(&payload.len())
            && args.len() <= MAX_ARGS
            && self.receiver.is_alive()
            && let Some(record) = self.place(Label::record_len(args.len(), size_of::<PageReference>()))
            && let Some(reference) = self.copy_to_pages(payload)
        {
            // SAFETY: just placed.
            unsafe { self.send(record, Label::new(tag, args.len(), true), args, bytemuck::bytes_of(&reference)) };
            return true;
        }
        false
    }

    /// An error is left for a `Draft` to meet again.
    #[inline(always)]
    fn copy_to_pages(&self, payload: &[u8]) -> Option<PageReference> {
        let mut loan = self.port.pool(self.kind).allocate(self.to, self.kind, payload.len()).ok()??;
        loan.write(0, payload);
        Some(hand_over(loan))
    }

    /// Whether a record of this length can be placed.
    #[inline(always)]
    pub fn has_room(&mut self, len: usize) -> bool {
        self.producer.has_known_room(len) || self.make_room(len)
    }

    #[cold]
    fn make_room(&mut self, len: usize) -> bool {
        // A ring that has come to the end of its first lap is a busy one. Short of memory, it stays as it is.
        if self.producer.is_at_lap_end(len)
            && std::mem::take(&mut self.may_grow)
            && self.port.reserve_ring(self.to, self.kind, self.producer.records().len()).is_ok()
        {
            self.producer.use_all_records();
        }
        self.producer.make_room(len)
    }

    /// Finds the place of the next record, if there is room. Nothing changes until it is sent.
    pub(super) fn place(&mut self, len: usize) -> Option<Record> {
        self.has_room(len).then(|| self.producer.place(len, is_in_conversation())).flatten()
    }

    /// The first `len` bytes of a placed record's body. They are the sender's until it is sent.
    #[inline(always)]
    pub(super) fn body(&self, record: Record, len: usize) -> *mut [u8] {
        slice_from_raw_parts_mut(self.producer.records().pointer(0, 0).as_ptr().wrapping_add(record.body), len)
    }

    /// Writes `start` at the start of a record's body and `args` at its end, and tells the receiver.
    ///
    /// # Safety
    /// `record` has been placed since the last send, and counts `start` and `args` in its length.
    #[inline(always)]
    pub(super) unsafe fn send(&mut self, record: Record, label: Label, args: &[u32], start: &[u8]) {
        let args_offset = Label::args_offset(record.len - size_of_val(args));
        // SAFETY: by the caller's promise. A record's end is a multiple of 16, so the padding is inside it.
        let count = unsafe {
            self.producer.clear_after(record);
            if !args.is_empty() {
                let body = &mut *self.body(record, args_offset + size_of_val(args));
                copy_short(&mut body[args_offset..], bytemuck::cast_slice(args));
            }
            copy_bytes_inline(&mut *self.body(record, start.len()), start);
            self.producer.publish(record, label)
        };
        self.prepare_for_next(record, label);
        if !self.rung_in.is_current(&self.receiver.doorbell)
            || count.is_multiple_of(REPORT_EVERY)
            || tracing::level_enabled!(Level::TRACE)
        {
            self.announce(count, record.len);
        }
    }

    /// Guesses that the next record is like the one that has just gone.
    #[inline(always)]
    fn prepare_for_next(&mut self, record: Record, label: Label) {
        let next = self.producer.records().pointer(0, 0).addr().get() + record.end;
        let size = record.end - record.start;
        self.next_lines = NextLines::NONE;
        if size > 64 && record.len <= LONGEST_DEMOTED && is_in_conversation() {
            pace::demote_all_but_first_line(next - size..next - record.end + record.body + record.len);
        }
        if record.len < LONG_BODY {
            // The peer would take the lines back while a payload was being copied to pages.
            if label.is_paged() {
                self.paged_until_busy = self.paged_until_busy.saturating_sub(1);
            } else {
                self.next_lines = NextLines::new(next, size);
            }
            prefetch_for_writing((next + STREAM_AHEAD) as *const u8);
        } else if record.has_gap {
            prefetch_for_writing((next + size) as *const u8);
            pace::expect_to_write(next + 64..next + 64 + record.len);
        } else if self.producer.has_known_room(LONG_STREAM_AHEAD + LONG_STREAM_TAKEN) {
            let lines = (0..size.min(LONG_STREAM_TAKEN)).step_by(64);
            lines.for_each(|line| prefetch_for_writing((next + LONG_STREAM_AHEAD + line) as *const u8));
        }
        pace::end_streak();
    }

    #[inline(always)]
    pub fn next_lines(&self) -> NextLines {
        self.next_lines
    }

    #[cold]
    #[inline(never)]
    fn announce(&mut self, count: u64, record_len: usize) {
        let (doorbell, seat) = (&self.receiver.doorbell, self.port.seat());
        if !self.rung_in.is_current(doorbell) {
            self.rung_in = RungIn::now(doorbell);
            doorbell.ring(Lane::new(seat.rank(), self.kind));
        }
        if count.is_multiple_of(REPORT_EVERY) {
            seat.report_traffic();
        }
        tracing::trace!(to = self.to, record_len, "sent a message");
    }
}

/// Leaves filled pages to their borrower, and guesses that the next payload is as long.
#[inline(always)]
pub(super) fn hand_over(loan: Loan<'_>) -> PageReference {
    let (first_page, len, likely_next) = (loan.first_page(), loan.len(), loan.hand_over());
    pace::expect_to_write(likely_next..likely_next + len);
    [first_page as u32, len as u32]
}

/// A thread that has received since it last sent will probably wait next.
#[inline(always)]
fn is_in_conversation() -> bool {
    pace::streak() != 0
}
