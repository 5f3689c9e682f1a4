//! A lock between the threads of one process that costs nothing while one thread at a time uses it.
//!
//! An atomic exchange takes longer than the rest of a small send. So one thread is the lock's favourite, and takes it
//! with plain stores to a flag of its own. Any other takes `holder`, the ordinary way, and then ends the favour with
//! `membarrier`, which stands in for the fence that the favourite left out:
//!
//! ```text
//! favourite                      other thread
//! set HELD in its flag           clear `favourite`
//! compiler fence                 membarrier
//! read `favourite`               read the flag
//! ```
//!
//! At least one of them sees the other's write, and gives way. A thread that then takes the lock many times in a row
//! becomes the next favourite. A former one may be anywhere in its three steps, which is why no flag is ever shared.
//!
//! Only `lock` waits, and briefly. A failed `try_lock` is followed by a notification of the lock's bell.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr::{self, NonNull};

use crossbeam_utils::CachePadded;

use super::event::{Bell, Fenced};
use crate::os::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use crate::os::atomic::{AtomicPtr, AtomicUsize, compiler_fence};
use crate::os::memory::Shared;
use crate::os::thread::{self, LOCKS_PER_FENCE};

/// In a `Flag`: its thread holds the lock, or is finding out whether it may.
const HELD: usize = 1;
/// In `Lock::holder`: somebody has failed to take the lock.
const WANTED: usize = 1;

/// The id of the one thread that writes it, and `HELD`.
type Flag = CachePadded<AtomicUsize>;

/// A value that one thread has at a time.
pub struct Lock<T> {
    /// One of `History::flags`, or null. Only the thread that has `holder` changes it.
    favourite: AtomicPtr<Flag>,
    /// The latest value of `favourite` that was not null. That thread may hold the lock still.
    last_favourite: AtomicPtr<Flag>,
    /// The id of the thread that holds the lock the ordinary way.
    holder: AtomicUsize,
    /// Only that thread touches it.
    history: UnsafeCell<History>,
    bell: Shared<Bell>,
    value: UnsafeCell<T>,
}

#[derive(Default)]
struct History {
    /// A flag for each thread that has been the favourite. They are boxes, which last as long as the lock.
    flags: Vec<NonNull<Flag>>,
    /// The last thread to take the lock the ordinary way, and how many times in a row it has.
    last_holder: usize,
    run: u32,
}

// SAFETY: the value is reached only through the one guard, and the flags are atomics that the lock owns.
unsafe impl<T: Send> Sync for Lock<T> {}
// SAFETY: as above.
unsafe impl<T: Send> Send for Lock<T> {}

impl<T> Lock<T> {
    /// `bell` is notified for those whose `try_lock` has failed.
    pub fn new(value: T, bell: Shared<Bell>) -> Self {
        let [favourite, last_favourite] = [ptr::null_mut(); 2].map(AtomicPtr::new);
        Self { favourite, last_favourite, holder: 0.into(), history: UnsafeCell::default(), bell, value: value.into() }
    }

