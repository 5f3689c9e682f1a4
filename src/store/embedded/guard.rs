//! What the embedded locks share: their guard, and how they tell of a death.

use std::marker::PhantomData;
use std::{fmt, thread};

use crate::os::fork::Origin;
use crate::os::memory::Overlay;
use crate::{Deadline, Error, Result};

/// The result of locking. `?` turns its error into an [`Error`], and unlocks.
pub type GuardResult<G> = Result<G, GuardError<G>>;

/// Why locking did not simply give a guard.
pub enum GuardError<G> {
    /// The lock is held, but an earlier holder died or panicked and may have left its work half done.
    OwnerDied(G),
    /// The lock is not held.
    Failed(Error),
}

impl<G> GuardError<G> {
    /// The outcome of a call that says whether a holder has died.
    #[inline(always)]
    pub(crate) fn tell(has_died: Result<bool>, guard: impl FnOnce() -> G) -> GuardResult<G> {
        if has_died.map_err(Self::Failed)? { Err(Self::OwnerDied(guard())) } else { Ok(guard()) }
    }

    #[inline(always)]
    pub(crate) fn wrap<Inner>(locked: GuardResult<Inner>, wrap: impl FnOnce(Inner) -> G) -> GuardResult<G> {
        match locked {
            Ok(guard) => Ok(wrap(guard)),
            Err(GuardError::OwnerDied(guard)) => Err(Self::OwnerDied(wrap(guard))),
            Err(GuardError::Failed(error)) => Err(Self::Failed(error)),
        }
    }

    fn cause(&self) -> &Error {
        match self {
            Self::OwnerDied(_) => &Error::OwnerDied,
            Self::Failed(error) => error,
        }
    }
}

crate::store::mutex::convert_lock_error!(<G> GuardError<G>);

/// A lock's calls without a guard, for other languages. It is sealed.
pub trait Exclusive: Overlay {
    /// Takes the lock, and says whether it awaits repair.
    fn acquire(&self, deadline: Deadline) -> Result<bool>;
    /// It fails unless this thread has the lock.
    fn release(&self) -> Result<()>;
    /// The same.
    fn set_needs_repair(&self, needs_repair: bool) -> Result<()>;
    /// Without the lock, the answer may be out of date.
    fn needs_repair(&self) -> bool;
}

/// The lock of a [`Mutex`](super::Mutex), a [`RecursiveMutex`](super::RecursiveMutex) or a [`RwLock`](super::RwLock)'s
/// writer. Dropping it unlocks.
#[must_use = "dropping it unlocks at once"]
pub struct Guard<'a, L: Exclusive> {
    pub(super) lock: &'a L,
    was_panicking: bool,
    /// In a forked child, the lock is the parent's.
    origin: Origin,
    _stays_with_its_thread: PhantomData<*const ()>,
}

impl<'a, L: Exclusive> Guard<'a, L> {
    #[inline(always)]
    pub(super) fn acquire(lock: &'a L, deadline: Deadline) -> GuardResult<Self> {
        GuardError::tell(lock.acquire(deadline), || Self {
            lock,
            was_panicking: thread::panicking(),
            origin: Origin::here(),
            _stays_with_its_thread: PhantomData,
        })
    }

    /// Says that what the lock guards is whole again, so that later lockers are not told of the death.
    pub fn mark_repaired(&mut self) {
        if self.origin.is_here() {
            _ = self.lock.set_needs_repair(false);
        }
    }
}

impl<L: Exclusive> Drop for Guard<'_, L> {
    /// The calls fail only if the lock's bytes have been overwritten.
    #[inline]
    fn drop(&mut self) {
        if self.origin.is_here() {
            if thread::panicking() && !self.was_panicking {
                _ = self.lock.set_needs_repair(true);
            }
            _ = self.lock.release();
        }
    }
}

impl<L: Exclusive> fmt::Debug for Guard<'_, L> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Guard").finish_non_exhaustive()
    }
}
