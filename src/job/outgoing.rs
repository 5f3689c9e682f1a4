//! Composing and sending a request or a reply.

use std::fmt;

use super::Endpoint;
use super::pending::{Completion, Queued};
use crate::am::LONG;
use crate::am::dispatch::ReplyRoom;
use crate::am::table::MAX_HANDLERS;
use crate::net::draft::Draft;
use crate::net::local;
use crate::net::outbox::Envelope;
use crate::os::copy::copy_bytes;
use crate::segment::layout::{Kind, MAX_PAYLOAD};
use crate::{Deadline, Error, Result};

/// An active message being composed, from [`Endpoint::request`] or [`Request::reply`](crate::Request::reply).
///
/// With arguments alone it is Short, with a [`payload`](Self::payload) Medium, and with a
/// [`long`](Self::long) payload Long.
#[must_use = "nothing happens until `send`"]
pub struct Outgoing<'a> {
    endpoint: &'a Endpoint,
    to: usize,
    handler: u16,
    args: &'a [u32],
    payload: &'a [u8],
    /// More of the payload.
    parts: &'a [&'a [u8]],
    window_offset: Option<usize>,
    /// Only a reply has it.
    room: Option<&'a ReplyRoom>,
}

impl<'a> Outgoing<'a> {
    #[inline(always)]
    pub(super) fn new(endpoint: &'a Endpoint, to: usize, handler: u16, room: Option<&'a ReplyRoom>) -> Self {
        Self { endpoint, to, handler, args: &[], payload: &[], parts: &[], window_offset: None, room }
    }

    /// Up to [`MAX_ARGS`](crate::MAX_ARGS) arguments.
    #[inline]
    pub fn args(self, args: &'a [u32]) -> Self {
        Self { args, ..self }
    }

    /// Up to [`MAX_PAYLOAD`] bytes, which the handler borrows.
    #[inline]
    pub fn payload(self, payload: &'a [u8]) -> Self {
        Self { payload, parts: &[], window_offset: None, ..self }
    }

