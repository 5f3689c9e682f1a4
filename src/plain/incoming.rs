//! The receiver's side of a long message. No step waits, so a sender that is stopped half way holds up no other.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use nix::unistd::Pid;

use super::transfer::{BLOCK, Offer, Phase, State};
use crate::os::memory::Shared;
use crate::os::peek;
use crate::pages::lender::Lender;
use crate::progress::Step;
use crate::segment::layout::{BLOCKS_AHEAD, Member, TRANSFERS, Transfer};
use crate::segment::seat::Seat;
use crate::{Error, Result};

/// A direct read of this much takes about half a millisecond, after which others get their turn.
const DIRECT_STEP: usize = 4 << 20;

/// An offer that has been taken off its ring.
pub struct Incoming {
    /// Its `attempt` is the latest.
    offer: Offer,
    shared: Shared<Transfer>,
    sender: Shared<Member>,
    /// The bytes that have been copied in this attempt.
    done: usize,
    /// False once this message has been found to need chunks.
    may_be_direct: bool,
}

/// How a transfer ended.
#[derive(PartialEq, Eq)]
pub enum Ending {
    Arrived,
    /// Its sender has cancelled it, or gone.
    Withdrawn,
}

impl Incoming {
    pub fn new(seat: &Seat, source: usize, offer: Offer) -> Result<Self> {
        if offer.entry >= TRANSFERS {
            return Err(Error::Damaged("an offer names no transfer"));
        }
        let table = seat.segment().array::<Transfer>(seat.segment().geometry.transfers(source, seat.rank()));
        let shared = table.map(|table| &table[offer.entry]);
        Ok(Self { offer, shared, sender: seat.member(source), done: 0, may_be_direct: true })
    }

    pub fn len(&self) -> usize {
        self.offer.len
    }

    pub fn is_withdrawn(&self) -> bool {
        self.open_state().is_none()
    }

    /// Whether a step would find nothing to do. The sender then wakes this rank when there is.
    pub fn awaits_sender(&self) -> bool {
        let is_copying =
            |state: State| !state.is_direct() && !self.may_be_direct && self.done / BLOCK == state.blocks_read();
        self.open_state().is_some_and(is_copying) && self.bytes_written() <= self.done
    }

    /// The next step will be given another buffer.
    pub fn start_over(&mut self) {
        self.done = 0;
    }

    /// As `start_over`, and tells the sender now. Until that has answered, the message awaits it.
    pub fn ask_again(&mut self) {
        self.done = 0;
        let Some(state) = self.open_state().filter(|state| !state.is_direct()) else { return };
        if self.change(state, state.next_attempt(false)) {
            self.offer.attempt = state.next_attempt(false).attempt();
        }
    }

    /// Copies what can be had now. `into` has the message's length, and is the same in every step. `direct_source`
    /// gives the process to read from, if that is wanted and allowed.
    pub fn step(
        &mut self,
        lender: &Lender,
        direct_source: impl FnOnce() -> Option<Pid>,
        into: &mut [u8],
    ) -> Result<Step<Ending>> {
        let Some(mut state) = self.open_state() else { return Ok(Step::Done(Ending::Withdrawn)) };
        let source = self.may_be_direct.then(direct_source).flatten();
        self.may_be_direct = source.is_some();
        if state.is_direct() != source.is_some() || state.blocks_read() > self.done / BLOCK {
            let next = state.next_attempt(source.is_some());
            if !self.change(state, next) {
                return Ok(Step::Done(Ending::Withdrawn));
            }
            (state, self.offer.attempt, self.done) = (next, next.attempt(), 0);
        }
        let before = self.done;
        match source {
            Some(pid) => self.read_directly(pid, into),
            None => self.read_chunks(lender, state, into)?,
        }
        let has_moved = source.is_some() || self.done != before;
        Ok(if self.done < into.len() { Step::unfinished(has_moved) } else { Step::Done(self.finish()) })
    }

    fn read_directly(&mut self, pid: Pid, into: &mut [u8]) {
        let end = into.len().min(self.done + DIRECT_STEP);
        self.may_be_direct = peek::read(pid, self.offer.address.wrapping_add(self.done), &mut into[self.done..end]);
        self.done = if self.may_be_direct { end } else { 0 };
    }

    fn read_chunks(&mut self, lender: &Lender, mut state: State, into: &mut [u8]) -> Result<()> {
        let written = self.bytes_written().min(into.len());
        while self.done < written {
            let (number, offset) = (self.done / BLOCK, self.done % BLOCK);
            let end = written.min((number + 1) * BLOCK);
            let page = self.shared.chunks.blocks[number % BLOCKS_AHEAD].load(Relaxed);
            if !lender.read(page, offset, &mut into[self.done..end]) {
                return Err(Error::Damaged("a chunk lies outside its sender's pages"));
            }
            self.done = end;
            if end.is_multiple_of(BLOCK) && end < into.len() {
                let next = state.with_blocks_read(number + 1);
                if !self.change(std::mem::replace(&mut state, next), next) {
                    break;
                }
            }
        }
        Ok(())
    }

    fn bytes_written(&self) -> usize {
        // Both pair with the stores of `LongSend`. After a cancellation they may be another message's, and `finish` fails.
        let chunks = &self.shared.chunks;
        if chunks.attempt.load(Acquire) == self.offer.attempt { chunks.bytes_written.load(Acquire) as usize } else { 0 }
    }

    /// Ends the transfer. What was read is right only if the sender has lived and waited throughout.
    pub fn finish(&self) -> Ending {
        let has_arrived = self.open_state().is_some_and(|state| self.change(state, state.with_phase(Phase::Done)));
        if has_arrived { Ending::Arrived } else { Ending::Withdrawn }
    }

    fn open_state(&self) -> Option<State> {
        let state = State(self.shared.state.load(Acquire));
        (state.is(Phase::Open) && state.attempt() == self.offer.attempt && self.sender.is_alive()).then_some(state)
    }

    /// Fails only if the sender has cancelled.
    fn change(&self, from: State, to: State) -> bool {
        let has_changed = self.shared.state.compare_exchange(from.0, to.0, AcqRel, Relaxed).is_ok();
        self.sender.doorbell.wake();
        has_changed
    }
}
