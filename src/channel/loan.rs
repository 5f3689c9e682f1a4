//! A sample on loan to a sender, from its borrowing to its publishing.
#![allow(unsafe_code)]

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::board::SAMPLES;
use super::format::{Role, Want};
use super::gpu::Streams;
use super::lender::back;
use super::member::Member;
use super::needs::Taken;
use super::payload::Payload;
use super::record::Phase;
use super::sample::Bytes;
use super::settings::{Plan, Shape};
use super::stall::{Stall, Tried};
use super::waiting::{Attempt, Waiting};
use crate::error::{Boxed, HEADER_LENGTH, SAMPLE_LENGTH};
use crate::os::copy::copy_bytes_inline;
use crate::store::Stored;
use crate::sync::event::Fenced;
use crate::{Error, Result};

/// A record that a sender has taken, with its bytes. It must be published or given back.
#[derive(Clone, Copy)]
pub(super) struct Lent {
    pub taken: Taken,
    bytes: Bytes,
}

impl Member {
    #[inline(always)]
    pub(super) fn loan<T: ?Sized>(self: &Arc<Self>, len: usize) -> Waiting<'_, impl Attempt<Output = Loan<T>>> {
        self.waiting(
            #[inline(always)]
            move |_| self.try_loan(len, 0),
        )
    }

    /// Refuses what could never be lent.
    #[inline(always)]
    pub(super) fn check_length(&self, len: usize) -> Result<(), Boxed> {
        let (shape, plan) = (&self.board.settings.shapes[self.pool()], &self.board.plan);
        if len <= plan.largest_on_host && shape.fits(len) { Ok(()) } else { Err(misfit(len, plan, shape)) }
    }

    /// A look at the log would take its last line from the receivers that poll it. The only sender needs none, and answers
    /// have no log.
    #[inline(always)]
    fn tail(&self) -> u64 {
        if self.pool() != SAMPLES {
            return 0;
        }
        let known = self.tail.load(Acquire);
        if self.alone_at == Some(self.board.signals().senders_joined.load(Relaxed)) {
            return known;
        }
        let tail = self.board.log().tail(known);
        self.tail.store(tail, Release);
        tail
    }

    /// Takes one with that many bytes in the arena, wherever that is.
    #[inline(always)]
    fn try_take_record(&self, len: usize) -> Tried<Taken> {
        let (board, unpublished) = (&*self.board, self.order.as_ref().map_or(0, |order| order.unpublished()));
        let lent = if unpublished == 0 || !self.is_far_ahead(unpublished, len) {
            let tail = self.tail();
            self.lender.lock().lend(board, board.plan.units_for(len), tail, unpublished as u64)
        } else {
            Err(Want::Room.into())
        };
        self.refused.store(if matches!(lent, Err(Stall::For(_))) { len + 1 } else { 0 }, Relaxed);
        let (taken, is_placed_anew) = lent?;
        if is_placed_anew {
            back(board, self.pool(), taken.index).inspect_err(|_| self.give_back_bare(taken))?;
        }
        Ok(taken)
    }

    /// `gpu_len` has been checked.
    #[inline(always)]
    fn try_lend(&self, len: usize, gpu_len: usize) -> Tried<Lent> {
        self.check_length(len)?;
        let (board, pool) = (&*self.board, self.pool());
        let taken = self.try_take_record(if board.plan.is_on_gpu { gpu_len } else { len })?;
        let bytes = Bytes::of(self, pool, taken.index, len).inspect_err(|_| self.give_back_bare(taken))?;
        board.record(pool, taken.index).len.store(len as u64, Relaxed);
        if board.plan.is_on_gpu {
            board.record(pool, taken.index).gpu_len.store(gpu_len as u64, Relaxed);
        }
        Ok(Lent { taken, bytes })
    }

    #[inline(always)]
    pub(super) fn try_lend_copy(&self, bytes: &[u8]) -> Tried<Lent> {
        let mut lent = self.try_lend(bytes.len(), 0)?;
        // SAFETY: this member has taken the record, whose extent overlaps no other.
        copy_bytes_inline(unsafe { lent.bytes.0.as_mut() }, bytes);
        Ok(lent)
    }

    #[inline(always)]
    pub(super) fn try_loan<T: ?Sized>(self: &Arc<Self>, len: usize, gpu_len: usize) -> Tried<Loan<T>> {
        let lent = self.try_lend(len, gpu_len)?;
        Ok(Loan { member: self.clone(), lent, streams: Streams::default(), is_spent: false, _values: PhantomData })
    }

    /// What the last loan still has to wait for.
    pub(super) fn obstacle(&self) -> Result<Option<Want>> {
        self.board.origin.check()?;
        match self.refused.load(Relaxed).checked_sub(1).map(|len| self.try_take_record(len)) {
            Some(Ok(taken)) => self.give_back(taken),
            Some(Err(stall)) => return stall.want().map(Some),
            None => {}
        }
        Ok(None)
    }

    #[cold]
    pub(super) fn give_back(&self, Taken { index, turn }: Taken) {
        self.board.record(self.pool(), index).let_go(turn);
        self.board.signals().room.notify(Fenced::ByBoth);
    }

    /// For one whose work on the GPU has failed. A call then ends as if a server had dropped it.
    #[cold]
    pub(super) fn withdraw(&self, taken: Taken) {
        if self.role == Role::Client {
            let call = self.board.record(SAMPLES, taken.index);
            call.end_claim(call.claim(), Phase::Dropped);
            self.place().answered.notify_after_fence();
        }
        self.give_back(taken);
    }

    /// An extent that stays with its record has memory behind it.
    #[cold]
    fn give_back_bare(&self, taken: Taken) {
        self.board.arena(self.pool()).vacate(taken.index);
        self.give_back(taken);
    }

    /// Checks that a loan is this member's to publish, which the caller then must.
    #[inline(always)]
    pub(super) fn accept<T: ?Sized>(&self, loan: &mut Loan<T>) -> Result<Taken> {
        self.board.origin.check()?;
        if !std::ptr::eq(self, &*loan.member) {
            return Err(Error::Misuse("the loan is another member's; publish it where it was borrowed"));
        }
        // It may have been truncated, and an end of bytes may stand for another type.
        let Lent { taken, bytes } = loan.lent;
        self.check_length(bytes.0.len()).map_err(Boxed::unbox)?;
        self.board.record(self.pool(), taken.index).len.store(bytes.0.len() as u64, Relaxed);
        loan.is_spent = true;
        Ok(taken)
    }

    /// Appends a record, on a GPU after the work on its streams.
    #[inline(always)]
    pub(super) fn publish(self: &Arc<Self>, taken: Taken, streams: &Streams) {
        match &self.order {
            None => self.append(taken),
            Some(order) => self.append_after(order, streams, taken),
        }
    }

    /// Puts a record that this member has filled in the log.
    #[inline(always)]
    pub(super) fn append(&self, Taken { index, turn }: Taken) {
        let (board, log) = (&*self.board, self.board.log());
        let tail = log.append(index, self.tail.load(Acquire), self.next_slot.load(Relaxed)).wrapping_add(1);
        board.record(SAMPLES, index).let_go(turn);
        self.tail.store(tail, Release);
        self.next_slot.store(log.slot(tail).load(Relaxed), Relaxed);
        if board.settings.drops {
            log.raise_floor(tail.saturating_sub(board.settings.capacity as u64));
        }
        board.signals().arrived.notify_after_fence();
        // Another sender can use this memory at once if the topic drops, or if no receiver needs the sample any more. No fence
        // follows `let_go`, so one that is just falling asleep may have to wait for the next sweep.
        board.signals().room.notify_after_fence();
    }
}

