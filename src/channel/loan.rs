//! A sample on loan to a sender, from its borrowing to its publishing.
#![allow(unsafe_code)]

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::board::SAMPLES;
use super::format::Want;
use super::lender::back;
use super::member::Member;
use super::needs::Taken;
use super::payload::Payload;
use super::sample::Bytes;
use super::settings::Shape;
use super::waiting::{Stall, Tried};
use crate::error::{Boxed, SAMPLE_LENGTH};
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
    /// Refuses what could never be lent.
    #[inline(always)]
    pub(super) fn check_length(&self, len: usize) -> Result<(), Boxed> {
        let (shape, largest) = (&self.board.settings.shapes[self.pool()], self.board.plan.largest);
        if len <= largest && shape.fits(len) { Ok(()) } else { Err(misfit(len, largest, shape)) }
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

    #[inline(always)]
    fn try_lend(&self, len: usize) -> Tried<Lent> {
        self.check_length(len)?;
        let (board, pool, tail) = (&*self.board, self.pool(), self.tail());
        let lent = self.lender.lock().lend(board, board.plan.units_for(len), tail);
        self.refused.store(if matches!(lent, Err(Stall::For(_))) { len + 1 } else { 0 }, Relaxed);
        let (taken, is_placed_anew) = lent?;
        if is_placed_anew {
            back(board, pool, taken.index).inspect_err(|_| self.give_back_bare(taken))?;
        }
        let bytes = Bytes::of(self, pool, taken.index, len).inspect_err(|_| self.give_back_bare(taken))?;
        board.record(pool, taken.index).len.store(len as u64, Relaxed);
        Ok(Lent { taken, bytes })
    }

    #[inline(always)]
    pub(super) fn try_lend_copy(&self, bytes: &[u8]) -> Tried<Lent> {
        let mut lent = self.try_lend(bytes.len())?;
        // SAFETY: this member has taken the record, whose extent overlaps no other.
        copy_bytes_inline(unsafe { lent.bytes.0.as_mut() }, bytes);
        Ok(lent)
    }

    #[inline(always)]
    pub(super) fn try_loan<T: ?Sized>(self: &Arc<Self>, len: usize) -> Tried<Loan<T>> {
        let lent = self.try_lend(len)?;
        Ok(Loan { member: self.clone(), lent, is_spent: false, _values: PhantomData })
    }

    /// What the last loan still has to wait for.
    pub(super) fn obstacle(&self) -> Result<Option<Want>> {
        self.board.origin.check()?;
        match self.refused.load(Relaxed).checked_sub(1).map(|len| self.try_lend(len)) {
            Some(Ok(lent)) => self.give_back(lent.taken),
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
fn misfit(len: usize, largest: usize, shape: &Shape) -> Boxed {
    let wrong_type =
        || Error::WrongType(format!("the channel's samples are {shape}, which {len} bytes are not").into());
    Error::at_most(SAMPLE_LENGTH, len, largest).err().unwrap_or_else(wrong_type).into()
}

/// A sample that a sender is filling in place. It starts with the bytes of some earlier one. Dropping it publishes nothing.
pub struct Loan<T: ?Sized> {
    member: Arc<Member>,
    lent: Lent,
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
            self.member.give_back(self.lent.taken);
        }
    }
}

impl<T: ?Sized> fmt::Debug for Loan<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Loan").field("bytes", &self.lent.bytes.0.len()).finish_non_exhaustive()
    }
}
