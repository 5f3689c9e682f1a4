//! A service's client, and its calls.
//!
//! A call is a sample in the log, which one server claims. Its record is also the mailbox for its answers: each names the
//! one before, and the server puts it at the head of that list.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use super::board::{ANSWERS, Board, SAMPLES};
use super::format::{INDEX_BITS, Record, Want};
use super::gpu::Streams;
use super::loan::Loan;
use super::member::Member;
use super::needs::Taken;
use super::payload::Payload;
use super::record::{Answers, Phase};
use super::sample::{Hold, Sample};
use super::stall::Tried;
use super::waiting::{Attempt, Waiting};
use crate::error::Boxed;
use crate::os::atomic::fence_after_update;
use crate::os::cpu;
use crate::progress::any::{Source, Watched};
use crate::progress::watchers::Sleep;
use crate::store::Stored;
use crate::{Error, Result};

/// Calls a service with a `Q`, and gets answers of `A`. Any number of its calls may be in flight.
///
/// As a [`Source`] it is ready unless its last loan had to wait, and still would.
pub struct Client<Q: ?Sized, A: ?Sized> {
    pub(super) member: Arc<Member>,
    pub(super) _values: PhantomData<(Box<Q>, Box<A>)>,
}

impl<Q: Stored, A: ?Sized> Client<Q, A> {
    /// Borrows a call's value to fill in place.
    #[inline(always)]
    pub fn loan(&self) -> Waiting<'_, impl Attempt<Output = Loan<Q>>> {
        self.member.loan(size_of::<Q>())
    }
}

impl<Q: Stored, A: ?Sized> Client<[Q], A> {
    /// Borrows `len` values for a call, to fill in place.
    #[inline(always)]
    pub fn loan_slice(&self, len: usize) -> Waiting<'_, impl Attempt<Output = Loan<[Q]>>> {
        self.member.loan(len.saturating_mul(size_of::<Q>()))
    }
}

impl<Q: Payload + ?Sized, A: Payload + ?Sized> Client<Q, A> {
    /// Starts a call with one of this client's loans. It waits in the channel until a server takes it.
    #[inline(always)]
    pub fn publish(&self, mut loan: Loan<Q>) -> Result<Call<A>> {
        Ok(self.start(self.member.accept(&mut loan)?, &loan.streams))
    }

    #[inline(always)]
    fn start(&self, taken: Taken, streams: &Streams) -> Call<A> {
        let call = self.member.board.record(SAMPLES, taken.index);
        if self.member.order.is_some() {
            call.await_publishing(self.member.token);
        }
        call.await_answers(self.member.token);
        self.member.publish(taken, streams);
        let mailbox = Mailbox { index: taken.index, is_new: true, seen: 0, unread: Vec::new() };
        Call { member: self.member.clone(), mailbox, _values: PhantomData }
    }

    #[inline(always)]
    fn try_send(&self, value: &Q) -> Tried<Call<A>> {
        Ok(self.start(self.member.try_lend_copy(value.bytes())?.taken, &Streams::default()))
    }

    /// Starts a call with a copy.
    #[inline(always)]
    pub fn send<'a>(&'a self, value: &'a Q) -> Waiting<'a, impl Attempt<Output = Call<A>>> {
        self.member.waiting(
            #[inline(always)]
            |_| self.try_send(value),
        )
    }

    /// Calls with a copy, and gives the first answer. Giving up on it abandons the call.
    #[inline(always)]
    pub fn call<'a>(&'a self, value: &'a Q) -> Waiting<'a, impl Attempt<Output = Sample<A>>> {
        let mut started: Option<Call<A>> = None;
        self.member.waiting(
            #[inline(always)]
            move |looks| {
                let call = match &mut started {
                    Some(call) => call,
                    None => started.insert(self.try_send(value)?),
                };
                call.mailbox.try_take_one(&self.member, looks)
            },
        )
    }

    /// How many servers there are.
    pub fn receivers(&self) -> Result<usize> {
        self.member.receivers()
    }

