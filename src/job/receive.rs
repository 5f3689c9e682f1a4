//! Receiving plain messages.

use std::fmt;
use std::mem::ManuallyDrop;
use std::ops::Deref;

use super::Endpoint;
use super::kept::Kept;
use crate::error::Boxed;
use crate::pages::body::Body;
use crate::pages::buffer::SharedBuffer;
use crate::plain::mailbox::PlainMessage;
use crate::plain::posted::Destination;
use crate::plain::receive::{self, InBatch, Receive, ReceiveInto};
use crate::progress::Step;
use crate::progress::peers::Peers;
use crate::progress::wait::Wait;
use crate::ring::inbox::BATCH;
use crate::segment::waits::Reason;
use crate::{Deadline, Error, Result};

impl Endpoint {
    /// Receives a message from any rank, taking senders in turn and running handlers while it waits.
    ///
    /// One of more than [`MAX_PAYLOAD`](crate::MAX_PAYLOAD) bytes goes into the heap, up to the
    /// [`receive_limit`](crate::Builder::receive_limit).
    #[inline(always)]
    pub fn recv(&self) -> Result<Message<'_>> {
        self.recv_by(Deadline::NEVER)
    }

    /// As [`recv`](Self::recv), with a deadline.
    #[inline(always)]
    pub fn recv_by(&self, deadline: impl Into<Deadline>) -> Result<Message<'_>> {
        self.recv_from_by(Peers::All, deadline)
    }

    /// As [`recv`](Self::recv), from one rank or from any in a slice of ranks.
    #[inline(always)]
    pub fn recv_from<'a>(&self, from: impl Into<Peers<'a>>) -> Result<Message<'_>> {
        self.recv_from_by(from, Deadline::NEVER)
    }

    /// As [`recv_from`](Self::recv_from), with a deadline.
    #[inline(always)]
    pub fn recv_from_by<'a>(&self, from: impl Into<Peers<'a>>, deadline: impl Into<Deadline>) -> Result<Message<'_>> {
        let (from, deadline) = (from.into(), deadline.into());
        self.check_may_receive(from, deadline)?;
        match self.mailbox.next_round_robin(from).and_then(|inbox| self.mailbox.try_take(inbox)) {
            Some(message) => Ok(Message(message)),
            None => {
                let mut received = None;
                self.await_message(from, deadline, &mut received)?;
                Ok(Message(received.expect("the wait has succeeded")))
            }
        }
    }

    /// Receives a batch of messages from one of these ranks, lends them to `each` in order, and returns how many: at
    /// least 1, and at most `most`. It waits for the first as [`recv_from_by`](Self::recv_from_by) does.
    ///
    /// A stream of short messages goes about twice as fast this way. More may be queued, whatever the count. If `each`
    /// fails or panics, so does this call, and the messages that it has not been given stay queued.
    ///
    /// `each` may send and wait, but not receive. Until the call returns, the batch keeps its room in the queue, and no
    /// other thread can receive from its sender. A shared buffer that arrives here is freed.
    ///
    /// ```
    /// use pshm::Peers;
    ///
    /// let endpoint = pshm::Endpoint::join()?;
    /// (1..=3).try_for_each(|number| endpoint.send(0, &[number]))?;
    /// let mut sum = 0;
    /// let count = endpoint.recv_each(Peers::All, 100, |message| {
    ///     sum += message[0];
    ///     Ok(())
    /// })?;
    /// assert_eq!((count, sum), (3, 6));
    /// # Ok::<(), pshm::Error>(())
    /// ```
    #[inline]
    pub fn recv_each<'a>(
        &self,
        from: impl Into<Peers<'a>>,
        most: usize,
        each: impl FnMut(&Message<'_>) -> Result<()>,
    ) -> Result<usize> {
        self.recv_each_by(from, most, Deadline::NEVER, each)
    }

    /// As [`recv_each`](Self::recv_each), with a deadline for the first message.
    #[inline]
    pub fn recv_each_by<'a>(
        &self,
        from: impl Into<Peers<'a>>,
        most: usize,
        deadline: impl Into<Deadline>,
        mut each: impl FnMut(&Message<'_>) -> Result<()>,
    ) -> Result<usize> {
        let (from, deadline) = (from.into(), deadline.into());
        self.check_may_receive(from, deadline)?;
        if most == 0 {
            return Err(Error::Misuse("recv_each was asked for at most 0 messages; ask for 1 or more"));
        }
        let mut receive = Receive::new(&self.mailbox, &self.outboxes, from);
        let received = self.await_plain(from, deadline, |looks| {
            let _in_batch = InBatch::enter();
            let lend = |message: ManuallyDrop<PlainMessage<'_>>| {
                Ok(each(&ManuallyDrop::new(Message(ManuallyDrop::into_inner(message))))?)
            };
            let batch =
                self.mailbox.next_round_robin(from).map(|inbox| self.mailbox.lend_batch(inbox, most.min(BATCH), lend));
            match batch.unwrap_or(Ok(0)).map_err(Boxed::unbox)? {
                0 => {
                    let mut one = None;
                    let step = receive.step(looks, &mut one)?;
                    one.map_or(Ok(()), |one| each(&Message(one))).map(|()| step.map(|()| 1))
                }
                count => Ok(Step::Done(count)),
            }
        })?;
        received.or_else(|Matching(deadline)| {
            let (message, _in_batch) = (self.await_matched(from, deadline)?, InBatch::enter());
            each(&Message(message)).map(|()| 1)
        })
    }

    /// Receives a plain message of any length from one rank into the start of `buffer`, and returns
    /// its length.
    ///
    /// A message that does not fit stays queued, and [`TooLong`](Error::TooLong) gives its length.
    pub fn recv_into(&self, from: usize, buffer: &mut [u8]) -> Result<usize> {
        self.recv_into_by(from, buffer, Deadline::NEVER)
    }

    /// As [`recv_into`](Self::recv_into), with a deadline. After a time-out the buffer may hold a
    /// part of the message, which stays queued and starts over in the next call.
    pub fn recv_into_by(&self, from: usize, buffer: &mut [u8], deadline: impl Into<Deadline>) -> Result<usize> {
        let deadline = deadline.into();
        self.check_may_receive(from.into(), deadline)?;
        let mut receive = ReceiveInto::new(&self.mailbox, from, deadline.is_now());
        let received = self.await_plain(from.into(), deadline, |_| receive.step(buffer))?;
        drop(receive);
        received.or_else(|Matching(deadline)| {
            let world = self.world();
            Ok(world.receive_lent(world.pattern_for_any_tag(from.into())?, buffer, self, deadline, |_| Ok(()))?.len)
        })
    }

    /// Drops a rank's next plain message unread, whatever its length, and says whether there was one.
    pub fn discard(&self, from: usize) -> Result<bool> {
        self.seat().check_rank(from)?;
        InBatch::check_is_outside()?;
        match receive::discard(&self.mailbox, from) {
            Ok(false) | Err(Error::WouldBlock) if self.mailbox.is_matching() => {}
            discarded => return discarded,
        }
        let world = self.world();
        let mut discard = world.post(world.pattern_for_any_tag(from.into())?, Destination::Discard, |_, _| Some(()));
        if discard.test() == Ok(false) {
            discard.give_up();
        }
        match discard.test() {
            Err(Error::Died { .. } | Error::Left { .. } | Error::Cancelled) => Ok(false),
            discarded => discarded,
        }
    }

    #[inline(always)]
    fn check_may_receive(&self, from: Peers<'_>, deadline: Deadline) -> Result<()> {
        self.check_may_wait(from, deadline)?;
        InBatch::check_is_outside()
    }

    #[inline(never)]
    fn await_message<'a>(
        &'a self,
        from: Peers<'_>,
        deadline: Deadline,
        into: &mut Option<PlainMessage<'a>>,
    ) -> Result<()> {
        let mut receive = Receive::new(&self.mailbox, &self.outboxes, from);
        let received = self.await_plain(
            from,
            deadline,
            #[inline(always)]
            |looks| receive.step(looks, into),
        );
        received?.or_else(|Matching(deadline)| self.await_matched(from, deadline).map(|message| *into = Some(message)))
    }

    #[cold]
    fn await_matched(&self, from: Peers<'_>, deadline: Deadline) -> Result<PlainMessage<'_>> {
        self.seat().segment().origin.check()?;
        let world = self.world();
        let receive = world.post_for_heap(world.pattern_for_any_tag(from)?);
        let Kept { source, tag, body, .. } = receive.wait_serving(self, deadline)?;
        let inbox = self.mailbox.inboxes().opened(source).expect("the message came through it");
        Ok(PlainMessage::owning(inbox, tag, body))
    }

    #[inline(always)]
    fn await_plain<T>(
        &self,
        from: Peers<'_>,
        deadline: Deadline,
        mut step: impl FnMut(u32) -> Result<Step<T>>,
    ) -> Result<Result<T, Matching>> {
        let why_stuck = || from.why_stuck(self.seat(), |rank| self.mailbox.inboxes().is_drained(rank));
        Wait::new(deadline, from.awaited_for(Reason::Message))
            .until(
                self,
                why_stuck,
                #[inline(always)]
                |wait| {
                    Ok(match step(wait.looks())? {
                        Step::Done(received) => Step::Done(Ok(received)),
                        _ if self.mailbox.is_matching() => Step::Done(Err(Matching(wait.deadline()))),
                        unfinished => Step::unfinished(matches!(unfinished, Step::Moved)),
                    })
                },
            )
            .inspect_err(|error| self.after_failed_receive(error))
    }

    #[cold]
    fn after_failed_receive(&self, error: &Error) {
        error.trace();
        // The peer may be trying to receive too, and a call that only tries does not poll.
        if *error == Error::WouldBlock && self.operations.has_work() {
            self.operations.advance_all(0);
        }
    }
}

