//! Locks that lie anywhere in a store's memory.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use pshm::store::embedded::{Condvar, Exclusive, Mutex, RecursiveMutex, RwLock, Semaphore};
use pshm::{Error, checker};

use crate::native::boundary::{PSHM_FOREVER, boundary, call_back, deadline, given, report};
use crate::native::error::{Failure, Result};
use crate::native::numbers::PSHM_OK;

/// A mutex that lies anywhere in a store's memory, as do the four types below. Zeros are an unlocked one, and none needs
/// destroying. They work in a forked child too. The thread that locks one unlocks it.
#[repr(C)]
pub struct pshm_embedded_mutex {
    pub words: [u64; 3],
}

/// A mutex that its holder may lock again, and unlocks as often.
#[repr(C)]
pub struct pshm_embedded_recursive_mutex {
    pub words: [u64; 4],
}

/// A lock for one writer or any number of readers. A writer that waits keeps new readers out.
#[repr(C)]
pub struct pshm_rwlock {
    pub words: [u64; 16],
}

/// A condition variable.
#[repr(C)]
pub struct pshm_embedded_condvar {
    pub word: u64,
}

/// A count of up to 2^31 - 1, which no death changes. Zeros are a count of 0.
#[repr(C)]
pub struct pshm_semaphore {
    pub word: u64,
}

/// Gives up the lock that goes with a condition. Returning false ends the wait with PSHM_ERR_ARGUMENT.
pub type pshm_unlocker = Option<unsafe extern "C" fn(context: *mut c_void) -> bool>;

/// # Safety
/// Unless it is NULL, `lock` is valid during `'a`. `Lock` is the crate's type for those bytes.
#[inline(always)]
unsafe fn view<'a, Lock, Bytes>(lock: *const Bytes) -> Result<&'a Lock> {
    const { assert!(size_of::<Lock>() == size_of::<Bytes>() && align_of::<Lock>() == align_of::<Bytes>()) };
    if !lock.is_aligned() {
        return Err(Failure::Argument { name: "the lock", expected: "an aligned one, and none in a packed struct" });
    }
    // SAFETY: the caller's promise. A lock consists of atomics.
    given(unsafe { lock.cast::<Lock>().as_ref() }, "the lock")
}

/// As `view`, if the call may leave out its `boundary`. An atomic operation waits for all earlier stores, and so for
/// those of a stack frame.
///
/// # Safety
/// As there.
#[inline(always)]
unsafe fn plain_view<'a>(mutex: *const pshm_embedded_mutex) -> Option<&'a Mutex> {
    // SAFETY: the caller's promise.
    (mutex.is_aligned() && !checker::may_be_present()).then(|| unsafe { mutex.cast::<Mutex>().as_ref() })?
}

/// Whoever does not ask about a death gets it as a failure, without the lock.
#[inline(always)]
fn tell(
    has_died: bool,
    owner_died: Option<&mut MaybeUninit<bool>>,
    unlock: impl FnOnce() -> pshm::Result<()>,
) -> Result<()> {
    if has_died && owner_died.is_none() {
        return Ok(unlock().and(Err(Error::OwnerDied))?);
    }
    report(owner_died, has_died);
    Ok(())
}

#[inline(always)]
fn acquire(lock: &impl Exclusive, timeout: i64, owner_died: Option<&mut MaybeUninit<bool>>) -> Result<()> {
    tell(lock.acquire(deadline(timeout)?)?, owner_died, || lock.release())
}

fn ask(lock: &impl Exclusive, owner_died: Option<&mut MaybeUninit<bool>>) -> Result<()> {
    given(owner_died, "owner_died")?.write(lock.needs_repair());
    Ok(())
}

