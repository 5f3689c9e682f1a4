//! A bounded queue with a lock at each end.
//!
//! A value enters or leaves by one store to its end's count, so a holder that dies leaves nothing to repair.

use std::alloc::Layout;
use std::marker::PhantomData;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::format::QueueEnd;
use super::hold::Hold;
use super::naming::Handle;
use super::types::{Kind, Opaque, Stored};
use super::{Store, opaque_debug};
use crate::os::memory::Shared;
use crate::sync::event::Fenced;
use crate::sync::mutex::RawMutex;
use crate::{Deadline, Error, Result};

const VALUES: usize = 2 * size_of::<QueueEnd>();

/// A first-in, first-out queue of fixed capacity, for any number of senders and receivers.
///
/// A process that dies has sent or received a value wholly or not at all.
pub struct Queue<T> {
    hold: Hold,
    back: End,
    front: End,
    value_size: usize,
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

impl<T> Queue<T> {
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

    #[inline(always)]
    fn push(&self, value: &[u8], deadline: Deadline) -> Result<()> {
        let copy = |index: usize| self.hold.data.write(VALUES + index * value.len(), value);
        self.pass(&self.back, &self.front, deadline, || self.len() < self.capacity(), copy)
    }

    #[inline(always)]
    fn pop(&self, value: &mut [u8], deadline: Deadline) -> Result<()> {
        let copy = |index: usize| self.hold.data.read(VALUES + index * value.len(), value);
        self.pass(&self.front, &self.back, deadline, || !self.is_empty(), copy)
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
        let (verb, awaited) =
            if std::ptr::eq(end, &self.back) { ("send to", "room") } else { ("recv from", "a value") };
        let call = || format!("{verb} the queue {}", self.hold.name());
        let describe = || format!("{} waited for {awaited}", call());
        loop {
            member.wait(
                || other.state.map(|state| &state.moved),
                &mut deadline,
                describe,
                || Ok(is_possible().then_some(())),
            )?;
            member.lock_inner(&end.lock, &mut deadline, call)?;
            if is_possible() {
                break;
            }
            member.unlock(&end.lock);
        }
        let count = end.state.count.load(Relaxed);
        copy(count as usize % self.capacity());
        end.state.count.store(count.wrapping_add(1), Release);
        member.unlock(&end.lock);
        end.state.moved.notify(Fenced::ByBoth);
        Ok(())
    }
}

impl<T: Stored> Queue<T> {
    /// Adds a value, waiting for room.
    pub fn send(&self, value: T) -> Result<()> {
        self.send_by(value, Deadline::NEVER)
    }

    /// As [`send`](Self::send), with a deadline. [`Deadline::NOW`] only tries.
    pub fn send_by(&self, value: T, deadline: impl Into<Deadline>) -> Result<()> {
        self.push(bytemuck::bytes_of(&value), deadline.into())
    }

    /// Takes the oldest value, waiting for one.
    pub fn recv(&self) -> Result<T> {
        self.recv_by(Deadline::NEVER)
    }

    /// As [`recv`](Self::recv), with a deadline. [`Deadline::NOW`] only tries.
    pub fn recv_by(&self, deadline: impl Into<Deadline>) -> Result<T> {
        let mut value = T::zeroed();
        self.pop(bytemuck::bytes_of_mut(&mut value), deadline.into()).map(|()| value)
    }
}

#[doc(hidden)]
impl Queue<Opaque> {
    /// As [`send_by`](Self::send_by), given the bytes of one value.
    pub fn send_bytes_by(&self, value: &[u8], deadline: impl Into<Deadline>) -> Result<()> {
        self.check_size(value.len())?;
        self.push(value, deadline.into())
    }

    /// As [`recv_by`](Self::recv_by), into the bytes of one value.
    pub fn recv_bytes_by(&self, value: &mut [u8], deadline: impl Into<Deadline>) -> Result<()> {
        self.check_size(value.len())?;
        self.pop(value, deadline.into())
    }

    fn check_size(&self, given: usize) -> Result<()> {
        let wrong =
            || Error::WrongType(format!("the queue's values have {} bytes, not {given}", self.value_size).into());
        if given == self.value_size { Ok(()) } else { Err(wrong()) }
    }
}

impl<T> Handle for Queue<T> {
    type Value = T;
    const KIND: Kind = Kind::Queue;

    fn data_len(value: Layout, count: usize) -> Option<usize> {
        count.checked_mul(value.size())?.checked_add(VALUES).filter(|_| count > 0)
    }

    fn wrap(hold: Hold, value: Layout) -> Self {
        let [back, front] = [0, size_of::<QueueEnd>()].map(|offset| {
            let state: Shared<QueueEnd> = hold.data.view(offset);
            End { lock: state.map(|state| &state.lock), state }
        });
        Self { hold, back, front, value_size: value.size(), _values: PhantomData }
    }
}
