//! The client's handlers: numbering them, and calling each with the arguments that its message has.

use std::ffi::{c_int, c_void};
use std::mem::{MaybeUninit, transmute};
use std::sync::atomic::Ordering::Relaxed;

use pshm::{ActiveMessage, Handlers, Request, checker};

use super::failure::{BAD_ARG, OK, refuse};
use super::state::{NODE, SEGMENTS};

const FIRST_INDEX: u8 = 128;

/// A handler's prototype depends on the message's category, so each has a range of pshm's ids.
pub const SHORT: u16 = 0;
pub const MEDIUM: u16 = 0x100;
pub const LONG: u16 = 0x200;

pub fn index_of(id: u16) -> u8 {
    id as u8
}

type Function = unsafe extern "C" fn();

/// `gasnet_handlerentry_t`
#[repr(C)]
pub struct Entry {
    index: u8,
    function: Option<Function>,
}

/// What a `gasnet_token_t` points to.
pub struct Token<'a> {
    message: ActiveMessage<'a>,
    /// `None` in a reply's handler, and once the reply has been sent.
    pub request: Option<Request<'a>>,
}

impl Token<'_> {
    pub fn source(&self) -> u32 {
        self.message.source() as u32
    }
}

/// Gives the lowest free indices to the entries that have 0. A table that is refused stays as it was.
pub fn assign_indices(table: &mut [Entry]) -> Result<(), String> {
    let mut free: Vec<u8> = (FIRST_INDEX..=u8::MAX).collect();
    if table.len() > free.len() {
        return Err(format!("the table has {} handlers, but at most {} are allowed", table.len(), free.len()));
    }
    for (position, Entry { index, function }) in table.iter().enumerate() {
        match (index, free.binary_search(index)) {
            _ if function.is_none() => return Err(format!("entry {position} of the table of handlers is NULL")),
            (0, _) => {}
            (_, Ok(at)) => _ = free.remove(at),
            (..FIRST_INDEX, _) => return Err(format!("handler index {index} is reserved; use 128 to 255, or 0")),
            _ => return Err(format!("handler index {index} is in the table twice")),
        }
    }
    table.iter_mut().filter(|entry| entry.index == 0).zip(free).for_each(|(entry, index)| entry.index = index);
    Ok(())
}

pub fn register(handlers: &Handlers, table: &[Entry]) -> pshm::Result<()> {
    for (index, function) in table.iter().filter_map(|entry| Some((entry.index, entry.function?))) {
        register_as::<SHORT>(handlers, index, function)?;
        register_as::<MEDIUM>(handlers, index, function)?;
        register_as::<LONG>(handlers, index, function)?;
    }
    Ok(())
}

fn register_as<const CATEGORY: u16>(handlers: &Handlers, index: u8, function: Function) -> pshm::Result<()> {
    let id = CATEGORY | u16::from(index);
    if checker::may_be_present() {
        let run = move |token: Token<'_>| {
            let _program = checker::enter_program();
            run::<CATEGORY>(function, token);
        };
        handlers.on_request(id, move |request| run(Token { message: *request, request: Some(request) }))?;
        return handlers.on_reply(id, move |message| run(Token { message, request: None })).map(drop);
    }
    handlers.on_request(id, move |request| {
        run::<CATEGORY>(function, Token { message: *request, request: Some(request) })
    })?;
    handlers.on_reply(id, move |message| run::<CATEGORY>(function, Token { message, request: None })).map(drop)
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
fn run<const CATEGORY: u16>(function: Function, mut token: Token<'_>) {
    let (message, args) = (token.message, token.message.args());
    let mut room = [const { MaybeUninit::uninit() }; LONGEST_MISALIGNED / size_of::<AnyType>()];
    let (buffer, len) = if CATEGORY == LONG {
        let landed = message.landed().unwrap_or_default();
        let base = SEGMENTS[NODE.load(Relaxed) as usize].base.load(Relaxed);
        (base.wrapping_add(landed.start) as *const u8, landed.len())
    } else {
        (
            if CATEGORY == MEDIUM { aligned(message.payload(), &mut room) } else { std::ptr::null() },
            message.payload().len(),
        )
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
    unsafe { source.write(token.source()) };
    OK
}