    /// As [`payload`](Self::payload), joined from several slices.
    #[inline]
    pub fn gather(self, parts: &'a [&'a [u8]]) -> Self {
        Self { payload: &[], parts, window_offset: None, ..self }
    }

    /// A payload of any size, which lands at `offset` in the target's window before the handler runs.
    #[inline]
    pub fn long(self, offset: usize, payload: &'a [u8]) -> Self {
        Self { payload, parts: &[], window_offset: Some(offset), ..self }
    }

    /// Sends it. A request runs handlers while it waits for room.
    #[inline(always)]
    pub fn send(self) -> Result<()> {
        self.send_by(Deadline::NEVER)
    }

    /// As [`send`](Self::send), with a deadline.
    #[inline(always)]
    pub fn send_by(self, deadline: impl Into<Deadline>) -> Result<()> {
        let deadline = deadline.into();
        if self.window_offset.is_none() && self.parts.is_empty() && self.may_send(deadline) {
            self.room.map(ReplyRoom::spend);
            if self.endpoint.net.try_send(self.envelope(0, self.payload.len()), self.payload) {
                return Ok(());
            }
        }
        // In parts, so that the common case need not put the message in memory.
        let Self { endpoint, to, handler, args, payload, parts, window_offset, room } = self;
        Self::reassemble(endpoint, (to, handler), args, payload, parts, window_offset, room)
            .send_in_general(deadline)
            .inspect_err(Error::trace)?;
        Ok(())
    }

    /// Sends it with a Medium payload of `len` bytes that `fill` writes in place, over arbitrary contents.
    #[inline]
    pub fn send_with(self, len: usize, fill: impl FnOnce(&mut [u8])) -> Result<()> {
        self.send_with_by(len, Deadline::NEVER, fill)
    }

    /// As [`send_with`](Self::send_with), with a deadline.
    pub fn send_with_by(self, len: usize, deadline: impl Into<Deadline>, fill: impl FnOnce(&mut [u8])) -> Result<()> {
        if let Some(mut draft) = self.draft(0, len, deadline.into()).inspect_err(Error::trace)? {
            fill(draft.payload_mut());
            draft.commit();
        }
        Ok(())
    }

    /// As [`Endpoint::enqueue`]. A Long payload too may have at most [`MAX_PAYLOAD`] bytes.
    pub fn enqueue(self, done: impl FnOnce(Result<()>) + Send + 'static) -> Result<()> {
        let Self { endpoint, to, handler, args, payload, parts, window_offset, .. } = self;
        Error::at_most("the length of a queued payload", payload.len(), MAX_PAYLOAD)?;
        let payload = || if parts.is_empty() { payload.to_vec() } else { parts.concat() };
        let copy = |done: Completion| Queued { handler, args: args.into(), payload: payload(), window_offset, done };
        endpoint.finish_or_queue(self.send_by(Deadline::NOW), (to, Kind::Request), done, copy)
    }

    #[cold]
    #[inline(never)]
    fn reassemble(
        endpoint: &'a Endpoint,
        (to, handler): (usize, u16),
        args: &'a [u32],
        payload: &'a [u8],
        parts: &'a [&'a [u8]],
        window_offset: Option<usize>,
        room: Option<&'a ReplyRoom>,
    ) -> Self {
        Self { endpoint, to, handler, args, payload, parts, window_offset, room }
    }

    #[inline(never)]
    fn send_in_general(self, deadline: Deadline) -> Result<()> {
        let Self { endpoint, to, payload, parts, .. } = self;
        if let Some(offset) = self.window_offset {
            endpoint.window(to)?.check(offset, payload.len())?;
            let draft = self.draft(LONG, size_of::<[u64; 2]>(), deadline)?;
            return draft.map_or(Ok(()), |draft| endpoint.land(to, offset, payload, draft));
        }
        if parts.is_empty() && self.may_send(deadline) {
            let spare = self.room.map(ReplyRoom::spend);
            if endpoint.net.try_send_paged(self.envelope(0, payload.len()), payload, spare)? {
                return Ok(());
            }
        }
        let len = parts.iter().fold(payload.len(), |len, part| len.saturating_add(part.len()));
        if let Some(mut draft) = self.draft(0, len, deadline)? {
            let mut rest = draft.payload_mut();
            for part in [payload].iter().chain(parts) {
                copy_bytes(rest.split_off_mut(..part.len()).expect("counted above"), part);
            }
            draft.commit();
        }
        Ok(())
    }

    /// If not, `draft` says why.
    #[inline(always)]
    fn may_send(&self, deadline: Deadline) -> bool {
        usize::from(self.handler) < MAX_HANDLERS && (self.room.is_some() || deadline.is_now() || !local::in_handler())
    }

    /// `None` for a reply to a rank that has gone.
    fn draft(&self, flags: u16, len: usize, deadline: Deadline) -> Result<Option<Draft<'a>>> {
        Error::at_most("the handler id", self.handler.into(), MAX_HANDLERS - 1)?;
        let (endpoint, envelope) = (self.endpoint, self.envelope(flags, len));
        match self.room {
            None => endpoint.net.draft(envelope, deadline, endpoint).map(Some),
            Some(room) => room.draft(&endpoint.net, envelope),
        }
    }

    #[inline(always)]
    fn envelope(&self, flags: u16, len: usize) -> Envelope<'a> {
        let kind = if self.room.is_some() { Kind::Reply } else { Kind::Request };
        Envelope { to: self.to, kind, tag: self.handler | flags, args: self.args, len }
    }
}

impl Endpoint {
    /// Finishes a Long message. Room comes first, so that a send that times out has not touched the window.
    pub(super) fn land(&self, to: usize, offset: usize, payload: &[u8], draft: Draft<'_>) -> Result<()> {
        self.window(to)?.put(offset, payload)?;
        draft.send(bytemuck::bytes_of(&[offset as u64, (offset + payload.len()) as u64]));
        Ok(())
    }
}

impl fmt::Debug for Outgoing<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Outgoing").field("to", &self.to).field("handler", &self.handler).finish_non_exhaustive()
    }
}
