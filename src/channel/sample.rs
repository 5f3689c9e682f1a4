//! A sample in the program's hands: on loan to be filled, or received.
#![allow(unsafe_code)]

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::board::{ANSWERS, SAMPLES};
use super::format::{Record, Role, Want};
use super::lender::back;
use super::member::Member;
use super::needs::Taken;
use super::payload::Payload;
use super::record::{Claim, Phase};
use super::waiting::Tried;
use crate::os::copy::copy_bytes_inline;
use crate::os::cpu::prefetch;
use crate::store::Stored;
use crate::sync::event::Fenced;
use crate::{Error, Result};

/// A sample's bytes, in a mapping that its member keeps.
struct Bytes(NonNull<[u8]>);

// SAFETY: they are plain bytes, which `Lent` has to itself and `Held` shares with other readers.
unsafe impl Send for Bytes {}
// SAFETY: as above.
unsafe impl Sync for Bytes {}

impl Bytes {
    #[inline(always)]
    fn of(member: &Member, pool: usize, index: usize, len: usize) -> Result<Self> {
        let (board, extent) = (&member.board, member.board.arena(pool).extent(index));
        let (bytes, offset) = (&board.pools[pool].bytes, board.offset_of(&extent));
        if len > extent.len() << board.plan.unit_bits || !bytes.contains(offset, len) {
            return Err(Error::Damaged("a sample overruns its place"));
        }
        Ok(Self(NonNull::slice_from_raw_parts(bytes.pointer(offset, len), len)))
    }
}

/// A record that a sender is filling. Dropping it gives it back.
pub(super) struct Lent {
    pub member: Arc<Member>,
    pub taken: Taken,
    bytes: Bytes,
    is_truncated: bool,
    pub is_published: bool,
}

impl Member {
    /// Refuses what could never be lent.
    #[inline(always)]
    pub(super) fn check_length(&self, len: usize) -> Result<()> {
        Error::at_most(crate::error::SAMPLE_LENGTH, len, self.board.plan.largest)?;
        let shape = &self.board.settings.shapes[self.pool()];
        if shape.fits(len) { Ok(()) } else { Err(misfit(len, shape)) }
    }

    #[inline(always)]
    pub(super) fn try_lend(self: &Arc<Self>, len: usize) -> Tried<Lent> {
        self.check_length(len)?;
        let (board, pool) = (&*self.board, self.pool());
        let tail = if pool == SAMPLES { board.log().tail(self.tail.load(Acquire)) } else { 0 };
        self.tail.store(tail, Release);
        let taken = self.lender.lock().lend(board, board.plan.units_for(len), tail)?;
        self.refused.store(if taken.is_ok() { 0 } else { len + 1 }, Relaxed);
        let (taken, is_placed_anew) = match taken {
            Ok(taken) => taken,
            Err(want) => return Ok(Err(want)),
        };
        let backed = if is_placed_anew { back(board, pool, taken.index) } else { Ok(()) };
        let bytes = backed.and_then(|()| Bytes::of(self, pool, taken.index, len)).inspect_err(|_| {
            // An extent that stays with its record has memory behind it.
            board.arena(pool).vacate(taken.index);
            self.give_back(taken);
        })?;
        Ok(Ok(Lent { member: self.clone(), taken, bytes, is_truncated: false, is_published: false }))
    }

    #[inline(always)]
    pub(super) fn try_lend_copy(self: &Arc<Self>, bytes: &[u8]) -> Tried<Lent> {
        Ok(self.try_lend(bytes.len())?.map(|mut lent| {
            copy_bytes_inline(lent.bytes_mut(), bytes);
            lent
        }))
    }

    /// What the last loan still has to wait for.
    pub(super) fn obstacle(self: &Arc<Self>) -> Result<Option<Want>> {
        self.board.origin.check()?;
        self.refused.load(Relaxed).checked_sub(1).map_or(Ok(None), |len| Ok(self.try_lend(len)?.err()))
    }

    #[cold]
    fn give_back(&self, Taken { index, turn }: Taken) {
        self.board.record(self.pool(), index).let_go(turn);
        self.board.signals().room.notify(Fenced::ByBoth);
    }

    /// Checks that a loan is this member's to publish, and writes its length.
    #[inline(always)]
    pub(super) fn seal(self: &Arc<Self>, lent: &Lent) -> Result<&Record> {
        self.board.origin.check()?;
        if !Arc::ptr_eq(self, &lent.member) {
            return Err(Error::Misuse("the loan is another member's; publish it where it was borrowed"));
        }
        // An end of bytes may stand for another type.
        if lent.is_truncated {
            self.check_length(lent.len())?;
        }
        let record = self.board.record(self.pool(), lent.taken.index);
        record.len.store(lent.len() as u64, Relaxed);
        Ok(record)
    }

    /// Puts a sealed loan in the log, and returns its position.
    #[inline(always)]
    pub(super) fn append(&self, lent: &mut Lent) -> u64 {
        let (board, Taken { index, turn }) = (&*self.board, lent.taken);
        let position = board.log().append(index, self.tail.load(Acquire));
        lent.is_published = true;
        board.record(SAMPLES, index).let_go(turn);
        let tail = position.wrapping_add(1);
        self.tail.store(tail, Release);
        if board.settings.drops {
            board.log().raise_floor(tail.saturating_sub(board.settings.capacity as u64));
        }
        board.signals().arrived.notify_after_fence();
        // Another sender can use this memory at once if the topic drops, or if no receiver needs the sample any more. No fence
        // follows `let_go`, so one that is just falling asleep may have to wait for the next sweep.
        board.signals().room.notify_after_fence();
        position
    }

