//! The receiver's side of a long message or a shared buffer. No step waits, so a sender that is
//! stopped half way holds up no other.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use nix::unistd::Pid;

use super::{BLOCK, DONE, Offer, State, WANTS_CHUNKS, chunk_len};
use crate::net::Net;
use crate::net::envelope::BUFFER;
use crate::net::inbox::Inbox;
use crate::net::kept::{Body, Heap};
use crate::net::lock::Guard;
use crate::os::peek;
use crate::segment::layout::Transfer;
use crate::{Error, Result};

/// A direct read of this much takes about half a millisecond, after which others get their turn.
const DIRECT_STEP: usize = 4 << 20;

/// How far one attempt at an offer has got.
#[derive(Default)]
pub struct Attempt {
    /// The state with which it asked for chunks.
    asked: Option<State>,
    /// A direct read has failed.
    wants_chunks: bool,
    done: usize,
}

/// A message on its way into the heap. It lasts from one call to the next.
pub struct Partial {
    attempt: Attempt,
    heap: Heap,
}

pub enum Step<T> {
    Done(T),
    /// Something has happened, so it is worth trying again at once.
    Moved,
    /// The sender or another thread will wake this rank.
    Stalled,
}

impl<T> Step<T> {
    pub fn then<U>(self, next: impl FnOnce(T) -> Step<U>) -> Step<U> {
        match self {
            Self::Done(value) => next(value),
            Self::Moved => Step::Moved,
            Self::Stalled => Step::Stalled,
        }
    }
}

/// The right to take the offer or the buffer at the head of a ring.
pub struct Special<'a> {
    net: &'a Net,
    inbox: &'a Inbox,
    partial: Guard<'a, Option<Partial>>,
    tag: u16,
    /// A copy of the record's payload.
    note: [u8; 24],
}

impl Inbox {
    /// Whether a long message has been started on, and its sender will wake us when there is more.
    pub fn awaits_chunks(&self) -> bool {
        // A thread that holds the lock wakes us as it lets go.
        let Some(partial) = self.partial.try_lock() else { return true };
        let Some(Partial { attempt: Attempt { asked: Some(asked), done, .. }, ref heap }) = *partial else {
            return false;
        };
        let read = done / chunk_len(heap.len());
        let shared = &self.link.control.sender.transfer;
        let has_chunks = shared.serving.load(Acquire) == asked.0 && shared.chunks_written.load(Relaxed) as usize > read;
        shared.state.load(Relaxed) == asked.0 && self.link.peer.is_alive() && !has_chunks
    }
}

impl Net {
    /// `None` if the ring's next message is ordinary or missing, or another thread is at it.
    pub fn special<'a>(&'a self, inbox: &'a Inbox) -> Result<Option<Special<'a>>> {
        let Some(partial) = inbox.partial.try_lock() else { return Ok(None) };
        let mut head = None;
        inbox.receive_if(|parcel| {
            head = (parcel.tag() != 0).then(|| (parcel.tag(), parcel.payload.try_into().unwrap_or_default()));
            false
        })?;
        Ok(head.map(|(tag, note)| Special { net: self, inbox, partial, tag, note }))
    }

    /// The process to read a message of this length from, if that is wanted and allowed.
    pub fn direct_source(&self, from: usize, len: usize) -> Option<Pid> {
        // A lock names its holder in our own PID namespace, and only while it lives.
        let holder = || self.segment.file.lock_holder(from).filter(|&pid| peek::is_allowed(pid));
        (len >= self.tuning.direct_threshold).then(holder).flatten()
    }
}

