//! The plain messages that have come for a rank: choosing a sender, and taking its next message.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::arrival::Unfetched;
use super::incoming::{Ending, Incoming};
use super::intake::{Intake, Verdict};
use super::record::{BUFFER, IN_TEAM, Indirect, ORDINARY, Stamp};
use super::transfer::Offer;
use crate::error::Boxed;
use crate::os::peek;
use crate::pages::body::{Body, Heap};
use crate::pages::buffer::Buffers;
use crate::progress::Step;
use crate::progress::peers::Peers;
use crate::ring::inbox::{Inbox, Reader};
use crate::ring::inboxes::{Inboxes, RingState};
use crate::ring::pace::NextLines;
use crate::ring::port::Port;
use crate::ring::received::Received;
use crate::segment::layout::Kind;
use crate::segment::roster::TeamId;
use crate::segment::seat::Seat;
use crate::{Error, Result};

pub type PlainMessage<'a> = Received<'a, Parked>;

/// The long message from one rank that has been taken off its ring. It comes before all that are still there.
#[derive(Default)]
pub enum Parked {
    #[default]
    Nothing,
    Waiting(Long),
    /// A thread has a `Claim` on it. One that found this wants a wake-up when that is over.
    Claimed {
        is_wanted: bool,
    },
}

pub struct Long {
    incoming: Incoming,
    stamp: Stamp,
    /// Where it is going, if that is the heap. This lasts from one call to the next.
    heap: Option<Heap>,
    /// When it was last refused a start into the heap.
    refused_at: Option<Instant>,
}

impl RingState for Parked {
    const KIND: Kind = Kind::Plain;
}

