//! Mutexes, alone and in arrays.

use std::ffi::{c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use pshm::Error;
use pshm::store::{LockError, LockResult, Mutex, MutexGuard, Mutexes, OfType, Opaque};

use super::naming::{Opening, initialize, pshm_initializer, pshm_type};
use super::pshm_store;
use crate::native::boundary::{boundary, create, deadline, given, release, report};
use crate::native::error::{Failure, Result};

/// A lock that outlives its holder, and the value behind it. The thread that locks it unlocks it, by the same handle.
pub struct pshm_mutex {
    mutex: Mutex<Opaque>,
    /// The thread whose guard is forgotten, or 0. It changes only under the lock.
    holder: AtomicUsize,
}

/// A fixed number of mutexes under one name.
pub struct pshm_mutexes(Mutexes<Opaque>);

#[inline(always)]
fn this_thread() -> usize {
    // SAFETY: it has no precondition.
    unsafe { libc::pthread_self() as usize }
}

impl pshm_mutex {
    fn new(mutex: Mutex<Opaque>) -> Self {
        Self { mutex, holder: 0.into() }
    }

    pub(super) fn data(&self) -> *mut c_void {
        self.mutex.as_ptr().cast()
    }

    /// Keeps the lock for this thread. Whoever does not ask about a death gets it as a failure.
    #[inline(always)]
    pub(super) fn keep(
        &self,
        locked: LockResult<'_, Opaque>,
        owner_died: Option<&mut MaybeUninit<bool>>,
    ) -> Result<()> {
        let (guard, has_died) = match locked {
            Ok(guard) => (guard, false),
            Err(LockError::OwnerDied(guard)) if owner_died.is_some() => (guard, true),
            Err(error) => return Err(Error::from(error).into()),
        };
        std::mem::forget(guard);
        self.holder.store(this_thread(), Relaxed);
        report(owner_died, has_died);
        Ok(())
    }

    /// The guard that `keep` forgot.
    #[inline(always)]
    pub(super) fn take(&self) -> Result<MutexGuard<'_, Opaque>> {
        if self.holder.load(Relaxed) != this_thread() {
            return Err(Error::Misuse("this thread has not locked the mutex by this handle; lock it first").into());
        }
        // SAFETY: only this thread writes its own name there, and it forgot a guard then.
        let guard = unsafe { self.mutex.assume_locked() }?;
        self.holder.store(0, Relaxed);
        Ok(guard)
    }
}

impl Drop for pshm_mutex {
    fn drop(&mut self) {
        if *self.holder.get_mut() != 0 {
            // SAFETY: a holder is named only while a guard is forgotten.
            drop(unsafe { self.mutex.assume_locked() });
        }
    }
}

/// Opens a named mutex. With NULL for its type, it has no value.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_mutex_open(
    store: Option<&pshm_store>,
    how: c_int,
    name: *const c_char,
    value_type: Option<&pshm_type>,
    initializer: pshm_initializer,
    context: *mut c_void,
    timeout: i64,
    mutex: Option<&mut MaybeUninit<*mut pshm_mutex>>,
) -> c_int {
    // SAFETY: the caller's promises about its strings and its initializer.
    let open = || unsafe {
        let opening = Opening::new(store, how, name, timeout)?;
        opening.choose(opening.of_type(value_type)?, OfType::find_by, OfType::wait_for_by, |typed| {
            typed.mutex_by(opening.name, opening.deadline, |value| initialize(initializer, context, 0, value))
        })
    };
    boundary(|| create(mutex, "mutex", || open().map(pshm_mutex::new)))
}

/// Frees the handle, and unlocks the mutex if it was locked by it.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_mutex_free(mutex: Option<Box<pshm_mutex>>) {
    release(mutex);
}

