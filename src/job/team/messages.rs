//! A team's tagged messages.

use std::any::Any;

use bytemuck::Pod;

use super::Team;
use crate::job::collectives::{bytes, bytes_mut};
use crate::job::kept::Kept;
use crate::job::operation::{AnyOperation, Operation, OutputOf, Part};
use crate::job::serve::DeferErrors;
use crate::plain::Stamp;
use crate::plain::matcher::Delivery;
use crate::plain::pattern::{Pattern, Sources, Tags};
use crate::plain::posted::{BytesOf, Destination, Lent};
use crate::plain::receive::InBatch;
use crate::plain::sends::Started;
use crate::progress::in_handler::check_may_wait;
use crate::progress::peers::Peers;
use crate::progress::wait::Serve;
use crate::ring::draft::Envelope;
use crate::segment::layout::{Kind, MAX_PAYLOAD};
use crate::segment::waits::{Reason, WaitNote};
use crate::{Deadline, Error, Result};

/// What a message is, apart from its bytes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Receipt {
    /// Its sender's rank in the team.
    pub source: usize,
    /// Its tag.
    pub tag: u64,
    /// Its length in bytes.
    pub len: usize,
}

impl Receipt {
    #[inline(always)]
    fn of(delivery: Option<Delivery>) -> Self {
        delivery.map_or(Self::default(), |Delivery { stamp, len, .. }| Self {
            source: stamp.member,
            tag: stamp.tag,
            len,
        })
    }
}

/// Messages, of any length.
///
/// A message goes to the oldest receive of its team that accepts its source and its tag. Of the messages from one source
/// that a receive accepts, it gets the first. `from` is a rank, a slice of ranks or [`Peers::All`], and `tags` a `u64`, a
/// [mask](Tags::masked) or [`Tags::ANY`]. A receive fails when one of its sources has died or all have left, and no
/// message that it accepts remains.
impl<'a> Team<'a> {
    /// Sends a copy of `values`. Past [`MAX_PAYLOAD`] bytes it waits until the other rank has taken them.
    #[inline]
    pub fn send<T: Pod>(&self, to: usize, tag: u64, values: &[T]) -> Result<()> {
        self.send_beside(to, tag, bytes(values), None)
    }

    /// `receive` is the other half of an exchange.
    #[inline(always)]
    fn send_beside(&self, to: usize, tag: u64, payload: &[u8], receive: Option<&AnyOperation<'_>>) -> Result<()> {
        let to = self.recipient(to)?;
        check_may_wait(Deadline::NEVER)?;
        if self.try_send(to, tag, payload) { Ok(()) } else { self.send_in_general(to, tag, payload, receive) }
    }

    #[inline(never)]
    fn send_in_general(&self, to: usize, tag: u64, payload: &[u8], receive: Option<&AnyOperation<'_>>) -> Result<()> {
        let send_copy = || self.start_queued::<u8, _>(to, tag, payload.to_vec()).test().map(drop);
        if payload.len() > MAX_PAYLOAD && to == self.endpoint.rank() {
            // The thread that would receive it may be this one.
            return send_copy();
        }
        let refusal = || receive?.look(false)?.err().filter(|error| matches!(error, Error::TooLong { .. }));
        let why_stuck = || self.shared().check_not_revoked().err().or_else(refusal);
        let (address, serve) = (self.stamp(tag).write(), &DeferErrors(self.endpoint));
        match self.endpoint.send_addressed(to, address, payload, Deadline::NEVER, serve, &why_stuck) {
            // The other rank may have refused this message too, and be waiting in the same way.
            Err(Error::TooLong { .. }) => send_copy(),
            sent => sent,
        }
    }

