//! The embedded reader-writer lock.
//!
//! A writer takes the mutex, which turns new readers away, and then waits for the shares to go. Readers beyond the
//! lock's slots have the kernel keep their shares, as a lock on the byte at its offset in the store's file.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::marker::PhantomData;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, fence};

use super::{Exclusive, Guard, GuardError, GuardResult, Inner, Mutex, Parking, not_held, store_of};
use crate::os::atomic::fence_after_update;
use crate::os::fork::Origin;
use crate::os::named::{Access, NamedFile};
use crate::os::{self, cpu};
use crate::sync::backoff::Backoff;
use crate::sync::event::Fenced;
use crate::sync::shares::Shares;
use crate::{Deadline, Error, Result};

/// A lock of 128 bytes, for one writer or any number of readers.
///
/// A writer that waits keeps new readers out. So a thread that reads must not ask for the lock again, in either way.
/// A dead reader's share is released, and nobody is told. After a writer's death all are told, until a writer marks
/// the lock as repaired.
#[repr(C)]
pub struct RwLock {
    writer: Mutex,
    /// Nonzero from when the readers have gone until the writer unlocks. A writer that dies before has changed nothing.
    is_writing: AtomicU32,
    needs_repair: AtomicU32,
    /// Nonzero while the kernel may be keeping shares. Each such share changes it.
    spills: AtomicU32,
    _padding: AtomicU32,
    shares: Shares<11>,
}

/// A reader's share of a [`RwLock`]. Dropping it unlocks.
#[must_use = "dropping it unlocks at once"]
#[derive(Debug)]
pub struct ReadGuard<'a> {
    lock: &'a RwLock,
    /// In a forked child, the share is the parent's.
    origin: Origin,
    _stays_with_its_thread: PhantomData<*const ()>,
}

impl RwLock {
    /// Waits until no writer has the lock or waits for it, and takes a share.
    #[inline]
    pub fn read(&self) -> GuardResult<ReadGuard<'_>> {
        self.read_by(Deadline::NEVER)
    }

    /// As [`read`](Self::read), with a deadline. [`Deadline::NOW`] only tries.
    #[inline]
    pub fn read_by(&self, deadline: impl Into<Deadline>) -> GuardResult<ReadGuard<'_>> {
        let guard = || ReadGuard { lock: self, origin: Origin::here(), _stays_with_its_thread: PhantomData };
        GuardError::tell(self.acquire_shared(deadline.into()), guard)
    }

    /// Waits until nobody else has the lock, and takes it.
    #[inline]
    pub fn write(&self) -> GuardResult<Guard<'_, Self>> {
        self.write_by(Deadline::NEVER)
    }

    /// As [`write`](Self::write), with a deadline. [`Deadline::NOW`] only tries.
    #[inline]
    pub fn write_by(&self, deadline: impl Into<Deadline>) -> GuardResult<Guard<'_, Self>> {
        Guard::acquire(self, deadline.into())
    }

    /// Takes a share without a guard, and says whether the lock awaits repair.
    #[doc(hidden)]
    #[inline(always)]
    pub fn acquire_shared(&self, mut deadline: Deadline) -> Result<bool> {
        let store = store_of(self)?;
        loop {
            if self.writer.raw.holder() != 0 {
                self.await_writer(store, &mut deadline)?;
            }
            let slot = self
                .shares
                .try_add(store.member.token)
                .map_or_else(|| self.add_share_to_many(store), |slot| Ok(Some(slot)))?;
            if self.writer.raw.holder() == 0 {
                return Ok(self.needs_repair());
            }
            self.give_way(store, slot)?;
        }
    }

    /// It fails unless this process has a share.
    #[doc(hidden)]
    #[inline(always)]
    pub fn release_shared(&self) -> Result<()> {
        self.remove_share(store_of(self)?)
    }

    #[cold]
    fn await_writer(&self, store: &Inner, deadline: &mut Deadline) -> Result<()> {
        let member = &store.member;
        self.writer.wait(store, deadline, || match self.writer.raw.holder() {
            0 => true,
            holder => {
                let is_over = |holder| member.members.is_over(holder);
                let inherits = is_over(holder) && self.writer.raw.try_lock_or_inherit(member.token, is_over);
                if inherits {
                    self.note_unfinished_write();
                    self.writer.give_up();
                }
                inherits
            }
        })
    }

    /// Returns the slot, or `None` if the kernel keeps the share. Short reads free a slot sooner than it would answer.
    #[cold]
    fn add_share_to_many(&self, store: &Inner) -> Result<Option<usize>> {
        const GAP_NANOS: u32 = 100;
        let (member, mut backoff) = (&store.member, Backoff::default());
        self.shares.living(|reader| member.members.is_over(reader));
        loop {
            if let Some(slot) = self.shares.try_add(member.token) {
                return Ok(Some(slot));
            }
            if !backoff.may_spin() {
                store.shares_in_kernel.add(&member.members.file, self.readers(store).offset())?;
                _ = self.spills.fetch_update(AcqRel, Relaxed, |spills| Some(spills.wrapping_add(1).max(1)));
                fence(SeqCst);
                return Ok(None);
            }
            cpu::pause(GAP_NANOS);
            backoff.count_spin(GAP_NANOS);
        }
    }

    /// Takes back the share that has just been added; or another, if a thread that was leaving has taken that one.
    #[cold]
    fn give_way(&self, store: &Inner, slot: Option<usize>) -> Result<()> {
        let is_removed = match slot {
            Some(slot) => self.shares.try_remove_at(slot, store.member.token),
            None => self.remove_share_in_kernel(store)?,
        };
        if !is_removed {
            return self.remove_share(store);
        }
        self.readers(store).wake();
        Ok(())
    }

    #[cold]
    fn remove_share_in_kernel(&self, store: &Inner) -> Result<bool> {
        store.shares_in_kernel.remove(&store.member.members.file, self.readers(store).offset())
    }

    #[inline(always)]
    fn remove_share(&self, store: &Inner) -> Result<()> {
        if !(self.shares.try_remove(store.member.token) || self.remove_share_in_kernel(store)?) {
            return Err(not_held(true));
        }
        if self.writer.raw.holder() != 0 {
            self.readers(store).wake();
        }
        Ok(())
    }

    /// Where a writer waits for the readers.
    #[inline(always)]
    fn readers<'a>(&self, store: &'a Inner) -> Parking<'a> {
        Parking::for_holder_of(store, &self.shares)
    }

    #[inline(always)]
    fn is_read(&self, store: &Inner) -> bool {
        self.shares.living(|reader| store.member.members.is_over(reader)).is_some()
            || self.spills.load(Acquire) != 0 && self.is_read_in_kernel(store)
    }

    #[cold]
    fn is_read_in_kernel(&self, store: &Inner) -> bool {
        let spills = self.spills.load(Acquire);
        let is_read = store.shares_in_kernel.any(&store.member.members.file, self.readers(store).offset());
        if !is_read {
            // A reader that has come meanwhile may stay for the next writer, and so must leave its trace.
            _ = self.spills.compare_exchange(spills, 0, Relaxed, Relaxed);
        }
        is_read
    }

    #[cold]
    fn await_readers(&self, store: &Inner, deadline: &mut Deadline) -> Result<()> {
        let (member, parking) = (&store.member, self.readers(store));
        let describe = || {
            let reader = member.members.describe(self.shares.living(|_| false).unwrap_or(0));
            let offset = store.whole.offset_of(self);
            format!("locking at offset {offset} of the store waited for {reader}, which reads")
        };
        let attempt = || Ok((!self.is_read(store)).then_some(()));
        let waited = member.wait_fenced(Fenced::ByBoth, || parking.bed(), || {}, deadline, describe, attempt);
        waited.inspect_err(|_| self.writer.give_up())
    }

    /// Whoever takes the mutex calls it first, since it may give the mutex up again without writing.
    #[inline(always)]
    fn note_unfinished_write(&self) {
        if self.is_writing.load(Relaxed) != 0 {
            self.needs_repair.store(1, Relaxed);
            self.is_writing.store(0, Release);
        }
    }

    #[inline(always)]
    fn start_writing(&self) {
        self.is_writing.store(1, Relaxed);
        // A writer that is killed must not have written before it said so.
        fence(AcqRel);
    }

    #[inline(always)]
    fn stop_writing(&self) {
        fence(AcqRel);
        self.is_writing.store(0, Relaxed);
        self.writer.give_up();
    }

    /// For `pshm inspect`: the writer's token or 0, and whether the lock awaits repair.
    #[cfg(feature = "cli")]
    pub(crate) fn writer(&self) -> (u64, bool) {
        (self.writer.raw.holder(), self.needs_repair())
    }
}

