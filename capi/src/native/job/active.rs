//! Sending requests and replies.

use std::ffi::{c_int, c_void};

use pshm::Outgoing;

use super::endpoint::{endpoint_of, pshm_endpoint};
use super::handlers::{answer, handler_id, pshm_active_message};
use super::ranks::one_rank;
use crate::native::boundary::{boundary, deadline, slice};
use crate::native::error::Result;

/// The most arguments of an active message.
pub const PSHM_MAX_ARGS: usize = 16;
/// The longest Medium payload.
pub const PSHM_MAX_PAYLOAD: usize = 65536;

const _: () = assert!(PSHM_MAX_ARGS == pshm::MAX_ARGS && PSHM_MAX_PAYLOAD == pshm::MAX_PAYLOAD);

/// What a message carries, as C gave it.
struct Contents {
    args: *const u32,
    arg_count: usize,
    payload: *const c_void,
    len: usize,
    /// Only a Long message has it.
    offset: Option<usize>,
}

impl Contents {
    /// # Safety
    /// Its pointers are as [`slice`] wants them.
    #[inline(always)]
    unsafe fn fill(self, message: Outgoing<'_>) -> Result<Outgoing<'_>> {
        // SAFETY: the caller's promise.
        let (args, payload) =
            unsafe { (slice(self.args, self.arg_count, "args")?, slice(self.payload.cast(), self.len, "payload")?) };
        Ok(match self.offset {
            Some(offset) => message.args(args).long(offset, payload),
            None => message.args(args).payload(payload),
        })
    }

    /// # Safety
    /// As for [`fill`](Self::fill).
    #[inline(always)]
    unsafe fn request(self, endpoint: Option<&pshm_endpoint>, to: c_int, id: c_int, timeout: i64) -> c_int {
        boundary(|| {
            let request = endpoint_of(endpoint)?.request(one_rank(to, "to")?, handler_id(id)?);
            // SAFETY: the caller's promise.
            Ok(unsafe { self.fill(request) }?.send_by(deadline(timeout)?)?)
        })
    }

    /// # Safety
    /// As for [`fill`](Self::fill).
    #[inline(always)]
    unsafe fn reply(self, request: *const pshm_active_message, id: c_int) -> c_int {
        // SAFETY: the caller's promise.
        boundary(|| answer(request, handler_id(id)?, |reply| Ok(unsafe { self.fill(reply) }?.send()?)))
    }
}

/// Sends a Short or Medium request for rank `to`'s handler `id`, running handlers while it waits for room.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_request(
    endpoint: Option<&pshm_endpoint>,
    to: c_int,
    id: c_int,
    args: *const u32,
    arg_count: usize,
    payload: *const c_void,
    len: usize,
    timeout: i64,
) -> c_int {
    // SAFETY: the header asks for valid pointers.
    unsafe { Contents { args, arg_count, payload, len, offset: None }.request(endpoint, to, id, timeout) }
}

/// As `pshm_request`, with a payload of any length that lands at `offset` in the target's window.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_request_long(
    endpoint: Option<&pshm_endpoint>,
    to: c_int,
    id: c_int,
    args: *const u32,
    arg_count: usize,
    payload: *const c_void,
    len: usize,
    offset: usize,
    timeout: i64,
) -> c_int {
    // SAFETY: the header asks for valid pointers.
    unsafe { Contents { args, arg_count, payload, len, offset: Some(offset) }.request(endpoint, to, id, timeout) }
}

/// Answers a request, once and inside its handler. It never waits. If the source has gone, the reply is dropped.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_reply(
    request: *const pshm_active_message,
    id: c_int,
    args: *const u32,
    arg_count: usize,
    payload: *const c_void,
    len: usize,
) -> c_int {
    // SAFETY: the header asks for valid pointers.
    unsafe { Contents { args, arg_count, payload, len, offset: None }.reply(request, id) }
}

/// As `pshm_reply`, with a payload of any length that lands at `offset` in the source's window.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_reply_long(
    request: *const pshm_active_message,
    id: c_int,
    args: *const u32,
    arg_count: usize,
    payload: *const c_void,
    len: usize,
    offset: usize,
) -> c_int {
    // SAFETY: the header asks for valid pointers.
    unsafe { Contents { args, arg_count, payload, len, offset: Some(offset) }.reply(request, id) }
}
