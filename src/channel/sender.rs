//! The sending end of a topic or a work queue.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use super::format::Want;
use super::gpu::Streams;
use super::loan::Loan;
use super::member::Member;
use super::payload::Payload;
use super::waiting::{Attempt, Waiting};
use crate::Result;
use crate::progress::any::{Source, Watched};
use crate::progress::watchers::Sleep;
use crate::store::Stored;

/// A topic's [publisher](super::Channel::publisher), or a work queue's [producer](super::Channel::producer).
///
/// Borrowing is what waits when the channel is full. Publishing never does. As a [`Source`] it is ready unless its last
/// loan had to wait, and still would.
pub struct Sender<T: ?Sized> {
    pub(super) member: Arc<Member>,
    pub(super) _values: PhantomData<T>,
}

impl<T: Stored> Sender<T> {
    /// Borrows a value to fill in place.
    #[inline(always)]
    pub fn loan(&self) -> Waiting<'_, impl Attempt<Output = Loan<T>>> {
        self.member.loan(size_of::<T>())
    }
}

impl<T: Stored> Sender<[T]> {
    /// Borrows `len` values to fill in place.
    #[inline(always)]
    pub fn loan_slice(&self, len: usize) -> Waiting<'_, impl Attempt<Output = Loan<[T]>>> {
        self.member.loan(len.saturating_mul(size_of::<T>()))
    }
}

impl<T: Payload + ?Sized> Sender<T> {
    /// Publishes one of this sender's loans.
    #[inline(always)]
    pub fn publish(&self, mut loan: Loan<T>) -> Result<()> {
        self.member.publish(self.member.accept(&mut loan)?, &loan.streams);
        Ok(())
    }

    /// Publishes a copy.
    #[inline(always)]
    pub fn send<'a>(&'a self, value: &'a T) -> Waiting<'a, impl Attempt<Output = ()>> {
        self.member.waiting(
            #[inline(always)]
            |_| {
                self.member.publish(self.member.try_lend_copy(value.bytes())?.taken, &Streams::default());
                Ok(())
            },
        )
    }

    /// How many subscribers or workers there are.
    pub fn receivers(&self) -> Result<usize> {
        self.member.receivers()
    }

    /// Waits until there are at least `count`.
    pub fn wait_for_receivers(&self, count: usize) -> Waiting<'_, impl Attempt<Output = ()>> {
        self.member.wait_for_receivers(count)
    }

    /// How many samples of a work queue wait for their first worker.
    #[doc(hidden)]
    pub fn backlog(&self) -> Result<u64> {
        self.member.board.origin.check()?;
        let (log, floor) = (self.member.board.log(), self.member.board.log().floor());
        Ok(log.tail(floor).saturating_sub(log.floor()))
    }

    /// The most bytes that a sample can have.
    pub fn largest(&self) -> usize {
        self.member.board.plan.largest
    }
}

impl<T: ?Sized> Source for Sender<T> {}

impl<T: ?Sized> Watched for Sender<T> {
    fn is_ready(&self) -> Result<bool> {
        Ok(self.member.obstacle()?.is_none())
    }

    fn prepare_to_sleep(&self) -> Sleep {
        self.member.prepare_to_sleep(Want::Room)
    }
}

impl<T: ?Sized> Drop for Sender<T> {
    fn drop(&mut self) {
        self.member.catch_up();
    }
}

impl<T: ?Sized> fmt::Debug for Sender<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.member.describe("Sender", formatter)
    }
}
