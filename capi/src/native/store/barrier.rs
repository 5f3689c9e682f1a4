//! A store's barriers.

use std::ffi::{c_char, c_int};
use std::mem::MaybeUninit;

use pshm::store::Barrier;

use super::naming::Opening;
use super::pshm_store;
use crate::native::boundary::{boundary, create, deadline, given, release, report};

/// Lets a fixed number of threads or processes wait for each other. A process takes part from its first wait
/// until it frees its handles. If it ends before that, waits fail with PSHM_ERR_PARTY_DIED until a reset.
pub struct pshm_store_barrier(Barrier);

/// Opens a named barrier, for 1 to 2^24 - 1 parties.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_store_barrier_open(
    store: Option<&pshm_store>,
    how: c_int,
    name: *const c_char,
    parties: usize,
    timeout: i64,
    barrier: Option<&mut MaybeUninit<*mut pshm_store_barrier>>,
) -> c_int {
    boundary(|| {
        create(barrier, "barrier", || {
            // SAFETY: the caller's promise.
            let opening = unsafe { Opening::new(store, how, name, timeout) }?;
            opening.untyped(|store| store.barrier_by(opening.name, parties, opening.deadline)).map(pshm_store_barrier)
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn pshm_store_barrier_free(barrier: Option<Box<pshm_store_barrier>>) {
    release(barrier);
}

/// Its number of parties; or 0 for NULL.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_store_barrier_parties(barrier: Option<&pshm_store_barrier>) -> usize {
    barrier.map_or(0, |barrier| barrier.0.parties())
}

/// Waits until all parties have arrived. One that times out has not arrived. `is_last` may be NULL.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_store_barrier_wait(
    barrier: Option<&pshm_store_barrier>,
    timeout: i64,
    is_last: Option<&mut MaybeUninit<bool>>,
) -> c_int {
    boundary(|| {
        report(is_last, given(barrier, "barrier")?.0.wait_by(deadline(timeout)?)?);
        Ok(())
    })
}

/// Forgets dead parties and all arrivals. If no party is dead it does nothing, so every survivor may call it.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_store_barrier_reset(barrier: Option<&pshm_store_barrier>) -> c_int {
    boundary(|| Ok(given(barrier, "barrier")?.0.reset()?))
}