    /// It never waits.
    #[inline(always)]
    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        self.try_lock_favoured().or_else(|| self.try_lock_ordinarily())
    }

    /// Only the favourite's way, which makes no call. After a failure, use `try_lock`.
    #[inline(always)]
    pub fn try_lock_favoured(&self) -> Option<Guard<'_, T>> {
        let (flag, me) = (self.flag_in(&self.favourite)?, thread::id());
        if flag.load(Relaxed) != me {
            return None;
        }
        flag.store(me | HELD, Relaxed);
        compiler_fence(SeqCst); // Pairs with `fence_threads`.
        if !ptr::eq(self.favourite.load(Relaxed), flag) {
            self.back_out(flag);
            return None;
        }
        Some(self.guard(Some(flag)))
    }

    #[cold]
    #[inline(never)]
    fn back_out(&self, flag: &Flag) {
        drop(self.guard(Some(flag)));
    }

    /// For locks that are never held during a wait or the program's code.
    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, T> {
        self.lock_unless(|| false).expect("it never gives up")
    }

    /// As `lock`, but gives up once `is_held_for_long` says so.
    #[inline(always)]
    pub fn lock_unless(&self, is_held_for_long: impl Fn() -> bool) -> Option<Guard<'_, T>> {
        let mut tries = 0;
        loop {
            match self.try_lock() {
                None if !is_held_for_long() => thread::wait_for_another(&mut tries),
                guard => return guard,
            }
        }
    }

    /// As the favourite, or the ordinary way.
    pub fn is_held_by_this_thread(&self) -> bool {
        let me = thread::id();
        self.holder.load(Relaxed) & !WANTED == me
            || self.flag_in(&self.last_favourite).is_some_and(|flag| flag.load(Relaxed) == me | HELD)
    }

    #[inline(never)]
    fn try_lock_ordinarily(&self) -> Option<Guard<'_, T>> {
        let me = thread::id();
        let take = |holder: usize| Some(if holder == 0 { me } else { holder | WANTED });
        if self.holder.fetch_update(AcqRel, Relaxed, take) != Ok(0) {
            return None;
        }
        let ordinary = self.guard(None);
        if let Some(flag) = self.flag_in(&self.last_favourite) {
            if !self.favourite.load(Relaxed).is_null() {
                self.favourite.store(ptr::null_mut(), Relaxed);
                thread::fence_threads();
            }
            // A favourite that holds the lock sees on unlocking that it is one no more, and notifies the bell.
            if flag.load(Acquire) & HELD != 0 {
                return None;
            }
            self.last_favourite.store(ptr::null_mut(), Relaxed);
        }
        // SAFETY: this thread has `holder`.
        let history = unsafe { &mut *self.history.get() };
        history.run = if history.last_holder == me { history.run.saturating_add(1) } else { 1 };
        let is_first = std::mem::replace(&mut history.last_holder, me) == 0;
        let has_earned = is_first || history.run >= LOCKS_PER_FENCE;
        Some(if has_earned && thread::can_fence_threads() { self.favour(history, me) } else { ordinary })
    }

    /// Makes the thread that has `holder` the favourite. It then holds the lock that way too.
    #[cold]
    fn favour(&self, history: &mut History, me: usize) -> Guard<'_, T> {
        // SAFETY: flags last as long as the lock.
        let is_mine = |flag: &NonNull<Flag>| unsafe { flag.as_ref() }.load(Relaxed) == me;
        let known = history.flags.iter().copied().find(is_mine);
        let pointer = known.unwrap_or_else(|| Box::leak(Box::new(Flag::new(me.into()))).into());
        history.flags.extend(known.is_none().then_some(pointer));
        history.run = 0;
        // SAFETY: as above.
        let flag = unsafe { pointer.as_ref() };
        flag.store(me | HELD, Relaxed);
        self.last_favourite.store(pointer.as_ptr(), Release);
        self.favourite.store(pointer.as_ptr(), Release);
        self.guard(Some(flag))
    }

    #[inline(always)]
    fn flag_in(&self, pointer: &AtomicPtr<Flag>) -> Option<&Flag> {
        // SAFETY: flags last as long as the lock. The load pairs with the stores in `favour`.
        unsafe { pointer.load(Acquire).as_ref() }
    }

    #[inline(always)]
    fn guard<'a>(&'a self, flag: Option<&'a Flag>) -> Guard<'a, T> {
        Guard { lock: self, flag, _same_thread: PhantomData }
    }
}

impl Drop for History {
    fn drop(&mut self) {
        // SAFETY: each is a leaked box, and the lock is going.
        self.flags.iter().for_each(|flag| drop(unsafe { Box::from_raw(flag.as_ptr()) }));
    }
}

/// It has two words, so that it travels in registers.
pub struct Guard<'a, T> {
    lock: &'a Lock<T>,
    /// `None` if the lock is held the ordinary way.
    flag: Option<&'a Flag>,
    _same_thread: PhantomData<*mut T>,
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        let is_wanted = if let Some(flag) = self.flag {
            flag.store(thread::id(), Release);
            compiler_fence(SeqCst); // As in `try_lock_favoured`.
            !ptr::eq(self.lock.favourite.load(Relaxed), flag)
        } else {
            self.lock.holder.swap(0, AcqRel) & WANTED != 0
        };
        if is_wanted {
            notify(&self.lock.bell);
        }
    }
}

#[cold]
fn notify(bell: &Bell) {
    bell.notify(Fenced::ByBoth);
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