impl Exclusive for RwLock {
    #[inline(always)]
    fn acquire(&self, mut deadline: Deadline) -> Result<bool> {
        let store = store_of(self)?;
        self.writer.take(store, &mut deadline)?;
        fence_after_update();
        self.note_unfinished_write();
        if self.is_read(store) {
            self.await_readers(store, &mut deadline)?;
        }
        self.start_writing();
        Ok(self.needs_repair())
    }

    #[inline(always)]
    fn release(&self) -> Result<()> {
        self.writer.check_held().map(|()| self.stop_writing())
    }

    fn set_needs_repair(&self, needs_repair: bool) -> Result<()> {
        self.writer.check_held().map(|()| self.needs_repair.store(needs_repair.into(), Relaxed))
    }

    #[inline(always)]
    fn needs_repair(&self) -> bool {
        self.needs_repair.load(Relaxed) != 0
    }
}

impl Drop for ReadGuard<'_> {
    /// It fails only if the lock's bytes have been overwritten.
    #[inline]
    fn drop(&mut self) {
        if self.origin.is_here() {
            _ = self.lock.release_shared();
        }
    }
}

/// How many of this member's shares the kernel keeps, by the byte that it has locked for them.
#[derive(Default)]
pub(crate) struct SharesInKernel(os::mutex::Mutex<HashMap<usize, usize>>);

impl SharesInKernel {
    fn add(&self, file: &NamedFile, byte: usize) -> Result<()> {
        let mut counts = self.0.lock();
        if !counts.contains_key(&byte) && !file.try_lock(byte, Access::Shared)? {
            return Err(Error::Misuse("another program has locked the store's file; leave its locks to pshm"));
        }
        *counts.entry(byte).or_default() += 1;
        Ok(())
    }

    /// False if it has none.
    fn remove(&self, file: &NamedFile, byte: usize) -> Result<bool> {
        match self.0.lock().entry(byte) {
            Entry::Vacant(_) => return Ok(false),
            Entry::Occupied(mut count) if *count.get() > 1 => *count.get_mut() -= 1,
            Entry::Occupied(last) => _ = file.try_lock(byte, Access::None).map(|_| last.remove())?,
        }
        fence(SeqCst);
        Ok(true)
    }

    /// Whether this member or another has a share. The kernel reports only the others'.
    fn any(&self, file: &NamedFile, byte: usize) -> bool {
        self.0.lock().contains_key(&byte) || file.is_locked(byte)
    }

    /// The writers that a leaving member wakes must find its shares gone.
    pub(crate) fn release_all(&self, file: &NamedFile) {
        self.0.lock().keys().for_each(|&byte| _ = file.try_lock(byte, Access::None));
    }
}
