//! Messages that wait for room in private memory, so that their senders need not.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::Endpoint;
use crate::am::LONG;
use crate::net::local::{self, InHandler};
use crate::net::outbox::Envelope;
use crate::net::peers::Peers;
use crate::net::wait::{BATCH, Idle};
use crate::segment::layout::{KINDS, Kind};
use crate::segment::waits::{Reason, Wait};
use crate::{Deadline, Error, Result};

pub(super) type Completion = Box<dyn FnOnce(Result<()>) + Send>;

/// A copy of a message.
pub(super) struct Queued {
    pub handler: u16,
    pub args: Box<[u32]>,
    pub payload: Vec<u8>,
    pub window_offset: Option<usize>,
    pub done: Completion,
}

#[derive(Default)]
pub(super) struct Pending {
    any: AtomicBool,
    queues: Mutex<Queues>,
}

#[derive(Default)]
struct Queues {
    /// Never empty. Each message has its place in the count of all.
    by_ring: BTreeMap<(usize, Kind), VecDeque<(u64, Queued)>>,
    count: u64,
    /// For messages that were sent at once inside a handler or a completion, which must not recurse.
    sent: VecDeque<Completion>,
    /// Why messages to a rank were never sent.
    lost: BTreeMap<usize, Error>,
}

impl Pending {
    #[inline(always)]
    pub fn has_any(&self) -> bool {
        self.any.load(Relaxed)
    }

    fn queues(&self) -> MutexGuard<'_, Queues> {
        self.queues.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn len(&self, to: usize) -> usize {
        self.queues().to(to).map(VecDeque::len).sum()
    }
}

impl Queues {
    fn is_empty(&self) -> bool {
        self.by_ring.is_empty() && self.sent.is_empty()
    }

    fn to(&self, rank: usize) -> impl Iterator<Item = &VecDeque<(u64, Queued)>> {
        self.by_ring.range((rank, Kind::Plain)..=(rank, Kind::Reply)).map(|(_, queue)| queue)
    }
}

impl Endpoint {
    /// Sends a plain message now, or else queues a copy that later polls and waits will send.
    ///
    /// It never waits, and later messages do not overtake it. Unless this call fails, `done` is called
    /// once: when the message has been sent, which may be before this returns, or with the reason why it
    /// never will be. Like a handler, it must not wait.
    /// A full queue gives [`WouldBlock`](Error::WouldBlock).
    pub fn enqueue(&self, to: usize, payload: &[u8], done: impl FnOnce(Result<()>) + Send + 'static) -> Result<()> {
        let copy = |done: Completion| Queued {
            handler: 0,
            args: Box::default(),
            payload: payload.into(),
            window_offset: None,
            done,
        };
        self.finish_or_queue(self.send_by(to, payload, Deadline::NOW), (to, Kind::Plain), done, copy)
    }

    /// Drops the messages that are queued for a rank, and returns how many. Each is completed with
    /// [`Purged`](Error::Purged).
    pub fn purge(&self, to: usize) -> Result<usize> {
        self.net.check_rank(to)?;
        let mut queues = self.pending.queues();
        let purged: Vec<_> = KINDS.into_iter().flat_map(|kind| self.remove_queue(&mut queues, (to, kind))).collect();
        drop(queues);
        let count = purged.len();
        purged.into_iter().for_each(|(_, message)| complete(message.done, Err(Error::Purged)));
        Ok(count)
    }

