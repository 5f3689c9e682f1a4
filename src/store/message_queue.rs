//! A bounded queue of messages of varying length, by priority.
//!
//! A message enters or leaves by one store to its place's serial number. The order of the places is only an index over
//! those, which the heir of a dead holder builds anew.
#![allow(unsafe_code)]

use std::alloc::Layout;
use std::cmp::Reverse;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release};

use super::addresses::store_at;
use super::format::{BLOCK_ALIGN, Letter, MessageQueueState};
use super::hold::Hold;
use super::members::Membership;
use super::naming::Handle;
use super::types::{Kind, Stored, Type};
use super::{Store, opaque_debug};
use crate::os::memory::Shared;
use crate::sync::event::{Event, Fenced};
use crate::sync::mutex::RawMutex;
use crate::{Deadline, Error, Result};

/// Messages of up to a fixed length, for any number of senders and receivers. Those of the highest priority come first,
/// in the order in which they were sent.
///
/// A process that dies has sent or received a message wholly or not at all. A forked child may use its parent's handle.
pub struct MessageQueue {
    hold: Hold,
    state: Shared<MessageQueueState>,
    lock: Shared<RawMutex>,
    /// The places: first those in use, as a binary heap, and then the free ones.
    order: Shared<[AtomicU32]>,
    max_len: usize,
}

opaque_debug!(MessageQueue);

/// What [`MessageQueue::recv`] has put in its buffer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Received {
    /// The message's length in bytes.
    pub len: usize,
    /// What it was sent with.
    pub priority: u32,
}

impl Store {
    /// Finds a queue with room for this many messages of up to `max_len` bytes, or constructs it. Both are below 2^32.
    pub fn message_queue(&self, name: &str, capacity: usize, max_len: usize) -> Result<MessageQueue> {
        Error::at_most("a message queue's capacity", capacity, u32::MAX as usize)?;
        Error::at_most("a message queue's longest message", max_len, u32::MAX as usize)?;
        self.construct_as(name, Type::new(u8::NAME, max_len, 1)?, capacity, |hold| {
            order_of(hold).iter().zip(0..).for_each(|(word, place)| word.store(place, Relaxed));
            Ok(())
        })
    }
}

fn order_of(hold: &Hold) -> Shared<[AtomicU32]> {
    hold.data.slice(size_of::<MessageQueueState>(), hold.count)
}

/// Where a place's letter starts.
fn letter_offset(capacity: usize, max_len: usize, place: usize) -> Option<usize> {
    let first = size_of::<MessageQueueState>() + (capacity * size_of::<u32>()).next_multiple_of(BLOCK_ALIGN);
    place.checked_mul(size_of::<Letter>() + max_len.next_multiple_of(size_of::<Letter>()))?.checked_add(first)
}

impl MessageQueue {
    /// How many messages it has room for.
    pub fn capacity(&self) -> usize {
        self.order.len()
    }

    /// The length of the longest message that it takes.
    pub fn max_len(&self) -> usize {
        self.max_len
    }

    /// How many messages it had a moment ago.
    pub fn len(&self) -> usize {
        (self.state.len.load(Relaxed) as usize).min(self.capacity())
    }

    /// Whether it had none a moment ago.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Adds a message, waiting for room.
    pub fn send(&self, message: &[u8], priority: u32) -> Result<()> {
        self.send_by(message, priority, Deadline::NEVER)
    }

    /// As [`send`](Self::send), with a deadline. [`Deadline::NOW`] only tries.
    pub fn send_by(&self, message: &[u8], priority: u32, deadline: impl Into<Deadline>) -> Result<()> {
        Error::at_most("the message's length", message.len(), self.max_len)?;
        self.pass(true, deadline.into(), |len| {
            let ((letter, bytes), serial) = (self.letter(len), self.state.sent.load(Relaxed).wrapping_add(1).max(1));
            self.hold.data.write(bytes, message);
            letter.priority.store(priority, Relaxed);
            letter.len.store(message.len() as u32, Relaxed);
            self.state.sent.store(serial, Relaxed);
            letter.serial.store(serial, Release);
            self.sift_up(len);
            self.state.len.store(len as u64 + 1, Relaxed);
            Ok(())
        })
    }

    /// Takes the first message, waiting for one. If that is longer than the buffer, the call fails and it stays.
    pub fn recv(&self, buffer: &mut [u8]) -> Result<Received> {
        self.recv_by(buffer, Deadline::NEVER)
    }

    /// As [`recv`](Self::recv), with a deadline. [`Deadline::NOW`] only tries.
    pub fn recv_by(&self, buffer: &mut [u8], deadline: impl Into<Deadline>) -> Result<Received> {
        self.pass(false, deadline.into(), |len| {
            let (letter, bytes) = self.letter(0);
            let message_len = (letter.len.load(Relaxed) as usize).min(self.max_len);
            Error::at_most(crate::error::RECEIVED_LENGTH, message_len, buffer.len())?;
            self.hold.data.read(bytes, &mut buffer[..message_len]);
            letter.serial.store(0, Release);
            self.swap(0, len - 1);
            self.sift_down(len - 1);
            self.state.len.store(len as u64 - 1, Relaxed);
            Ok(Received { len: message_len, priority: letter.priority.load(Relaxed) })
        })
    }

