//! The sending end of a ring, and the short way through it.
#![allow(unsafe_code)]

use std::ops::Range;
use std::slice::from_raw_parts_mut;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};

use bytemuck::Pod;
use tracing::Level;

use super::envelope::Label;
use super::fences::REPORT_EVERY;
use super::lock::{Guard, Lock};
use super::ring::{Producer, Record};
use super::{Link, Net, local};
use crate::os::memory::Region;
use crate::segment::doorbell::{Lane, NEVER_HEARD};
use crate::segment::layout::{Kind, MAX_ARGS, MAX_PAYLOAD};
use crate::{Error, Result};

const UNKNOWN: usize = usize::MAX;

/// The sending end of one ring.
pub struct Outbox {
    pub(super) producer: Lock<Producer>,
    /// A thread that has waited long, and goes next; or 0. Without it, a thread that sends small
    /// messages could take all room as it appears. The lowest bit says that queued messages go first.
    pub(super) turn: AtomicUsize,
    /// Held while a long message is in progress.
    pub(super) last_offer: Lock<u32>,
    /// The counts of the latest run of cancelled offers, which are no messages.
    pub(super) cancelled: Mutex<Range<u64>>,
    lane: Lane,
    heard_in: AtomicU32,
    /// The ring, and where its next record goes, for `expect_to_send`.
    records: Region,
    next_offset: AtomicUsize,
    pub(super) link: Link,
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
    pub(super) fn outbox(&self, to: usize, kind: Kind) -> Option<&Outbox> {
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

    /// Checks the envelope, and opens its ring on first use.
    pub(super) fn outbox_for(&self, Envelope { to, kind, args, len, .. }: Envelope<'_>) -> Result<&Outbox> {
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
            let (records, link) = self.link(self.rank(), to, kind);
            let producer = self.new_lock(Producer::new(link.control.clone(), records.clone()));
            Box::new(Outbox {
                producer,
                turn: 0.into(),
                last_offer: self.new_lock(0),
                cancelled: Mutex::default(),
                heard_in: NEVER_HEARD.into(),
                records,
                next_offset: 0.into(),
                lane: Lane::new(self.rank(), kind),
                link,
            })
        }))
    }
}

impl Outbox {
    #[inline(always)]
    pub(super) fn publish(&self, mut producer: Guard<'_, Producer>, record: Record, label: Label) {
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
pub(super) fn fill(producer: &Producer, record: Record, start: &[u8], args: &[u32]) {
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
pub(super) fn copy(to: &mut [u8], from: &[u8]) {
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
