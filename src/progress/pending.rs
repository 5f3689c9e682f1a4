//! Messages that wait for room in private memory, so that their senders need not.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, MutexGuard};

use super::in_handler::{InHandler, in_handler};
use crate::os::mutex::Mutex;
use crate::ring::inbox::BATCH;
use crate::ring::outbox::{Outbox, Outboxes};
use crate::segment::layout::Kind;
use crate::{Error, Result};

type RingId = (usize, Kind);

/// A message in the queue.
pub trait Queued: Send {
    /// Returns whether there was room for it. If not, a wake-up follows when there may be.
    fn try_send(&mut self, outboxes: &Outboxes) -> Result<bool>;
    /// It has left the queue. Like a handler, this must not wait.
    fn finish(self: Box<Self>, result: Result<()>);
}

type Completion = Box<dyn FnOnce(Result<()>) + Send>;

struct Entry {
    /// Its place in the count of all that have been queued.
    number: u64,
    message: Box<dyn Queued>,
}

/// A copy of a message, in the function that sends it, and what is to be told.
struct Copied<Send, Done>(Send, Done);

impl<S, Done> Queued for Copied<S, Done>
where
    S: FnMut(&Outboxes) -> Result<bool> + Send,
    Done: FnOnce(Result<()>) + Send,
{
    fn try_send(&mut self, outboxes: &Outboxes) -> Result<bool> {
        self.0(outboxes)
    }

    fn finish(self: Box<Self>, result: Result<()>) {
        self.1(result);
    }
}

pub struct Pending {
    has_any: AtomicBool,
    queues: Mutex<Queues>,
    /// For each rank.
    limit: usize,
    outboxes: Arc<Outboxes>,
}

#[derive(Default)]
struct Queues {
    /// Never empty.
    by_ring: BTreeMap<RingId, VecDeque<Entry>>,
    count: u64,
    /// For messages that were sent at once inside a handler or a completion, which must not recurse.
    sent: VecDeque<Completion>,
    /// Why messages to a rank were never sent.
    lost: BTreeMap<usize, Error>,
}

impl Queues {
    fn to(&self, rank: usize) -> impl Iterator<Item = &VecDeque<Entry>> {
        self.by_ring.range((rank, Kind::Plain)..=(rank, Kind::Request)).map(|(_, queue)| queue)
    }
}

impl Pending {
    pub fn new(outboxes: &Arc<Outboxes>, limit: usize) -> Self {
        Self { has_any: false.into(), queues: Mutex::default(), limit, outboxes: outboxes.clone() }
    }

    #[inline(always)]
    pub fn has_any(&self) -> bool {
        self.has_any.load(Relaxed)
    }

    pub fn len(&self, to: usize) -> usize {
        self.queues.lock().to(to).map(VecDeque::len).sum()
    }

    /// How many messages have ever been queued.
    pub fn count(&self) -> u64 {
        self.queues.lock().count
    }

    /// Whether those of the first `count` messages that are for a rank have left the queue. Fails if any was lost.
    pub fn has_sent_first(&self, count: u64, to: usize) -> Result<bool> {
        let queues = self.queues.lock();
        if queues.to(to).any(|queue| queue[0].number < count) {
            return self.outboxes.port().seat().check_alive(to).map(|()| false);
        }
        queues.lost.get(&to).cloned().map_or(Ok(true), Err)
    }

