//! A lock between the threads of one rank that costs nothing while only one thread uses it.
//!
//! An atomic exchange takes longer than the rest of a small send. So the first thread to come
//! becomes the lock's favourite and takes it with plain stores. When a second thread comes, it ends
//! that for good with `membarrier`, which stands in for the fence that the favourite left out.
//!
//! Only `lock` waits, and briefly. A failed `try_lock` is followed by a wake-up of the rank's sleepers.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicUsize, compiler_fence};

use super::local;
use crate::os::memory::Shared;
use crate::os::thread;
use crate::segment::layout::Doorbell;

/// Values of `favourite` that are no thread's id.
const UNUSED: usize = 0;
const REVOKING: usize = 1;
const SHARED: usize = 2;
/// In `holder`: somebody has failed to take the lock.
const WANTED: usize = 1;

pub struct Lock<T> {
    favourite: AtomicUsize,
    /// The favourite's id while it holds the lock its own way. Only it writes here.
    favoured_holder: AtomicUsize,
    /// The id of the thread that holds it the ordinary way.
    holder: AtomicUsize,
    doorbell: Shared<Doorbell>,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only through the one guard.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    pub fn new(value: T, doorbell: Shared<Doorbell>) -> Self {
        let favourite = if thread::can_fence_threads() { UNUSED } else { SHARED }.into();
        Self { favourite, favoured_holder: 0.into(), holder: 0.into(), doorbell, value: value.into() }
    }

    #[inline(always)]
    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        self.try_lock_favoured().or_else(|| self.try_lock_shared(local::thread_id()))
    }

    /// Only the favourite's way, which makes no call. After a failure, use `try_lock`.
    #[inline(always)]
    pub fn try_lock_favoured(&self) -> Option<Guard<'_, T>> {
        let me = local::thread_id();
        if self.favourite.load(Relaxed) != me || self.favoured_holder.load(Relaxed) != 0 {
            return None;
        }
        self.favoured_holder.store(me, Relaxed);
        compiler_fence(SeqCst); // Pairs with `fence_threads`: we see the revocation, or it sees us.
        let guard = Guard { lock: self, favoured: true, _same_thread: PhantomData };
        (self.favourite.load(Relaxed) == me).then_some(guard)
    }

    /// For locks that are held only for a few instructions.
    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, T> {
        loop {
            match self.try_lock() {
                Some(guard) => return guard,
                None => self.wait_briefly(),
            }
        }
    }

    #[cold]
    fn wait_briefly(&self) {
        let backoff = crossbeam_utils::Backoff::new();
        while self.holder.load(Relaxed) != 0 || self.favoured_holder.load(Relaxed) != 0 {
            if backoff.is_completed() {
                // Unlike a yield, a sleep lets a holder of lower priority run.
                return std::thread::sleep(std::time::Duration::from_micros(20));
            }
            backoff.snooze();
        }
    }

    pub fn is_held_by_this_thread(&self) -> bool {
        let me = local::thread_id();
        self.favoured_holder.load(Relaxed) == me || self.holder.load(Relaxed) & !WANTED == me
    }

    #[inline(never)]
    fn try_lock_shared(&self, me: usize) -> Option<Guard<'_, T>> {
        match self.favourite.load(Acquire) {
            SHARED => {}
            UNUSED => {
                _ = self.favourite.compare_exchange(UNUSED, me, Relaxed, Relaxed);
                return self.try_lock();
            }
            favourite if favourite == me => return None,
            _ => {
                self.favourite.store(REVOKING, Relaxed);
                thread::fence_threads();
                self.favourite.store(SHARED, Release);
            }
        }
        // A favourite that still holds it sees on unlocking that it is one no more, and wakes us.
        if self.favoured_holder.load(Acquire) != 0 {
            return None;
        }
        let take = |holder: usize| Some(if holder == 0 { me } else { holder | WANTED });
        let taken = self.holder.fetch_update(AcqRel, Relaxed, take) == Ok(0);
        taken.then(|| Guard { lock: self, favoured: false, _same_thread: PhantomData })
    }
}

pub struct Guard<'a, T> {
    lock: &'a Lock<T>,
    favoured: bool,
    _same_thread: PhantomData<*mut T>,
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        let lock = self.lock;
        let wanted = if self.favoured {
            lock.favoured_holder.store(0, Release);
            compiler_fence(SeqCst); // As in `try_lock_favoured`.
            lock.favourite.load(Relaxed) <= SHARED
        } else {
            lock.holder.swap(0, AcqRel) & WANTED != 0
        };
        if wanted {
            wake(&lock.doorbell);
        }
    }
}

#[cold]
fn wake(doorbell: &Doorbell) {
    doorbell.wake();
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: this is the lock's one guard.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the lock's one guard.
        unsafe { &mut *self.lock.value.get() }
    }
}
