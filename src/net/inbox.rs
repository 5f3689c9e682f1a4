//! Receiving: from finding a ready ring to giving a message's room back.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::slice::from_raw_parts;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use tracing::Level;

use super::envelope::{Label, PAGE_REFERENCE};
use super::fences::REPORT_EVERY;
use super::lock::{Guard, Lock};
use super::ring::{self, Consumer, Damaged, LONG_BODY, Position, Record};
use super::{Link, Net, allocator, local, wait};
use crate::os::memory::Region;
use crate::segment::doorbell::Lane;
use crate::segment::layout::{KINDS, Kind};
use crate::{Error, Result};

/// The receiving end of one ring.
pub struct Inbox {
    /// Messages before this position have been dealt with. Polls read it without the lock.
    done: AtomicU64,
    records: Region,
    reader: Lock<Reader>,
    /// Whether it has had a message since the last sweep.
    busy: AtomicBool,
    link: Link,
}

pub struct Reader {
    consumer: Consumer,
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
    page: usize,
}

const NO_PAGE: usize = usize::MAX;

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

    /// Checks a record's numbers, and finds its parts.
    #[inline(always)]
    fn open(&self, record: Record, label: u32) -> Result<Parcel<'_>, Damaged> {
        let label = Label::unpack(label);
        let inline_len = record.len.checked_sub(4 * label.args).ok_or(Damaged)?;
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
            // SAFETY: the sender leaves lent pages alone until their mark is cleared.
            parcel.payload = pages.contains(offset, len).then(|| unsafe { pages.bytes(offset, len) }).ok_or(Damaged)?;
            parcel.page = page;
        }
        if tracing::level_enabled!(Level::TRACE) {
            trace(self.source(), parcel.payload.len());
        }
        Ok(parcel)
    }

    /// Tells polls that everything before `position` has been dealt with.
    #[inline(always)]
    fn mark_done(&self, position: Position) {
        self.done.store(position.0, Release);
        self.busy.store(true, Relaxed);
    }

    #[inline(always)]
    fn give_back(&self, page: usize) {
        if let Some(mark) = self.link.marks.get(page) {
            allocator::give_back(mark);
        }
    }

    /// A receiver right behind its sender takes each line before it is full, which slows both several
    /// times over. It then never finds the ring empty, so it has to check.
    #[cold]
    fn keep_distance(&self, reader: &Reader) {
        self.link.fences.report_traffic();
        if u64::from(local::streak()) >= REPORT_EVERY && (1..REPORT_EVERY).contains(&reader.consumer.backlog()) {
            wait::let_sender_get_ahead(local::streak());
        }
    }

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
        inbox.give_back(last_page);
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

#[cold]
fn trace(from: usize, len: usize) {
    tracing::trace!(from, len, "received a message");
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

impl Net {
    /// The ring from a sender that the doorbell names. It must not be read before that, since
    /// reading allocates its pages.
    #[inline(always)]
    pub fn inbox(&self, from: usize, kind: Kind) -> Option<&Inbox> {
        let opened = self.peers.get(from)?.inboxes[kind as usize].get();
        Some(opened.map(Box::as_ref).unwrap_or_else(|| self.open_inbox(from, kind)))
    }

    #[cold]
    fn open_inbox(&self, from: usize, kind: Kind) -> &Inbox {
        self.peers[from].inboxes[kind as usize].get_or_init(|| {
            let (control, records, link) = self.link(from, self.rank(), kind);
            let reader =
                self.new_lock(Reader { consumer: Consumer::new(control, records.clone()), short_of_room: false });
            Box::new(Inbox { done: 0.into(), records, reader, busy: true.into(), link })
        })
    }

    #[inline(always)]
    pub fn ready_inbox(&self, from: usize, kind: Kind) -> Option<&Inbox> {
        self.inbox(from, kind).filter(|inbox| inbox.is_ready())
    }

    /// Among the senders that `wanted` accepts: the first with a plain message after the last one
    /// chosen, or else the first of all.
    #[inline(always)]
    pub fn next_in_turn(&self, wanted: impl Fn(usize) -> bool) -> Option<&Inbox> {
        let (last, mut chosen) = (self.last_sender.load(Relaxed), None);
        for from in self.doorbell().senders(Kind::Plain) {
            if (from > last || chosen.is_none())
                && wanted(from)
                && let Some(inbox) = self.ready_inbox(from, Kind::Plain)
            {
                chosen = Some(inbox);
                self.last_sender.store(from, Relaxed);
                if from > last {
                    break;
                }
            }
        }
        chosen
    }

    /// Now and then, stops watching idle rings, so that an empty poll stays cheap at any size.
    #[inline(always)]
    pub fn tidy(&self) {
        const POLLS_PER_SWEEP: u32 = 1024;
        if local::count_poll().is_multiple_of(POLLS_PER_SWEEP) {
            self.sweep();
        }
    }

    #[cold]
    fn sweep(&self) {
        /// Watching this many costs less than having them ring again.
        const FEW: usize = 2;
        let doorbell = self.doorbell();
        for kind in KINDS.into_iter().filter(|&kind| doorbell.senders(kind).count() > FEW) {
            for inbox in doorbell.senders(kind).filter_map(|from| self.inbox(from, kind)) {
                if !inbox.busy.swap(false, Relaxed) && !inbox.is_ready() {
                    doorbell.unwatch(Lane::new(inbox.source(), kind), || {
                        self.fences.insist();
                        inbox.is_ready()
                    });
                }
            }
        }
    }

    /// Whether every message of this kind from a rank has been dealt with.
    pub fn is_drained(&self, from: usize, kind: Kind) -> bool {
        let lane = Lane::new(from, kind);
        let announced = self.doorbell().is_watched(lane) || self.peers[from].inboxes[kind as usize].get().is_some();
        let has_more = announced && self.ready_inbox(from, kind).is_some();
        // It may have died half way through ringing.
        if has_more && !self.doorbell().senders(kind).any(|sender| sender == from) {
            self.doorbell().watch(lane);
        }
        !has_more
    }
}