/// The value's address, valid until the handle is freed. Use it only with the lock.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_mutex_data(mutex: Option<&pshm_mutex>, data: Option<&mut MaybeUninit<*mut c_void>>) -> c_int {
    boundary(|| {
        let handle = given(mutex, "mutex")?;
        // Like any call, it fails in a forked child.
        handle.mutex.owner_died()?;
        given(data, "data")?.write(handle.data());
        Ok(())
    })
}

/// Waits for the lock, which is held only if the call succeeds. `owner_died` says whether the value awaits
/// repair after a holder's death. If it is NULL, that is the failure PSHM_ERR_OWNER_DIED instead.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_mutex_lock(
    mutex: Option<&pshm_mutex>,
    timeout: i64,
    owner_died: Option<&mut MaybeUninit<bool>>,
) -> c_int {
    boundary(|| {
        let handle = given(mutex, "mutex")?;
        if handle.holder.load(Relaxed) == this_thread() {
            // A forked child has its parent's thread id, and must hear of the fork.
            handle.mutex.owner_died()?;
            return Err(Error::Misuse("this thread has locked the mutex already; unlock it first").into());
        }
        handle.keep(handle.mutex.lock_by(deadline(timeout)?), owner_died)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn pshm_mutex_unlock(mutex: Option<&pshm_mutex>) -> c_int {
    boundary(|| given(mutex, "mutex")?.take().map(drop))
}

/// Whether a locker has found a holder dead, and nobody has marked the value as repaired since.
/// Without the lock, the answer may be out of date.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_mutex_owner_died(
    mutex: Option<&pshm_mutex>,
    owner_died: Option<&mut MaybeUninit<bool>>,
) -> c_int {
    boundary(|| {
        given(owner_died, "owner_died")?.write(given(mutex, "mutex")?.mutex.owner_died()?);
        Ok(())
    })
}

/// Says that the value is whole again. It needs the lock, and keeps it.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_mutex_mark_repaired(mutex: Option<&pshm_mutex>) -> c_int {
    boundary(|| {
        let handle = given(mutex, "mutex")?;
        let mut guard = handle.take()?;
        guard.mark_repaired();
        handle.keep(Ok(guard), None)
    })
}

/// Opens a named array of `len` mutexes. With NULL for their type, they have no values.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_mutexes_open(
    store: Option<&pshm_store>,
    how: c_int,
    name: *const c_char,
    value_type: Option<&pshm_type>,
    len: usize,
    initializer: pshm_initializer,
    context: *mut c_void,
    timeout: i64,
    mutexes: Option<&mut MaybeUninit<*mut pshm_mutexes>>,
) -> c_int {
    // SAFETY: the caller's promises about its strings and its initializer.
    let open = || unsafe {
        let opening = Opening::new(store, how, name, timeout)?;
        opening.choose(opening.of_type(value_type)?, OfType::find_by, OfType::wait_for_by, |typed| {
            let fill = |index, value: &mut [u8]| initialize(initializer, context, index, value);
            typed.mutexes_by(opening.name, len, opening.deadline, fill)
        })
    };
    boundary(|| create(mutexes, "mutexes", || open().map(pshm_mutexes)))
}

#[unsafe(no_mangle)]
pub extern "C" fn pshm_mutexes_free(mutexes: Option<Box<pshm_mutexes>>) {
    release(mutexes);
}

/// How many there are; or 0 for NULL.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_mutexes_len(mutexes: Option<&pshm_mutexes>) -> usize {
    mutexes.map_or(0, |mutexes| mutexes.0.len())
}

/// A new handle on one of them.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_mutexes_get(
    mutexes: Option<&pshm_mutexes>,
    index: usize,
    mutex: Option<&mut MaybeUninit<*mut pshm_mutex>>,
) -> c_int {
    boundary(|| {
        create(mutex, "mutex", || {
            let found = given(mutexes, "mutexes")?.0.get(index).map(pshm_mutex::new);
            found.ok_or(Failure::Argument { name: "index", expected: "one below the number of mutexes" })
        })
    })
}
