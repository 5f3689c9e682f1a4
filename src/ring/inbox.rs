//! The receiving end of a ring: reading messages in place, and releasing them.
#![allow(unsafe_code)]

use std::slice::from_raw_parts;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize, fence};

use tracing::Level;

use super::pace::{self, NextLines};
use super::port::Port;
use super::records::{Consumer, Damaged, LONG_BODY, Label, PageReference, Record};
use crate::error::Boxed;
use crate::os::cpu::prefetch;
use crate::os::fork::Origin;
use crate::os::memory::{Region, Shared};
use crate::pages::body::{Body, Heap};
use crate::pages::lender::{Borrowed, Lender};
use crate::segment::fences::REPORT_EVERY;
use crate::segment::geometry::Span;
use crate::segment::layout::{Doorbell, Kind, MAX_ARGS, MAX_PAYLOAD, Member};
use crate::segment::seat::Seat;
use crate::sync::biased::{Guard, Lock};
use crate::{Error, Result};

/// The most messages that one poll takes from one ring.
pub const BATCH: usize = 64;
/// From there on, the processor's own prefetcher follows the reader.
const FETCHED_ON_ARRIVAL: usize = 1024;

/// `State` is the layer above's, and lies under the ring's lock.
pub struct Inbox<State> {
    /// Messages before this position have been dealt with. Polls read it without the lock.
    done: AtomicUsize,
    records: Region,
    source: usize,
    locked: Lock<(Consumer, State)>,
    sender: Shared<Member>,
    own_doorbell: Shared<Doorbell>,
    /// The layer above has taken a message off the ring, and not finished with it.
    has_parked: AtomicBool,
    /// The lock is held while the program's code runs.
    is_lending: AtomicBool,
    origin: Origin,
    lender: Lender,
    seat: Arc<Seat>,
}

/// A message that is being read in place.
#[derive(Clone, Copy)]
pub struct Parcel<'a> {
    pub source: usize,
    pub payload: &'a [u8],
    /// Its length is in the label. Most handlers never ask.
    args: *const u32,
    label: Label,
    /// In a batch: the pages that hold the payload, if any do.
    pages: Option<&'a Borrowed<'a>>,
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

    /// The first `len` bytes of the payload, for after the batch.
    pub fn keep(&self, len: usize) -> Body {
        let lease = self.pages.and_then(|pages| pages.lease(len));
        lease.map_or_else(|| Body::Heap(Heap::copy_of(&self.payload[..len])), Body::Pages)
    }
}

impl From<Damaged> for Error {
    fn from(_: Damaged) -> Self {
        Self::Damaged("a message overruns its place")
    }
}

impl<State: Default> Inbox<State> {
    /// The sender has reserved the ring's first lap.
    #[cold]
    pub(super) fn new(port: &Port, source: usize, kind: Kind) -> Self {
        let (seat, segment) = (port.seat(), port.seat().segment());
        segment
            .region(Span { len: segment.geometry.first_lap, ..segment.geometry.ring(source, seat.rank(), kind) })
            .prefault();
        let (control, records) = port.ring(source, seat.rank(), kind);
        // Counting the messages that the program holds would slow each receive, so unread ones count too.
        records.lend_while_not_empty(&control.map(|control| &control.receiver.released));
        Self {
            done: 0.into(),
            locked: seat.new_lock((Consumer::new(control, records.clone()), State::default())),
            records,
            source,
            sender: seat.member(source),
            own_doorbell: seat.doorbell().clone(),
            has_parked: false.into(),
            is_lending: false.into(),
            origin: segment.origin,
            lender: Lender::new(seat, source, kind),
            seat: seat.clone(),
        }
    }
}

impl<State> Inbox<State> {
    #[inline(always)]
    pub fn source(&self) -> usize {
        self.source
    }

    /// The sender's pool.
    #[inline(always)]
    pub fn lender(&self) -> &Lender {
        &self.lender
    }

