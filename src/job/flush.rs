//! Sending without waiting, and waiting for what has been sent.

use super::Endpoint;
use crate::plain::envelope;
use crate::progress::Step;
use crate::progress::peers::Peers;
use crate::progress::wait::Wait;
use crate::ring::draft::Draft;
use crate::ring::outbox::Outboxes;
use crate::segment::layout::{KINDS, Kind};
use crate::segment::waits::{Reason, WaitNote};
use crate::{Deadline, Error, Result};

impl Endpoint {
    /// Sends a plain message now, or else queues a copy that later polls and waits will send.
    ///
    /// It never waits, and later messages do not overtake it. Unless this call fails, `done` is called
    /// once: when the message has been sent, which may be before this returns, or with the reason why it
    /// never will be. Like a handler, it must not wait.
    /// A full queue gives [`WouldBlock`](Error::WouldBlock).
    pub fn enqueue(&self, to: usize, payload: &[u8], done: impl FnOnce(Result<()>) + Send + 'static) -> Result<()> {
        let copy = || {
            let payload = payload.to_vec();
            move |outboxes: &Outboxes| {
                Ok(Draft::for_queued(outboxes, envelope(to, payload.len()))?
                    .map(|draft| draft.send(&payload))
                    .is_some())
            }
        };
        self.pending.finish_or_queue(self.send_by(to, payload, Deadline::NOW), (to, Kind::Plain), done, copy)
    }

    /// Drops the messages that are queued for a rank, and returns how many. Each is completed with
    /// [`Purged`](Error::Purged).
    pub fn purge(&self, to: usize) -> Result<usize> {
        self.seat().check_rank(to)?;
        Ok(self.pending.purge(to))
    }

    /// Waits until some ranks have dealt with all that was sent, queued or started for them before the call:
    /// handlers have returned, and plain messages have been dropped or kept, or set aside as unmatched.
    pub fn flush<'a>(&self, to: impl Into<Peers<'a>>) -> Result<()> {
        self.flush_by(to, Deadline::NEVER)
    }

    /// As [`flush`](Self::flush), with a deadline.
    pub fn flush_by<'a>(&self, to: impl Into<Peers<'a>>, deadline: impl Into<Deadline>) -> Result<()> {
        let (to, deadline) = (to.into(), deadline.into());
        self.check_may_wait(to, deadline)?;
        self.seat().segment().origin.check()?;
        let (mut wait, queued, mut rings) = (Wait::new(deadline, WaitNote::UNSEEN), self.pending.count(), Vec::new());
        let (sends, started) = (self.operations.sends(), self.operations.sends().count());
        for rank in (0..self.size()).filter(|&rank| to.contains(rank)) {
            wait.set_note(WaitNote::new(Reason::Flush, &[rank]));
            let all_sent = |_: &mut Wait| {
                if !self.pending.has_sent_first(queued, rank)? {
                    return Ok(Step::Stalled);
                }
                let gone = self.seat().check_alive(rank);
                if sends.is_on_offer(started, rank) { gone.map(|()| Step::Stalled) } else { Ok(Step::Done(())) }
            };
            wait.until(self, || None, all_sent).inspect_err(Error::trace)?;
            rings.extend(KINDS.map(|kind| (rank, kind, self.due_from(rank, kind))));
        }
        let all_released = |wait: &mut Wait| {
            // The status comes first, so that a rank may leave once it has dealt with everything.
            let mut gone = None;
            rings.retain(|&(rank, kind, due)| {
                let status = self.seat().check_alive(rank).err();
                let is_behind = self.port.traffic_to(rank, kind).released < due;
                gone = gone.take().or(status.filter(|_| is_behind));
                is_behind
            });
            if let Some(&(rank, ..)) = rings.first() {
                wait.set_note(WaitNote::new(Reason::Flush, &[rank]));
                self.seat().doorbell().want_room();
            }
            gone.map_or(Ok(rings.is_empty().then_some(()).into()), Err)
        };
        wait.until(self, || None, all_released).inspect_err(Error::trace)
    }

    /// How many of a ring's messages a flush waits for.
    fn due_from(&self, rank: usize, kind: Kind) -> u64 {
        let sent = self.port.traffic_to(rank, kind).sent;
        if kind == Kind::Plain { self.transfers.due_of(rank, sent) } else { sent }
    }
}