/// A sender's next message.
pub enum Next<'a> {
    Nothing,
    /// Another thread is reading from that sender, or the matcher is in charge. A wake-up follows.
    Busy,
    Whole(PlainMessage<'a>),
    Long(Claim<'a>),
}

/// A message for the matcher.
pub enum Pulled<'a> {
    Whole(PlainMessage<'a>),
    Long(Box<Unfetched>),
}

/// What is first in a ring.
enum Head<'a> {
    Nothing,
    /// A thread has a `Claim` on it.
    Claimed,
    Refused(Stamp, usize),
    Whole(Stamp, PlainMessage<'a>),
    /// It is `Parked::Waiting`.
    Long,
}

pub struct Mailbox {
    inboxes: Inboxes<Parked>,
    /// The matcher has receives or messages. All must then go through it, or they could overtake those.
    is_matching: AtomicBool,
    /// The sender that was served last.
    last_source: AtomicUsize,
    seat: Arc<Seat>,
    buffers: Arc<Buffers>,
    receive_limit: usize,
    direct_threshold: usize,
    intake: Intake,
}

impl Mailbox {
    pub fn new(port: &Arc<Port>, buffers: &Arc<Buffers>, receive_limit: usize, direct_threshold: usize) -> Self {
        let (seat, buffers) = (port.seat().clone(), buffers.clone());
        Self {
            inboxes: Inboxes::new(port),
            is_matching: false.into(),
            last_source: 0.into(),
            seat,
            buffers,
            receive_limit,
            direct_threshold,
            intake: Intake::new(receive_limit),
        }
    }

    pub fn inboxes(&self) -> &Inboxes<Parked> {
        &self.inboxes
    }

    pub fn receive_limit(&self) -> usize {
        self.receive_limit
    }

    /// Under a ring's lock, it is true if the matcher has any message from that ring.
    #[inline(always)]
    pub fn is_matching(&self) -> bool {
        self.is_matching.load(Relaxed)
    }

    #[inline(always)]
    pub fn set_matching(&self, is_matching: bool) {
        self.is_matching.store(is_matching, Relaxed);
    }

    /// How many messages from a rank have been dealt with. One that is parked has only left its ring.
    pub fn received_from(&self, from: usize) -> u64 {
        let released = self.inboxes.received_from(from);
        released.saturating_sub(self.inboxes.opened(from).is_some_and(Inbox::is_parked).into())
    }

    /// Among the ready rings from these ranks: the first after the one that was served last, or else the first of all.
    #[inline(always)]
    pub fn next_round_robin(&self, from: Peers<'_>) -> Option<&Inbox<Parked>> {
        if let Peers::One(rank) = from {
            return self.inboxes.from(rank).filter(|inbox| inbox.is_ready());
        }
        let (last, mut chosen) = (self.last_source.load(Relaxed), None);
        for inbox in self.inboxes.watched() {
            if (inbox.source() > last || chosen.is_none()) && from.contains(inbox.source()) && inbox.is_ready() {
                chosen = Some(inbox);
                if inbox.source() > last {
                    break;
                }
            }
        }
        chosen
    }

    /// The ring from which the next message probably comes.
    #[inline(always)]
    pub fn likely_next(&self, from: Peers<'_>) -> Option<&Inbox<Parked>> {
        let source = if let Peers::One(rank) = from { rank } else { self.last_source.load(Relaxed) };
        self.inboxes.opened(source).filter(|_| from.contains(source))
    }

    /// Puts a ring at the end of the round.
    #[inline(always)]
    pub fn mark_served(&self, inbox: &Inbox<Parked>) {
        self.last_source.store(inbox.source(), Relaxed);
    }

    /// The common case: takes an ordinary message, or else does nothing.
    #[inline(always)]
    pub fn try_take<'a>(&self, inbox: &'a Inbox<Parked>) -> Option<PlainMessage<'a>> {
        self.take_ordinary(inbox.try_read_favoured()?)
    }

    /// As `try_take`, for a thread that waits: it looks this many times, and is ready to answer.
    #[inline(always)]
    pub fn look_out<'a>(&self, inbox: &'a Inbox<Parked>, looks: u32, answer: NextLines) -> Option<PlainMessage<'a>> {
        self.take_ordinary(inbox.try_read_favoured().filter(|reader| reader.look_out(looks, answer))?)
    }

    #[inline(always)]
    fn take_ordinary<'a>(&self, mut reader: Reader<'a, Parked>) -> Option<PlainMessage<'a>> {
        (matches!(reader.state(), Parked::Nothing) && !self.is_matching()).then_some(())?;
        let message = Received::take_if(&mut reader, |parcel| parcel.tag() == ORDINARY).ok()??;
        self.mark_served(reader.inbox());
        Some(message)
    }

    /// Lends `each` up to `most` ordinary messages, and returns how many.
    #[inline(always)]
    pub fn lend_batch(
        &self,
        inbox: &Inbox<Parked>,
        most: usize,
        mut each: impl FnMut(std::mem::ManuallyDrop<PlainMessage<'_>>) -> Result<(), Boxed>,
    ) -> Result<usize, Boxed> {
        let Some(mut reader) = inbox.try_read() else { return Ok(0) };
        if !matches!(reader.state(), Parked::Nothing) || self.is_matching() {
            return Ok(0);
        }
        let count = reader.lend_batch(most, |_, tag| tag == ORDINARY, |parcel| each(Received::in_batch(inbox, parcel)));
        if !matches!(count, Ok(0)) {
            self.mark_served(inbox);
        }
        count
    }

    /// Takes a sender's next message. One that is longer than `room` stays queued.
    pub fn take<'a>(&'a self, inbox: &'a Inbox<Parked>, room: usize) -> Result<Next<'a>> {
        self.seat.segment().origin.check()?;
        let Some(mut reader) = inbox.read_unless_lending() else { return Ok(Next::Busy) };
        let is_wanted = |stamp: Stamp, len: usize| !self.is_matching() && stamp.team == TeamId::WORLD && len <= room;
        Ok(match self.head(&mut reader, is_wanted)? {
            Head::Nothing => Next::Nothing,
            Head::Claimed => Next::Busy,
            Head::Refused(stamp, len) if stamp.team == TeamId::WORLD && len > room && !self.is_matching() => {
                return Err(Error::TooLong { rank: inbox.source(), len, limit: room });
            }
            Head::Refused(..) => {
                self.set_matching(true);
                self.seat.doorbell().wake();
                Next::Busy
            }
            Head::Whole(_, message) => Next::Whole(message),
            Head::Long => {
                let claimed = std::mem::replace(reader.state(), Parked::Claimed { is_wanted: false });
                let Parked::Waiting(long) = claimed else { unreachable!("as `Head::Long` says") };
                Next::Long(Claim { mailbox: self, inbox, long: Some(long), has_moved: false })
            }
        })
    }

    /// As `look_out`, for the matcher, if `is_wanted` accepts the message's stamp and length.
    #[inline(always)]
    pub fn pull_ordinary<'a>(
        inbox: &'a Inbox<Parked>,
        looks: u32,
        answer: NextLines,
        is_wanted: impl FnOnce(Stamp, usize) -> bool,
    ) -> Option<(Stamp, PlainMessage<'a>)> {
        let mut reader = inbox.try_read_favoured()?;
        (reader.look_out(looks, answer) && matches!(reader.state(), Parked::Nothing)).then_some(())?;
        let mut stamp = Stamp::untagged(inbox.source());
        let message = Received::take_if(&mut reader, |parcel| {
            stamp = Stamp::read(parcel.source, parcel.args());
            parcel.tag() & !IN_TEAM == ORDINARY && is_wanted(stamp, parcel.payload.len())
        });
        Some((stamp, message.ok()??))
    }

    /// As `take`, for the matcher. After `None`, a wake-up follows once there is another message.
    #[inline(always)]
    pub fn pull<'a>(
        &self,
        inbox: &'a Inbox<Parked>,
        is_wanted: impl Fn(Stamp) -> bool,
    ) -> Result<Option<(Stamp, Pulled<'a>)>> {
        let Some(mut reader) = inbox.read_unless_lending() else { return Ok(None) };
        Ok(match self.head(&mut reader, |stamp, _| is_wanted(stamp))? {
            Head::Nothing | Head::Claimed | Head::Refused(..) => None,
            Head::Whole(stamp, message) => Some((stamp, Pulled::Whole(message))),
            Head::Long => {
                let Parked::Waiting(long) = std::mem::take(reader.state()) else {
                    unreachable!("as `Head::Long` says")
                };
                self.unpark(&mut reader);
                Some((long.stamp, Pulled::Long(Box::new(Unfetched::new(long.incoming, long.heap)))))
            }
        })
    }

    /// Takes or parks a ring's first message, if `is_wanted` accepts its stamp and its length.
    #[inline(always)]
    fn head<'a>(&self, reader: &mut Reader<'a, Parked>, is_wanted: impl Fn(Stamp, usize) -> bool) -> Result<Head<'a>> {
        let inbox = reader.inbox();
        loop {
            match reader.state() {
                Parked::Nothing => {}
                Parked::Waiting(long) if long.incoming.is_withdrawn() => self.unpark(reader),
                Parked::Waiting(Long { stamp, incoming, .. }) => {
                    let len = incoming.len();
                    return Ok(if is_wanted(*stamp, len) { Head::Long } else { Head::Refused(*stamp, len) });
                }
                Parked::Claimed { is_wanted } => {
                    *is_wanted = true;
                    return Ok(Head::Claimed);
                }
            }
            let (mut first, mut indirect) = (None, None);
            let message = Received::take_if(reader, |parcel| {
                let (form, stamp) = (parcel.tag() & !IN_TEAM, Stamp::read(parcel.source, parcel.args()));
                first = Some((form, stamp, parcel.payload.len()));
                if form != ORDINARY {
                    indirect = bytemuck::try_pod_read_unaligned::<Indirect>(parcel.payload).ok();
                }
                form == ORDINARY && is_wanted(stamp, parcel.payload.len())
            })?;
            let Some((form, stamp, len)) = first else { return Ok(Head::Nothing) };
            match (message, form, indirect) {
                (Some(message), ..) => return Ok(Head::Whole(stamp, message)),
                (None, ORDINARY, _) => return Ok(Head::Refused(stamp, len)),
                (None, _, None) => return Err(Error::Damaged("a message names no payload")),
                (None, BUFFER, Some([.., len])) if !is_wanted(stamp, len as usize) => {
                    return Ok(Head::Refused(stamp, len as usize));
                }
                (None, BUFFER, Some(deed)) => {
                    let buffer = self.buffers.claim(deed)?;
                    reader.skip()?;
                    if let Some(buffer) = buffer {
                        return Ok(Head::Whole(stamp, Received::owning(inbox, stamp.tag, Body::Buffer(buffer))));
                    }
                }
                (None, _, Some(offer)) => {
                    let incoming = Incoming::new(&self.seat, inbox.source(), Offer::unpack(offer))?;
                    *reader.state() = Parked::Waiting(Long { incoming, stamp, heap: None, refused_at: None });
                    reader.set_parked(true);
                    reader.skip()?;
                }
            }
        }
    }

    /// Wakes the threads that found the message claimed, or that wait for the last message of a rank that has gone.
    fn unpark(&self, reader: &mut Reader<'_, Parked>) {
        *reader.state() = Parked::Nothing;
        reader.set_parked(false);
        self.intake.end(reader.inbox().source(), false);
        self.seat.doorbell().wake();
    }

    /// Whether a sender's long message may start into the heap. If not, a wake-up follows.
    fn admit(&self, source: usize, len: usize) -> bool {
        loop {
            match self.intake.ask(source, len) {
                Verdict::Start => return true,
                Verdict::Evict(other) if self.evict(other) => {}
                Verdict::Evict(_) | Verdict::Wait => break,
            }
        }
        self.seat.segment().wake_soon(self.seat.rank());
        false
    }

    /// Drops what has come of a sender's long message, unless a thread is at it.
    fn evict(&self, source: usize) -> bool {
        let Some(mut reader) = self.inboxes.opened(source).and_then(Inbox::try_read) else { return false };
        let Parked::Waiting(long) = reader.state() else { return false };
        long.heap = None;
        long.incoming.ask_again();
        self.intake.end(source, true);
        true
    }

    /// Whether a receive would get anywhere. If not, a wake-up follows once it would.
    pub fn has_work(&self) -> bool {
        let is_work = |mut reader: Reader<'_, Parked>| match reader.state() {
            Parked::Nothing => true,
            Parked::Waiting(long) if long.refused_at.is_some_and(|at| at.elapsed() < Duration::from_millis(2)) => {
                self.seat.segment().wake_soon(self.seat.rank());
                false
            }
            Parked::Waiting(long) => !long.incoming.awaits_sender(),
            Parked::Claimed { is_wanted } => {
                *is_wanted = true;
                false
            }
        };
        self.inboxes.watched().any(|inbox| inbox.is_ready() && inbox.try_read().is_some_and(is_work))
    }

    /// The process to read a message of this length from, if that is wanted and allowed.
    pub fn direct_source(&self, from: usize, len: usize) -> Option<Pid> {
        // A lock names its holder in our own PID namespace, and only while it lives.
        let holder = || self.seat.segment().file.lock_holder(from).filter(|&pid| peek::is_allowed(pid));
        (len >= self.direct_threshold).then(holder).flatten()
    }
}

