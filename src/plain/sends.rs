//! The sends that have been started and could not finish at once.
//!
//! Each waits for room through a stand-in in the rank's `Pending` queue, so that no later message overtakes it. A long one
//! then goes on here until its receiver has it.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::long_send::{LongSend, Transfers};
use super::record::{Address, Stamp};
use crate::progress::pending::Queued;
use crate::progress::{Buffers, OperationId, Step};
use crate::ring::draft::Draft;
use crate::ring::outbox::Outboxes;
use crate::segment::layout::MAX_PAYLOAD;
use crate::segment::seat::Seat;
use crate::sync::biased::Lock;
use crate::{Error, Result};

/// Finds the bytes in what an operation owns.
pub type PayloadOf = fn(&(dyn Any + Send)) -> &[u8];

pub struct Started {
    pub id: OperationId,
    pub to: usize,
    pub stamp: Stamp,
    pub buffers: Buffers,
    pub payload_of: PayloadOf,
}

self_cell::self_cell!(
    struct Offered {
        owner: Arc<Transfers>,
        #[not_covariant]
        dependent: LongSend,
    }
);

pub struct Sends {
    transfers: Arc<Transfers>,
    seat: Arc<Seat>,
    has_any: AtomicBool,
    state: Lock<State>,
}

#[derive(Default)]
struct State {
    count: u64,
    /// Both by their places in the count.
    queued: BTreeMap<u64, Started>,
    /// The transfer comes first, so that it is cancelled before its payload goes.
    offered: BTreeMap<u64, (Offered, Started)>,
    ended: Vec<(Started, Result<()>)>,
    /// A count of the job's alarms at which no send's team had been revoked.
    settled_at: u64,
}

impl Sends {
    pub fn new(seat: &Arc<Seat>, transfers: &Arc<Transfers>) -> Self {
        Self {
            transfers: transfers.clone(),
            seat: seat.clone(),
            has_any: false.into(),
            state: seat.new_lock(State::default()),
        }
    }

    #[inline(always)]
    pub fn has_any(&self) -> bool {
        self.has_any.load(Relaxed)
    }

    /// Returns the send's number, and its stand-in.
    pub fn start(self: &Arc<Self>, send: Started) -> (u64, Box<dyn Queued>) {
        let mut state = self.state.lock();
        state.count += 1;
        let number = state.count;
        // The team may have been revoked, and the others checked, since the caller looked.
        match self.check_not_revoked(&send) {
            Ok(()) => _ = state.queued.insert(number, send),
            Err(error) => state.ended.push((send, Err(error))),
        }
        self.has_any.store(true, Relaxed);
        (number, Box::new(StandIn { sends: self.clone(), number }))
    }

    fn check_not_revoked(&self, send: &Started) -> Result<()> {
        let segment = self.seat.segment();
        if segment.alarms() == 0 { Ok(()) } else { segment.check_not_revoked(send.stamp.team) }
    }

    /// How many have ever been started.
    pub fn count(&self) -> u64 {
        self.state.lock().count
    }

    /// Whether a rank has yet to take one of the long messages among the first `count`.
    pub fn is_on_offer(&self, count: u64, to: usize) -> bool {
        let is_untaken =
            |(offered, send): &(Offered, Started)| send.to == to && !offered.with_dependent(|_, send| send.is_done());
        self.has_any() && self.state.lock().offered.range(..=count).any(|(_, send)| is_untaken(send))
    }

    /// Ends a send, unless it has ended.
    pub fn cancel(&self, number: u64, end: impl FnMut(OperationId, Result<()>, Buffers)) {
        let mut state = self.state.lock();
        state.stop(number, Error::Cancelled);
        self.report(&mut state, end);
    }

    /// Does what can be done now, and says whether there was anything.
    pub fn advance(&self, end: impl FnMut(OperationId, Result<()>, Buffers)) -> bool {
        let Some(mut state) = self.state.try_lock() else { return false };
        let (mut has_moved, mut over) = (false, Vec::new());
        for (&number, (offered, Started { to, buffers, payload_of, .. })) in &mut state.offered {
            let gone = self.seat.check_alive(*to).err();
            match offered.with_dependent_mut(|_, send| send.step(payload_of(&**buffers))) {
                // Cancelling finds that it is done.
                Step::Done(()) => over.push((number, Error::Cancelled)),
                Step::Moved => has_moved = true,
                Step::Stalled => over.extend(gone.map(|error| (number, error))),
            }
        }
        let alarms = self.seat.segment().alarms();
        if std::mem::replace(&mut state.settled_at, alarms) != alarms {
            let all = state.queued.iter().chain(state.offered.iter().map(|(number, (_, send))| (number, send)));
            over.extend(all.filter_map(|(&number, send)| Some((number, self.check_not_revoked(send).err()?))));
        }
        over.into_iter().for_each(|(number, error)| state.stop(number, error));
        self.report(&mut state, end) || has_moved
    }

    fn report(&self, state: &mut State, mut end: impl FnMut(OperationId, Result<()>, Buffers)) -> bool {
        self.has_any.store(!state.queued.is_empty() || !state.offered.is_empty(), Relaxed);
        state.ended.drain(..).map(|(send, result)| end(send.id, result, send.buffers)).count() != 0
    }
}

impl State {
    /// A long send has succeeded after all if its receiver finished first.
    fn stop(&mut self, number: u64, error: Error) {
        if let Some(send) = self.queued.remove(&number) {
            self.ended.push((send, Err(error)));
        } else if let Some((mut offered, send)) = self.offered.remove(&number) {
            let is_cancelled = offered.with_dependent_mut(|_, send| send.cancel());
            self.ended.push((send, if is_cancelled { Err(error) } else { Ok(()) }));
        }
    }
}

struct StandIn {
    sends: Arc<Sends>,
    number: u64,
}

impl Queued for StandIn {
    fn try_send(&mut self, outboxes: &Outboxes) -> Result<bool> {
        let state = &mut *self.sends.state.lock();
        let Some(send) = state.queued.get(&self.number) else { return Ok(true) };
        let (address, to, payload): (Address, _, _) = (send.stamp.write(), send.to, (send.payload_of)(&*send.buffers));
        let is_long = payload.len() > MAX_PAYLOAD;
        let envelope = if is_long { address.offer_envelope(to) } else { address.envelope(to, payload.len()) };
        let Some(draft) = Draft::for_queued(outboxes, envelope)? else { return Ok(false) };
        if !is_long {
            draft.send(payload);
            state.ended.extend(state.queued.remove(&self.number).map(|send| (send, Ok(()))));
            return Ok(true);
        }
        let mut offered = Offered::try_new(self.sends.transfers.clone(), |transfers| LongSend::new(transfers, to))?;
        if !offered.with_dependent_mut(|_, send| send.try_offer(draft, payload))? {
            self.sends.seat.doorbell().want_room();
            return Ok(false);
        }
        state.offered.extend(state.queued.remove(&self.number).map(|send| (self.number, (offered, send))));
        Ok(true)
    }

    fn finish(self: Box<Self>, result: Result<()>) {
        if let Err(error) = result {
            self.sends.state.lock().stop(self.number, error);
            // A purge is followed by no step, and has woken the rank too early.
            self.sends.seat.doorbell().wake();
        }
    }
}
