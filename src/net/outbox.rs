//! The sending end of a ring, and the short way through it.
#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr;
use std::slice::from_raw_parts_mut;
use std::sync::Mutex;
use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering::Relaxed};

use bytemuck::Pod;
use tracing::Level;

use super::envelope::Label;
use super::fences::REPORT_EVERY;
use super::lock::{Guard, Lock};
use super::ring::{LONG_BODY, Producer, Record};
use super::turn::Turns;
use super::{Link, Net, local};
use crate::os::copy::copy_bytes;
use crate::os::prefetch::prefetch_for_writing;
use crate::segment::doorbell::{Lane, NEVER_HEARD};
use crate::segment::layout::{Kind, MAX_ARGS, MAX_PAYLOAD};
use crate::{Error, Result};

/// The longest payload that `copy` moves without a call. The smallest ring has room for it.
const SHORT: usize = 64;
/// A stream's lines are taken this many bytes ahead, which triples its rate between distant cores.
const STREAM_AHEAD: usize = 512;

/// The sending end of one ring.
pub struct Outbox {
    pub(super) producer: Lock<Producer>,
    pub(super) turns: Turns,
    /// Held while a long message is in progress.
    pub(super) last_offer: Lock<u32>,
    /// The counts of the latest run of cancelled offers, which are no messages.
    pub(super) cancelled: Mutex<Range<u64>>,
    lane: Lane,
    heard_in: AtomicU32,
    /// For `expect_to_send`: where the next record goes, or any private address.
    next_line: AtomicPtr<u8>,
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
        let line = outbox.next_line.load(Relaxed);
        prefetch_for_writing(line);
        prefetch_for_writing(line.wrapping_add(64));
    }

    #[inline(always)]
    pub(super) fn outbox(&self, to: usize, kind: Kind) -> Option<&Outbox> {
        self.peers.get(to)?.outboxes[kind as usize].get()
    }

    /// The common case: sends a message that fits an open ring with room, or else does nothing.
    #[inline(always)]
    pub fn try_send(&self, Envelope { to, kind, tag, args, .. }: Envelope<'_>, payload: &[u8]) -> bool {
        let Some(outbox) = self.outbox(to, kind).filter(|outbox| outbox.may_send(args)) else { return false };
        // This way makes no call before the message is out, and so saves no registers.
        if payload.len() <= SHORT
            && let Some(mut producer) = outbox.producer.try_lock_favoured()
            && let Some(record) = producer.claim_known_room(Label::record_len(args.len(), payload.len()), false)
        {
            // SAFETY: just claimed.
            unsafe { outbox.send(producer, record, Label::new(tag, args.len(), false), args, payload) };
            return true;
        }
        payload.len() <= self.longest_inline && outbox.try_send(tag, args, payload)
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
            let producer = self.new_lock(Producer::new(link.control.clone(), records));
            Box::new(Outbox {
                producer,
                turns: Turns::default(),
                last_offer: self.new_lock(0),
                cancelled: Mutex::default(),
                heard_in: NEVER_HEARD.into(),
                next_line: AtomicPtr::default(),
                lane: Lane::new(self.rank(), kind),
                link,
            })
        }))
    }
}

impl Outbox {
    #[inline(always)]
    pub(super) fn may_send(&self, args: &[u32]) -> bool {
        args.len() <= MAX_ARGS && self.link.peer.is_alive() && self.turns.is_free()
    }

    #[inline(never)]
    fn try_send(&self, tag: u16, args: &[u32], payload: &[u8]) -> bool {
        // A thread that has received since it last sent is probably in a conversation, and will wait next.
        let (len, wants_gap) = (Label::record_len(args.len(), payload.len()), local::streak() != 0);
        if (LONG_BODY..=MAX_PAYLOAD).contains(&payload.len())
            && args.len() <= MAX_ARGS
            && let Some(mut producer) = self.producer.try_lock_favoured()
            && let Some(record) = producer.claim_known_room(len, wants_gap)
        {
            // SAFETY: just claimed.
            unsafe { self.send(producer, record, Label::new(tag, args.len(), false), args, payload) };
            return true;
        }
        self.try_send_harder(tag, args, payload)
    }

