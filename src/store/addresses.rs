//! From an address to the store that it lies in, for what has no handle: embedded locks, and containers' allocators.
#![allow(unsafe_code)]

use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize, fence};

use super::Inner;
use crate::os::fork::{Origin, PerProcess};
use crate::os::mapping::owner_of;
use crate::{Error, Result};

const FOREIGN: Error = Error::Misuse(
    "the address is not in a store that this process has open for writing; put the lock or the container in one",
);

/// One more than the openings that have ended. Whoever has an address in a later one has seen the count that followed their ends.
static CLOSED: AtomicU64 = AtomicU64::new(1);

/// Changes whenever an address may have come to mean another membership. It is never 0.
#[inline(always)]
fn epoch() -> u64 {
    CLOSED.load(Relaxed) + Origin::here().forks()
}

/// The first stores that were asked for in this epoch, from the start. Any others are looked up under a lock each time.
static KNOWN: [Known; 64] = [const {
    Known {
        epoch: AtomicU64::new(0),
        start: AtomicUsize::new(0),
        len: AtomicUsize::new(0),
        store: AtomicPtr::new(ptr::null_mut()),
    }
}; 64];

/// It is written at most once in each epoch, and `epoch` is 0 meanwhile.
struct Known {
    epoch: AtomicU64,
    start: AtomicUsize,
    len: AtomicUsize,
    store: AtomicPtr<Inner>,
}

impl Known {
    #[inline(always)]
    fn store_at(&self, address: usize, epoch: u64) -> Option<NonNull<Inner>> {
        // These pair with `set`.
        let before = self.epoch.load(Acquire);
        let (start, len, store) = (self.start.load(Relaxed), self.len.load(Relaxed), self.store.load(Relaxed));
        fence(Acquire);
        NonNull::new(store)
            .filter(|_| before == epoch && self.epoch.load(Relaxed) == epoch && address.wrapping_sub(start) < len)
    }

    fn set(&self, store: &Inner, epoch: u64) {
        self.epoch.store(0, Relaxed);
        fence(Release);
        self.start.store(store.whole.pointer(0, 0).addr().get(), Relaxed);
        self.len.store(store.whole.len(), Relaxed);
        self.store.store(ptr::from_ref(store).cast_mut(), Relaxed);
        self.epoch.store(epoch, Release);
    }
}

/// This process's membership of the store that an address lies in. A forked child joins the store here.
///
/// # Safety
/// If the address is in a store, that stays open during `'a`.
#[inline(always)]
pub unsafe fn store_at<'a>(address: usize) -> Result<&'a Inner> {
    // SAFETY: the caller's promise. The store has not been dropped so far, and a child's belongs to its parent's.
    unsafe { Ok(known_store_at(address).map_or_else(|| learn(address), Ok)?.as_ref()) }
}

/// As `store_at`, but only if it has been asked for before.
#[inline(always)]
pub fn known_store_at(address: usize) -> Option<NonNull<Inner>> {
    let epoch = epoch();
    let others = || KNOWN[1..].iter().take_while(|known| known.epoch.load(Relaxed) == epoch);
    KNOWN[0].store_at(address, epoch).or_else(|| others().find_map(|known| known.store_at(address, epoch)))
}

#[cold]
fn learn(address: usize) -> Result<NonNull<Inner>> {
    static LEARNING: PerProcess<()> = PerProcess::new();
    let store = look_up(address)?;
    store.member.members.note_embedded_use();
    let (_alone, epoch) = (LEARNING.lock(), epoch());
    if known_store_at(address).is_none() {
        KNOWN.iter().find(|known| known.epoch.load(Relaxed) != epoch).inspect(|free| free.set(&store, epoch));
    }
    Ok(NonNull::from(&*store))
}

pub fn look_up(address: usize) -> Result<Arc<Inner>> {
    owner_of(address).and_then(|owner| owner.downcast::<Inner>().ok()).ok_or(FOREIGN)?.in_this_process()
}

/// An opening is ending, and its addresses may come again.
pub fn forget_all() {
    CLOSED.fetch_add(1, Relaxed);
}
