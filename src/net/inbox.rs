//! Receiving: from finding a ready ring to giving a message's room back.
#![allow(unsafe_code)]

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, fence};

use super::envelope::{Label, PAGE_REFERENCE};
use super::lock::{Guard, Lock};
use super::ring::{Consumer, Position, Record};
use super::{Link, Net, allocator, local};
use crate::os::memory::Region;
use crate::segment::doorbell::Lane;
use crate::segment::layout::{KINDS, Kind, MAX_ARGS};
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
    /// For a ring of requests: a reply has been sent since room for the next was last found.
    pub replied: Option<Replied>,
}

#[derive(Clone, Copy)]
pub struct Replied {
    pub paged: bool,
}

/// A received message. Its bytes stay until it is given to `Inbox::release`.
pub struct Parcel<'a> {
    pub tag: u16,
    pub args: &'a [u32],
    pub payload: &'a [u8],
    record: Record,
    page_mark: Option<&'a AtomicU32>,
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

    /// `None` if another thread has it.
    #[inline(always)]
    pub fn try_read(&self) -> Option<Guard<'_, Reader>> {
        self.reader.try_lock()
    }

    /// Takes the next message. The caller must `release` it, and only then stop using it.
    #[inline(always)]
    pub fn take(&self, reader: &mut Reader) -> Result<Option<Parcel<'_>>> {
        let Some((record, label)) = reader.consumer.peek().map_err(|_| Error::Damaged("a record overruns its ring"))?
        else {
            return Ok(None);
        };
        let parcel = self.open(record, Label::unpack(label)).ok_or(Error::Damaged("a message overruns its place"))?;
        reader.consumer.take(record);
        local::extend_streak();
        tracing::trace!(from = self.source(), "received a message");
        Ok(Some(parcel))
    }

    #[inline(always)]
    fn open(&self, record: Record, label: Label) -> Option<Parcel<'_>> {
        let inline_len = record.len.checked_sub(4 * label.args).filter(|_| label.args <= MAX_ARGS)?;
        let args_offset = Label::args_offset(inline_len);
        // SAFETY: the sender leaves a published record alone until it is released. The record's end
        // is a multiple of 16, so the padding is inside it.
        let body = unsafe { self.records.bytes(record.body, args_offset + 4 * label.args) };
        let (mut payload, args) = (&body[..inline_len], bytemuck::try_cast_slice(&body[args_offset..]).ok()?);
        let mut page_mark = None;
        if label.paged {
            let reference: [u8; PAGE_REFERENCE] = payload.try_into().ok()?;
            let [page, len] = bytemuck::cast::<_, [u32; 2]>(reference).map(|number| number as usize);
            page_mark = Some(self.link.marks.get(page)?);
            let (pages, offset) = (&self.link.pages, page * self.link.page_size);
            // SAFETY: the sender leaves lent pages alone until their mark is cleared.
            payload = pages.contains(offset, len).then(|| unsafe { pages.bytes(offset, len) })?;
        }
        Some(Parcel { tag: label.tag, args, payload, record, page_mark })
    }

    /// Tells polls that everything taken so far has been dealt with.
    #[inline(always)]
    pub fn mark_done(&self, reader: &Reader) {
        self.done.store(reader.consumer.position().0, Release);
        self.busy.store(true, Relaxed);
    }

    /// Gives a message's room back. `notify` must follow, before the thread does anything else long.
    #[inline(always)]
    pub fn release(&self, reader: &mut Reader, parcel: &Parcel<'_>) {
        if let Some(mark) = parcel.page_mark {
            allocator::give_back(mark);
        }
        reader.consumer.release(parcel.record);
    }

    /// Wakes the sender if it waits for room.
    #[inline(always)]
    pub fn notify(&self) {
        fence(SeqCst); // Pairs with the one in `Doorbell::prepare_to_sleep`.
        self.link.peer.doorbell.offer_room_after_fence();
    }
}

/// A message that is released when dropped.
pub struct Received<'a> {
    pub inbox: &'a Inbox,
    pub parcel: Parcel<'a>,
}

impl Drop for Received<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.inbox.release(&mut self.inbox.reader.lock(), &self.parcel);
        self.inbox.notify();
    }
}

impl Net {
    /// The ring from a sender that the doorbell names. It must not be read before that, since
    /// reading allocates its pages.
    #[inline(always)]
    pub fn inbox(&self, from: usize, kind: Kind) -> Result<&Inbox> {
        let peer = self.peers.get(from).ok_or(Error::Damaged("the doorbell names a rank that does not exist"))?;
        Ok(peer.inboxes[kind as usize].get_or_init(|| {
            let (control, records, link) = self.link(from, self.rank(), kind);
            let reader = self.new_lock(Reader { consumer: Consumer::new(control, records.clone()), replied: None });
            Box::new(Inbox { done: 0.into(), records, reader, busy: true.into(), link })
        }))
    }

    /// Takes a plain message from one of the senders that `wanted` accepts.
    #[inline(always)]
    pub fn try_receive(&self, wanted: impl Fn(usize) -> bool) -> Result<Option<Received<'_>>> {
        // A ready ring has nothing if it only wrapped, or if another thread was faster.
        while let Some(inbox) = self.next_in_turn(&wanted)? {
            self.last_sender.store(inbox.source(), Relaxed);
            let mut reader = inbox.reader.lock();
            let parcel = inbox.take(&mut reader)?;
            inbox.mark_done(&reader);
            if let Some(parcel) = parcel {
                return Ok(Some(Received { inbox, parcel }));
            }
        }
        Ok(None)
    }

    /// The first ready ring after the last one read, or else the first of all.
    #[inline(always)]
    fn next_in_turn(&self, wanted: impl Fn(usize) -> bool) -> Result<Option<&Inbox>> {
        let (last, mut first) = (self.last_sender.load(Relaxed), None);
        for from in self.doorbell().senders(Kind::Plain) {
            if (from > last || first.is_none()) && wanted(from) {
                let inbox = self.inbox(from, Kind::Plain)?;
                match inbox.is_ready() {
                    true if from > last => return Ok(Some(inbox)),
                    true => first = Some(inbox),
                    false => {}
                }
            }
        }
        Ok(first)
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
            for inbox in doorbell.senders(kind).filter_map(|from| self.inbox(from, kind).ok()) {
                if !inbox.busy.swap(false, Relaxed) && !inbox.is_ready() {
                    doorbell.unwatch(Lane::new(inbox.source(), kind), || inbox.is_ready());
                }
            }
        }
    }

    /// Whether every message of this kind from a rank that has gone has been dealt with.
    pub(super) fn is_drained(&self, from: usize, kind: Kind) -> bool {
        let lane = Lane::new(from, kind);
        let announced = self.doorbell().is_watched(lane) || self.peers[from].inboxes[kind as usize].get().is_some();
        let has_more = announced && self.inbox(from, kind).is_ok_and(Inbox::is_ready);
        // It may have died half way through ringing.
        if has_more && !self.doorbell().senders(kind).any(|sender| sender == from) {
            self.doorbell().watch(lane);
        }
        !has_more
    }
}
