//! The embedded mutex, plain and recursive.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::{Exclusive, Guard, GuardResult, Inner, Parking, known_store_of, not_held, store_of};
use crate::os::{fork, thread};
use crate::store::waiting::unlocking;
use crate::sync::event::Fenced;
use crate::sync::mutex::{Awaited, RawMutex};
use crate::{Deadline, Error, Result};

const HELD: Error = Error::Misuse("this thread has the lock already; unlock it first, or use a recursive mutex");

/// A mutex of 24 bytes. It is not fair, and a thread that locks it twice gets an error.
#[repr(C)]
pub struct Mutex {
    pub(super) raw: RawMutex<Awaited>,
    /// The holding thread, or 0, or a dead one. Only a thread itself can have put its own name there.
    owner: AtomicU64,
}

/// A mutex of 32 bytes that its holder may lock again. Others get it once every guard has been dropped.
#[repr(C)]
pub struct RecursiveMutex {
    mutex: Mutex,
    /// How often the holder has locked it again.
    depth: AtomicU64,
}

impl Mutex {
    /// Waits for the lock.
    #[inline]
    pub fn lock(&self) -> GuardResult<Guard<'_, Self>> {
        self.lock_by(Deadline::NEVER)
    }

    /// As [`lock`](Self::lock), with a deadline. [`Deadline::NOW`] only tries.
    #[inline]
    pub fn lock_by(&self, deadline: impl Into<Deadline>) -> GuardResult<Guard<'_, Self>> {
        Guard::acquire(self, deadline.into())
    }

    /// The common case of `acquire` alone, which needs no stack. `None` if it has done nothing.
    #[doc(hidden)]
    #[inline(always)]
    pub fn acquire_at_once(&self) -> Option<bool> {
        known_store_of(self).filter(|store| self.raw.try_lock(store.member.token))?;
        self.owner.store(this_thread(), Relaxed);
        Some(self.needs_repair())
    }

    /// The same of `release`. False if it has done nothing.
    #[doc(hidden)]
    #[inline(always)]
    pub fn release_at_once(&self) -> bool {
        self.is_owner().then(|| self.give_up()).is_some()
    }

    #[inline(always)]
    pub(super) fn take(&self, store: &Inner, deadline: &mut Deadline) -> Result<()> {
        if !self.raw.try_lock(store.member.token) {
            let member = &store.member;
            self.wait(store, deadline, || self.raw.try_lock_or_inherit(member.token, |it| member.members.is_over(it)))?;
        }
        self.owner.store(this_thread(), Relaxed);
        Ok(())
    }

    /// Repeats `attempt` until it succeeds, and tries again whenever the mutex is unlocked or its holder has gone.
    #[cold]
    pub(super) fn wait(&self, store: &Inner, deadline: &mut Deadline, attempt: impl Fn() -> bool) -> Result<()> {
        let (member, parking) = (&store.member, Parking::for_holder_of(store, self));
        if self.is_held(store) && !deadline.is_now() {
            return Err(HELD);
        }
        let describe = || {
            let holder = member.members.describe(self.raw.holder());
            format!("locking at offset {} of the store waited for {holder}, which has the lock", parking.offset())
        };
        let (announce, attempt) = (|| self.raw.mark_awaited(), || Ok(attempt().then_some(())));
        member.wait_fenced(Fenced::BySleeper, || parking.bed(), announce, deadline, describe, attempt)
    }

    /// It needs its store only if somebody sleeps.
    #[inline(always)]
    pub(super) fn give_up(&self) {
        self.owner.store(0, Relaxed);
        if self.raw.is_marked() {
            return self.give_up_to_sleepers();
        }
        if self.raw.release(unlocking()) {
            self.wake();
        }
    }

    #[cold]
    #[inline(never)]
    fn give_up_to_sleepers(&self) {
        _ = store_of(self).map(|store| self.raw.clear_mark(Parking::for_holder_of(store, self).event()));
        if self.raw.release(unlocking()) {
            self.wake();
        }
    }

    #[cold]
    #[inline(never)]
    fn wake(&self) {
        _ = store_of(self).map(|store| Parking::for_holder_of(store, self).wake());
    }

    /// Whether this thread has the lock. If it took it through an opening that has ended, it is a dead holder.
    #[inline(always)]
    fn is_held(&self, store: &Inner) -> bool {
        self.is_owner() && !store.member.members.is_over(self.raw.holder())
    }

    #[inline(always)]
    fn is_owner(&self) -> bool {
        self.owner.load(Relaxed) == this_thread()
    }

    /// Fails unless this thread has the lock.
    #[inline(always)]
    pub(super) fn check_held(&self) -> Result<()> {
        if self.is_owner() { Ok(()) } else { Err(self.refusal()) }
    }

    #[cold]
    fn refusal(&self) -> Error {
        not_held(known_store_of(self).is_none_or(|store| store.member.token != self.raw.holder()))
    }
}

/// Stands for this thread among all threads of all processes. Two are equal by a chance of 2^-63.
#[inline(always)]
fn this_thread() -> u64 {
    fork::mark() ^ thread::id() as u64
}

impl Exclusive for Mutex {
    #[inline(always)]
    fn acquire(&self, mut deadline: Deadline) -> Result<bool> {
        self.take(store_of(self)?, &mut deadline).map(|()| self.needs_repair())
    }

    #[inline(always)]
    fn release(&self) -> Result<()> {
        self.check_held().map(|()| self.give_up())
    }

    fn set_needs_repair(&self, needs_repair: bool) -> Result<()> {
        self.check_held().map(|()| self.raw.set_broken(needs_repair))
    }

    #[inline(always)]
    fn needs_repair(&self) -> bool {
        self.raw.is_broken()
    }
}

impl RecursiveMutex {
    /// Waits for the lock, unless this thread has it.
    #[inline]
    pub fn lock(&self) -> GuardResult<Guard<'_, Self>> {
        self.lock_by(Deadline::NEVER)
    }

    /// As [`lock`](Self::lock), with a deadline. [`Deadline::NOW`] only tries.
    #[inline]
    pub fn lock_by(&self, deadline: impl Into<Deadline>) -> GuardResult<Guard<'_, Self>> {
        Guard::acquire(self, deadline.into())
    }
}

impl Exclusive for RecursiveMutex {
    #[inline]
    fn acquire(&self, mut deadline: Deadline) -> Result<bool> {
        let store = store_of(self)?;
        if self.mutex.is_held(store) {
            self.depth.store(self.depth.load(Relaxed).wrapping_add(1), Relaxed);
        } else {
            self.mutex.take(store, &mut deadline)?;
            // A dead holder may have left any depth.
            self.depth.store(0, Relaxed);
        }
        Ok(self.needs_repair())
    }

    #[inline]
    fn release(&self) -> Result<()> {
        self.mutex.check_held()?;
        match self.depth.load(Relaxed) {
            0 => self.mutex.give_up(),
            depth => self.depth.store(depth - 1, Relaxed),
        }
        Ok(())
    }

    fn set_needs_repair(&self, needs_repair: bool) -> Result<()> {
        self.mutex.set_needs_repair(needs_repair)
    }

    #[inline]
    fn needs_repair(&self) -> bool {
        self.mutex.needs_repair()
    }
}
