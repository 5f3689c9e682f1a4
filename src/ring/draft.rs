//! Sending in general: taking turns for room, taking pages, and filling a message in place.
#![allow(unsafe_code)]

use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::Relaxed;

use super::fairness::Contender;
use super::outbox::{Outbox, Outboxes, Sender, hand_over};
use super::port::Port;
use super::records::{Label, PageReference, Record};
use crate::os::copy::copy_bytes_inline;
use crate::pages::pool::Loan;
use crate::segment::layout::{Kind, MAX_ARGS, MAX_PAYLOAD};
use crate::sync::biased::Guard;
use crate::{Error, Result};

/// What a message needs room for.
#[derive(Clone, Copy)]
pub struct Envelope<'a> {
    pub to: usize,
    pub kind: Kind,
    /// For the layer above.
    pub tag: u16,
    pub args: &'a [u32],
    pub len: usize,
}

impl Envelope<'_> {
    pub fn check(&self, port: &Port) -> Result<()> {
        port.seat().check_rank(self.to)?;
        Error::at_most("the number of arguments", self.args.len(), MAX_ARGS)?;
        Error::at_most(crate::error::PAYLOAD_LENGTH, self.len, MAX_PAYLOAD)
    }
}

/// A send that is looking for room in an outbox.
pub struct Admission<'a> {
    port: &'a Port,
    outbox: &'a Outbox,
    envelope: Envelope<'a>,
    contender: Contender<'a>,
    was_pushed_back: bool,
}

impl<'a> Admission<'a> {
    /// Checks the envelope, and opens its ring on first use.
    #[inline]
    pub fn new(outboxes: &'a Outboxes, envelope: Envelope<'a>) -> Result<Self> {
        let port = outboxes.port();
        envelope.check(port)?;
        let outbox = outboxes.open(envelope.to, envelope.kind)?;
        if outbox.is_held_by_this_thread() {
            return Err(Error::Misuse("this thread has a buffer reserved for that rank; commit or drop it first"));
        }
        let contender = outbox.fairness().join(port.seat().doorbell());
        Ok(Self { port, outbox, envelope, contender, was_pushed_back: false })
    }

    /// Tries once. After `None`, a wake-up follows when it is worth trying again.
    #[inline]
    pub fn step(&mut self) -> Result<Option<Draft<'a>>> {
        self.port.seat().check_alive(self.envelope.to)?;
        let draft =
            if self.contender.may_go() { Draft::in_outbox(self.port, self.outbox, self.envelope)? } else { None };
        if draft.is_none() {
            self.push_back();
        }
        Ok(draft)
    }

    /// Notes that the send has found no room, in the ring or for what else it needs.
    #[cold]
    pub fn push_back(&mut self) {
        let (seat, Envelope { to, kind, .. }) = (self.port.seat(), self.envelope);
        seat.doorbell().want_room();
        if !std::mem::replace(&mut self.was_pushed_back, true) {
            self.port.ring(seat.rank(), to, kind).0.sender.pushed_back.fetch_add(1, Relaxed);
            tracing::debug!(to, "a send waits for room");
        }
    }
}

/// A message with room, to be filled and committed. Dropping it sends nothing.
pub struct Draft<'a> {
    sender: Access<'a>,
    record: Record,
    envelope: Envelope<'a>,
    loan: Option<Loan<'a>>,
}

enum Access<'a> {
    Locked(Guard<'a, Sender>, &'a Outbox),
    Exclusive(&'a mut Sender),
}

impl<'a> Draft<'a> {
    /// Tries to find room for the first of a ring's queued messages.
    pub fn for_queued(outboxes: &'a Outboxes, envelope: Envelope<'a>) -> Result<Option<Self>> {
        let port = outboxes.port();
        port.seat().check_alive(envelope.to)?;
        envelope.check(port)?;
        let outbox = outboxes.open(envelope.to, envelope.kind)?;
        if !outbox.fairness().queue_may_go() {
            return Ok(None);
        }
        let draft = Self::in_outbox(port, outbox, envelope)?;
        if draft.is_none() {
            port.seat().doorbell().want_room();
        }
        Ok(draft)
    }

    /// For a ring that only the caller sends on. `take_pages` is called if the payload needs some.
    pub fn in_sender(
        port: &Port,
        sender: &'a mut Sender,
        envelope: Envelope<'a>,
        take_pages: impl FnOnce() -> Result<Option<Loan<'a>>>,
    ) -> Result<Option<Self>> {
        Self::new(port, Access::Exclusive(sender), envelope, take_pages)
    }

    #[inline(always)]
    fn in_outbox(port: &'a Port, outbox: &'a Outbox, envelope: Envelope<'a>) -> Result<Option<Self>> {
        let Envelope { to, kind, len, .. } = envelope;
        let Some(sender) = outbox.try_lock() else { return Ok(None) };
        Self::new(port, Access::Locked(sender, outbox), envelope, || port.pool(kind).allocate(to, kind, len))
    }

    #[inline(always)]
    fn new(
        port: &Port,
        mut sender: Access<'a>,
        envelope: Envelope<'a>,
        take_pages: impl FnOnce() -> Result<Option<Loan<'a>>>,
    ) -> Result<Option<Self>> {
        let is_paged = envelope.len > port.longest_inline();
        let len = if is_paged { size_of::<PageReference>() } else { envelope.len };
        let Some(record) = sender.place(Label::record_len(envelope.args.len(), len)) else { return Ok(None) };
        Ok(match is_paged.then(take_pages).transpose()? {
            Some(None) => None,
            loan => Some(Self { sender, record, envelope, loan: loan.flatten() }),
        })
    }

    pub fn payload(&self) -> &[u8] {
        match &self.loan {
            // SAFETY: `new` placed the record, and only `payload_mut` writes to it.
            None => unsafe { &*self.sender.body(self.record, self.envelope.len) },
            Some(loan) => loan.bytes(),
        }
    }

    #[inline(always)]
    pub fn payload_mut(&mut self) -> &mut [u8] {
        match &mut self.loan {
            // SAFETY: `new` placed the record, and `self` is borrowed for as long as the slice.
            None => unsafe { &mut *self.sender.body(self.record, self.envelope.len) },
            Some(loan) => loan.bytes_mut(),
        }
    }

    /// Copies the payload in and commits.
    #[inline(always)]
    pub fn send(mut self, payload: &[u8]) {
        copy_bytes_inline(self.payload_mut(), payload);
        self.commit();
    }

    /// Only now is the record's first line written, since the receiver would take it back while the payload was.
    #[inline]
    pub fn commit(self) {
        let Self { mut sender, record, envelope: Envelope { tag, args, .. }, loan } = self;
        let reference = loan.map(hand_over);
        let label = Label::new(tag, args.len(), reference.is_some());
        // SAFETY: `new` placed the record for these parts, and has had the sender since.
        unsafe { sender.send(record, label, args, bytemuck::cast_slice(reference.as_slice())) };
        if let Access::Locked(sender, outbox) = &sender {
            outbox.note_next_lines(sender);
        }
    }
}

impl Deref for Access<'_> {
    type Target = Sender;

    #[inline(always)]
    fn deref(&self) -> &Sender {
        match self {
            Self::Locked(sender, _) => sender,
            Self::Exclusive(sender) => sender,
        }
    }
}

impl DerefMut for Access<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Sender {
        match self {
            Self::Locked(sender, _) => sender,
            Self::Exclusive(sender) => sender,
        }
    }
}
