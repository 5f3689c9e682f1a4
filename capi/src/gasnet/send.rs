//! Requests and replies.
//!
//! The header passes each function `count` arguments at `args`, which is never NULL. A payload's
//! `source` has `len` bytes, unless that is 0.

use std::cell::Cell;
use std::ffi::c_int;
use std::slice::from_raw_parts;
use std::sync::atomic::Ordering::Relaxed;

use pshm::{Deadline, Error, Outgoing, checker};

use super::failure::{BAD_ARG, NOT_READY, OK, refuse, refuse_unattached};
use super::fatal::give_up;
use super::handlers::Token;
use super::ids::{FIRST_INDEX, LANDED, LONG, MEDIUM, SHORT};
use super::ranges::{locate, outside};
use super::state::{HAS_PRIVATE_SEGMENT, NODE, SEGMENTS, attached};
use super::wait;

/// Clients count on requests to poll, but a poll costs as much as a small send.
const REQUESTS_PER_POLL: u8 = 64;

thread_local! {
    static REQUESTS: Cell<u8> = const { Cell::new(0) };
}

/// What a message carries besides its arguments.
pub trait Body: Copy {
    /// `start` begins a message for an id. It is not called for one that is refused at once.
    ///
    /// # Safety
    /// As the module says.
    unsafe fn send<'a>(self, to: u32, index: u8, start: impl FnOnce(u16) -> Outgoing<'a>, deadline: Deadline) -> c_int;
}

#[derive(Clone, Copy)]
struct Short;

#[derive(Clone, Copy)]
pub struct Medium {
    pub source: *const u8,
    pub len: usize,
}

#[derive(Clone, Copy)]
pub struct Long {
    pub payload: Medium,
    pub destination: usize,
}

impl Body for Short {
    #[inline(always)]
    unsafe fn send<'a>(self, _: u32, index: u8, start: impl FnOnce(u16) -> Outgoing<'a>, deadline: Deadline) -> c_int {
        outcome(start(SHORT | u16::from(index)).send_by(deadline))
    }
}

impl Medium {
    /// # Safety
    /// As the module says.
    #[inline(always)]
    pub unsafe fn bytes<'a>(self) -> Option<&'a [u8]> {
        match (self.source.is_null(), self.len) {
            // SAFETY: by the caller's promise.
            (false, len) if len <= isize::MAX as usize => Some(unsafe { from_raw_parts(self.source, len) }),
            (_, 0) => Some(&[]),
            _ => None,
        }
    }
}

const BAD_PAYLOAD: &str = "a payload is NULL, or has a negative length";

impl Body for Medium {
    #[inline(always)]
    unsafe fn send<'a>(self, _: u32, index: u8, start: impl FnOnce(u16) -> Outgoing<'a>, deadline: Deadline) -> c_int {
        // SAFETY: by the caller's promise.
        let Some(bytes) = (unsafe { self.bytes() }) else { return refuse(BAD_ARG, BAD_PAYLOAD) };
        outcome(start(MEDIUM | u16::from(index)).payload(bytes).send_by(deadline))
    }
}

impl Body for Long {
    #[inline(always)]
    unsafe fn send<'a>(self, to: u32, index: u8, start: impl FnOnce(u16) -> Outgoing<'a>, deadline: Deadline) -> c_int {
        let Self { payload: payload @ Medium { source, len }, destination } = self;
        // SAFETY: by the caller's promise.
        let Some(bytes) = (unsafe { payload.bytes() }) else { return refuse(BAD_ARG, BAD_PAYLOAD) };
        let range = SEGMENTS.get(to as usize).and_then(|segment| segment.find(destination, len));
        if let Some(range) = range.filter(|_| len != 0 && !HAS_PRIVATE_SEGMENT.load(Relaxed)) {
            return outcome(start(LONG | u16::from(index)).long(range.start, bytes).send_by(deadline));
        }
        let place = locate(to, destination, len).filter(|_| len != 0);
        if len != 0 && place.is_none() {
            return refuse(BAD_ARG, outside(to, destination, len));
        }
        if index < FIRST_INDEX {
            return refuse(BAD_ARG, format_args!("handler index {index} is reserved; use 128 to 255"));
        }
        outcome(start(LANDED | u16::from(index)).send_with_by(size_of::<[usize; 2]>(), deadline, |payload| {
            // SAFETY: by the caller's promise, and the place lies in a segment.
            place.inspect(|place| unsafe { place.copy_from(source, len) });
            payload.copy_from_slice(bytemuck::bytes_of(&[destination, len]));
        }))
    }
}

