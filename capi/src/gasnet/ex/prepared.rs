//! Messages that are prepared and then committed. The commit is an ordinary send, from the client's buffer or the thread's.

use std::cell::Cell;
use std::ffi::{c_int, c_uint};
use std::mem::MaybeUninit;
use std::ptr::{NonNull, null_mut};

use pshm::{MAX_ARGS, MAX_PAYLOAD, checker};

use crate::gasnet::fatal::fatal;
use crate::gasnet::handlers::Token;
use crate::gasnet::send::{BAD_REPLY, Body, Long, Medium, reply, request};

/// As in `prepared.h`.
const IS_REPLY: c_uint = 1;
const IS_LONG: c_uint = 2;
const LONGEST_LONG: usize = c_int::MAX as usize;

/// What a `gex_AM_SrcDesc_t` points to.
#[derive(Clone, Copy)]
#[repr(C)]
struct Prepared {
    source: *const u8,
    size: usize,
    token: *mut Token<'static>,
    /// The client's `lc_opt`, which the header sets.
    event: *mut usize,
    to: u32,
    form: c_uint,
    args: c_uint,
}

#[repr(align(64))]
struct Buffer(#[expect(dead_code)] [u8; MAX_PAYLOAD]);

/// It has no destructor, so that exit handlers can use it too.
struct Place {
    prepared: Cell<MaybeUninit<Prepared>>,
    is_open: Cell<bool>,
    buffer: Cell<*mut MaybeUninit<Buffer>>,
}

impl Place {
    const fn new() -> Self {
        Self { prepared: Cell::new(MaybeUninit::uninit()), is_open: Cell::new(false), buffer: Cell::new(null_mut()) }
    }

    fn buffer(&self) -> *const u8 {
        if self.buffer.get().is_null() {
            _ = FREE_BUFFERS.try_with(|_| {});
            self.buffer.set(Box::into_raw(Box::new_uninit()));
        }
        self.buffer.get().cast()
    }
}

struct FreeBuffers;

impl Drop for FreeBuffers {
    fn drop(&mut self) {
        let buffers = PLACES.with(|places| places.each_ref().map(|place| NonNull::new(place.buffer.take())));
        // SAFETY: they were boxed, and their thread is ending.
        buffers.into_iter().flatten().for_each(|buffer| drop(unsafe { Box::from_raw(buffer.as_ptr()) }));
    }
}

thread_local! {
    /// For a request and for a reply, since handlers may run while a request is being committed.
    static PLACES: [Place; 2] = const { [Place::new(), Place::new()] };
    static FREE_BUFFERS: FreeBuffers = const { FreeBuffers };
}

fn with_place<T>(form: c_uint, action: impl FnOnce(&Place) -> T) -> T {
    PLACES.with(|places| action(&places[(form & IS_REPLY) as usize]))
}

/// `wanted` has the client's buffer or NULL, and the most that it would send.
#[unsafe(no_mangle)]
extern "C" fn pshm_gasnet_prepare(wanted: &Prepared, least: usize) -> *const Prepared {
    let Prepared { source, size: most, form, args, token, .. } = *wanted;
    let limit = if form & IS_LONG != 0 && !source.is_null() { LONGEST_LONG } else { MAX_PAYLOAD };
    if least > most.min(limit) || args as usize > MAX_ARGS {
        fatal(format_args!(
            "cannot prepare {least} to {most} bytes with {args} arguments; the limits are {limit} and {MAX_ARGS}"
        ));
    }
    if form & IS_REPLY != 0 && token.is_null() {
        fatal(BAD_REPLY);
    }
    with_place(form, |place| {
        if place.is_open.replace(true) {
            fatal("this thread has prepared a message already; commit or cancel that first");
        }
        let source = if source.is_null() { place.buffer() } else { source };
        place.prepared.set(MaybeUninit::new(Prepared { source, size: most.min(limit), ..*wanted }));
        place.prepared.as_ptr().cast_const().cast()
    })
}

/// The thread's message of this form, which `handle` must name.
fn open(place: &Place, handle: *const Prepared, form: c_uint) -> Prepared {
    let is_open = place.is_open.get() && handle == place.prepared.as_ptr().cast();
    // SAFETY: it has been set while it is open.
    let prepared = is_open.then(|| unsafe { place.prepared.get().assume_init() }).filter(|open| open.form == form);
    prepared.unwrap_or_else(|| fatal("a commit or a cancel needs what this thread has prepared, in the same form"))
}

#[unsafe(no_mangle)]
extern "C" fn pshm_gasnet_cancel(handle: *const Prepared, form: c_uint) {
    with_place(form, |place| {
        open(place, handle, form);
        place.is_open.set(false);
    });
}

/// Only a request that may not wait stays prepared after a failure.
///
/// # Safety
/// There are `count` arguments, and the prepared buffer and token are still valid.
#[unsafe(no_mangle)]
unsafe extern "C" fn pshm_gasnet_commit(
    handle: *const Prepared,
    form: c_uint,
    index: u8,
    len: usize,
    destination: usize,
    may_wait: c_int,
    args: NonNull<u32>,
    count: usize,
) -> c_int {
    let _library = checker::enter_library();
    with_place(form, |place| {
        let prepared @ Prepared { source, size, args: expected, .. } = open(place, handle, form);
        if len > size || count != expected as usize {
            fatal(format_args!("cannot commit {len} bytes and {count} arguments; {size} and {expected} were prepared"));
        }
        let (payload, may_wait) = (Medium { source, len }, may_wait != 0);
        // SAFETY: by the caller's promise.
        let outcome = unsafe {
            let args = std::slice::from_raw_parts(args.as_ptr(), count);
            if form & IS_LONG == 0 {
                send(prepared, index, payload, args, may_wait)
            } else {
                send(prepared, index, Long { payload, destination }, args, may_wait)
            }
        };
        place.is_open.set(outcome != 0);
        outcome
    })
}

/// # Safety
/// As for `pshm_gasnet_commit`.
#[inline(always)]
unsafe fn send(prepared: Prepared, index: u8, body: impl Body, args: &[u32], may_wait: bool) -> c_int {
    // SAFETY: by the caller's promise.
    unsafe {
        if prepared.form & IS_REPLY == 0 {
            request(prepared.to, index, body, args, may_wait)
        } else {
            reply(prepared.token.as_mut(), index, body, args)
        }
    }
}
