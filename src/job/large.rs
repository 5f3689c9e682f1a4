//! Receiving when nothing ordinary is ready: waiting, long messages and shared buffers.

use super::Endpoint;
use super::plain::Message;
use crate::net::inbox::Inbox;
use crate::net::large::receive::{Attempt, Special, Step};
use crate::net::peers::Peers;
use crate::net::received::Received;
use crate::net::wait::Idle;
use crate::os::copy::copy_bytes;
use crate::segment::layout::Kind;
use crate::segment::waits::{Reason, Wait};
use crate::{Deadline, Error, Result};

/// What a wait for a plain message ends with.
pub(super) enum Arrival<'a> {
    /// The ring probably has an ordinary message.
    Ready(&'a Inbox),
    Whole(Message<'a>),
}

impl Endpoint {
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
        let mut idle = Idle::new(deadline.into(), Wait::new(Reason::Message, &[from]));
        self.check_may_wait(from.into(), idle.deadline())?;
        let (doom, mut underway) = (|| self.net.doom(from.into(), &[Kind::Plain]), None);
        let attempt = |idle: &mut Idle| loop {
            let Some(inbox) = self.net.announced_inbox(from, Kind::Plain).filter(|inbox| inbox.is_ready()) else {
                return Ok(None);
            };
            match self.step_into(inbox, buffer, &mut underway, idle.deadline().is_now())? {
                None => {}
                Some(Step::Done(len)) => return Ok(Some(len)),
                Some(Step::Moved) => {
                    self.note_progress(idle);
                    return Ok(None);
                }
                Some(Step::Stalled) => return Ok(None),
            }
        };
        self.net.wait(&mut idle, self, doom, attempt).inspect_err(Error::trace)
    }

    /// `None` means to look at the ring again.
    /// A call that `is_brief` could never finish a long message in place, so it leaves it in the heap.
    fn step_into<'a>(
        &'a self,
        inbox: &'a Inbox,
        buffer: &mut [u8],
        underway: &mut Option<(Special<'a>, Attempt)>,
        is_brief: bool,
    ) -> Result<Option<Step<usize>>> {
        let limit = buffer.len();
        let check =
            |len: usize| if len <= limit { Ok(()) } else { Err(Error::TooLong { rank: inbox.source(), len, limit }) };
        if underway.is_none() && !inbox.has_special() {
            let mut fits = Ok(());
            let received = inbox.receive_if(|parcel| {
                if parcel.tag() == 0 {
                    fits = check(parcel.payload.len());
                }
                parcel.tag() == 0 && fits.is_ok()
            })?;
            return fits.map(|()| received.map(|received| copy_to(buffer, received.payload())));
        }
        if underway.is_none() {
            *underway = self.net.special(inbox)?.map(|special| (special, Attempt::default()));
        }
        let Some((special, attempt)) = underway else { return Ok(Some(Step::Stalled)) };
        if special.drop_if_void()? {
            *underway = None;
            return Ok(None);
        }
        let len = special.len();
        check(len)?;
        if special.can_go_in_place() && !is_brief {
            return Ok(Some(special.advance_into(attempt, &mut buffer[..len])?.then(|()| Step::Done(len))));
        }
        if special.can_go_in_place() && len > self.net.tuning().receive_limit {
            return Err(Error::Misuse(
                "a message past the receive limit takes a call that may wait; give it a deadline",
            ));
        }
        let step = special.advance(self.net.tuning().receive_limit)?;
        *underway = None;
        Ok(Some(step.then(|body| copy_to(buffer, &body))))
    }

    /// Waits for a plain message. `first` has had its turn, and gave no ordinary one.
    #[inline(never)]
    pub(super) fn await_plain<'a>(
        &'a self,
        from: Peers<'_>,
        deadline: &mut Deadline,
        mut first: Option<&'a Inbox>,
    ) -> Result<Arrival<'a>> {
        let mut idle = Idle::new(*deadline, from.awaited_for(Reason::Message));
        let doom = || self.net.doom(from, &[Kind::Plain]);
        let arrival = self.net.wait(&mut idle, self, doom, |idle| {
            match first.take().or_else(|| self.net.next_in_turn(|rank| from.contains(rank))) {
                Some(inbox) if inbox.has_special() || !inbox.is_ready() => self.advance_specials(from, inbox, idle),
                ordinary => Ok(ordinary.map(Arrival::Ready)),
            }
        });
        if let Ok(Arrival::Ready(inbox)) = arrival {
            self.net.expect_to_send(inbox.source(), Kind::Plain);
        }
        *deadline = idle.deadline();
        arrival.inspect_err(Error::trace)
    }

    /// Gives every ready ring a step, `first` first, until one has a message.
    #[cold]
    fn advance_specials<'a>(
        &'a self,
        from: Peers<'_>,
        first: &'a Inbox,
        idle: &mut Idle,
    ) -> Result<Option<Arrival<'a>>> {
        let senders = self.net.doorbell().senders(Kind::Plain).filter(|&rank| from.contains(rank));
        for inbox in [first].into_iter().chain(senders.filter_map(|rank| self.net.inbox(rank, Kind::Plain))) {
            let Some(mut special) = self.live_special(inbox)? else {
                if inbox.is_ready() && !inbox.has_special() {
                    return Ok(Some(Arrival::Ready(inbox)));
                }
                continue;
            };
            match special.advance(self.net.tuning().receive_limit)? {
                Step::Done(body) => return Ok(Some(Arrival::Whole(Message(Received::owning(inbox, body))))),
                Step::Moved => self.note_progress(idle),
                Step::Stalled => {}
            }
        }
        Ok(None)
    }

    fn note_progress(&self, idle: &mut Idle) {
        idle.reset();
        // An event loop has to be told to come again.
        self.wake();
    }

    /// Drops a rank's next plain message unread, whatever its length, and says whether there was one.
    pub fn discard(&self, from: usize) -> Result<bool> {
        self.net.check_rank(from)?;
        while let Some(inbox) = self.net.announced_inbox(from, Kind::Plain).filter(|inbox| inbox.is_ready()) {
            let dropped = match inbox.has_special() {
                true => self.net.special(inbox)?.ok_or(Error::WouldBlock)?.discard()?,
                false => inbox.receive_if(|parcel| parcel.tag() == 0)?.is_some(),
            };
            if dropped {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Drops withdrawn offers first, which would hide the next message from a call that does not wait.
    fn live_special<'a>(&'a self, inbox: &'a Inbox) -> Result<Option<Special<'a>>> {
        while inbox.is_ready()
            && inbox.has_special()
            && let Some(mut special) = self.net.special(inbox)?
        {
            if !special.drop_if_void()? {
                return Ok(Some(special));
            }
        }
        Ok(None)
    }
}

fn copy_to(buffer: &mut [u8], payload: &[u8]) -> Step<usize> {
    copy_bytes(&mut buffer[..payload.len()], payload);
    Step::Done(payload.len())
}