/// The matcher is in charge of the rings, so a receive has to go on there, until this deadline.
struct Matching(Deadline);

/// A received plain message: bytes aligned to 8.
///
/// Several can be held and dropped in any order. Until one is dropped, its sender can get at most a
/// queue's length past it. Its bytes cannot outlive it:
///
/// ```compile_fail,E0597
/// # fn first(endpoint: &pshm::Endpoint) -> pshm::Result<u8> {
/// let bytes = { let message = endpoint.recv()?; &message[..] };
/// Ok(bytes[0])
/// # }
/// ```
pub struct Message<'a>(PlainMessage<'a>);

impl Message<'_> {
    /// The rank that sent it.
    #[inline]
    pub fn source(&self) -> usize {
        self.0.source()
    }

    /// Its tag: 0, unless it was sent through the [world](Endpoint::world) with another.
    #[inline]
    pub fn tag(&self) -> u64 {
        self.0.tag()
    }

    /// Gives its place in the queue back, and keeps its bytes.
    pub fn keep(self) -> Kept {
        Kept { source: self.source(), tag: self.tag(), args: Box::default(), body: self.0.into_body() }
    }

    /// The shared buffer that was sent, or else the message back.
    pub fn into_buffer(self) -> Result<SharedBuffer, Self> {
        if !self.0.is_buffer() {
            return Err(self);
        }
        let Body::Buffer(buffer) = self.0.into_body() else { unreachable!("just checked") };
        Ok(buffer)
    }
}

impl Deref for Message<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.0.payload()
    }
}

impl fmt::Debug for Message<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Message")
            .field("source", &self.source())
            .field("len", &self.len())
            .finish_non_exhaustive()
    }
}
