//! Plain messages, for programs that want no handlers.

use std::fmt;
use std::ops::{Deref, DerefMut};

use super::Endpoint;
use super::kept::Kept;
use super::large::Arrival;
use super::serve::Patient;
use crate::net::buffer::SharedBuffer;
use crate::net::draft::Draft;
use crate::net::kept::Body;
use crate::net::local;
use crate::net::outbox::Envelope;
use crate::net::peers::Peers;
use crate::net::received::Received;
use crate::segment::layout::{Kind, MAX_PAYLOAD};
use crate::{Deadline, Error, Result};

impl Endpoint {
    /// Sends a copy of `payload`, running handlers while it waits for room.
    ///
    /// Past [`MAX_PAYLOAD`] bytes it waits until the other rank has received the message.
    #[inline(always)]
    pub fn send(&self, to: usize, payload: &[u8]) -> Result<()> {
        self.send_by(to, payload, Deadline::NEVER)
    }

    /// As [`send`](Self::send), with a deadline.
    #[inline(always)]
    pub fn send_by(&self, to: usize, payload: &[u8], deadline: impl Into<Deadline>) -> Result<()> {
        let deadline = deadline.into();
        if (deadline.is_now() || !local::in_handler()) && self.net.try_send(envelope(to, payload.len()), payload) {
            return Ok(());
        }
        self.send_in_general(to, payload, deadline).inspect_err(Error::trace)?;
        Ok(())
    }

    #[inline(never)]
    fn send_in_general(&self, to: usize, payload: &[u8], deadline: Deadline) -> Result<()> {
        if payload.len() > MAX_PAYLOAD {
            return self.net.send_large(to, payload, deadline, &Patient(self));
        }
        let may_send = deadline.is_now() || !local::in_handler();
        if may_send && self.net.try_send_paged(envelope(to, payload.len()), payload, None)? {
            return Ok(());
        }
        self.net.draft(envelope(to, payload.len()), deadline, self).map(|draft| draft.send(payload))
    }

    /// Reserves a buffer of up to [`MAX_PAYLOAD`] bytes, to fill in place.
    #[inline]
    pub fn reserve(&self, to: usize, len: usize) -> Result<Reserved<'_>> {
        self.reserve_by(to, len, Deadline::NEVER)
    }

    /// As [`reserve`](Self::reserve), with a deadline.
    #[inline]
    pub fn reserve_by(&self, to: usize, len: usize, deadline: impl Into<Deadline>) -> Result<Reserved<'_>> {
        self.net.draft(envelope(to, len), deadline.into(), self).map(Reserved).inspect_err(Error::trace)
    }

    /// Receives a message from any rank, taking senders in turn and running handlers while it waits.
    ///
    /// One of more than [`MAX_PAYLOAD`] bytes goes into the heap, up to the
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
        let (from, mut deadline) = (from.into(), deadline.into());
        self.check_may_wait(from, deadline)?;
        let mut next = self.net.next_in_turn(|rank| from.contains(rank));
        loop {
            if let Some(inbox) = next
                && let Some(received) = inbox.receive_if(|parcel| parcel.tag() == 0)?
            {
                return Ok(Message(received));
            }
            match self.await_plain(from, &mut deadline, next)? {
                Arrival::Ready(inbox) => next = Some(inbox),
                Arrival::Whole(message) => return Ok(message),
            }
        }
    }
}

#[inline(always)]
fn envelope(to: usize, len: usize) -> Envelope<'static> {
    Envelope { to, kind: Kind::Plain, tag: 0, args: &[], len }
}

/// A buffer in shared memory that becomes a message on [`commit`](Self::commit). Dropping it sends
/// nothing.
///
/// It is aligned to 8 bytes and starts with arbitrary contents. While it exists, other threads'
/// plain messages to the same rank wait.
#[must_use = "nothing is sent until `commit`"]
pub struct Reserved<'a>(Draft<'a>);

impl Reserved<'_> {
    /// Sends the buffer.
    #[inline]
    pub fn commit(self) {
        self.0.commit();
    }
}

impl Deref for Reserved<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.0.payload()
    }
}

impl DerefMut for Reserved<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        self.0.payload_mut()
    }
}

impl fmt::Debug for Reserved<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Reserved").field("len", &self.len()).finish_non_exhaustive()
    }
}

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
pub struct Message<'a>(pub(super) Received<'a>);

impl Message<'_> {
    /// The rank that sent it.
    #[inline]
    pub fn source(&self) -> usize {
        self.0.inbox.source()
    }

    /// Gives its place in the queue back, and keeps its bytes.
    pub fn keep(self) -> Kept {
        Kept { source: self.source(), args: Box::default(), body: self.0.into_body() }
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