#[inline(always)]
fn outcome(sent: pshm::Result<()>) -> c_int {
    sent.map_or_else(failed, |()| OK)
}

#[cold]
fn failed(error: Error) -> c_int {
    match error {
        Error::WouldBlock => NOT_READY,
        Error::NoSuchRank { .. } | Error::TooLarge { .. } => refuse(BAD_ARG, error),
        error => give_up(error),
    }
}

/// Counts a request. Only one that can poll may count, or it could use up every turn.
#[inline(always)]
fn takes_turn_to_poll() -> bool {
    REQUESTS.set(REQUESTS.get().wrapping_add(1));
    REQUESTS.get().is_multiple_of(REQUESTS_PER_POLL)
}

/// One that may not wait does not poll either, and may give `NOT_READY`.
///
/// # Safety
/// As the module says.
#[inline(always)]
pub unsafe fn request(to: u32, index: u8, body: impl Body, args: &[u32], may_wait: bool) -> c_int {
    let Some(endpoint) = attached() else { return refuse_unattached() };
    let start = move |id| endpoint.request(to as usize, id).args(args);
    let deadline = if may_wait { Deadline::NEVER } else { Deadline::NOW };
    let is_own = to == NODE.load(Relaxed);
    let polls = may_wait && (is_own || takes_turn_to_poll());
    if polls || checker::may_be_present() {
        return apart(move || {
            // SAFETY: by the caller's promise.
            let outcome = unsafe { body.send(to, index, start, deadline) };
            if polls && is_own {
                wait::poll_for_own_request(endpoint);
            } else if polls {
                wait::poll(endpoint);
            }
            outcome
        });
    }
    // SAFETY: by the caller's promise.
    unsafe { body.send(to, index, start, deadline) }
}

pub const BAD_REPLY: &str = "only a request's handler may reply, with its token, and only once";

/// # Safety
/// As the module says.
#[inline(always)]
pub unsafe fn reply(token: Option<&mut Token<'_>>, index: u8, body: impl Body, args: &[u32]) -> c_int {
    let Some(request) = token.and_then(|token| token.request.take()) else { return refuse(BAD_ARG, BAD_REPLY) };
    // SAFETY: by the caller's promise.
    unsafe { body.send(request.source() as u32, index, move |id| request.reply(id).args(args), Deadline::NEVER) }
}

/// For the rare sends that have more to do around them. Out of line, they cost the others no registers.
#[cold]
#[inline(never)]
fn apart(call: impl FnOnce() -> c_int) -> c_int {
    let _library = checker::enter_library();
    call()
}

macro_rules! export {
    ($request:ident, $try_request:ident, $reply:ident, ($($name:ident: $type:ty),*) => $body:expr) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $request(to: u32, index: u8, $($name: $type,)* args: *const u32, count: usize) -> c_int {
            // SAFETY: the header keeps the module's promises.
            unsafe { request(to, index, $body, from_raw_parts(args, count), true) }
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $try_request(
            to: u32, index: u8, $($name: $type,)* args: *const u32, count: usize,
        ) -> c_int {
            // SAFETY: the header keeps the module's promises.
            unsafe { request(to, index, $body, from_raw_parts(args, count), false) }
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $reply(
            token: Option<&mut Token<'_>>, index: u8, $($name: $type,)* args: *const u32, count: usize,
        ) -> c_int {
            if checker::may_be_present() {
                // SAFETY: as below.
                return apart(move || unsafe { reply(token, index, $body, from_raw_parts(args, count)) });
            }
            // SAFETY: the header keeps the module's promises.
            unsafe { reply(token, index, $body, from_raw_parts(args, count)) }
        }
    };
}

export!(pshm_gasnet_request_short, pshm_gasnet_try_short, pshm_gasnet_reply_short, () => Short);
export!(pshm_gasnet_request_medium, pshm_gasnet_try_medium, pshm_gasnet_reply_medium,
    (source: *const u8, len: usize) => Medium { source, len });
export!(pshm_gasnet_request_long, pshm_gasnet_try_long, pshm_gasnet_reply_long,
    (source: *const u8, len: usize, destination: usize) => Long { payload: Medium { source, len }, destination });
