//! The receiving end of a ring.
#![allow(unsafe_code)]

use std::slice::from_raw_parts;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize, fence};
use std::sync::{Arc, Mutex};

use tracing::Level;

use super::envelope::{Label, PAGE_REFERENCE};
use super::fences::REPORT_EVERY;
use super::kept::Lease;
use super::large::receive::Partial;
use super::lock::Lock;
use super::ring::{self, Consumer, Damaged, Record};
use super::{Link, Net, allocator, local, wait};
use crate::os::memory::Region;
use crate::segment::layout::{Kind, MAX_ARGS, MAX_PAYLOAD};
use crate::{Error, Result};

/// The receiving end of one ring.
pub struct Inbox {
    /// Messages before this position have been dealt with. Polls read it without the lock.
    done: AtomicUsize,
    pub(super) records: Region,
    pub reader: Lock<Reader>,
    /// Whether it has had a message since the last sweep.
    pub(super) busy: AtomicBool,
    /// Held by the thread that works on a long message.
    pub(super) partial: Lock<Option<Partial>>,
    /// The pages of the running handler's message, if it has kept them.
    pub(super) running_lease: Mutex<Option<Arc<Lease>>>,
    pub(super) has_running_lease: AtomicBool,
    pub(super) link: Link,
}

pub struct Reader {
    pub(super) consumer: Consumer,
    /// For a ring of requests: the next reply may find no room.
    pub short_of_room: bool,
    /// The first page of the running handler's payload, or `NO_PAGE`.
    pub(super) running_page: usize,
}

/// A received message.
#[derive(Clone, Copy)]
pub struct Parcel<'a> {
    pub payload: &'a [u8],
    /// Its length is in the label. Most handlers never ask.
    args: *const u32,
    pub(super) label: Label,
}

impl<'a> Parcel<'a> {
    #[inline(always)]
    pub fn tag(&self) -> u16 {
        self.label.tag()
    }

    #[inline(always)]
    pub fn args(&self) -> &'a [u32] {
        // SAFETY: `Inbox::open` found them inside the record, which lasts as long as the payload.
        unsafe { from_raw_parts(self.args, self.label.args()) }
    }
}

pub(super) const NO_PAGE: usize = usize::MAX;

impl From<Damaged> for Error {
    fn from(_: Damaged) -> Self {
        Self::Damaged("a message overruns its place")
    }
}

impl Inbox {
    #[inline(always)]
    pub fn source(&self) -> usize {
        self.link.peer_rank
    }

    /// Without the lock, it may be stale.
    #[inline(always)]
    fn next_header(&self) -> u64 {
        // SAFETY: `done` only ever holds the consumer's positions.
        unsafe { self.records.glimpse(self.done.load(Acquire)) }
    }

    #[inline(always)]
    pub fn is_ready(&self) -> bool {
        self.next_header() != 0
    }

    /// As `is_ready`, but never wrongly false: after another thread has moved on, the sender may clear the old header.
    pub(super) fn may_be_ready(&self) -> bool {
        let before = self.done.load(Acquire);
        let is_ready = self.is_ready();
        fence(Acquire);
        is_ready || self.done.load(Acquire) != before
    }

    /// For a ready ring of plain messages: whether the next is a long one or a shared buffer.
    #[inline(always)]
    pub fn has_special(&self) -> bool {
        Label(ring::label(self.next_header())).tag() != 0
    }

    /// Checks a record's numbers, and finds its parts.
    ///
    /// # Safety
    /// This inbox's consumer has found the record, and does not release it while the parcel is in use.
    #[inline(always)]
    pub(super) unsafe fn open(&self, record: Record, label: Label) -> Result<Parcel<'_>, Damaged> {
        let inline_len = record.len.checked_sub(4 * label.args()).ok_or(Damaged)?;
        // SAFETY: the record is inside the ring, and its end is a multiple of 16, so the padding is
        // inside too. The sender leaves it alone until it is released.
        let (body, args) = unsafe {
            let body = self.records.pointer(0, 0).add(record.body).as_ptr();
            (from_raw_parts(body, inline_len), body.add(Label::args_offset(inline_len)).cast())
        };
        let payload = if label.is_simple() { body } else { self.follow(body, label).ok_or(Damaged)? };
        Ok(Parcel { payload, args, label })
    }

    /// The payload that a paged record's body refers to.
    #[cold]
    fn follow(&self, body: &[u8], label: Label) -> Option<&[u8]> {
        let reference: [u8; PAGE_REFERENCE] = body.try_into().ok()?;
        let [page, len] = bytemuck::cast::<_, [u32; 2]>(reference).map(|number| number as usize);
        let (pages, offset) = (&self.link.pages, page * self.link.page_size);
        let is_valid = label.is_paged() && label.args() <= MAX_ARGS && len <= MAX_PAYLOAD;
        // SAFETY: the sender leaves lent pages alone until their mark is cleared.
        (is_valid && pages.contains(offset, len)).then(|| unsafe { pages.bytes(offset, len) })
    }

    /// The first page of a parcel's payload, or `NO_PAGE`.
    #[inline(always)]
    pub(super) fn page_of(&self, parcel: &Parcel<'_>) -> usize {
        if parcel.label.is_simple() {
            return NO_PAGE;
        }
        (parcel.payload.as_ptr().addr() - self.link.pages.pointer(0, 0).addr().get()) / self.link.page_size
    }

    #[inline(always)]
    pub(super) fn trace(&self, parcel: &Parcel<'_>) {
        if tracing::level_enabled!(Level::TRACE) {
            trace(self.source(), parcel.payload.len());
        }
    }

    /// Tells polls that everything that has been taken has been dealt with.
    #[inline(always)]
    pub(super) fn mark_done(&self, reader: &Reader) {
        self.done.store(reader.consumer.position(), Release);
        self.busy.store(true, Relaxed);
    }

    #[inline(always)]
    pub(super) fn give_back(&self, page: usize) {
        if let Some(mark) = self.link.marks.get(page) {
            allocator::give_back(mark);
        }
    }

    /// A receiver right behind its sender takes each line before it is full, which slows both several
    /// times over. It then never finds the ring empty, so it has to check.
    #[cold]
    pub(super) fn keep_distance(&self, reader: &Reader) {
        self.link.fences.report_traffic();
        if u64::from(local::streak()) >= REPORT_EVERY && (1..REPORT_EVERY).contains(&reader.consumer.backlog()) {
            wait::let_sender_get_ahead(local::streak());
        }
    }
}

#[cold]
fn trace(from: usize, len: usize) {
    tracing::trace!(from, len, "received a message");
}

impl Net {
    #[cold]
    pub(super) fn open_inbox(&self, from: usize, kind: Kind) -> &Inbox {
        self.peers[from].inboxes[kind as usize].get_or_init(|| {
            let (records, link) = self.link(from, self.rank(), kind);
            let reader = self.new_lock(Reader {
                consumer: Consumer::new(link.control.clone(), records.clone()),
                short_of_room: false,
                running_page: NO_PAGE,
            });
            Box::new(Inbox {
                done: 0.into(),
                records,
                reader,
                busy: true.into(),
                partial: self.new_lock(None),
                running_lease: Mutex::default(),
                has_running_lease: false.into(),
                link,
            })
        })
    }
}