    #[inline(always)]
    pub(super) fn is_inherited(&self) -> bool {
        !self.origin.is_here()
    }

    /// Changes as messages are dealt with.
    #[inline(always)]
    pub(super) fn position(&self) -> usize {
        self.done.load(Acquire)
    }

    /// Without the lock, it may be stale.
    #[inline(always)]
    pub fn has_record(&self) -> bool {
        // SAFETY: `done` only ever holds the consumer's positions.
        unsafe { self.records.racy_load(self.position()) != 0 }
    }

    /// As `has_record`, but a parked message counts too.
    #[inline(always)]
    pub fn is_ready(&self) -> bool {
        self.has_record() || self.is_parked()
    }

    #[inline(always)]
    pub fn is_parked(&self) -> bool {
        self.has_parked.load(Relaxed)
    }

    /// As `is_ready`, but never wrongly false: after another thread has moved on, the sender may clear the old header.
    pub(super) fn may_be_ready(&self) -> bool {
        let before = self.position();
        let is_ready = self.is_ready();
        fence(Acquire);
        is_ready || self.position() != before
    }

    /// Only the way of the lock's favourite, which makes no call.
    #[inline(always)]
    pub fn try_read_favoured(&self) -> Option<Reader<'_, State>> {
        self.locked.try_lock_favoured().map(|locked| Reader { inbox: self, locked })
    }

    /// After `None`, the thread that is reading wakes the rank as it stops.
    #[inline(always)]
    pub fn try_read(&self) -> Option<Reader<'_, State>> {
        self.locked.try_lock().map(|locked| Reader { inbox: self, locked })
    }

    /// As `try_read`, but outwaits a thread that is running none of the program's code.
    #[inline(always)]
    pub fn read_unless_lending(&self) -> Option<Reader<'_, State>> {
        self.locked.lock_unless(|| self.is_lending.load(Relaxed)).map(|locked| Reader { inbox: self, locked })
    }

    /// For a thread that holds a message or has parked one, so that none can be lending.
    #[inline(always)]
    pub fn read(&self) -> Reader<'_, State> {
        Reader { inbox: self, locked: self.locked.lock() }
    }

    /// Checks a record's numbers, and finds its parts. Also returns the first page of a paged payload.
    ///
    /// # Safety
    /// This inbox's consumer has found the record. Neither it nor its pages are released while the parcel is in use.
    #[inline(always)]
    unsafe fn open(&self, record: Record, label: Label) -> Result<(Parcel<'_>, Option<u32>), Damaged> {
        let inline_len = record.len.checked_sub(4 * label.args()).ok_or(Damaged)?;
        // SAFETY: the record is inside the ring, and its end is a multiple of 16, so the padding is
        // inside too. The sender leaves it alone until it is released.
        let (body, args) = unsafe {
            let body = self.records.pointer(0, 0).add(record.body).as_ptr();
            (from_raw_parts(body, inline_len), body.add(Label::args_offset(inline_len)).cast())
        };
        let parcel = Parcel { source: self.source, payload: body, args, label, pages: None };
        if label.is_simple() {
            return Ok((parcel, None));
        }
        let [page, len]: PageReference = bytemuck::try_pod_read_unaligned(body).map_err(|_| Damaged)?;
        let is_valid = label.is_paged() && label.args() <= MAX_ARGS && len as usize <= MAX_PAYLOAD;
        // SAFETY: by the caller's promise.
        let payload = unsafe { self.lender.bytes(page, len as usize) }.filter(|_| is_valid).ok_or(Damaged)?;
        Ok((Parcel { payload, ..parcel }, Some(page)))
    }
}

/// The one thread that is reading a ring.
pub struct Reader<'a, State> {
    inbox: &'a Inbox<State>,
    locked: Guard<'a, (Consumer, State)>,
}

/// A message that has been taken, and must be released.
pub(super) struct Taken<'a> {
    pub payload: &'a [u8],
    pub args: &'a [u32],
    pub start: usize,
    pub page: Option<u32>,
}

