//! Running a handler of the client's, with the arguments that its message has.

use std::ffi::{c_int, c_void};
use std::mem::{MaybeUninit, transmute};
use std::sync::atomic::Ordering::Relaxed;

use pshm::{ActiveMessage, Request};

use super::failure::{BAD_ARG, OK, refuse};
use super::ids::{LANDED, LONG, MEDIUM, SHORT};
use super::state::{NODE, SEGMENTS};

pub type Function = unsafe extern "C" fn();

/// What a `gasnet_token_t` points to.
pub struct Token<'a> {
    pub message: ActiveMessage<'a>,
    /// `None` in a reply's handler, and once the reply has been sent.
    pub request: Option<Request<'a>>,
    pub role: Role,
}

/// Which handler runs, and for what.
#[derive(Clone, Copy)]
#[repr(align(4))]
pub struct Role {
    pub index: u8,
    pub is_request: bool,
    pub is_long: bool,
}

/// Calls `function` with the leading values, and then each of `args`.
macro_rules! call {
    ($function:ident, $args:ident, $leading:tt) => {
        if $args.is_empty() {
            call!(@exactly $function, $leading, [])
        } else {
            call!(@growing $function, $args, $leading, [], [a b c d e f g h i j k l m n o p], {})
        }
    };
    (@growing $function:ident, $args:ident, $leading:tt, [$($arg:ident)*], [$next:ident $($rest:ident)*],
        {$($arms:tt)*}) => {
        call!(@growing $function, $args, $leading, [$($arg)* $next], [$($rest)*], {
            $($arms)* [$($arg,)* $next] => call!(@exactly $function, $leading, [$($arg)* $next]),
        })
    };
    (@growing $function:ident, $args:ident, $leading:tt, $all:tt, [], {$($arms:tt)*}) => {
        match *$args { $($arms)* _ => unreachable!("pshm allows 16 arguments") }
    };
    (@exactly $function:ident, ($($value:ident: $type:ty),*), [$($arg:ident)*]) => {
        transmute::<Function, unsafe extern "C" fn($($type,)* $(call!(@type $arg)),*)>($function)(
            $($value,)* $($arg as i32),*
        )
    };
    (@type $arg:ident) => { i32 };
}

/// What the specification aligns a Medium payload for.
#[repr(align(16))]
struct AnyType(#[expect(dead_code)] [u8; 16]);

/// pshm starts a longer payload on a cache line.
const LONGEST_MISALIGNED: usize = 256;

/// A payload that is too short to hold such a type stays where it is.
#[inline(always)]
fn aligned(payload: &[u8], room: &mut [MaybeUninit<AnyType>]) -> *const u8 {
    if payload.len() < size_of::<AnyType>() || payload.as_ptr().cast::<AnyType>().is_aligned() {
        return payload.as_ptr();
    }
    assert!(payload.len() <= size_of_val(room), "pshm aligns long payloads");
    let copy = room.as_mut_ptr().cast::<u8>();
    // SAFETY: there is room for it.
    unsafe { copy.copy_from_nonoverlapping(payload.as_ptr(), payload.len()) };
    copy
}

#[inline(always)]
pub fn run<const CATEGORY: u16>(function: Function, mut token: Token<'_>) {
    let (message, args) = (token.message, token.message.args());
    let mut room = [const { MaybeUninit::uninit() }; LONGEST_MISALIGNED / size_of::<AnyType>()];
    let (buffer, len) = match CATEGORY {
        MEDIUM => (aligned(message.payload(), &mut room), message.payload().len()),
        LONG => {
            let landed = message.landed().unwrap_or_default();
            let base = SEGMENTS[NODE.load(Relaxed) as usize].base.load(Relaxed);
            (base.wrapping_add(landed.start) as *const u8, landed.len())
        }
        LANDED => {
            let [start, len]: [usize; 2] = bytemuck::pod_read_unaligned(message.payload());
            (start as *const u8, len)
        }
        _ => (std::ptr::null(), 0),
    };
    let token = (&raw mut token).cast::<c_void>();
    // SAFETY: the specification has the client send a handler only what its prototype takes.
    unsafe {
        if CATEGORY == SHORT {
            call!(function, args, (token: *mut c_void))
        } else {
            call!(function, args, (token: *mut c_void, buffer: *const u8, len: usize))
        }
    }
}

/// # Safety
/// `source` is NULL or writable.
#[unsafe(no_mangle)]
unsafe extern "C" fn pshm_gasnet_source(token: Option<&Token<'_>>, source: *mut u32) -> c_int {
    let Some(token) = token.filter(|_| !source.is_null()) else {
        return refuse(BAD_ARG, "gasnet_AMGetMsgSource was given NULL");
    };
    // SAFETY: by the caller's promise.
    unsafe { source.write(token.message.source() as u32) };
    OK
}