    /// Waits until there are at least `count`.
    pub fn wait_for_receivers(&self, count: usize) -> Waiting<'_, impl Attempt<Output = ()>> {
        self.member.wait_for_receivers(count)
    }

    /// The most bytes that a call, or one answer, can have.
    pub fn largest(&self) -> usize {
        self.member.board.plan.largest
    }
}

/// A call in flight. Dropping it abandons the call: no server takes it any more, and one that has can see so.
///
/// As a [`Source`] it is ready once it has an answer, or has ended.
#[must_use = "dropping it abandons the call"]
pub struct Call<A: ?Sized> {
    member: Arc<Member>,
    mailbox: Mailbox,
    _values: PhantomData<A>,
}

struct Mailbox {
    index: usize,
    /// No wait has spun on it yet.
    is_new: bool,
    /// How many answers have been taken, or are in `unread`.
    seen: u64,
    /// The oldest is last.
    unread: Vec<usize>,
}

impl<A: Payload + ?Sized> Call<A> {
    /// Takes the next answer. If none will come, it fails with [`Unanswered`](Error::Unanswered).
    #[inline(always)]
    pub fn recv(&mut self) -> Waiting<'_, impl Attempt<Output = Sample<A>>> {
        let Self { member, mailbox, .. } = self;
        let member = &*member;
        member.waiting(
            #[inline(always)]
            move |looks| mailbox.try_take_one(member, looks),
        )
    }

    /// As [`recv`](Self::recv), but gives `None` after the last part, once the server has [finished](super::Request::finish).
    pub fn next_part(&mut self) -> Waiting<'_, impl Attempt<Output = Option<Sample<A>>>> {
        let Self { member, mailbox, .. } = self;
        let member = &*member;
        member.waiting(move |looks| mailbox.try_take(member, looks))
    }
}

impl Mailbox {
    #[inline(always)]
    fn try_take_one<A: ?Sized>(&mut self, member: &Arc<Member>, looks: u32) -> Tried<Sample<A>> {
        self.try_take(member, looks)?.ok_or_else(|| Error::Unanswered { server_died: false }.into())
    }

    #[inline(always)]
    fn try_take<A: ?Sized>(&mut self, member: &Arc<Member>, looks: u32) -> Tried<Option<Sample<A>>> {
        let (board, call) = (&*member.board, member.board.record(SAMPLES, self.index));
        if looks != 0 && std::mem::take(&mut self.is_new) {
            stand_back(member, call);
        }
        if self.unread.is_empty() {
            (0..looks).any(|_| call.answers().count() != self.seen);
        }
        // In this order, so that the answers of a server that has ended are all there.
        let (ending, answers) = (ending(board, call), call.answers());
        let index = match answers.count().wrapping_sub(self.seen) {
            _ if !self.unread.is_empty() => self.unread.pop(),
            0 => return Ok(ending.ok_or(Want::Answer)?.map(|()| None)?),
            1 => {
                self.seen += 1;
                Some(answers.newest())
            }
            _ => self.list(board, answers).pop(),
        };
        let Some(index) = index.map(|index| index & (board.plan.records - 1)) else {
            return Err(Error::Damaged("a call has too many answers").into());
        };
        member.prefetch(ANSWERS, index);
        let hold = Hold::new(member, index, board.record(ANSWERS, index).take_answer(member.token).0);
        credit(member, charge(board, index));
        Ok(Some(Sample::new(hold, 0)?))
    }

    /// Adds the answers that it has not seen, in front of the others.
    #[cold]
    fn list(&mut self, board: &Board, answers: Answers) -> &mut Vec<usize> {
        let before = |&index: &usize| Some((board.record(ANSWERS, index).link.load(Relaxed) >> INDEX_BITS) as usize);
        let count = answers.count().wrapping_sub(self.seen) as usize;
        if count <= board.plan.records {
            self.unread.splice(0..0, std::iter::successors(Some(answers.newest()), before).take(count));
        }
        self.seen = answers.count();
        &mut self.unread
    }
}

