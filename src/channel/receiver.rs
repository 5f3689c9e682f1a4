//! The receiving end of a topic or a work queue.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::claims::Claims;
use super::format::{Listening, Role, Want};
use super::member::Member;
use super::payload::Payload;
use super::sample::Sample;
use super::subscription::Subscription;
use super::waiting::{Attempt, Waiting};
use crate::Result;
use crate::progress::any::{Source, Watched};
use crate::progress::watchers::Sleep;

/// A topic's [subscriber](super::Channel::subscriber), or a work queue's [worker](super::Channel::worker).
///
/// As a [`Source`] it is ready while a sample is there, which another worker may yet take.
pub struct Receiver<T: ?Sized> {
    pub(super) member: Arc<Member>,
    way: Way,
    _values: PhantomData<T>,
}

enum Way {
    Topic(Subscription),
    WorkQueue(Claims),
}

impl<T: Payload + ?Sized> Receiver<T> {
    pub(super) fn new(member: Arc<Member>) -> Self {
        let way = if member.role == Role::Subscriber {
            Way::Topic(Subscription::start(&member))
        } else {
            member.listen(Listening::Yes);
            Way::WorkQueue(Claims::new())
        };
        Self { member, way, _values: PhantomData }
    }

    /// Takes the next sample.
    #[inline(always)]
    pub fn recv(&self) -> Waiting<'_, impl Attempt<Output = Sample<T>>> {
        self.member.waiting(
            #[inline(always)]
            |looks| match &self.way {
                Way::Topic(subscription) => subscription.try_take(&self.member, looks),
                Way::WorkQueue(claims) => claims.try_take(&self.member, looks),
            },
        )
    }

    /// How many samples this subscriber has lost, or how many of the work queue's have run out of retries.
    pub fn lost(&self) -> Result<u64> {
        self.member.board.origin.check()?;
        Ok(match &self.way {
            Way::Topic(subscription) => subscription.lost(&self.member),
            Way::WorkQueue(claims) => {
                claims.oldest_orphan(&self.member);
                self.member.board.header.given_up.load(Relaxed)
            }
        })
    }
}

impl<T: ?Sized> Source for Receiver<T> {}

impl<T: ?Sized> Watched for Receiver<T> {
    fn is_ready(&self) -> Result<bool> {
        self.member.board.origin.check()?;
        Ok(match &self.way {
            Way::Topic(_) => Subscription::has_any(&self.member),
            Way::WorkQueue(claims) => claims.has_any(&self.member),
        })
    }

    fn prepare_to_sleep(&self) -> Sleep {
        self.member.prepare_to_sleep(Want::Sample)
    }
}

impl<T: ?Sized> Drop for Receiver<T> {
    fn drop(&mut self) {
        self.member.listen(Listening::No);
        self.member.catch_up();
    }
}

impl<T: ?Sized> fmt::Debug for Receiver<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.member.describe("Receiver", formatter)
    }
}
