//! A sample that has been received.
#![allow(unsafe_code)]

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, Release};

use super::format::{Record, Role};
use super::gpu::Streams;
use super::member::Member;
use super::next_lines;
use super::payload::Payload;
use super::record::{Claim, Phase};
use crate::Error;
use crate::error::Boxed;
use crate::os::cpu::{prefetch, prefetch_for_writing};

/// A sample's bytes, in a mapping that its member keeps.
#[derive(Clone, Copy)]
pub(super) struct Bytes(pub NonNull<[u8]>);

// SAFETY: they are plain bytes, which a `Loan` has to itself and a `Sample` shares with other readers.
unsafe impl Send for Bytes {}
// SAFETY: as above.
unsafe impl Sync for Bytes {}

impl Bytes {
    #[inline(always)]
    pub fn of(member: &Member, pool: usize, index: usize, len: usize) -> Result<Self, Boxed> {
        let (bytes, (offset, room)) = (&member.board.pools[pool].bytes, member.board.place_on_host(pool, index));
        if len > room || !bytes.contains(offset, len) {
            return Err(Error::Damaged("a sample overruns its place").into());
        }
        Ok(Self(NonNull::slice_from_raw_parts(bytes.pointer(offset, len), len)))
    }
}

impl Member {
    /// Starts to fetch a sample's first bytes and the lines of its likely answer, while its record is on its way.
    #[inline(always)]
    pub(super) fn prefetch(&self, pool: usize, index: usize) {
        prefetch_for_writing(self.board.record(pool, index));
        prefetch(self.board.address_of(pool, index) as *const u8);
        next_lines::take();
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
    pub streams: Streams,
    /// Only a worker's is set.
    has_failed: AtomicBool,
}

impl Hold {
    #[inline(always)]
    pub fn new(member: &Arc<Member>, index: usize, word: u64) -> Self {
        let ending = if member.role == Role::Server { Phase::Dropped } else { Phase::Done };
        Self { member: member.clone(), index, word, ending, streams: Streams::default(), has_failed: false.into() }
    }

    #[inline(always)]
    pub fn record(&self) -> &Record {
        self.member.board.record(self.member.received_pool(), self.index)
    }
}

impl Drop for Hold {
    #[inline(always)]
    fn drop(&mut self) {
        let Self { member, index, word, .. } = self;
        let has_failed = member.role == Role::Worker && (std::thread::panicking() || self.has_failed.load(Relaxed));
        let ending = if has_failed { Phase::Dropped } else { self.ending };
        match &member.order {
            _ if !member.board.origin.is_here() => {}
            None => member.release(*index, *word, ending),
            Some(order) => member.release_after(order, &self.streams, *index, *word, ending),
        }
    }
}

impl Member {
    /// The arguments are a `Hold`'s.
    #[inline(always)]
    pub(super) fn release(&self, index: usize, word: u64, ending: Phase) {
        let (board, record, claim) = (&*self.board, self.board.record(self.received_pool(), index), Claim(word));
        match self.role {
            Role::Subscriber => {
                record.stop_reading(self.token.place());
                if word != 0 {
                    self.zones_held.fetch_sub(word, Release);
                }
            }
            Role::Server => {
                let (client, is_awaited) = (&board.places[record.caller().place()], record.answers().are_awaited());
                record.end_claim(claim, ending);
                // One that has had its answer may be asleep already, for the next.
                if is_awaited {
                    client.answered.notify_after_fence();
                }
            }
            Role::Worker if ending == Phase::Dropped => {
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
/// For a work queue, that says that the work is done, also when `?` leaves a function early. A worker that dies,
/// panics or calls [`fail`](Self::fail) leaves it to another.
pub struct Sample<T: ?Sized> {
    pub(super) hold: Hold,
    bytes: Bytes,
    lost_before: u64,
    _values: PhantomData<T>,
}

impl<T: ?Sized> Sample<T> {
    #[inline(always)]
    pub(super) fn new(hold: Hold, lost_before: u64) -> Result<Self, Boxed> {
        let (pool, len) = (hold.member.received_pool(), hold.record().len.load(Relaxed) as usize);
        if !hold.member.board.settings.shapes[pool].fits(len) {
            return Err(Error::Damaged("a sample's length does not suit its type").into());
        }
        Ok(Self { bytes: Bytes::of(&hold.member, pool, hold.index, len)?, hold, lost_before, _values: PhantomData })
    }

    /// In a topic that drops, how many samples this subscriber has lost just before this one.
    pub fn lost_before(&self) -> u64 {
        self.lost_before
    }

    /// In a work queue, how many workers have died, panicked or failed with it.
    pub fn retries(&self) -> u32 {
        if self.hold.member.role == Role::Worker { Claim(self.hold.word).retries() } else { 0 }
    }

    /// For a worker that must keep the bytes for now. If the work `is_done`, its death no longer retries it. If not, dropping it does.
    #[doc(hidden)]
    pub fn settle(&self, is_done: bool) {
        let (member, claim) = (&self.hold.member, Claim(self.hold.word));
        if member.role == Role::Worker && member.board.origin.is_here() {
            self.hold.has_failed.store(!is_done, Relaxed);
            self.hold.record().try_change_claim(claim, if is_done { claim.without_retries() } else { claim });
        }
    }

    /// Releases it without its work being done, so that a work queue gives it to another worker, as after a death.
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

impl<T: ?Sized> fmt::Debug for Sample<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Sample").field("bytes", &self.bytes.0.len()).finish_non_exhaustive()
    }
}
