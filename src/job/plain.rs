//! Sending plain messages, for programs that want no handlers.

use std::fmt;
use std::ops::{Deref, DerefMut};

use super::Endpoint;
use super::serve::DeferErrors;
use crate::os::copy::copy_bytes;
use crate::plain::long_send::LongSend;
use crate::plain::{Address, envelope};
use crate::progress::Step;
use crate::progress::in_handler::{check_may_wait, may_wait};
use crate::progress::wait::{Serve, Wait};
use crate::ring::draft::{Admission, Draft, Envelope};
use crate::segment::layout::MAX_PAYLOAD;
use crate::segment::waits::{Reason, WaitNote};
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
        let Envelope { kind, tag, args, .. } = envelope(to, payload.len());
        if may_wait(deadline) && self.outboxes.try_send(to, kind, tag, args, payload) {
            return Ok(());
        }
        self.send_in_general(to, payload, deadline).inspect_err(Error::trace)?;
        Ok(())
    }

    #[inline(never)]
    fn send_in_general(&self, to: usize, payload: &[u8], deadline: Deadline) -> Result<()> {
        if payload.len() <= MAX_PAYLOAD || to != self.rank() || deadline.is_now() {
            return self.send_addressed(to, Address::default(), payload, deadline, self, &|| None);
        }
        check_may_wait(deadline)?;
        // The thread that would receive it may be this one.
        let mut buffer = self.buffers.create(payload.len())?;
        copy_bytes(&mut buffer, payload);
        Ok(self.send_buffer_serving(to, buffer, deadline, &DeferErrors(self))?)
    }

    /// Sends a message of any length, waiting as need be. `why_stuck` knows of other causes than the receiver's going.
    /// It is asked after an alarm, and for a long message also before each sleep.
    #[inline]
    pub(super) fn send_addressed(
        &self,
        to: usize,
        address: Address,
        payload: &[u8],
        deadline: Deadline,
        serve: &impl Serve,
        why_stuck: &dyn Fn() -> Option<Error>,
    ) -> Result<()> {
        if payload.len() <= MAX_PAYLOAD {
            let draft = self.draft_unless(address.envelope(to, payload.len()), deadline, serve, why_stuck);
            return draft.map(|draft| draft.send(payload));
        }
        if deadline.is_now() {
            return Error::at_most(crate::error::UNWAITING_LENGTH, payload.len(), MAX_PAYLOAD);
        }
        check_may_wait(deadline)?;
        self.send_long(address.offer_envelope(to), payload, deadline, why_stuck)
    }

    #[inline(never)]
    fn send_long(
        &self,
        offer: Envelope<'_>,
        payload: &[u8],
        deadline: Deadline,
        why_stuck: &dyn Fn() -> Option<Error>,
    ) -> Result<()> {
        let (to, mut admission) = (offer.to, Some(Admission::new(&self.outboxes, offer)?));
        let mut send = LongSend::new(&self.transfers, to)?;
        let why_stuck = || self.seat().check_alive(to).err().or_else(why_stuck);
        let waited =
            Wait::new(deadline, WaitNote::new(Reason::Room, &[to])).until(&DeferErrors(self), why_stuck, |wait| {
                if let Some(turn) = &mut admission
                    && let Some(draft) = turn.step()?
                {
                    if send.try_offer(draft, payload)? {
                        admission = None;
                        wait.set_note(WaitNote::new(Reason::Receiver, &[to]));
                    } else {
                        turn.push_back();
                    }
                }
                match send.step(payload) {
                    Step::Stalled if wait.is_drowsy() => why_stuck().map_or(Ok(Step::Stalled), Err),
                    step => Ok(step),
                }
            });
        if send.cancel() { waited } else { Ok(()) }
    }

    /// Reserves a buffer of up to [`MAX_PAYLOAD`] bytes, to fill in place.
    #[inline]
    pub fn reserve(&self, to: usize, len: usize) -> Result<Reserved<'_>> {
        self.reserve_by(to, len, Deadline::NEVER)
    }

    /// As [`reserve`](Self::reserve), with a deadline.
    #[inline]
    pub fn reserve_by(&self, to: usize, len: usize, deadline: impl Into<Deadline>) -> Result<Reserved<'_>> {
        self.draft(envelope(to, len), deadline.into(), self).map(Reserved).inspect_err(Error::trace)
    }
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
