//! Requests and replies.
//!
//! The header passes each function `count` arguments at `args`, which is never NULL. A payload's
//! `source` has `len` bytes, unless that is 0.

use std::cell::Cell;
use std::ffi::c_int;
use std::slice::from_raw_parts;
use std::sync::atomic::Ordering::Relaxed;

use pshm::{Error, Outgoing, checker};

use super::attach::outside;
use super::failure::{BAD_ARG, OK, refuse, refuse_unattached};
use super::fatal::give_up;
use super::handlers::{LONG, MEDIUM, SHORT, Token};
use super::state::{SEGMENTS, attached};
use super::wait;

/// Clients count on requests to poll, but a poll costs as much as a small send.
const REQUESTS_PER_POLL: u8 = 64;

thread_local! {
    static REQUESTS: Cell<u8> = const { Cell::new(0) };
}

/// What a message carries besides its arguments.
trait Body: Copy {
    const CATEGORY: u16;

    /// # Safety
    /// As the module says.
    unsafe fn add_to(self, message: Outgoing<'_>, to: u32) -> Result<Outgoing<'_>, c_int>;
}

#[derive(Clone, Copy)]
struct Short;

#[derive(Clone, Copy)]
struct Medium {
    source: *const u8,
    len: usize,
}

#[derive(Clone, Copy)]
struct Long {
    payload: Medium,
    destination: usize,
}

impl Body for Short {
    const CATEGORY: u16 = SHORT;

    #[inline(always)]
    unsafe fn add_to(self, message: Outgoing<'_>, _: u32) -> Result<Outgoing<'_>, c_int> {
        Ok(message)
    }
}

impl Medium {
    /// # Safety
    /// As the module says.
    #[inline(always)]
    unsafe fn bytes<'a>(self) -> Result<&'a [u8], c_int> {
        match (self.source.is_null(), self.len) {
            // SAFETY: by the caller's promise.
            (false, len) if len <= isize::MAX as usize => Ok(unsafe { from_raw_parts(self.source, len) }),
            (_, 0) => Ok(&[]),
            _ => Err(refuse(BAD_ARG, "a payload is NULL, or has a negative length")),
        }
    }
}

impl Body for Medium {
    const CATEGORY: u16 = MEDIUM;

    #[inline(always)]
    unsafe fn add_to(self, message: Outgoing<'_>, _: u32) -> Result<Outgoing<'_>, c_int> {
        // SAFETY: by the caller's promise.
        Ok(message.payload(unsafe { self.bytes() }?))
    }
}

impl Body for Long {
    const CATEGORY: u16 = LONG;

    #[inline(always)]
    unsafe fn add_to(self, message: Outgoing<'_>, to: u32) -> Result<Outgoing<'_>, c_int> {
        let segment =
            SEGMENTS.get(to as usize).ok_or_else(|| refuse(BAD_ARG, format_args!("there is no node {to}")))?;
        let (offset, len) = (self.destination.wrapping_sub(segment.base.load(Relaxed)), self.payload.len);
        let offset = match segment.size.load(Relaxed).checked_sub(offset) {
            Some(room) if len <= room => offset,
            _ if len == 0 => 0,
            _ => return Err(refuse(BAD_ARG, outside(to, self.destination, len))),
        };
        // SAFETY: by the caller's promise.
        Ok(message.long(offset, unsafe { self.payload.bytes() }?))
    }
}

/// # Safety
/// As the module says.
#[inline(always)]
unsafe fn send(message: Outgoing<'_>, to: u32, body: impl Body, args: *const u32, count: usize) -> c_int {
    // SAFETY: by the caller's promise.
    match unsafe { body.add_to(message.args(from_raw_parts(args, count)), to) } {
        Ok(message) => message.send().map_or_else(failed, |()| OK),
        Err(number) => number,
    }
}

#[cold]
fn failed(error: Error) -> c_int {
    match error {
        Error::NoSuchRank { .. } | Error::TooLarge { .. } => refuse(BAD_ARG, error),
        error => give_up(error),
    }
}

/// # Safety
/// As the module says.
#[inline(always)]
unsafe fn request<B: Body>(to: u32, index: u8, body: B, args: *const u32, count: usize) -> c_int {
    let Some(endpoint) = attached() else { return refuse_unattached() };
    let message = move || endpoint.request(to as usize, B::CATEGORY | u16::from(index));
    let polls = REQUESTS.replace(REQUESTS.get().wrapping_add(1)).wrapping_add(1).is_multiple_of(REQUESTS_PER_POLL);
    if polls || checker::may_be_present() {
        return apart(move || {
            // SAFETY: by the caller's promise.
            let outcome = unsafe { send(message(), to, body, args, count) };
            if polls {
                wait::poll(endpoint);
            }
            outcome
        });
    }
    // SAFETY: by the caller's promise.
    unsafe { send(message(), to, body, args, count) }
}

/// # Safety
/// As the module says.
#[inline(always)]
unsafe fn reply<B: Body>(token: Option<&mut Token<'_>>, index: u8, body: B, args: *const u32, count: usize) -> c_int {
    let Some(request) = token.and_then(|token| token.request.take()) else {
        return refuse(BAD_ARG, "only a request's handler may reply, with its token, and only once");
    };
    let to = request.source() as u32;
    // SAFETY: by the caller's promise.
    unsafe { send(request.reply(B::CATEGORY | u16::from(index)), to, body, args, count) }
}

/// For the rare sends that have more to do around them. Out of line, they cost the others no registers.
#[cold]
#[inline(never)]
fn apart(call: impl FnOnce() -> c_int) -> c_int {
    let _library = checker::enter_library();
    call()
}

macro_rules! export {
    ($request:ident, $reply:ident, ($($name:ident: $type:ty),*) => $body:expr) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $request(to: u32, index: u8, $($name: $type,)* args: *const u32, count: usize) -> c_int {
            // SAFETY: the header keeps the module's promises.
            unsafe { request(to, index, $body, args, count) }
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $reply(
            token: Option<&mut Token<'_>>, index: u8, $($name: $type,)* args: *const u32, count: usize,
        ) -> c_int {
            if checker::may_be_present() {
                // SAFETY: as below.
                return apart(move || unsafe { reply(token, index, $body, args, count) });
            }
            // SAFETY: the header keeps the module's promises.
            unsafe { reply(token, index, $body, args, count) }
        }
    };
}

export!(pshm_gasnet_request_short, pshm_gasnet_reply_short, () => Short);
export!(pshm_gasnet_request_medium, pshm_gasnet_reply_medium,
    (source: *const u8, len: usize) => Medium { source, len });
export!(pshm_gasnet_request_long, pshm_gasnet_reply_long,
    (source: *const u8, len: usize, destination: usize) => Long { payload: Medium { source, len }, destination });
