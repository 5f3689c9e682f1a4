//! A bounded queue with a lock at each end.
//!
//! A value enters or leaves by one store to its end's count, so a holder that dies leaves nothing to repair.

use std::marker::PhantomData;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::format::QueueEnd;
use super::hold::Hold;
use super::naming::Handle;
use super::types::{Identity, Kind, Stored};
use super::{Store, opaque_debug};
use crate::os::memory::Shared;
use crate::sync::event::Fenced;
use crate::sync::mutex::RawMutex;
use crate::{Deadline, Result};

const VALUES: usize = 2 * size_of::<QueueEnd>();

/// A first-in, first-out queue of fixed capacity, for any number of senders and receivers.
///
/// A process that dies has sent or received a value wholly or not at all.
pub struct Queue<T> {
    hold: Hold,
    back: End,
    front: End,
    _values: PhantomData<T>,
}

opaque_debug!(Queue<T>);

struct End {
    state: Shared<QueueEnd>,
    lock: Shared<RawMutex>,
}

impl Store {
    /// Finds a queue with room for this many values, or constructs it.
    pub fn queue<T: Stored>(&self, name: &str, capacity: usize) -> Result<Queue<T>> {
        self.construct(name, capacity, |_| {})
    }
}

impl<T: Stored> Queue<T> {
    /// How many values it has room for.
    pub fn capacity(&self) -> usize {
        self.hold.count
    }

    /// How many values it had a moment ago.
    #[inline]
    pub fn len(&self) -> usize {
        // In this order the difference is never negative, and exact for the holder of either lock.
        let taken = self.front.state.count.load(Acquire);
        (self.back.state.count.load(Acquire).wrapping_sub(taken) as usize).min(self.capacity())
    }

    /// Whether it had none a moment ago.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Adds a value, waiting for room.
    pub fn send(&self, value: T) -> Result<()> {
        self.send_by(value, Deadline::NEVER)
    }

    /// As [`send`](Self::send), with a deadline. [`Deadline::NOW`] only tries.
    pub fn send_by(&self, value: T, deadline: impl Into<Deadline>) -> Result<()> {
        let copy = |offset: usize| self.hold.data.write(offset, bytemuck::bytes_of(&value));
        self.pass(&self.back, &self.front, deadline.into(), || self.len() < self.capacity(), copy)
    }

    /// Takes the oldest value, waiting for one.
    pub fn recv(&self) -> Result<T> {
        self.recv_by(Deadline::NEVER)
    }

    /// As [`recv`](Self::recv), with a deadline. [`Deadline::NOW`] only tries.
    pub fn recv_by(&self, deadline: impl Into<Deadline>) -> Result<T> {
        let mut value = T::zeroed();
        let copy = |offset: usize| self.hold.data.read(offset, bytemuck::bytes_of_mut(&mut value));
        self.pass(&self.front, &self.back, deadline.into(), || !self.is_empty(), copy).map(|()| value)
    }

    /// Passes one value through `end`. Nobody waits for the other end while holding a lock.
    fn pass(
        &self,
        end: &End,
        other: &End,
        mut deadline: Deadline,
        is_possible: impl Fn() -> bool,
        copy: impl FnOnce(usize),
    ) -> Result<()> {
        let member = self.hold.member();
        loop {
            member.wait(|| other.state.map(|state| &state.moved), &mut deadline, || Ok(is_possible().then_some(())))?;
            member.lock_inner(&end.lock, &mut deadline)?;
            if is_possible() {
                break;
            }
            member.unlock(&end.lock);
        }
        let count = end.state.count.load(Relaxed);
        copy(VALUES + count as usize % self.capacity() * size_of::<T>());
        end.state.count.store(count.wrapping_add(1), Release);
        member.unlock(&end.lock);
        end.state.moved.notify(Fenced::ByBoth);
        Ok(())
    }
}

impl<T: Stored> Handle for Queue<T> {
    fn identity() -> Identity<'static> {
        Identity::of::<T>(Kind::Queue)
    }

    fn data_len(count: usize) -> Option<usize> {
        count.checked_mul(size_of::<T>())?.checked_add(VALUES).filter(|_| count > 0)
    }

    fn wrap(hold: Hold) -> Self {
        let [back, front] = [0, size_of::<QueueEnd>()].map(|offset| {
            let state: Shared<QueueEnd> = hold.data.view(offset);
            End { lock: state.map(|state| &state.lock), state }
        });
        Self { hold, back, front, _values: PhantomData }
    }
}