    /// Runs `change` under the lock, with the number of messages, once that allows it.
    #[inline(always)]
    fn pass<T>(&self, sends: bool, mut deadline: Deadline, change: impl FnOnce(usize) -> Result<T>) -> Result<T> {
        // SAFETY: the hold keeps the store open.
        let member = &unsafe { store_at(std::ptr::from_ref(&*self.state).addr()) }?.member;
        let (verb, awaited, blocking_len) =
            if sends { ("send to", "room", self.capacity()) } else { ("recv from", "a message", 0) };
        let call = || format!("{verb} the message queue {}", self.hold.name());
        let may_go = || Ok((self.len() != blocking_len || self.is_in_doubt(member)).then_some(()));
        let len = loop {
            let event = || self.state.map(|state| state.event(!sends));
            member.wait(event, &mut deadline, || format!("{} waited for {awaited}", call()), may_go)?;
            member.lock_inner(&self.lock, &mut deadline, call)?;
            if self.lock.is_broken() {
                self.rebuild();
            }
            match self.len() {
                len if len == blocking_len => member.unlock(&self.lock),
                len => break len,
            }
        };
        let result = change(len);
        member.unlock(&self.lock);
        self.state.event(sends).notify(Fenced::ByBoth);
        result
    }

    /// Whether a holder of the lock has died, so that `len` may be wrong.
    fn is_in_doubt(&self, member: &Membership) -> bool {
        let holder = self.lock.holder();
        holder != 0 && member.members.is_over(holder)
    }

    #[cold]
    fn rebuild(&self) {
        let mut places = Vec::from_iter(0..self.capacity() as u32);
        // Free places go last, and what is sorted is a heap.
        places.sort_by_cached_key(|&place| {
            let letter = self.letter_in(place).0;
            (letter.serial.load(Relaxed) == 0, rank(letter))
        });
        self.order.iter().zip(&places).for_each(|(word, &place)| word.store(place, Relaxed));
        let len = places.iter().take_while(|&&place| self.letter_in(place).0.serial.load(Relaxed) != 0).count();
        self.state.len.store(len as u64, Relaxed);
        std::sync::atomic::fence(AcqRel);
        self.lock.set_broken(false);
        [true, false].into_iter().for_each(|is_sent| self.state.event(is_sent).notify(Fenced::ByBoth));
    }

    /// The letter at an index of the order, and the offset of its bytes.
    #[inline(always)]
    fn letter(&self, index: usize) -> (&Letter, usize) {
        self.letter_in(self.order[index].load(Relaxed))
    }

    #[inline(always)]
    fn letter_in(&self, place: u32) -> (&Letter, usize) {
        let place = (place as usize).min(self.capacity() - 1);
        let offset = letter_offset(self.capacity(), self.max_len, place).expect("it is below the data's length");
        (self.hold.data.atomic(offset), offset + size_of::<Letter>())
    }

    fn swap(&self, one: usize, other: usize) {
        let [first, second] = [one, other].map(|index| self.order[index].load(Relaxed));
        self.order[one].store(second, Relaxed);
        self.order[other].store(first, Relaxed);
    }

    fn sift_up(&self, mut index: usize) {
        while index > 0 && rank(self.letter(index).0) < rank(self.letter((index - 1) / 2).0) {
            self.swap(index, (index - 1) / 2);
            index = (index - 1) / 2;
        }
    }

    fn sift_down(&self, len: usize) {
        let mut index = 0;
        while let Some(child) = (2 * index + 1..len).take(2).min_by_key(|&child| rank(self.letter(child).0))
            && rank(self.letter(child).0) < rank(self.letter(index).0)
        {
            self.swap(index, child);
            index = child;
        }
    }
}

/// The least comes first.
fn rank(letter: &Letter) -> (Reverse<u32>, u64) {
    (Reverse(letter.priority.load(Relaxed)), letter.serial.load(Relaxed))
}

impl MessageQueueState {
    /// The event that follows a send, or a receive.
    fn event(&self, is_sent: bool) -> &Event {
        if is_sent { &self.arrived } else { &self.taken }
    }
}

impl Handle for MessageQueue {
    type Value = u8;
    const KIND: Kind = Kind::MessageQueue;
    const HAS_ANY_SIZE: bool = true;

    fn data_len(value: Layout, count: usize) -> Option<usize> {
        let is_possible = count > 0 && count.max(value.size()) <= u32::MAX as usize;
        is_possible.then(|| letter_offset(count, value.size(), count))?
    }

    fn wrap(hold: Hold, value: Layout) -> Self {
        let state: Shared<MessageQueueState> = hold.data.view(0);
        Self { lock: state.map(|state| &state.lock), order: order_of(&hold), state, hold, max_len: value.size() }
    }
}