/// As pshm_mutex_lock. The three that follow are as their namesakes too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_embedded_mutex_lock(
    mutex: *mut pshm_embedded_mutex,
    timeout: i64,
    mut owner_died: Option<&mut MaybeUninit<bool>>,
) -> c_int {
    #[inline(never)]
    unsafe extern "C" fn in_any_case(
        mutex: *mut pshm_embedded_mutex,
        timeout: i64,
        owner_died: Option<&mut MaybeUninit<bool>>,
    ) -> c_int {
        // SAFETY: the caller's promise.
        boundary(|| acquire(unsafe { view::<Mutex, _>(mutex) }?, timeout, owner_died))
    }
    // SAFETY: the caller's promise.
    unsafe {
        if let Some(has_died) = owner_died.as_mut().filter(|_| timeout >= PSHM_FOREVER)
            && let Some(outcome) = plain_view(mutex).and_then(Mutex::acquire_at_once)
        {
            has_died.write(outcome);
            return PSHM_OK;
        }
        in_any_case(mutex, timeout, owner_died)
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_embedded_mutex_unlock(mutex: *mut pshm_embedded_mutex) -> c_int {
    #[inline(never)]
    unsafe extern "C" fn in_any_case(mutex: *mut pshm_embedded_mutex) -> c_int {
        // SAFETY: the caller's promise.
        boundary(|| Ok(unsafe { view::<Mutex, _>(mutex) }?.release()?))
    }
    // SAFETY: the caller's promise.
    unsafe { if plain_view(mutex).is_some_and(Mutex::release_at_once) { PSHM_OK } else { in_any_case(mutex) } }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_embedded_mutex_owner_died(
    mutex: *const pshm_embedded_mutex,
    owner_died: Option<&mut MaybeUninit<bool>>,
) -> c_int {
    // SAFETY: the caller's promise.
    boundary(|| ask(unsafe { view::<Mutex, _>(mutex) }?, owner_died))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_embedded_mutex_mark_repaired(mutex: *mut pshm_embedded_mutex) -> c_int {
    // SAFETY: the caller's promise.
    boundary(|| Ok(unsafe { view::<Mutex, _>(mutex) }?.set_needs_repair(false)?))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_embedded_recursive_mutex_lock(
    mutex: *mut pshm_embedded_recursive_mutex,
    timeout: i64,
    owner_died: Option<&mut MaybeUninit<bool>>,
) -> c_int {
    // SAFETY: the caller's promise.
    boundary(|| acquire(unsafe { view::<RecursiveMutex, _>(mutex) }?, timeout, owner_died))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_embedded_recursive_mutex_unlock(mutex: *mut pshm_embedded_recursive_mutex) -> c_int {
    // SAFETY: the caller's promise.
    boundary(|| Ok(unsafe { view::<RecursiveMutex, _>(mutex) }?.release()?))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_embedded_recursive_mutex_owner_died(
    mutex: *const pshm_embedded_recursive_mutex,
    owner_died: Option<&mut MaybeUninit<bool>>,
) -> c_int {
    // SAFETY: the caller's promise.
    boundary(|| ask(unsafe { view::<RecursiveMutex, _>(mutex) }?, owner_died))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_embedded_recursive_mutex_mark_repaired(
    mutex: *mut pshm_embedded_recursive_mutex,
) -> c_int {
    // SAFETY: the caller's promise.
    boundary(|| Ok(unsafe { view::<RecursiveMutex, _>(mutex) }?.set_needs_repair(false)?))
}

/// Takes it as the writer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_rwlock_lock(
    lock: *mut pshm_rwlock,
    timeout: i64,
    owner_died: Option<&mut MaybeUninit<bool>>,
) -> c_int {
    // SAFETY: the caller's promise.
    boundary(|| acquire(unsafe { view::<RwLock, _>(lock) }?, timeout, owner_died))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_rwlock_unlock(lock: *mut pshm_rwlock) -> c_int {
    // SAFETY: the caller's promise.
    boundary(|| Ok(unsafe { view::<RwLock, _>(lock) }?.release()?))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_rwlock_owner_died(
    lock: *const pshm_rwlock,
    owner_died: Option<&mut MaybeUninit<bool>>,
) -> c_int {
    // SAFETY: the caller's promise.
    boundary(|| ask(unsafe { view::<RwLock, _>(lock) }?, owner_died))
}

/// It needs the writer's lock.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_rwlock_mark_repaired(lock: *mut pshm_rwlock) -> c_int {
    // SAFETY: the caller's promise.
    boundary(|| Ok(unsafe { view::<RwLock, _>(lock) }?.set_needs_repair(false)?))
}

/// Takes a reader's share. `owner_died` tells of a writer's death; a dead reader's share is simply released.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_rwlock_lock_shared(
    lock: *mut pshm_rwlock,
    timeout: i64,
    owner_died: Option<&mut MaybeUninit<bool>>,
) -> c_int {
    boundary(|| {
        // SAFETY: the caller's promise.
        let lock = unsafe { view::<RwLock, _>(lock) }?;
        tell(lock.acquire_shared(deadline(timeout)?)?, owner_died, || lock.release_shared())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_rwlock_unlock_shared(lock: *mut pshm_rwlock) -> c_int {
    // SAFETY: the caller's promise.
    boundary(|| Ok(unsafe { view::<RwLock, _>(lock) }?.release_shared()?))
}

/// Adds to the count.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_semaphore_post(semaphore: *mut pshm_semaphore, units: u32) -> c_int {
    // SAFETY: the caller's promise.
    boundary(|| Ok(unsafe { view::<Semaphore, _>(semaphore) }?.post(units)?))
}

/// Waits until the count is above 0, and takes one from it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_semaphore_wait(semaphore: *mut pshm_semaphore, timeout: i64) -> c_int {
    // SAFETY: the caller's promise.
    boundary(|| Ok(unsafe { view::<Semaphore, _>(semaphore) }?.wait_by(deadline(timeout)?)?))
}

/// Wakes every waiter.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_embedded_condvar_notify(condvar: *mut pshm_embedded_condvar) -> c_int {
    // SAFETY: the caller's promise.
    boundary(|| Ok(unsafe { view::<Condvar, _>(condvar) }?.notify()?))
}

/// The count just now; or 0 for NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_semaphore_count(semaphore: *const pshm_semaphore) -> u32 {
    // SAFETY: the caller's promise.
    unsafe { view(semaphore) }.map_or(0, Semaphore::count)
}

/// Unlocks the mutex, waits for a notification or the death of any of the store's users, and locks it again.
/// `owner_died` is as for pshm_mutex_lock. A wait that times out leaves the mutex unlocked.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_embedded_condvar_wait(
    condvar: *mut pshm_embedded_condvar,
    mutex: *mut pshm_embedded_mutex,
    timeout: i64,
    owner_died: Option<&mut MaybeUninit<bool>>,
) -> c_int {
    boundary(|| {
        // SAFETY: the caller's promise.
        let (condvar, mutex) = unsafe { (view::<Condvar, _>(condvar)?, view::<Mutex, _>(mutex)?) };
        let mut deadline = deadline(timeout)?;
        condvar.wait_once(&mut deadline, || mutex.release())?;
        tell(mutex.acquire(deadline)?, owner_died, || mutex.release())
    })
}

/// The same for any lock, which `unlock` gives up and the caller takes again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_embedded_condvar_wait_any(
    condvar: *mut pshm_embedded_condvar,
    unlock: pshm_unlocker,
    context: *mut c_void,
    timeout: i64,
) -> c_int {
    boundary(|| {
        // SAFETY: the caller's promise.
        let (condvar, unlock) = (unsafe { view::<Condvar, _>(condvar) }?, given(unlock, "unlock")?);
        let refusal = Failure::Argument { name: "the lock", expected: "unlock to return true" };
        condvar.wait_once(&mut deadline(timeout)?, || {
            // SAFETY: the caller's promise.
            call_back(|| unsafe { unlock(context) }).then_some(()).ok_or(refusal)
        })
    })
}
