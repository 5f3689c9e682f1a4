//! Registering C functions as handlers, and running them.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr;

use pshm::{ActiveMessage, Error, Outgoing, Request};

use super::endpoint::{endpoint_of, pshm_endpoint, status_number};
use crate::native::boundary::{boundary, call_back, given, report};
use crate::native::error::{Failure, Result, returned_by_handler};
use crate::native::numbers::PSHM_OK;

/// Handler ids are below this. Requests and replies each have their own.
pub const PSHM_MAX_HANDLERS: usize = 1024;
/// In place of a handler's id: the highest that is free.
pub const PSHM_ANY_HANDLER: c_int = -1;

const _: () = assert!(PSHM_MAX_HANDLERS == pshm::MAX_HANDLERS);

/// A request or a reply, valid until its handler returns. Later releases may add fields.
#[repr(C)]
pub struct pshm_active_message {
    /// The rank that sent it.
    pub source: c_int,
    /// Whether the payload has landed in this rank's window, where it stays.
    pub is_long: bool,
    pub args: *const u32,
    pub arg_count: usize,
    /// Unless it is Long, aligned to 8.
    pub payload: *const c_void,
    pub len: usize,
    /// Where in the window a Long payload starts.
    pub offset: usize,
}

/// Returns PSHM_OK, or anything else to make the call that ran it fail with PSHM_ERR_HANDLER.
/// It must not wait, poll, throw or `longjmp`.
pub type pshm_handler =
    Option<unsafe extern "C" fn(message: *const pshm_active_message, context: *mut c_void) -> c_int>;

/// As `pshm_handler`, for a rank whose status has become PSHM_RANK_LEFT or PSHM_RANK_DIED.
pub type pshm_departure_handler =
    Option<unsafe extern "C" fn(rank: c_int, status: c_int, context: *mut c_void) -> c_int>;

/// The program's pointer, which pshm only hands back.
#[derive(Clone, Copy)]
pub(crate) struct Context(pub *mut c_void);

// SAFETY: the header says that handlers and operators run on any thread that polls or waits.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    /// A closure that used the field would capture only the pointer.
    #[inline(always)]
    pub fn get(self) -> *mut c_void {
        self.0
    }
}

/// A request whose handler is running.
#[repr(C)]
struct Running<'a> {
    /// First, so that its address is the whole's.
    seen_by_c: pshm_active_message,
    request: Request<'a>,
}

thread_local! {
    /// The `Running` that this thread may still answer. Handlers do not nest.
    static UNANSWERED: Cell<*const pshm_active_message> = const { Cell::new(ptr::null()) };
}

/// Lets `send` answer `message`, if it is the running handler's request and has no reply yet.
#[inline(always)]
pub(super) fn answer(
    message: *const pshm_active_message,
    id: u16,
    send: impl FnOnce(Outgoing<'_>) -> Result<()>,
) -> Result<()> {
    given((!message.is_null()).then_some(()), "request")?;
    UNANSWERED.with(|unanswered| {
        if unanswered.get() != message {
            return Err(Error::Misuse("only a request can be answered, once, and inside its handler").into());
        }
        const { assert!(!std::mem::needs_drop::<Request<'_>>()) };
        // SAFETY: `pshm_on_request` keeps it alive while it is set. A failed reply has done nothing, so
        // of the copies that are made here, only one is ever answered.
        let request = unsafe { ptr::read(&(*unanswered.get().cast::<Running<'_>>()).request) };
        send(request.reply(id)).map(|()| unanswered.set(ptr::null()))
    })
}

#[inline(always)]
fn describe(message: &ActiveMessage<'_>) -> pshm::Result<pshm_active_message> {
    let (args, landed, endpoint) = (message.args(), message.landed(), message.endpoint());
    let payload = match &landed {
        // SAFETY: only its address and length are used.
        Some(range) => unsafe { endpoint.window(endpoint.rank())?.slice(range.start, range.len()) }?,
        None => message.payload(),
    };
    Ok(pshm_active_message {
        source: message.source() as c_int,
        is_long: landed.is_some(),
        args: args.as_ptr(),
        arg_count: args.len(),
        payload: payload.as_ptr().cast(),
        len: payload.len(),
        offset: landed.map_or(0, |range| range.start),
    })
}

#[inline(always)]
fn outcome(returned: c_int) -> pshm::Result<()> {
    if returned == PSHM_OK { Ok(()) } else { Err(returned_by_handler(returned)) }
}

#[inline(always)]
pub(super) fn handler_id(id: c_int) -> Result<u16> {
    id.try_into().map_err(|_| Failure::Argument { name: "id", expected: "a number from 0, below PSHM_MAX_HANDLERS" })
}

fn wanted_id(id: c_int) -> Result<Option<u16>> {
    (id != PSHM_ANY_HANDLER).then(|| handler_id(id)).transpose()
}

/// Registers a handler for requests under `id` or PSHM_ANY_HANDLER. `assigned` gets the id, and may be NULL.
/// Handlers run on whichever threads poll or wait, so register them before the first such call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_on_request(
    endpoint: Option<&pshm_endpoint>,
    id: c_int,
    handler: pshm_handler,
    context: *mut c_void,
    assigned: Option<&mut MaybeUninit<c_int>>,
) -> c_int {
    boundary(|| {
        let (handler, context) = (given(handler, "handler")?, Context(context));
        let id = endpoint_of(endpoint)?.handlers().on_request(wanted_id(id)?, move |request| {
            let running = Running { seen_by_c: describe(&request)?, request };
            let message = (&raw const running).cast();
            UNANSWERED.with(|unanswered| {
                unanswered.set(message);
                // SAFETY: the message is valid until it returns.
                let returned = call_back(|| unsafe { handler(message, context.get()) });
                unanswered.set(ptr::null());
                outcome(returned)
            })
        })?;
        report(assigned, id.into());
        Ok(())
    })
}

/// As `pshm_on_request`, for replies.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_on_reply(
    endpoint: Option<&pshm_endpoint>,
    id: c_int,
    handler: pshm_handler,
    context: *mut c_void,
    assigned: Option<&mut MaybeUninit<c_int>>,
) -> c_int {
    boundary(|| {
        let (handler, context) = (given(handler, "handler")?, Context(context));
        let id = endpoint_of(endpoint)?.handlers().on_reply(wanted_id(id)?, move |reply| {
            let message = describe(&reply)?;
            // SAFETY: the message is valid until it returns.
            outcome(call_back(|| unsafe { handler(&message, context.get()) }))
        })?;
        report(assigned, id.into());
        Ok(())
    })
}

/// Registers the one handler that is told, once for each, when another rank has died or left.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_on_departure(
    endpoint: Option<&pshm_endpoint>,
    handler: pshm_departure_handler,
    context: *mut c_void,
) -> c_int {
    boundary(|| {
        let (handler, context) = (given(handler, "handler")?, Context(context));
        let tell = move |rank, status| {
            // SAFETY: the header asks for a valid function.
            outcome(call_back(|| unsafe { handler(rank as c_int, status_number(status), context.get()) }))
        };
        Ok(endpoint_of(endpoint)?.handlers().on_departure(tell)?)
    })
}
