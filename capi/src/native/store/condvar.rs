//! Condition variables.

use std::ffi::{c_char, c_int, c_void};
use std::mem::MaybeUninit;

use pshm::store::{Condvar, Opaque};

use super::mutex::pshm_mutex;
use super::naming::Opening;
use super::pshm_store;
use crate::native::boundary::{boundary, call_back, create, deadline, given, release};

/// Lets a mutex's holder wait until its value has changed.
pub struct pshm_condvar(Condvar);

/// Tests a mutex's value while the lock is held. It must not lock or unlock that mutex.
pub type pshm_condvar_condition = Option<unsafe extern "C" fn(value: *mut c_void, context: *mut c_void) -> bool>;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_condvar_open(
    store: Option<&pshm_store>,
    how: c_int,
    name: *const c_char,
    timeout: i64,
    condvar: Option<&mut MaybeUninit<*mut pshm_condvar>>,
) -> c_int {
    boundary(|| {
        create(condvar, "condvar", || {
            // SAFETY: the caller's promise.
            let opening = unsafe { Opening::new(store, how, name, timeout) }?;
            opening.untyped(|store| store.condvar_by(opening.name, opening.deadline)).map(pshm_condvar)
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn pshm_condvar_free(condvar: Option<Box<pshm_condvar>>) {
    release(condvar);
}

/// Unlocks the mutex, waits until `is_done` returns true, and locks it again. That is tested at once, after each
/// notification, and after the death of any of the store's users. With NULL, the first of those ends the wait.
///
/// So does a value that awaits repair; `owner_died` is as for pshm_mutex_lock. A wait that times out or fails
/// leaves the mutex unlocked. Bad arguments leave it as it was.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_condvar_wait(
    condvar: Option<&pshm_condvar>,
    mutex: Option<&pshm_mutex>,
    is_done: pshm_condvar_condition,
    context: *mut c_void,
    timeout: i64,
    owner_died: Option<&mut MaybeUninit<bool>>,
) -> c_int {
    boundary(|| {
        let (condvar, mutex, deadline) = (given(condvar, "condvar")?, given(mutex, "mutex")?, deadline(timeout)?);
        let mut has_waited = false;
        let test = |_: &mut Opaque| match is_done {
            // SAFETY: the caller's promise.
            Some(is_done) => call_back(|| unsafe { is_done(mutex.data(), context) }),
            None => std::mem::replace(&mut has_waited, true),
        };
        mutex.keep(condvar.0.wait_until_by(mutex.take()?, deadline, test), owner_died)
    })
}

/// Wakes every waiter.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_condvar_notify(condvar: Option<&pshm_condvar>) -> c_int {
    boundary(|| Ok(given(condvar, "condvar")?.0.notify()?))
}