#[cold]
fn misfit(len: usize, plan: &Plan, shape: &Shape) -> Boxed {
    let wrong_type =
        || Error::WrongType(format!("the channel's samples are {shape}, which {len} bytes are not").into());
    let what = if plan.is_on_gpu { HEADER_LENGTH } else { SAMPLE_LENGTH };
    Error::at_most(what, len, plan.largest_on_host).err().unwrap_or_else(wrong_type).into()
}

/// A sample that a sender is filling in place. It starts with the bytes of some earlier one. Dropping it publishes nothing.
#[must_use = "dropping it publishes nothing"]
pub struct Loan<T: ?Sized> {
    pub(super) member: Arc<Member>,
    pub(super) lent: Lent,
    pub(super) streams: Streams,
    is_spent: bool,
    _values: PhantomData<T>,
}

impl<T: Stored> Loan<[T]> {
    /// Keeps the first `len` values, if it has more.
    pub fn truncate(&mut self, len: usize) {
        let Bytes(bytes) = &mut self.lent.bytes;
        *bytes = NonNull::slice_from_raw_parts(bytes.cast(), len.saturating_mul(size_of::<T>()).min(bytes.len()));
    }
}

impl<T: Payload + ?Sized> Deref for Loan<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: its member has taken the record, whose extent overlaps no other.
        T::of_bytes(unsafe { self.lent.bytes.0.as_ref() })
    }
}

impl<T: Payload + ?Sized> DerefMut for Loan<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as above.
        T::of_bytes_mut(unsafe { self.lent.bytes.0.as_mut() })
    }
}

impl<T: ?Sized> Drop for Loan<T> {
    #[inline(always)]
    fn drop(&mut self) {
        if !self.is_spent && self.member.board.origin.is_here() {
            let taken = self.lent.taken;
            match &self.member.order {
                None => self.member.give_back(taken),
                Some(order) => order.after(&self.member, &self.streams, move |member, _| member.give_back(taken)),
            }
        }
    }
}

impl<T: ?Sized> fmt::Debug for Loan<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Loan").field("bytes", &self.lent.bytes.0.len()).finish_non_exhaustive()
    }
}