    /// Waits until some ranks have dealt with all that was sent or queued for them before the call:
    /// handlers have returned, and plain messages have been received and dropped or kept.
    pub fn flush<'a>(&self, to: impl Into<Peers<'a>>) -> Result<()> {
        self.flush_by(to, Deadline::NEVER)
    }

    /// As [`flush`](Self::flush), with a deadline.
    pub fn flush_by<'a>(&self, to: impl Into<Peers<'a>>, deadline: impl Into<Deadline>) -> Result<()> {
        let (to, mut idle) = (to.into(), Idle::new(deadline.into(), Wait::UNSEEN));
        self.check_may_wait(to, idle.deadline())?;
        self.net.segment().origin.check()?;
        let (ranks, queued) = (|| (0..self.size()).filter(|&rank| to.contains(rank)), self.pending.queues().count);
        let has_earlier = |rank: usize| self.pending.queues().to(rank).any(|queue| queue[0].0 < queued);
        let mut rings = Vec::new();
        for rank in ranks() {
            idle.wait = Wait::new(Reason::Flush, &[rank]);
            let all_sent =
                |_: &mut Idle| if has_earlier(rank) { self.net.check_alive(rank).map(|()| None) } else { Ok(Some(())) };
            self.net.wait(&mut idle, self, || None, all_sent).inspect_err(Error::trace)?;
            self.pending.queues().lost.get(&rank).cloned().map_or(Ok(()), Err)?;
            rings.extend(KINDS.map(|kind| (rank, kind, self.net.due_from(rank, kind))));
        }
        let flushed = self.net.wait(
            &mut idle,
            self,
            || None,
            |idle| {
                // The status comes first, so that a rank may leave once it has dealt with everything.
                let mut gone = None;
                rings.retain(|&(rank, kind, sent)| {
                    let status = self.net.check_alive(rank).err();
                    let is_behind = self.net.traffic_to(rank, kind).1 < sent;
                    gone = gone.take().or(status.filter(|_| is_behind));
                    is_behind
                });
                if let Some(&(rank, ..)) = rings.first() {
                    idle.wait = Wait::new(Reason::Flush, &[rank]);
                    self.net.doorbell().want_room();
                }
                gone.map_or(Ok(rings.is_empty().then_some(())), Err)
            },
        );
        flushed.inspect_err(Error::trace)
    }

    /// Acts on the result of a send that did not wait.
    pub(super) fn finish_or_queue(
        &self,
        sent: Result<()>,
        ring: (usize, Kind),
        done: impl FnOnce(Result<()>) + Send + 'static,
        copy: impl FnOnce(Completion) -> Queued,
    ) -> Result<()> {
        match sent {
            Err(Error::WouldBlock) => {}
            Ok(()) if local::in_handler() => {
                let mut queues = self.pending.queues();
                queues.sent.push_back(Box::new(done));
                self.pending.any.store(true, Relaxed);
                self.wake();
                return Ok(());
            }
            sent => return sent.map(|()| complete(done, Ok(()))),
        }
        let mut queues = self.pending.queues();
        if queues.to(ring.0).map(VecDeque::len).sum::<usize>() >= self.net.tuning().pending_limit {
            return Err(Error::WouldBlock);
        }
        let Queues { by_ring, count, .. } = &mut *queues;
        by_ring.entry(ring).or_default().push_back((*count, copy(Box::new(done))));
        *count += 1;
        self.net.turns(ring.0, ring.1).inspect(|turns| turns.queue());
        self.pending.any.store(true, Relaxed);
        self.wake();
        Ok(())
    }

    /// Gives each ring's queue a turn, and returns how many messages were completed.
    #[cold]
    pub(super) fn advance_pending(&self) -> usize {
        let (mut next, mut completed) = ((0, Kind::Plain), self.complete_sent(BATCH));
        let first_from =
            |ring: (usize, Kind)| self.pending.queues().by_ring.range(ring..).next().map(|(&ring, _)| ring);
        while let Some(ring) = first_from(next) {
            for (done, result) in std::iter::from_fn(|| self.send_first(ring)).take(BATCH) {
                complete(done, result);
                completed += 1;
                self.wake();
            }
            next = if ring.1 == Kind::Plain { (ring.0, Kind::Request) } else { (ring.0 + 1, Kind::Plain) };
        }
        completed
    }

    pub(super) fn complete_sent(&self, most: usize) -> usize {
        let next = || {
            let mut queues = self.pending.queues();
            let done = queues.sent.pop_front();
            self.pending.any.store(!queues.is_empty(), Relaxed);
            done
        };
        std::iter::from_fn(next)
            .take(most)
            .map(|done| {
                complete(done, Ok(()));
                self.wake();
            })
            .count()
    }

    fn send_first(&self, (to, kind): (usize, Kind)) -> Option<(Completion, Result<()>)> {
        let mut queues = self.pending.queues();
        let queue = queues.by_ring.get_mut(&(to, kind))?;
        let Queued { handler, args, payload, window_offset, .. } = &queue[0].1;
        let (flags, len) = window_offset.map_or((0, payload.len()), |_| (LONG, size_of::<[u64; 2]>()));
        let draft = self.net.draft_queued(Envelope { to, kind, tag: handler | flags, args, len }).transpose()?;
        let result = draft.and_then(|draft| match *window_offset {
            Some(offset) => self.land(to, offset, payload, draft),
            None => {
                draft.send(payload);
                Ok(())
            }
        });
        let (_, message) = queue.pop_front()?;
        self.net.turns(to, kind).inspect(|turns| turns.unqueue(1));
        if queue.is_empty() {
            self.remove_queue(&mut queues, (to, kind));
        }
        if let Err(error @ (Error::Died { .. } | Error::Left { .. })) = &result {
            queues.lost.insert(to, error.clone());
        }
        Some((message.done, result))
    }

    fn remove_queue(&self, queues: &mut Queues, ring: (usize, Kind)) -> VecDeque<(u64, Queued)> {
        let queue = queues.by_ring.remove(&ring).unwrap_or_default();
        self.net.turns(ring.0, ring.1).inspect(|turns| turns.unqueue(queue.len() as u64));
        self.pending.any.store(!queues.is_empty(), Relaxed);
        self.wake();
        queue
    }
}

fn complete(done: impl FnOnce(Result<()>), result: Result<()>) {
    let _in_handler = (!local::in_handler()).then(InHandler::enter);
    done(result);
}