/// The sole right to work on a long message. Dropping it before the end leaves the message queued.
pub struct Claim<'a> {
    mailbox: &'a Mailbox,
    inbox: &'a Inbox<Parked>,
    /// `None` once the transfer has ended.
    long: Option<Long>,
    has_moved: bool,
}

impl<'a> Claim<'a> {
    fn long(&mut self) -> &mut Long {
        self.long.as_mut().expect("no step follows the last")
    }

    pub fn len(&self) -> usize {
        self.long.as_ref().map_or(0, |long| long.incoming.len())
    }

    /// Whether an earlier call has begun to put the message in the heap.
    pub fn is_in_heap(&self) -> bool {
        self.long.as_ref().is_some_and(|long| long.heap.is_some())
    }

    /// A step into the start of a buffer that is long enough. Done with the length, or `None` if it was withdrawn.
    pub fn step_into(&mut self, buffer: &mut [u8]) -> Result<Step<Option<usize>>> {
        let len = self.len();
        Ok(self.step(Some(&mut buffer[..len]))?.map(|long| long.map(|_| len)))
    }

    /// A step into the heap, which keeps its progress after this call. Done with `None` if it was withdrawn.
    pub fn step_into_heap(mut self) -> Result<Step<Option<PlainMessage<'a>>>> {
        let (len, limit, inbox) = (self.len(), self.mailbox.receive_limit, self.inbox);
        if !self.is_in_heap() {
            if len > limit {
                return Err(Error::TooLong { rank: inbox.source(), len, limit });
            }
            if self.long().incoming.awaits_sender() {
                return Ok(Step::Stalled);
            }
            self.long().refused_at = (!self.mailbox.admit(inbox.source(), len)).then(Instant::now);
            if self.long().refused_at.is_some() {
                return Ok(Step::Stalled);
            }
            self.long().heap = Some(Heap::zeroed(len).inspect_err(|_| self.mailbox.intake.end(inbox.source(), false))?);
        }
        let step = self.step(None)?;
        if matches!(step, Step::Moved) {
            self.mailbox.intake.note_progress(inbox.source());
        }
        Ok(step.map(|long| long.and_then(|long| Some(Received::owning(inbox, long.stamp.tag, Body::Heap(long.heap?))))))
    }

    /// Drops the message unread. False if it was withdrawn.
    pub fn discard(mut self) -> bool {
        self.long.take().is_some_and(|long| long.incoming.finish() == Ending::Arrived)
    }

    fn step(&mut self, buffer: Option<&mut [u8]>) -> Result<Step<Option<Long>>> {
        let (mailbox, inbox, Long { incoming, heap, .. }) = (self.mailbox, self.inbox, self.long());
        let into = buffer.or(heap.as_mut().map(Heap::bytes_mut)).expect("the message has somewhere to go");
        let len = into.len();
        let step = incoming.step(inbox.lender(), || mailbox.direct_source(inbox.source(), len), into)?;
        self.has_moved |= matches!(step, Step::Moved);
        Ok(step.map(|ending| self.long.take().filter(|_| ending == Ending::Arrived)))
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        let mut reader = self.inbox.read();
        let Some(mut long) = self.long.take() else { return self.mailbox.unpark(&mut reader) };
        if long.heap.is_none() {
            long.incoming.start_over();
        }
        let claimed = std::mem::replace(reader.state(), Parked::Waiting(long));
        drop(reader);
        // After a step that moved, an event loop has to be told to come again.
        if self.has_moved || matches!(claimed, Parked::Claimed { is_wanted: true }) {
            self.mailbox.seat.doorbell().wake();
        }
    }
}
