//! A store's queues.

use std::ffi::{c_char, c_int, c_void};
use std::mem::MaybeUninit;

use pshm::store::{OfType, Opaque, Queue};

use super::naming::{Opening, pshm_type};
use super::pshm_store;
use crate::native::boundary::{boundary, create, deadline, given, release, slice, slice_mut};

/// Values in order, for any number of senders and receivers. Each passes wholly or not at all.
pub struct pshm_queue(Queue<Opaque>);

/// Opens a named queue with room for `capacity` values.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_queue_open(
    store: Option<&pshm_store>,
    how: c_int,
    name: *const c_char,
    value_type: Option<&pshm_type>,
    capacity: usize,
    timeout: i64,
    queue: Option<&mut MaybeUninit<*mut pshm_queue>>,
) -> c_int {
    // SAFETY: the caller's promises about its strings.
    let open = || unsafe {
        let opening = Opening::new(store, how, name, timeout)?;
        let typed = opening.of_type(Some(given(value_type, "value_type")?))?;
        opening.choose(typed, OfType::find_by, OfType::wait_for_by, |typed| {
            Ok(typed.queue_by(opening.name, capacity, opening.deadline)?)
        })
    };
    boundary(|| create(queue, "queue", || open().map(pshm_queue)))
}

#[unsafe(no_mangle)]
pub extern "C" fn pshm_queue_free(queue: Option<Box<pshm_queue>>) {
    release(queue);
}

/// How many values it holds just now; or 0 for NULL.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_queue_len(queue: Option<&pshm_queue>) -> usize {
    queue.map_or(0, |queue| queue.0.len())
}

/// How many values it has room for; or 0 for NULL.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_queue_capacity(queue: Option<&pshm_queue>) -> usize {
    queue.map_or(0, |queue| queue.0.capacity())
}

/// Adds a value, waiting for room. `size` must be its type's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_queue_send(
    queue: Option<&pshm_queue>,
    value: *const c_void,
    size: usize,
    timeout: i64,
) -> c_int {
    boundary(|| {
        // SAFETY: the caller's promise.
        let value = unsafe { slice(value.cast(), size, "value") }?;
        Ok(given(queue, "queue")?.0.send_bytes_by(value, deadline(timeout)?)?)
    })
}

/// Takes the oldest value, waiting for one. `size` must be its type's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_queue_recv(
    queue: Option<&pshm_queue>,
    value: *mut c_void,
    size: usize,
    timeout: i64,
) -> c_int {
    boundary(|| {
        // SAFETY: the caller's promise.
        let value = unsafe { slice_mut(value.cast(), size, "value") }?;
        Ok(given(queue, "queue")?.0.recv_bytes_by(value, deadline(timeout)?)?)
    })
}
