//! The receiving end of a ring.
#![allow(unsafe_code)]

use std::slice::from_raw_parts;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};

use tracing::Level;

use super::envelope::{Label, PAGE_REFERENCE};
use super::fences::REPORT_EVERY;
use super::kept::Lease;
use super::large::receive::Partial;
use super::lock::Lock;
use super::ring::{self, Consumer, Damaged, Position, Record};
use super::{Link, Net, allocator, local, wait};
use crate::os::memory::Region;
use crate::segment::layout::{Kind, MAX_ARGS, MAX_PAYLOAD};
use crate::{Error, Result};

/// The receiving end of one ring.
pub struct Inbox {
    /// Messages before this position have been dealt with. Polls read it without the lock.
    done: AtomicU64,
    pub(super) records: Region,
    pub(super) reader: Lock<Reader>,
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
}

/// A received message.
#[derive(Clone, Copy)]
pub struct Parcel<'a> {
    pub tag: u16,
    pub args: &'a [u32],
    pub payload: &'a [u8],
    /// The payload's first page, or `NO_PAGE`.
    pub(super) page: usize,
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

    #[inline(always)]
    pub fn is_ready(&self) -> bool {
        Position(self.done.load(Acquire)).is_ready(&self.records)
    }

    /// For a ready ring of plain messages: whether the next is a long one or a shared buffer.
    #[inline(always)]
    pub fn has_special(&self) -> bool {
        Label::unpack(Position(self.done.load(Acquire)).label(&self.records)).tag != 0
    }

    /// Checks a record's numbers, and finds its parts.
    #[inline(always)]
    pub(super) fn open(&self, record: Record, label: u32) -> Result<Parcel<'_>, Damaged> {
        let label = Label::unpack(label);
        let inline_len = record.len.checked_sub(4 * label.args).filter(|_| label.args <= MAX_ARGS).ok_or(Damaged)?;
        // SAFETY: `peek` found the record inside the ring, and its end is a multiple of 16, so the
        // padding is inside too. The sender leaves it alone until it is released.
        let (payload, args) = unsafe {
            let body = self.records.pointer(0, 0).add(record.body).as_ptr();
            (
                from_raw_parts(body, inline_len),
                from_raw_parts(body.add(Label::args_offset(inline_len)).cast(), label.args),
            )
        };
        let mut parcel = Parcel { tag: label.tag, args, payload, page: NO_PAGE };
        if label.paged {
            ring::unlikely();
            let reference: [u8; PAGE_REFERENCE] = payload.try_into().map_err(|_| Damaged)?;
            let [page, len] = bytemuck::cast::<_, [u32; 2]>(reference).map(|number| number as usize);
            let (pages, offset) = (&self.link.pages, page * self.link.page_size);
            let is_valid = len <= MAX_PAYLOAD && pages.contains(offset, len);
            // SAFETY: the sender leaves lent pages alone until their mark is cleared.
            parcel.payload = is_valid.then(|| unsafe { pages.bytes(offset, len) }).ok_or(Damaged)?;
            parcel.page = page;
        }
        Ok(parcel)
    }

    #[inline(always)]
    pub(super) fn trace(&self, parcel: &Parcel<'_>) {
        if tracing::level_enabled!(Level::TRACE) {
            trace(self.source(), parcel.payload.len());
        }
    }

    /// Tells polls that everything before `position` has been dealt with.
    #[inline(always)]
    pub(super) fn mark_done(&self, position: Position) {
        self.done.store(position.0, Release);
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
