//! Composing and sending a request or a reply.

use std::fmt;

use super::Endpoint;
use crate::am::long::{self, LONG, RANGE_LEN};
use crate::am::reply::ReplyRoom;
use crate::am::table::MAX_HANDLERS;
use crate::os::copy::copy_bytes;
use crate::progress::in_handler::may_wait;
use crate::ring::draft::{Draft, Envelope};
use crate::ring::outbox::Outboxes;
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
    room: Option<ReplyRoom<'a>>,
}

impl<'a> Outgoing<'a> {
    #[inline(always)]
    pub(super) fn new(endpoint: &'a Endpoint, to: usize, handler: u16, room: Option<ReplyRoom<'a>>) -> Self {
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
    pub fn send_by(mut self, deadline: impl Into<Deadline>) -> Result<()> {
        let deadline = deadline.into();
        if self.try_send(deadline) {
            return Ok(());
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
        Error::at_most(crate::error::UNWAITING_LENGTH, payload.len(), MAX_PAYLOAD)?;
        let copy = || {
            let payload = if parts.is_empty() { payload.to_vec() } else { parts.concat() };
            let (flags, len) = window_offset.map_or((0, payload.len()), |_| (LONG, RANGE_LEN));
            let (args, windows) = (args.to_vec(), endpoint.windows.clone());
            move |outboxes: &Outboxes| {
                let envelope = Envelope { to, kind: Kind::Request, tag: handler | flags, args: &args, len };
                let Some(draft) = Draft::for_queued(outboxes, envelope)? else { return Ok(false) };
                match window_offset {
                    Some(offset) => long::land(draft, windows.get(outboxes.port().seat(), to)?, offset, &payload)?,
                    None => draft.send(&payload),
                }
                Ok(true)
            }
        };
        endpoint.pending.finish_or_queue(self.send_by(Deadline::NOW), (to, Kind::Request), done, copy)
    }

    /// The common case: one payload that travels in an open ring with room. Otherwise it does nothing.
    #[inline(always)]
    fn try_send(&mut self, deadline: Deadline) -> bool {
        let Self { endpoint, to, handler, args, payload, .. } = *self;
        let is_simple = self.window_offset.is_none() && self.parts.is_empty() && usize::from(handler) < MAX_HANDLERS;
        is_simple
            && match &mut self.room {
                None => may_wait(deadline) && endpoint.outboxes.try_send(to, Kind::Request, handler, args, payload),
                Some(room) => room.try_send(handler, args, payload),
            }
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
        room: Option<ReplyRoom<'a>>,
    ) -> Self {
        Self { endpoint, to, handler, args, payload, parts, window_offset, room }
    }

    #[inline(never)]
    fn send_in_general(self, deadline: Deadline) -> Result<()> {
        let Self { endpoint, to, payload, parts, .. } = self;
        if let Some(offset) = self.window_offset {
            let window = endpoint.window(to)?;
            window.check(offset, payload.len())?;
            let draft = self.draft(LONG, RANGE_LEN, deadline)?;
            return draft.map_or(Ok(()), |draft| long::land(draft, window, offset, payload));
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

    /// `None` for a reply to a rank that has gone.
    fn draft(self, flags: u16, len: usize, deadline: Deadline) -> Result<Option<Draft<'a>>> {
        let Self { endpoint, to, handler, args, room, .. } = self;
        Error::at_most("the handler id", handler.into(), MAX_HANDLERS - 1)?;
        let envelope = |kind: Kind| Envelope { to, kind, tag: handler | flags, args, len };
        match room {
            None => endpoint.draft(envelope(Kind::Request), deadline, endpoint).map(Some),
            Some(room) => room.draft(&endpoint.port, envelope(Kind::Reply)),
        }
    }
}

impl fmt::Debug for Outgoing<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Outgoing").field("to", &self.to).field("handler", &self.handler).finish_non_exhaustive()
    }
}
