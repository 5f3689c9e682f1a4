//! Receiving a plain message of any length, step by step.

use std::cell::Cell;

use super::mailbox::{Claim, Mailbox, Next, Parked, PlainMessage};
use crate::os::copy::copy_bytes;
use crate::progress::Step;
use crate::progress::peers::Peers;
use crate::ring::inbox::Inbox;
use crate::ring::outbox::Outboxes;
use crate::segment::layout::Kind;
use crate::{Error, Result};

/// A receive from some ranks. What it has of long messages stays in the mailbox, so any later receive goes on from there.
pub struct Receive<'a, 'p> {
    mailbox: &'a Mailbox,
    outboxes: &'a Outboxes,
    from: Peers<'p>,
}

impl<'a, 'p> Receive<'a, 'p> {
    #[inline(always)]
    pub fn new(mailbox: &'a Mailbox, outboxes: &'a Outboxes, from: Peers<'p>) -> Self {
        Self { mailbox, outboxes, from }
    }

    /// If no ring is ready, it looks this many more times at the likeliest.
    /// The message goes straight `into` the caller's variable, since copying it from result to result delays the answer.
    #[inline(always)]
    pub fn step(&mut self, looks: u32, into: &mut Option<PlainMessage<'a>>) -> Result<Step<()>> {
        let ready = self.mailbox.next_round_robin(self.from);
        let Some(inbox) = ready.or_else(|| self.mailbox.likely_next(self.from).filter(|_| looks != 0)) else {
            return Ok(Step::Stalled);
        };
        match self.mailbox.look_out(inbox, looks.max(1), self.outboxes.next_lines(inbox.source(), Kind::Plain)) {
            Some(message) => {
                *into = Some(message);
                Ok(Step::Done(()))
            }
            None if ready.is_some() => Ok(self.step_each_ring(inbox)?.map(|message| *into = Some(message))),
            None => Ok(Step::Stalled),
        }
    }

    /// Gives every ready ring a step, in turn from `first` on, until one has a message.
    #[inline(never)]
    fn step_each_ring(&self, first: &'a Inbox<Parked>) -> Result<Step<PlainMessage<'a>>> {
        let ready =
            || self.mailbox.inboxes().watched().filter(|inbox| self.from.contains(inbox.source()) && inbox.is_ready());
        let later = ready().filter(|inbox| inbox.source() > first.source());
        let others = later.chain(ready().filter(|inbox| inbox.source() < first.source()));
        let mut has_moved = false;
        for inbox in [first].into_iter().chain(others) {
            let step = self.step_ring(inbox).inspect_err(|_| self.mailbox.mark_served(inbox))?;
            if let Step::Done(message) = step {
                self.mailbox.mark_served(inbox);
                return Ok(Step::Done(message));
            }
            has_moved |= matches!(step, Step::Moved);
        }
        Ok(Step::unfinished(has_moved))
    }

    fn step_ring(&self, inbox: &'a Inbox<Parked>) -> Result<Step<PlainMessage<'a>>> {
        loop {
            let step = match self.mailbox.take(inbox, usize::MAX)? {
                Next::Nothing | Next::Busy => return Ok(Step::Stalled),
                Next::Whole(message) => return Ok(Step::Done(message)),
                Next::Long(claim) => claim.step_into_heap()?,
            };
            if let Some(step) = unless_withdrawn(step) {
                return Ok(step);
            }
        }
    }
}

/// A receive from one rank into the caller's buffer. Dropped half way, it leaves the message to start over.
pub struct ReceiveInto<'a> {
    mailbox: &'a Mailbox,
    from: usize,
    /// A call that makes only one step could never finish a long message in place, so it goes through the heap.
    is_brief: bool,
    claim: Option<Claim<'a>>,
}

impl<'a> ReceiveInto<'a> {
    pub fn new(mailbox: &'a Mailbox, from: usize, is_brief: bool) -> Self {
        Self { mailbox, from, is_brief, claim: None }
    }

    /// Done with the message's length. `buffer` is the same in every step.
    pub fn step(&mut self, buffer: &mut [u8]) -> Result<Step<usize>> {
        loop {
            let step = match &mut self.claim {
                Some(claim) => claim.step_into(buffer)?,
                None => self.start(buffer)?,
            };
            if matches!(step, Step::Done(_)) {
                self.claim = None;
            }
            if let Some(step) = unless_withdrawn(step) {
                return Ok(step);
            }
        }
    }

    fn start(&mut self, buffer: &mut [u8]) -> Result<Step<Option<usize>>> {
        let Some(inbox) = self.mailbox.next_round_robin(self.from.into()) else { return Ok(Step::Stalled) };
        let step = match self.mailbox.take(inbox, buffer.len())? {
            Next::Nothing | Next::Busy => Step::Stalled,
            Next::Whole(message) => Step::Done(Some(message)),
            Next::Long(claim) if claim.is_in_heap() => claim.step_into_heap()?,
            Next::Long(claim) if !self.is_brief => return self.claim.insert(claim).step_into(buffer),
            Next::Long(claim) if claim.len() <= self.mailbox.receive_limit() => claim.step_into_heap()?,
            Next::Long(_) => {
                return Err(Error::Misuse(
                    "a message past the receive limit takes a call that may wait; give it a deadline",
                ));
            }
        };
        let copy = |message: PlainMessage<'_>| {
            copy_bytes(&mut buffer[..message.payload().len()], message.payload());
            message.payload().len()
        };
        Ok(step.map(|message| message.map(copy)))
    }
}

/// Drops a rank's next message unread, whatever its length, and says whether there was one.
pub fn discard(mailbox: &Mailbox, from: usize) -> Result<bool> {
    while let Some(inbox) = mailbox.next_round_robin(from.into()) {
        match mailbox.take(inbox, usize::MAX)? {
            Next::Busy => return Err(Error::WouldBlock),
            Next::Nothing => break,
            Next::Whole(_) => return Ok(true),
            Next::Long(claim) => {
                if claim.discard() {
                    return Ok(true);
                }
            }
        }
    }
    Ok(false)
}

/// After a message that was withdrawn, the caller looks for the next at once: it may have no other step.
fn unless_withdrawn<T>(step: Step<Option<T>>) -> Option<Step<T>> {
    match step {
        Step::Done(message) => message.map(Step::Done),
        Step::Moved => Some(Step::Moved),
        Step::Stalled => Some(Step::Stalled),
    }
}

thread_local! {
    static IS_IN_BATCH: Cell<bool> = const { Cell::new(false) };
}

/// While it exists, this thread may hold a ring's lock around the program's code. A receive there could wait for itself.
pub struct InBatch(());

impl InBatch {
    #[inline(always)]
    pub fn enter() -> Self {
        IS_IN_BATCH.set(true);
        Self(())
    }

    #[inline(always)]
    pub fn check_is_outside() -> Result<()> {
        if IS_IN_BATCH.get() {
            return Err(Error::Misuse("a thread may not receive inside recv_each; do that once it has returned"));
        }
        Ok(())
    }
}

impl Drop for InBatch {
    #[inline(always)]
    fn drop(&mut self) {
        IS_IN_BATCH.set(false);
    }
}