    #[inline(never)]
    fn try_send_harder(&self, tag: u16, args: &[u32], payload: &[u8]) -> bool {
        let Some(mut producer) = self.producer.try_lock() else { return false };
        let Some(record) = producer.claim(Label::record_len(args.len(), payload.len())) else { return false };
        // SAFETY: just claimed.
        unsafe { self.send(producer, record, Label::new(tag, args.len(), false), args, payload) };
        true
    }

    /// # Safety
    /// As for `fill`.
    #[inline(always)]
    pub(super) unsafe fn send(
        &self,
        producer: Guard<'_, Producer>,
        record: Record,
        label: Label,
        args: &[u32],
        body: &[u8],
    ) {
        // SAFETY: by the caller's promise.
        unsafe {
            fill(&producer, record, body, args);
            self.publish(producer, record, label);
        }
    }

    /// # Safety
    /// `record` is the producer's latest claim.
    #[inline(always)]
    pub(super) unsafe fn publish(&self, mut producer: Guard<'_, Producer>, record: Record, label: Label) {
        // SAFETY: by the caller's promise.
        let count = unsafe { producer.publish(record, label.0) };
        let next = producer.records().pointer(0, 0).as_ptr().wrapping_add(record.end);
        // The peer would take the header's line back while a longer message was being written.
        let is_short = record.len <= 40 && !label.is_paged();
        self.next_line.store(if is_short { next } else { ptr::from_ref(self).cast_mut().cast() }, Relaxed);
        if record.len < LONG_BODY {
            prefetch_for_writing(next.wrapping_add(STREAM_AHEAD));
        } else if record.has_gap {
            prefetch_for_writing(next.wrapping_add(record.end - record.start));
            local::expect_to_write(next.addr() + 64..next.addr() + 64 + record.len);
        }
        drop(producer);
        local::end_streak();
        if !self.link.peer.doorbell.has_heard(&self.heard_in)
            || count.is_multiple_of(REPORT_EVERY)
            || tracing::level_enabled!(Level::TRACE)
        {
            self.announce(count, record.len);
        }
    }

    #[cold]
    #[inline(never)]
    fn announce(&self, count: u64, record_len: usize) {
        self.link.peer.doorbell.ring_unless_heard(self.lane, &self.heard_in);
        if count.is_multiple_of(REPORT_EVERY) {
            self.link.fences.report_traffic();
        }
        tracing::trace!(to = self.link.peer_rank, record_len, "sent a message");
    }
}

/// Writes the start of a claimed record's body, and the arguments at its end.
///
/// # Safety
/// `record` is the producer's latest claim, and counts the arguments in its length.
#[inline(always)]
pub(super) unsafe fn fill(producer: &Producer, record: Record, start: &[u8], args: &[u32]) {
    let len = record.len - size_of_val(args);
    // SAFETY: `claim` found the record inside the ring, and it is ours until it is published. Its
    // end is a multiple of 16, so the padding is inside it.
    let (payload, arguments) = unsafe {
        let body = producer.records().pointer(0, 0).add(record.body).as_ptr();
        (from_raw_parts_mut(body, len), from_raw_parts_mut(body.add(Label::args_offset(len)), size_of_val(args)))
    };
    if !args.is_empty() {
        copy(arguments, bytemuck::cast_slice(args));
    }
    copy(payload, start);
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
        33..=64 => halves::<[u128; 2]>(to, from),
        17..=32 => halves::<u128>(to, from),
        0 => {}
        4..8 => halves::<u32>(to, from),
        2..4 => halves::<u16>(to, from),
        1 => to[0] = from[0],
        _ => copy_bytes(to, from),
    }
}
