//! A service's server, and the calls that it has taken.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use super::board::{ANSWERS, SAMPLES};
use super::claims::{claim_queued, has_queued};
use super::client::charge;
use super::format::{Listening, Want};
use super::gpu::Streams;
use super::loan::Loan;
use super::member::Member;
use super::members::{CHARGE_BITS, CHARGE_MASK};
use super::needs::Taken;
use super::payload::Payload;
use super::record::Phase;
use super::sample::Sample;
use super::stall::{Stall, Tried};
use super::waiting::{Attempt, Waiting};
use crate::progress::any::{Source, Watched};
use crate::progress::watchers::Sleep;
use crate::store::Stored;
use crate::{Error, Result};

/// Takes a service's calls, which carry a `Q` and are answered with `A`. Each goes to one server, in the order of sending.
///
/// As a [`Source`] it is ready while a call is there, which another server may yet take.
pub struct Server<Q: ?Sized, A: ?Sized> {
    pub(super) member: Arc<Member>,
    _values: PhantomData<(Box<Q>, Box<A>)>,
}

impl<Q: Payload + ?Sized, A: Payload + ?Sized> Server<Q, A> {
    pub(super) fn new(member: Arc<Member>) -> Self {
        member.listen(Listening::Yes);
        Self { member, _values: PhantomData }
    }

    /// Takes the next call that its client still waits for.
    #[inline(always)]
    pub fn recv(&self) -> Waiting<'_, impl Attempt<Output = Request<Q, A>>> {
        self.member.waiting(
            #[inline(always)]
            |looks| self.try_take(looks),
        )
    }

    /// Waits for one call, and takes those that are there with it, up to `most` in all.
    pub fn recv_batch(&self, most: usize) -> Waiting<'_, impl Attempt<Output = Vec<Request<Q, A>>>> {
        self.member.waiting(move |looks| {
            if most == 0 {
                return Err(Error::setting("the batch's size", most, "1 or more").into());
            }
            let mut batch = vec![self.try_take(looks)?];
            while batch.len() < most {
                match self.try_take(0) {
                    Err(Stall::For(_)) => break,
                    request => batch.push(request?),
                }
            }
            Ok(batch)
        })
    }

    #[inline(always)]
    fn try_take(&self, looks: u32) -> Tried<Request<Q, A>> {
        loop {
            let hold = claim_queued(&self.member, looks).ok_or(Want::Sample)?;
            if hold.record().is_awaited(&self.member.board.places) {
                return Ok(Request { call: Sample::new(hold, 0)?, _answers: PhantomData });
            }
        }
    }

    /// The most bytes that a call, or one answer, can have.
    pub fn largest(&self) -> usize {
        self.member.board.plan.largest
    }
}

/// A call that a server has taken. It dereferences to the call's value, and can move to any thread.
///
/// It takes any number of answers. If it is dropped without [`finish`](Self::finish), a client that asks for more than it
/// has been given gets an error. Answers to a client that has gone are dropped.
pub struct Request<Q: ?Sized, A: ?Sized> {
    pub(super) call: Sample<Q>,
    _answers: PhantomData<A>,
}

impl<Q: ?Sized, A: Stored> Request<Q, A> {
    /// Borrows an answer to fill in place.
    #[inline(always)]
    pub fn loan(&self) -> Waiting<'_, impl Attempt<Output = Loan<A>>> {
        self.borrow(size_of::<A>())
    }
}

impl<Q: ?Sized, A: Stored> Request<Q, [A]> {
    /// Borrows `len` values for an answer, to fill in place.
    #[inline(always)]
    pub fn loan_slice(&self, len: usize) -> Waiting<'_, impl Attempt<Output = Loan<[A]>>> {
        self.borrow(len.saturating_mul(size_of::<A>()))
    }
}

impl<Q: ?Sized, A: Payload + ?Sized> Request<Q, A> {
    #[inline(always)]
    pub(super) fn member(&self) -> &Arc<Member> {
        &self.call.hold.member
    }