impl<'a, State> Reader<'a, State> {
    #[inline(always)]
    pub fn inbox(&self) -> &'a Inbox<State> {
        self.inbox
    }

    #[inline(always)]
    pub fn state(&mut self) -> &mut State {
        &mut self.locked.1
    }

    /// Looks for a record up to `looks` times. If one comes, starts to fetch its body, and to take the lines of the
    /// message that is likely to `answer` it. Both trips then overlap with finding and running its handler.
    #[inline(always)]
    pub fn look_out(&self, looks: u32, answer: NextLines) -> bool {
        let start = self.inbox.records.pointer(0, 0).addr().get();
        let Some(record) = self.locked.0.look_out(looks) else { return false };
        answer.take();
        let (mut line, end) = ((record.start | 63) + 1, record.end.min(record.start + FETCHED_ON_ARRIVAL));
        while line < end {
            prefetch((start + line) as *const u8);
            line += 64;
        }
        true
    }

    /// Calls `handle` with up to `most` messages that `is_wanted` accepts, and returns how many. Then, after a failure
    /// or a panic too, releases them and wakes those who wait for that. No message of this ring may be held.
    #[inline(always)]
    pub fn read_batch(
        &mut self,
        mut most: usize,
        is_wanted: impl Fn(&State, u16) -> bool,
        mut handle: impl FnMut(&Parcel<'_>, &mut State) -> Result<(), Boxed>,
    ) -> Result<usize, Boxed> {
        let (inbox, origin, batch) = (self.inbox, self.inbox.origin, Unfinished(self));
        let (consumer, state) = &mut *batch.0.locked;
        // A child that `handle` has forked leaves the rest to its parent.
        while most != 0 && origin.is_here() {
            let Some((record, label)) = consumer.peek_short() else {
                // The room of long messages comes back sooner.
                match consumer.has_record().then(|| read_long(inbox, consumer, state, &is_wanted, &mut handle)) {
                    Some(Ok(Some(len))) => most = most.saturating_sub(1 + len / LONG_BODY),
                    Some(Err(error)) => return Err(error),
                    _ => break,
                }
                continue;
            };
            if !is_wanted(state, label.tag()) {
                break;
            }
            // SAFETY: just peeked, and `handle` cannot keep the parcel.
            let (parcel, _) = unsafe {
                consumer.take(record);
                inbox.open(record, label)?
            };
            trace(&parcel);
            handle(&parcel, state)?;
            most -= 1;
        }
        std::mem::forget(batch);
        Ok(self.finish_batch())
    }

    #[inline(always)]
    fn finish_batch(&mut self) -> usize {
        let (inbox, consumer) = (self.inbox, &mut self.locked.0);
        inbox.done.store(consumer.position(), Release);
        let (count, total) = (consumer.held(), consumer.release_all());
        pace::extend_streak(count as usize);
        inbox.sender.doorbell.offer_room();
        // A handler may have changed what another thread waits for.
        inbox.own_doorbell.wake();
        if total % REPORT_EVERY < count {
            keep_distance(&inbox.seat, consumer);
        }
        count as usize
    }

    /// As `read_batch` for a `handle` that may wait, but none while a message is held: releasing that takes the lock.
    #[inline(always)]
    pub fn lend_batch(
        &mut self,
        most: usize,
        is_wanted: impl Fn(&State, u16) -> bool,
        mut handle: impl FnMut(&Parcel<'_>) -> Result<(), Boxed>,
    ) -> Result<usize, Boxed> {
        if self.locked.0.held() != 0 {
            return Ok(0);
        }
        let _lending = Raised::new(&self.inbox.is_lending);
        self.read_batch(
            most,
            is_wanted,
            #[inline(always)]
            |parcel, _| handle(parcel),
        )
    }

    /// Takes the next message if `is_wanted` accepts it.
    #[inline(always)]
    pub(super) fn take_if(
        &mut self,
        is_wanted: impl FnOnce(&Parcel<'_>) -> bool,
    ) -> Result<Option<Taken<'a>>, Damaged> {
        let (inbox, consumer, mut taken) = (self.inbox, &mut self.locked.0, None);
        if let Some((record, label)) = consumer.peek()?
            // SAFETY: just peeked. Whoever releases it uses its bytes no longer.
            && let (parcel, page) = unsafe { inbox.open(record, label) }?
            && is_wanted(&parcel)
        {
            // SAFETY: just peeked.
            unsafe { consumer.take(record) };
            pace::extend_streak(1);
            trace(&parcel);
            taken = Some(Taken { payload: parcel.payload, args: parcel.args(), start: record.start, page });
        }
        inbox.done.store(consumer.position(), Release);
        if consumer.release_lap_end() {
            inbox.sender.doorbell.offer_room();
        }
        Ok(taken)
    }

    /// Gives back the room of the taken message at `start`.
    #[inline(always)]
    pub(super) fn release(&mut self, start: usize) {
        if self.locked.0.release(start).is_multiple_of(REPORT_EVERY) {
            keep_distance(&self.inbox.seat, &self.locked.0);
        }
        self.inbox.sender.doorbell.offer_room();
    }

    /// Drops the next message, whose payload is in the ring.
    pub fn skip(&mut self) -> Result<(), Damaged> {
        self.take_if(|_| true).map(|taken| taken.into_iter().for_each(|taken| self.release(taken.start)))
    }

    /// Makes the ring count as ready, or no longer. Park a message before taking it off.
    pub fn set_parked(&mut self, has_parked: bool) {
        self.inbox.has_parked.store(has_parked, Relaxed);
    }
}

/// One step of a batch for any record. Returns the length of the payload, if there was a message that is wanted.
#[inline(never)]
fn read_long<State>(
    inbox: &Inbox<State>,
    consumer: &mut Consumer,
    state: &mut State,
    is_wanted: impl Fn(&State, u16) -> bool,
    mut handle: impl FnMut(&Parcel<'_>, &mut State) -> Result<(), Boxed>,
) -> Result<Option<usize>, Boxed> {
    let Some((record, label)) = consumer.peek()?.filter(|(_, label)| is_wanted(state, label.tag())) else {
        return Ok(None);
    };
    // SAFETY: just peeked, and `handle` cannot keep the parcel.
    let (parcel, page) = unsafe {
        consumer.take(record);
        inbox.open(record, label)?
    };
    let pages = page.map(|page| Borrowed::new(&inbox.lender, page));
    trace(&parcel);
    handle(&Parcel { pages: pages.as_ref(), ..parcel }, state).map(|()| Some(parcel.payload.len()))
}

/// A receiver right behind its sender never finds the ring empty, so it has to check.
#[cold]
fn keep_distance(seat: &Seat, consumer: &Consumer) {
    seat.report_traffic();
    if u64::from(pace::streak()) >= REPORT_EVERY && (1..REPORT_EVERY).contains(&consumer.backlog()) {
        pace::let_sender_get_ahead();
    }
}

#[inline(always)]
fn trace(parcel: &Parcel<'_>) {
    #[cold]
    fn emit(from: usize, len: usize) {
        tracing::trace!(from, len, "received a message");
    }
    if tracing::level_enabled!(Level::TRACE) {
        emit(parcel.source, parcel.payload.len());
    }
}

/// Finishes a batch that an error or a panic has cut short.
struct Unfinished<'r, 'a, State>(&'r mut Reader<'a, State>);

impl<State> Drop for Unfinished<'_, '_, State> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.finish_batch();
    }
}

/// A flag that is set until this is dropped.
struct Raised<'a>(&'a AtomicBool);

impl<'a> Raised<'a> {
    #[inline(always)]
    fn new(flag: &'a AtomicBool) -> Self {
        flag.store(true, Relaxed);
        Self(flag)
    }
}

impl Drop for Raised<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.store(false, Relaxed);
    }
}
