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
use super::member::Member;
use super::payload::Payload;
use super::record::{Answers, Phase};
use super::sample::{Hold, Lent, Loan, Sample};
use super::waiting::{Attempt, Tried, Waiting};
use crate::os::atomic::fence_after_update;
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
    pub fn publish(&self, loan: Loan<Q>) -> Result<Call<A>> {
        self.start(loan.lent)
    }

    #[inline(always)]
    fn start(&self, mut lent: Lent) -> Result<Call<A>> {
        self.member.seal(&lent)?.await_answers(self.member.token);
        self.member.append(&mut lent);
        let mailbox = Mailbox { index: lent.taken.index, seen: 0, unread: Vec::new() };
        Ok(Call { member: self.member.clone(), mailbox, _values: PhantomData })
    }

    #[inline(always)]
    fn try_send(&self, value: &Q) -> Tried<Call<A>> {
        match self.member.try_lend_copy(value.bytes())? {
            Ok(lent) => self.start(lent).map(Ok),
            Err(want) => Ok(Err(want)),
        }
    }

    /// Starts a call with a copy.
    #[inline(always)]
    pub fn send<'a>(&'a self, value: &'a Q) -> Waiting<'a, impl Attempt<Output = Call<A>>> {
        self.member.waiting(
            #[inline(always)]
            || self.try_send(value),
        )
    }

    /// Calls with a copy, and gives the first answer. Giving up on it abandons the call.
    #[inline(always)]
    pub fn call<'a>(&'a self, value: &'a Q) -> Waiting<'a, impl Attempt<Output = Sample<A>>> {
        let mut started: Option<Call<A>> = None;
        self.member.waiting(
            #[inline(always)]
            move || {
                let call = match &mut started {
                    Some(call) => call,
                    None => match self.try_send(value)? {
                        Ok(call) => started.insert(call),
                        Err(want) => return Ok(Err(want)),
                    },
                };
                call.mailbox.try_take_one(&self.member)
            },
        )
    }

    /// How many servers there are.
    pub fn servers(&self) -> Result<usize> {
        self.member.receivers()
    }

    /// Waits until there are at least `count`.
    pub fn wait_for_servers(&self, count: usize) -> Waiting<'_, impl Attempt<Output = ()>> {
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
            move || mailbox.try_take_one(member),
        )
    }

    /// As [`recv`](Self::recv), but gives `None` after the last part, once the server has [finished](super::Request::finish).
    pub fn next_part(&mut self) -> Waiting<'_, impl Attempt<Output = Option<Sample<A>>>> {
        let Self { member, mailbox, .. } = self;
        let member = &*member;
        member.waiting(move || mailbox.try_take(member))
    }
}

impl Mailbox {
    #[inline(always)]
    fn try_take_one<A: ?Sized>(&mut self, member: &Arc<Member>) -> Tried<Sample<A>> {
        match self.try_take(member)? {
            Ok(None) => Err(Error::Unanswered { has_died: false }),
            Ok(Some(answer)) => Ok(Ok(answer)),
            Err(want) => Ok(Err(want)),
        }
    }

    #[inline(always)]
    fn try_take<A: ?Sized>(&mut self, member: &Arc<Member>) -> Tried<Option<Sample<A>>> {
        let (board, call) = (&*member.board, member.board.record(SAMPLES, self.index));
        // In this order, so that the answers of a server that has ended are all there.
        let (ending, answers) = (ending(board, call), call.answers());
        let index = match answers.count().wrapping_sub(self.seen) {
            _ if !self.unread.is_empty() => self.unread.pop(),
            0 => return ending.transpose().map(|ended| ended.map(|()| None).ok_or(Want::Answer)),
            1 => {
                self.seen += 1;
                Some(answers.newest())
            }
            _ => self.list(board, answers).pop(),
        };
        let index = index.ok_or(Error::Damaged("a call has too many answers"))? & (board.plan.records - 1);
        member.prefetch(ANSWERS, index);
        let hold = Hold::new(member, index, board.record(ANSWERS, index).take_answer(member.token).0);
        credit(member, charge(board, index));
        Sample::new(hold, 0).map(|answer| Ok(Some(answer)))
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

/// How a call has ended for its server, if it has.
#[inline(always)]
fn ending(board: &Board, call: &Record) -> Option<Result<()>> {
    let claim = call.claim();
    match claim.phase() {
        Phase::Open => None,
        Phase::Held if !claim.holder().is_over(&board.places) => None,
        // It may have finished just before it left.
        Phase::Held | Phase::Done | Phase::Dropped => Some(match call.claim().phase() {
            Phase::Done => Ok(()),
            phase => Err(Error::Unanswered { has_died: phase == Phase::Held }),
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
        let (board, Mailbox { index, seen, unread }) = (&*self.member.board, &self.mailbox);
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