    #[inline(always)]
    fn borrow(&self, len: usize) -> Waiting<'_, impl Attempt<Output = Loan<A>>> {
        self.member().waiting(
            #[inline(always)]
            move |_| {
                self.check_client_keeps_up(len)?;
                self.member().try_loan(len, 0)
            },
        )
    }

    /// Answers with one of this server's loans.
    #[inline(always)]
    pub fn publish(&self, mut loan: Loan<A>) -> Result<()> {
        self.deliver(self.member().accept(&mut loan)?, &loan.streams);
        Ok(())
    }

    /// Answers with a copy.
    #[inline(always)]
    pub fn send<'a>(&'a self, value: &'a A) -> Waiting<'a, impl Attempt<Output = ()>> {
        self.member().waiting(
            #[inline(always)]
            |_| {
                self.check_client_keeps_up(value.bytes().len())?;
                self.deliver(self.member().try_lend_copy(value.bytes())?.taken, &Streams::default());
                Ok(())
            },
        )
    }

    /// Says that the answer is complete.
    #[inline(always)]
    pub fn finish(mut self) {
        self.call.hold.ending = Phase::Done;
    }

    /// Whether its client has dropped the call, or died.
    pub fn is_abandoned(&self) -> bool {
        let board = &self.member().board;
        !board.origin.is_here() || {
            board.sweep_if_due();
            !self.call.hold.record().is_awaited(&board.places)
        }
    }

    #[inline(always)]
    fn check_client_keeps_up(&self, len: usize) -> Tried<()> {
        self.member().check_length(len)?;
        self.check_client_has_room(len)
    }

    /// One client's unread answers may take half of the arena, or with the last of them three quarters. So one that is
    /// stopped holds up only its own.
    #[inline(always)]
    pub(super) fn check_client_has_room(&self, len: usize) -> Tried<()> {
        let (board, call) = (&*self.member().board, self.call.hold.record());
        let client = &board.places[call.caller().place()];
        let charged = client.charged.load(Relaxed);
        let (half, units) = (u64::from(board.plan.units / 2), u64::from(board.plan.units_for(len)));
        let most = half - units.saturating_sub(half / 2);
        let is_behind = |taken: u64| (most..CHARGE_MASK / 2).contains(&(charged.wrapping_sub(taken) & CHARGE_MASK));
        if !is_behind(client.taken_as_seen.load(Relaxed)) {
            return Ok(());
        }
        let taken = client.taken.load(Acquire);
        client.taken_as_seen.store(taken, Relaxed);
        if is_behind(taken) && call.is_awaited(&board.places) { Err(Want::Client.into()) } else { Ok(()) }
    }

    #[inline(always)]
    fn deliver(&self, taken: Taken, streams: &Streams) {
        let (member, call) = (self.member(), self.call.hold.index);
        match &member.order {
            None => member.answer(call, taken),
            Some(order) => member.answer_after(order, streams, call, taken),
        }
    }
}

impl Member {
    /// For a server that holds the call in record `index`.
    #[inline(always)]
    pub(super) fn answer(&self, index: usize, taken: Taken) {
        let (board, call) = (&*self.board, self.board.record(SAMPLES, index));
        let (answer, caller, cost) = (board.record(ANSWERS, taken.index), call.caller(), charge(board, taken.index));
        if !call.try_answer(index, answer, taken.index) {
            return self.give_back(taken);
        }
        answer.let_go(taken.turn);
        let client = &board.places[caller.place()];
        // After the answer, so that a death in between never leaves a client charged for nothing.
        let add = |word: u64| word & !CHARGE_MASK | word.wrapping_add(cost) & CHARGE_MASK;
        _ = client
            .charged
            .fetch_update(Relaxed, Relaxed, |word| (word >> CHARGE_BITS == caller.word()).then(|| add(word)));
        client.answered.notify_after_fence();
        // As in `Member::append`.
        board.signals().room.notify_after_fence();
    }
}

impl<Q: Payload + ?Sized, A: ?Sized> Deref for Request<Q, A> {
    type Target = Q;

    #[inline(always)]
    fn deref(&self) -> &Q {
        &self.call
    }
}

impl<Q: ?Sized, A: ?Sized> Source for Server<Q, A> {}

impl<Q: ?Sized, A: ?Sized> Watched for Server<Q, A> {
    fn is_ready(&self) -> Result<bool> {
        self.member.board.origin.check()?;
        Ok(has_queued(&self.member))
    }

    fn prepare_to_sleep(&self) -> Sleep {
        self.member.prepare_to_sleep(Want::Sample)
    }
}

impl<Q: ?Sized, A: ?Sized> Drop for Server<Q, A> {
    fn drop(&mut self) {
        self.member.listen(Listening::No);
        self.member.catch_up();
    }
}

impl<Q: ?Sized, A: ?Sized> fmt::Debug for Server<Q, A> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.member.describe("Server", formatter)
    }
}

impl<Q: ?Sized, A: ?Sized> fmt::Debug for Request<Q, A> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.call.hold.member.describe("Request", formatter)
    }
}