    /// Starts [`send`](Self::send), and gives the buffer back at its end. Later messages do not overtake it.
    #[inline(always)]
    pub fn start_send<T: Pod, B: AsRef<[T]> + Send + 'static>(
        &self,
        to: usize,
        tag: u64,
        values: B,
    ) -> Operation<'a, B> {
        match self.recipient(to) {
            Ok(to) if !self.try_send(to, tag, bytes(values.as_ref())) => self.start_queued(to, tag, values),
            sent => Operation::ended(self.endpoint, sent.map(drop), Some(values)),
        }
    }

    #[inline(never)]
    fn start_queued<T: Pod, B: AsRef<[T]> + Send + 'static>(&self, to: usize, tag: u64, values: B) -> Operation<'a, B> {
        if let Err(error) = self.endpoint.outboxes.open(to, Kind::Plain) {
            return Operation::ended(self.endpoint, Err(error), Some(values));
        }
        let reason = if size_of_val(values.as_ref()) > MAX_PAYLOAD { Reason::Receiver } else { Reason::Room };
        let (id, number) = self.endpoint.operations.start_send(|id| Started {
            id,
            to,
            stamp: self.stamp(tag),
            buffers: Box::new(values),
            payload_of: |buffers| bytes(buffers.downcast_ref::<B>().expect("it was boxed just there").as_ref()),
        });
        let started = (id, Part::Send(number), WaitNote::new(reason, &[to]));
        Operation::started(self.endpoint, self.member.clone(), started, |buffers, _| unboxed(buffers))
    }

    #[inline(always)]
    fn recipient(&self, to: usize) -> Result<usize> {
        self.endpoint.seat().segment().origin.check()?;
        self.shared().check_not_revoked()?;
        self.job_rank(to)
    }

    #[inline(always)]
    fn stamp(&self, tag: u64) -> Stamp {
        Stamp { team: self.shared().roster().id(), member: self.rank(), tag }
    }

    #[inline(always)]
    fn try_send(&self, to: usize, tag: u64, payload: &[u8]) -> bool {
        let address = self.stamp(tag).write();
        let Envelope { kind, tag, args, .. } = address.envelope(to, payload.len());
        self.endpoint.outboxes.try_send(to, kind, tag, args, payload)
    }

    /// Receives a message, which is the caller's own and can move to any thread. A long one goes into the heap, up to the
    /// [`receive_limit`](crate::Builder::receive_limit).
    pub fn recv<'p>(&self, from: impl Into<Peers<'p>>, tags: impl Into<Tags>) -> Result<Kept> {
        check_may_wait(Deadline::NEVER)?;
        self.post_for_heap(self.pattern(from.into(), tags.into())?).wait()
    }

    /// Starts [`recv`](Self::recv).
    pub fn start_recv<'p>(&self, from: impl Into<Peers<'p>>, tags: impl Into<Tags>) -> Operation<'a, Kept> {
        match self.pattern(from.into(), tags.into()) {
            Ok(pattern) => self.post_for_heap(pattern).announced(),
            Err(error) => Operation::ended(self.endpoint, Err(error), None),
        }
    }

    /// Receives a message into the start of `buffer`. One that does not fit stays queued, and
    /// [`TooLong`](Error::TooLong) gives its length.
    #[inline]
    pub fn recv_into<'p, T: Pod>(
        &self,
        from: impl Into<Peers<'p>>,
        tags: impl Into<Tags>,
        buffer: &mut [T],
    ) -> Result<Receipt> {
        let pattern = self.pattern(from.into(), tags.into())?;
        self.receive_lent(pattern, bytes_mut(buffer), &DeferErrors(self.endpoint), Deadline::NEVER, |_| Ok(()))
    }

    /// Starts [`recv_into`](Self::recv_into), and gives the buffer back at its end.
    #[inline]
    pub fn start_recv_into<'p, T: Pod, B: AsMut<[T]> + Send + 'static>(
        &self,
        from: impl Into<Peers<'p>>,
        tags: impl Into<Tags>,
        buffer: B,
    ) -> Operation<'a, (B, Receipt)> {
        match self.pattern(from.into(), tags.into()) {
            Ok(pattern) => self.post_into(pattern, buffer, false).announced(),
            Err(error) => Operation::ended(self.endpoint, Err(error), Some((buffer, Receipt::default()))),
        }
    }

    /// Waits for a message, and describes it. It stays queued, so that the next receive that accepts it gets it.
    pub fn probe<'p>(&self, from: impl Into<Peers<'p>>, tags: impl Into<Tags>) -> Result<Receipt> {
        self.probe_by(from, tags, Deadline::NEVER)
    }

    /// As [`probe`](Self::probe), with a deadline.
    pub fn probe_by<'p>(
        &self,
        from: impl Into<Peers<'p>>,
        tags: impl Into<Tags>,
        deadline: impl Into<Deadline>,
    ) -> Result<Receipt> {
        let probe =
            self.post(self.pattern(from.into(), tags.into())?, Destination::Probe, |_, found| Some(Receipt::of(found)));
        probe.wait_serving(&DeferErrors(self.endpoint), deadline.into())
    }

    /// Sends `values` and receives into `buffer` at the same time, so that ranks which all do so never wait for each other.
    ///
    /// If the send fails, nothing is received. If only the receive fails, the message has been sent, or after
    /// [`TooLong`](Error::TooLong) may be going on from a copy. For a deadline, start the two halves instead.
    pub fn send_recv<'p, T: Pod, U: Pod>(
        &self,
        (to, tag, values): (usize, u64, &[T]),
        (from, tags, buffer): (impl Into<Peers<'p>>, impl Into<Tags>, &mut [U]),
    ) -> Result<Receipt> {
        let (pattern, serve) = (self.pattern(from.into(), tags.into())?, &DeferErrors(self.endpoint));
        let send = |receive: &AnyOperation<'_>| self.send_beside(to, tag, bytes(values), Some(receive));
        self.receive_lent(pattern, bytes_mut(buffer), serve, Deadline::NEVER, send)
    }

    #[inline(always)]
    fn pattern(&self, from: Peers<'_>, tags: Tags) -> Result<Pattern> {
        self.endpoint.seat().segment().origin.check()?;
        InBatch::check_is_outside()?;
        self.shared().check_not_revoked()?;
        Ok(Pattern { is_revocable: true, tags, ..self.pattern_for_any_tag(from)? })
    }

    /// As the endpoint's own receives have it.
    #[inline(always)]
    pub(in crate::job) fn pattern_for_any_tag(&self, from: Peers<'_>) -> Result<Pattern> {
        let sources = match from {
            Peers::One(rank) => Sources::One(self.job_rank(rank)?),
            Peers::All => Sources::Members(self.shared().board().job_ranks.clone()),
            Peers::These(ranks) => {
                Sources::Listed(ranks.iter().map(|&rank| self.job_rank(rank)).collect::<Result<_>>()?)
            }
        };
        Ok(Pattern { team: self.shared().roster().id(), sources, tags: Tags::ANY, is_revocable: false })
    }

    #[inline(always)]
    pub(in crate::job) fn post<T>(
        &self,
        pattern: Pattern,
        destination: Destination,
        output_of: OutputOf<T>,
    ) -> Operation<'a, T> {
        let bytes_of = if let Destination::Buffer { bytes_of, .. } = destination { Some(bytes_of) } else { None };
        let note = pattern.sources.peers().awaited_for(Reason::Message);
        let (id, key) = self.endpoint.operations.start_receive(pattern, destination);
        Operation::started(self.endpoint, self.member.clone(), (id, Part::Receive(key, bytes_of), note), output_of)
    }

    #[inline(always)]
    pub(in crate::job) fn post_for_heap(&self, pattern: Pattern) -> Operation<'a, Kept> {
        self.post(pattern, Destination::Heap, |_, delivery| Kept::delivered(delivery?))
    }

    #[inline(always)]
    fn post_into<T: Pod, B: AsMut<[T]> + Send + 'static>(
        &self,
        pattern: Pattern,
        buffer: B,
        is_brief: bool,
    ) -> Operation<'a, (B, Receipt)> {
        let bytes_of: BytesOf =
            |buffers| bytes_mut(buffers.downcast_mut::<B>().expect("it was boxed just below").as_mut());
        let destination = Destination::Buffer { buffers: Box::new(buffer), bytes_of, is_brief };
        self.post(pattern, destination, |buffers, delivery| Some((unboxed(buffers)?, Receipt::of(delivery))))
    }

    /// Receives into a borrowed buffer. `meanwhile` runs once the receive has been posted.
    #[inline]
    #[allow(unsafe_code)]
    pub(in crate::job) fn receive_lent(
        &self,
        pattern: Pattern,
        buffer: &mut [u8],
        serve: &impl Serve,
        deadline: Deadline,
        meanwhile: impl FnOnce(&AnyOperation<'a>) -> Result<()>,
    ) -> Result<Receipt> {
        check_may_wait(deadline)?;
        // SAFETY: the operation is dropped before this returns or unwinds, and a receive that has been dropped has ended.
        let receive = self.post_into(pattern, unsafe { Lent::new(buffer) }, deadline.is_now());
        meanwhile(&receive)?;
        receive.wait_serving(serve, deadline).map(|(_, receipt)| receipt)
    }
}

#[inline(always)]
pub(super) fn unboxed<B: 'static>(buffers: Option<Box<dyn Any + Send>>) -> Option<B> {
    buffers?.downcast().ok().map(|buffers| *buffers)
}
