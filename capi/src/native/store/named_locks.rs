//! Semaphores and reader-writer locks with names.

use std::ffi::{c_char, c_int, c_void};
use std::mem::MaybeUninit;

use pshm::store::OfType;

use super::embedded::{pshm_rwlock, pshm_semaphore};
use super::memory::{Contents, pshm_memory};
use super::naming::{Opening, initialize, pshm_initializer, pshm_type};
use super::pshm_store;
use crate::native::boundary::{boundary, create, given};

/// Opens a named semaphore. A new one has this count. `semaphore` is valid until `memory` is freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_semaphore_open(
    store: Option<&pshm_store>,
    how: c_int,
    name: *const c_char,
    count: u32,
    timeout: i64,
    semaphore: Option<&mut MaybeUninit<*mut pshm_semaphore>>,
    memory: Option<&mut MaybeUninit<*mut pshm_memory>>,
) -> c_int {
    boundary(|| {
        create(memory, "memory", || {
            // SAFETY: the caller's promise.
            let (opening, out) = (unsafe { Opening::new(store, how, name, timeout) }?, given(semaphore, "semaphore")?);
            let named = opening.untyped(|store| store.semaphore_by(opening.name, count, opening.deadline))?;
            out.write(std::ptr::from_ref(&*named).cast_mut().cast());
            Ok(pshm_memory(Contents::Semaphore(named)))
        })
    })
}

/// Opens a named reader-writer lock. `lock` is valid until `memory` is freed, whose data is the value behind it.
/// With NULL for its type, it has no value.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_rwlock_open(
    store: Option<&pshm_store>,
    how: c_int,
    name: *const c_char,
    value_type: Option<&pshm_type>,
    initializer: pshm_initializer,
    context: *mut c_void,
    timeout: i64,
    lock: Option<&mut MaybeUninit<*mut pshm_rwlock>>,
    memory: Option<&mut MaybeUninit<*mut pshm_memory>>,
) -> c_int {
    // SAFETY: the caller's promises about its strings and its initializer.
    let open = || unsafe {
        let opening = Opening::new(store, how, name, timeout)?;
        opening.choose(opening.of_type(value_type)?, OfType::find_by, OfType::wait_for_by, |typed| {
            typed.rwlock_by(opening.name, opening.deadline, |value| initialize(initializer, context, 0, value))
        })
    };
    boundary(|| {
        create(memory, "memory", || {
            let (out, named) = (given(lock, "lock")?, open()?);
            out.write(named.as_ptrs().0.cast_mut().cast());
            Ok(pshm_memory(Contents::RwLock(named)))
        })
    })
}
