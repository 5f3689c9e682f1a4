//! A store's message queues.

use std::ffi::{c_char, c_int, c_void};
use std::mem::MaybeUninit;

use pshm::store::MessageQueue;

use super::naming::Opening;
use super::pshm_store;
use crate::native::boundary::{boundary, create, deadline, given, release, report, slice, slice_mut};

/// Messages of varying length, the highest priority first. Each passes wholly or not at all. A forked child may use it.
pub struct pshm_message_queue(MessageQueue);

/// Opens a named queue with room for `capacity` messages of up to `max_len` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_message_queue_open(
    store: Option<&pshm_store>,
    how: c_int,
    name: *const c_char,
    capacity: usize,
    max_len: usize,
    timeout: i64,
    queue: Option<&mut MaybeUninit<*mut pshm_message_queue>>,
) -> c_int {
    boundary(|| {
        create(queue, "queue", || {
            // SAFETY: the caller's promise.
            let opening = unsafe { Opening::new(store, how, name, timeout) }?;
            opening
                .untyped(|store| store.message_queue_by(opening.name, capacity, max_len, opening.deadline))
                .map(pshm_message_queue)
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn pshm_message_queue_free(queue: Option<Box<pshm_message_queue>>) {
    release(queue);
}

/// How many messages it holds just now; or 0 for NULL.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_message_queue_len(queue: Option<&pshm_message_queue>) -> usize {
    queue.map_or(0, |queue| queue.0.len())
}

/// How many messages it has room for; or 0 for NULL.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_message_queue_capacity(queue: Option<&pshm_message_queue>) -> usize {
    queue.map_or(0, |queue| queue.0.capacity())
}

/// The length of the longest message that it takes; or 0 for NULL.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_message_queue_max_len(queue: Option<&pshm_message_queue>) -> usize {
    queue.map_or(0, |queue| queue.0.max_len())
}

/// Adds a message, waiting for room.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_message_queue_send(
    queue: Option<&pshm_message_queue>,
    message: *const c_void,
    len: usize,
    priority: u32,
    timeout: i64,
) -> c_int {
    boundary(|| {
        // SAFETY: the caller's promise.
        let message = unsafe { slice(message.cast(), len, "message") }?;
        Ok(given(queue, "queue")?.0.send_by(message, priority, deadline(timeout)?)?)
    })
}

/// Takes the first message, waiting for one. If it is longer than `capacity`, it stays and the call fails with
/// PSHM_ERR_TOO_LARGE. `len` and `priority` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_message_queue_recv(
    queue: Option<&pshm_message_queue>,
    buffer: *mut c_void,
    capacity: usize,
    timeout: i64,
    len: Option<&mut MaybeUninit<usize>>,
    priority: Option<&mut MaybeUninit<u32>>,
) -> c_int {
    boundary(|| {
        // SAFETY: the caller's promise.
        let buffer = unsafe { slice_mut(buffer.cast(), capacity, "buffer") }?;
        let received = given(queue, "queue")?.0.recv_by(buffer, deadline(timeout)?)?;
        report(len, received.len);
        report(priority, received.priority);
        Ok(())
    })
}