/// Each look at a call's record takes its line from the server, which is about to claim and answer it. So the first comes
/// only after a pause, which follows how soon this client's answers come.
#[inline(always)]
fn stand_back(member: &Member, call: &Record) {
    const STEP_NANOS: u32 = 8;
    const LONGEST_NANOS: u32 = 1000;
    let nanos = member.first_look_nanos.load(Relaxed);
    cpu::pause(nanos);
    let next = if call.answers().count() == 0 { nanos + STEP_NANOS } else { nanos.saturating_sub(STEP_NANOS) };
    member.first_look_nanos.store(next.min(LONGEST_NANOS), Relaxed);
}

/// How a call has ended for its server, if it has.
#[inline(always)]
fn ending(board: &Board, call: &Record) -> Option<Result<(), Boxed>> {
    let claim = call.claim();
    match claim.phase() {
        Phase::Open => None,
        Phase::Held if !claim.holder().is_over(&board.places) => None,
        // It may have finished just before it left.
        Phase::Held | Phase::Done | Phase::Dropped => Some(match call.claim().phase() {
            Phase::Done => Ok(()),
            phase => Err(Error::Unanswered { server_died: phase == Phase::Held }.into()),
        }),
    }
}

/// What an unread answer counts against its client: its whole extent, which may be far more than its length. Half an
/// arena's worth is also half of its records.
#[inline(always)]
pub(super) fn charge(board: &Board, index: usize) -> u64 {
    let least = (board.plan.units >> board.plan.records.trailing_zeros()) + 1;
    (board.arena(ANSWERS).extent(index & (board.plan.records - 1)).len() as u64).max(least.into())
}

#[inline(always)]
fn credit(member: &Member, charges: u64) {
    member.place().taken.fetch_add(charges, AcqRel);
    fence_after_update();
    member.board.signals().room.notify_after_fence();
}

impl<A: ?Sized> Drop for Call<A> {
    #[inline]
    fn drop(&mut self) {
        let (board, mailbox) = (&*self.member.board, &mut self.mailbox);
        if !board.origin.is_here() {
            return;
        }
        let call = board.record(SAMPLES, mailbox.index);
        loop {
            // Once they are unwanted, their records may be taken.
            let answers = call.answers();
            if answers.count() != mailbox.seen {
                mailbox.list(board, answers);
            }
            let charges = mailbox.unread.iter().map(|&index| charge(board, index)).sum();
            if call.try_abandon(answers) {
                return if charges == 0 {
                    board.signals().room.notify_after_fence()
                } else {
                    credit(&self.member, charges)
                };
            }
        }
    }
}

impl<A: ?Sized> Source for Call<A> {}

impl<A: ?Sized> Watched for Call<A> {
    fn is_ready(&self) -> Result<bool> {
        let (board, Mailbox { index, seen, unread, .. }) = (&*self.member.board, &self.mailbox);
        board.origin.check()?;
        let call = board.record(SAMPLES, *index);
        Ok(!unread.is_empty() || ending(board, call).is_some() || call.answers().count() != *seen)
    }

    fn prepare_to_sleep(&self) -> Sleep {
        self.member.prepare_to_sleep(Want::Answer)
    }
}

impl<Q: ?Sized, A: ?Sized> Source for Client<Q, A> {}

impl<Q: ?Sized, A: ?Sized> Watched for Client<Q, A> {
    fn is_ready(&self) -> Result<bool> {
        Ok(self.member.obstacle()?.is_none())
    }

    fn prepare_to_sleep(&self) -> Sleep {
        self.member.prepare_to_sleep(Want::Room)
    }
}

impl<Q: ?Sized, A: ?Sized> Drop for Client<Q, A> {
    fn drop(&mut self) {
        self.member.catch_up();
    }
}

impl<Q: ?Sized, A: ?Sized> fmt::Debug for Client<Q, A> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.member.describe("Client", formatter)
    }
}

impl<A: ?Sized> fmt::Debug for Call<A> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.member.describe("Call", formatter)
    }
}