impl Special<'_> {
    pub fn len(&self) -> usize {
        if self.tag == BUFFER { Net::buffer_len(&self.note) } else { self.offer().len }
    }

    /// Whether `advance_into` may be used: nothing has been allocated for the message, or will be.
    pub fn can_go_in_place(&self) -> bool {
        self.tag != BUFFER && self.partial.is_none()
    }

    /// Whether its sender has given up or gone. It is then dropped.
    pub fn drop_if_void(&mut self) -> Result<bool> {
        let is_void = self.tag != BUFFER && self.open_state().is_none();
        if is_void {
            self.finish()?;
        }
        Ok(is_void)
    }

    /// Drops the message unread. False if it turns out to be void.
    pub fn discard(mut self) -> Result<bool> {
        let existed = match self.tag {
            BUFFER => self.net.claim_buffer(&self.note)?.is_some(),
            _ => self.open_state().is_some_and(|state| self.change(state, state.then(DONE))),
        };
        self.finish().map(|()| existed)
    }

    /// Works towards a message that owns its bytes, allocating at most `limit`.
    pub fn advance(&mut self, limit: usize) -> Result<Step<Body>> {
        if self.tag == BUFFER {
            let buffer = self.net.claim_buffer(&self.note)?;
            self.finish()?;
            return Ok(buffer.map_or(Step::Moved, |buffer| Step::Done(Body::Buffer(buffer))));
        }
        if self.drop_if_void()? {
            return Ok(Step::Moved);
        }
        let mut partial = match self.partial.take() {
            Some(partial) => partial,
            None if self.len() > limit => {
                return Err(Error::TooLong { rank: self.inbox.source(), len: self.len(), limit });
            }
            None => Partial { attempt: Attempt::default(), heap: Heap::zeroed(self.len())? },
        };
        let step = match self.advance_into(&mut partial.attempt, partial.heap.bytes_mut())? {
            Step::Done(()) => return Ok(Step::Done(Body::Heap(partial.heap))),
            Step::Moved => Step::Moved,
            Step::Stalled => Step::Stalled,
        };
        *self.partial = Some(partial);
        Ok(step)
    }

    /// Copies what can be had now. `into` has the message's length, and is the same in every step.
    /// An offer that has become void counts as movement, and is left to `drop_if_void`.
    pub fn advance_into(&mut self, attempt: &mut Attempt, into: &mut [u8]) -> Result<Step<()>> {
        let Some(state) = self.open_state() else { return Ok(Step::Moved) };
        let before = attempt.done;
        match attempt.asked {
            None if !attempt.wants_chunks => self.read_directly(attempt, into),
            None => return Ok(self.ask_for_chunks(attempt, state)),
            Some(asked) if self.shared().serving.load(Acquire) == asked.0 => self.read_chunks(attempt, into)?,
            Some(_) => {}
        }
        if attempt.done < into.len() {
            let moved = attempt.done != before || attempt.asked.is_none();
            return Ok(if moved { Step::Moved } else { Step::Stalled });
        }
        // The bytes are right only if the sender has lived and waited throughout.
        if self.open_state().is_none() || !self.change(state, state.then(DONE)) {
            return Ok(Step::Moved);
        }
        self.finish().map(Step::Done)
    }

    fn read_directly(&self, attempt: &mut Attempt, into: &mut [u8]) {
        let (source, address) = (self.net.direct_source(self.inbox.source(), into.len()), self.offer().address);
        let end = into.len().min(attempt.done + DIRECT_STEP);
        let part = &mut into[attempt.done..end];
        if source.is_some_and(|pid| peek::read(pid, address.wrapping_add(attempt.done), part)) {
            attempt.done = end;
        } else {
            *attempt = Attempt { wants_chunks: true, ..Attempt::default() };
        }
    }

    fn ask_for_chunks(&self, attempt: &mut Attempt, state: State) -> Step<()> {
        self.inbox.link.control.receiver.chunks_read.store(0, Relaxed);
        attempt.asked = Some(state.then(WANTS_CHUNKS)).filter(|&asked| self.change(state, asked));
        Step::Moved
    }

    fn read_chunks(&self, attempt: &mut Attempt, into: &mut [u8]) -> Result<()> {
        let (shared, link) = (self.shared(), &self.inbox.link);
        let damaged = || Error::Damaged("a chunk lies outside its sender's pages");
        let blocks = shared.blocks.get(..shared.block_count.load(Relaxed) as usize).filter(|blocks| !blocks.is_empty());
        let (blocks, written) = (blocks.ok_or_else(damaged)?, shared.chunks_written.load(Acquire) as usize);
        let len = chunk_len(into.len());
        for (index, chunk) in into.chunks_mut(len).enumerate().take(written).skip(attempt.done.div_ceil(len)) {
            let page = blocks[index * len / BLOCK % blocks.len()].load(Relaxed) as usize;
            let offset = page * link.page_size + index * len % BLOCK;
            link.pages.contains(offset, chunk.len()).then(|| link.pages.read(offset, chunk)).ok_or_else(damaged)?;
            attempt.done += chunk.len();
            link.control.receiver.chunks_read.store(index as u64 + 1, Release);
            link.peer.doorbell.wake();
        }
        Ok(())
    }

    fn offer(&self) -> Offer {
        Offer::unpack(&self.note).expect("the note has an offer's size")
    }

    fn shared(&self) -> &Transfer {
        &self.inbox.link.control.sender.transfer
    }

    fn open_state(&self) -> Option<State> {
        let state = State(self.shared().state.load(Acquire));
        (state.is_open(self.offer().id) && self.inbox.link.peer.is_alive()).then_some(state)
    }

    fn change(&self, from: State, to: State) -> bool {
        let changed = self.shared().state.compare_exchange(from.0, to.0, AcqRel, Relaxed).is_ok();
        self.inbox.link.peer.doorbell.wake();
        changed
    }

    /// Drops the record, and tells other threads that the ring has moved on.
    fn finish(&mut self) -> Result<()> {
        *self.partial = None;
        self.inbox.receive_if(|_| true)?;
        self.net.doorbell().wake();
        Ok(())
    }
}