    /// Starts to fetch a sample's first bytes, while its record is on its way.
    #[inline(always)]
    pub(super) fn prefetch(&self, pool: usize, index: usize) {
        let (board, extent) = (&self.board, self.board.arena(pool).extent(index));
        prefetch(board.pools[pool].bytes.pointer(0, 0).as_ptr().wrapping_add(board.offset_of(&extent)));
    }
}

#[cold]
fn misfit(len: usize, shape: &super::settings::Shape) -> Error {
    Error::WrongType(format!("the channel's samples are {shape}, which {len} bytes are not").into())
}

impl Lent {
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.bytes.0.len()
    }

    #[inline(always)]
    fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: this member has taken the record, whose extent overlaps no other.
        unsafe { self.bytes.0.as_mut() }
    }
}

impl Drop for Lent {
    #[inline(always)]
    fn drop(&mut self) {
        if !self.is_published && self.member.board.origin.is_here() {
            self.member.give_back(self.taken);
        }
    }
}

/// A sample that a sender is filling in place. It starts with the bytes of some earlier one. Dropping it publishes nothing.
pub struct Loan<T: ?Sized> {
    pub(super) lent: Lent,
    _values: PhantomData<T>,
}

impl<T: ?Sized> Loan<T> {
    #[inline(always)]
    pub(super) fn new(lent: Lent) -> Self {
        Self { lent, _values: PhantomData }
    }
}

impl<T: Stored> Loan<[T]> {
    /// Keeps the first `len` values, if it has more.
    pub fn truncate(&mut self, len: usize) {
        let len = len.saturating_mul(size_of::<T>()).min(self.lent.len());
        self.lent.bytes.0 = NonNull::slice_from_raw_parts(self.lent.bytes.0.cast(), len);
        self.lent.is_truncated = true;
    }
}

impl<T: Payload + ?Sized> Deref for Loan<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: as in `Lent::bytes_mut`.
        T::of_bytes(unsafe { self.lent.bytes.0.as_ref() })
    }
}

impl<T: Payload + ?Sized> DerefMut for Loan<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        T::of_bytes_mut(self.lent.bytes_mut())
    }
}

/// A receiver's right to a sample's bytes. Dropping it releases them.
pub(super) struct Hold {
    pub member: Arc<Member>,
    pub index: usize,
    /// A subscriber's share of `Member::zones_held`. For any other, its `Claim`.
    pub word: u64,
    /// What its claim becomes. A server's is done only once it has finished.
    pub ending: Phase,
}

impl Hold {
    #[inline(always)]
    pub fn new(member: &Arc<Member>, index: usize, word: u64) -> Self {
        let ending = if member.role == Role::Server { Phase::Dropped } else { Phase::Done };
        Self { member: member.clone(), index, word, ending }
    }

    #[inline(always)]
    fn pool(&self) -> usize {
        if self.member.role == Role::Client { ANSWERS } else { SAMPLES }
    }

    #[inline(always)]
    pub fn record(&self) -> &Record {
        self.member.board.record(self.pool(), self.index)
    }
}

impl Drop for Hold {
    #[inline(always)]
    fn drop(&mut self) {
        let (board, record, claim) = (&*self.member.board, self.record(), Claim(self.word));
        match self.member.role {
            _ if !board.origin.is_here() => return,
            Role::Subscriber => {
                record.stop_reading(self.member.token.place());
                if self.word != 0 {
                    self.member.zones_held.fetch_sub(self.word, Release);
                }
            }
            Role::Server => {
                let client = &board.places[record.caller().place()];
                record.end_claim(claim, self.ending);
                client.answered.notify_after_fence();
            }
            Role::Worker if self.ending == Phase::Dropped || std::thread::panicking() => {
                record.end_claim(claim, Phase::Dropped);
                board.announce_orphans();
            }
            _ => record.end_claim(claim, Phase::Done),
        }
        board.signals().room.notify_after_fence();
    }
}

/// A sample that has been received. It can move to any thread, and outlive its receiver. Dropping it releases its bytes.
///
/// For a work queue, that says that the work is done. A worker that dies or panics before then leaves it to another.
pub struct Sample<T: ?Sized> {
    pub(super) hold: Hold,
    bytes: Bytes,
    lost_before: u64,
    _values: PhantomData<T>,
}

impl<T: ?Sized> Sample<T> {
    #[inline(always)]
    pub(super) fn new(hold: Hold, lost_before: u64) -> Result<Self> {
        let (pool, len) = (hold.pool(), hold.record().len.load(Relaxed) as usize);
        if !hold.member.board.settings.shapes[pool].fits(len) {
            return Err(Error::Damaged("a sample's length does not suit its type"));
        }
        Ok(Self { bytes: Bytes::of(&hold.member, pool, hold.index, len)?, hold, lost_before, _values: PhantomData })
    }

    /// In a topic that drops, how many samples this subscriber has lost just before this one.
    pub fn lost_before(&self) -> u64 {
        self.lost_before
    }

    /// In a work queue, how many workers have died or panicked with it.
    pub fn retries(&self) -> u32 {
        if self.hold.member.role == Role::Worker { Claim(self.hold.word).retries() } else { 0 }
    }

    /// Drops it as a panic would, for languages that have none.
    #[doc(hidden)]
    pub fn fail(mut self) {
        self.hold.ending = Phase::Dropped;
    }
}

impl<T: Payload + ?Sized> Deref for Sample<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: its sender has published it, and nobody takes the record while the hold lasts.
        T::of_bytes(unsafe { self.bytes.0.as_ref() })
    }
}

impl<T: ?Sized> fmt::Debug for Loan<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Loan").field("bytes", &self.lent.len()).finish_non_exhaustive()
    }
}

impl<T: ?Sized> fmt::Debug for Sample<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Sample").field("bytes", &self.bytes.0.len()).finish_non_exhaustive()
    }
}