    /// Acts on the result of a send that did not wait. `copy` makes the function that tries again.
    pub fn finish_or_queue<S: FnMut(&Outboxes) -> Result<bool> + Send + 'static>(
        &self,
        sent: Result<()>,
        ring: RingId,
        done: impl FnOnce(Result<()>) + Send + 'static,
        copy: impl FnOnce() -> S,
    ) -> Result<()> {
        let mut queues = match sent {
            Err(Error::WouldBlock) => self.queues.lock(),
            Ok(()) if in_handler() => self.queues.lock(),
            sent => return sent.map(|()| complete(done, Ok(()))),
        };
        if sent.is_ok() {
            queues.sent.push_back(Box::new(done));
        } else if queues.to(ring.0).map(VecDeque::len).sum::<usize>() >= self.limit {
            return sent;
        } else {
            self.push_locked(&mut queues, ring, Box::new(Copied(copy(), done)));
        }
        self.announce(queues);
        Ok(())
    }

    /// Queues a message that takes no memory of its own, whatever the limit. Its ring is open.
    pub fn push(&self, ring: RingId, message: Box<dyn Queued>) {
        let mut queues = self.queues.lock();
        self.push_locked(&mut queues, ring, message);
        self.announce(queues);
    }

    fn push_locked(&self, queues: &mut Queues, ring: RingId, message: Box<dyn Queued>) {
        queues.by_ring.entry(ring).or_default().push_back(Entry { number: queues.count, message });
        queues.count += 1;
        self.outbox(ring).inspect(|outbox| outbox.fairness().queue());
    }

    /// Drops the messages that are queued for a rank, and returns how many.
    pub fn purge(&self, to: usize) -> usize {
        let mut queues = self.queues.lock();
        let purged = [Kind::Plain, Kind::Request].map(|kind| {
            let queue = queues.by_ring.remove(&(to, kind)).unwrap_or_default();
            self.outbox((to, kind)).inspect(|outbox| outbox.fairness().unqueue(queue.len() as u64));
            queue
        });
        self.announce(queues);
        purged
            .into_iter()
            .flatten()
            .map(|entry| complete(|result| entry.message.finish(result), Err(Error::Purged)))
            .count()
    }

    /// Gives each ring's queue a turn, and returns how many messages were completed.
    #[cold]
    pub fn advance(&self) -> usize {
        let (mut next, mut completed) = ((0, Kind::Plain), self.complete_sent(BATCH));
        let first_from = |ring: RingId| self.queues.lock().by_ring.range(ring..).next().map(|(&ring, _)| ring);
        while let Some(ring) = first_from(next) {
            completed += self.complete_each(BATCH, || self.send_first(ring));
            next = if ring.1 == Kind::Plain { (ring.0, Kind::Request) } else { (ring.0 + 1, Kind::Plain) };
        }
        completed
    }

    /// Completes up to `most` of the messages that were sent inside handlers.
    pub fn complete_sent(&self, most: usize) -> usize {
        self.complete_each(most, || {
            let mut queues = self.queues.lock();
            let done = queues.sent.pop_front()?;
            self.announce(queues);
            Some((done, Ok(())))
        })
    }

    fn complete_each<Done: FnOnce(Result<()>)>(
        &self,
        most: usize,
        next: impl FnMut() -> Option<(Done, Result<()>)>,
    ) -> usize {
        // A completion may have changed what another thread waits for.
        let each = std::iter::from_fn(next).take(most).map(|(done, result)| complete(done, result));
        each.map(|()| self.outboxes.port().seat().doorbell().wake()).count()
    }

    fn send_first(&self, ring @ (to, _): RingId) -> Option<(impl FnOnce(Result<()>) + use<>, Result<()>)> {
        let mut queues = self.queues.lock();
        let queue = queues.by_ring.get_mut(&ring)?;
        let result = queue[0].message.try_send(&self.outboxes).map(|has_sent| has_sent.then_some(())).transpose()?;
        let entry = queue.pop_front()?;
        self.outbox(ring).inspect(|outbox| outbox.fairness().unqueue(1));
        if queue.is_empty() {
            queues.by_ring.remove(&ring);
        }
        if let Err(error @ (Error::Died { .. } | Error::Left { .. })) = &result {
            queues.lost.insert(to, error.clone());
        }
        self.announce(queues);
        Some((|result| entry.message.finish(result), result))
    }

    fn outbox(&self, (to, kind): RingId) -> Option<&Outbox> {
        self.outboxes.get(to, kind)
    }

    /// Tells polls and waiting threads that the queues have changed.
    fn announce(&self, queues: MutexGuard<'_, Queues>) {
        self.has_any.store(!queues.by_ring.is_empty() || !queues.sent.is_empty(), Relaxed);
        drop(queues);
        self.outboxes.port().seat().doorbell().wake();
    }
}

fn complete(done: impl FnOnce(Result<()>), result: Result<()>) {
    let _in_handler = (!in_handler()).then(InHandler::enter);
    done(result);
}
