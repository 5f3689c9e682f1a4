//! Numbering and registering the client's handlers.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::{Mutex, OnceLock};

use pshm::{Handlers, MAX_ARGS, checker};

use super::failure::{BAD_ARG, NOT_INIT, OK, refuse};
use super::fatal::{fatal, give_up};
use super::handlers::{Function, Role, Token, run};
use super::ids::{FIRST_INDEX, LANDED, LONG, MEDIUM, SHORT, notice_for};
use super::state::JOB;

/// As in `gasnet_fwd.h`.
const FOR_SHORT: u32 = 1;
const FOR_MEDIUM: u32 = 2;
const FOR_LONG: u32 = 4;
const FOR_REQUEST: u32 = 8;
const FOR_REPLY: u32 = 16;
const CATEGORIES: u32 = FOR_SHORT | FOR_MEDIUM | FOR_LONG;
const KINDS: u32 = FOR_REQUEST | FOR_REPLY;

/// `gex_AM_Entry_t`
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Entry {
    pub index: u8,
    function: Option<Function>,
    flags: u32,
    args: c_uint,
    data: *const c_void,
    name: *const c_char,
}

// SAFETY: only the client follows the pointers.
unsafe impl Send for Entry {}
// SAFETY: as above.
unsafe impl Sync for Entry {}

impl Entry {
    /// GASNet-1 does not say what a handler is for.
    pub fn for_any_message(index: u8, function: Option<Function>) -> Self {
        Self { index, function, flags: CATEGORIES | KINDS, args: 0, data: std::ptr::null(), name: std::ptr::null() }
    }
}

static ENTRIES: [OnceLock<Entry>; 256] = [const { OnceLock::new() }; 256];

/// Where the search for a free index starts.
pub enum Numbering {
    Upwards,
    Downwards,
}

/// Gives free indices to the entries that have 0. A table that is refused stays as it was.
fn assign_indices(table: &mut [Entry], numbering: Numbering) -> Result<(), String> {
    let mut free = Vec::from_iter((FIRST_INDEX..=u8::MAX).filter(|&index| ENTRIES[usize::from(index)].get().is_none()));
    if table.len() > free.len() {
        return Err(format!("the table has {} handlers, but at most {} are allowed", table.len(), free.len()));
    }
    for (position, &Entry { index, function, flags, args, .. }) in table.iter().enumerate() {
        let flawed = |flaw| Err(format!("entry {position} of the table of handlers {flaw}"));
        match (index, free.binary_search(&index)) {
            _ if function.is_none() => return flawed("is NULL"),
            _ if flags & CATEGORIES == 0 => return flawed("needs GEX_FLAG_AM_SHORT, _MEDIUM, _LONG or _MEDLONG"),
            _ if flags & KINDS == 0 => return flawed("needs GEX_FLAG_AM_REQUEST, _REPLY or _REQREP"),
            _ if args as usize > MAX_ARGS => return flawed("has more than 16 arguments"),
            (0, _) => {}
            (_, Ok(at)) => _ = free.remove(at),
            (..FIRST_INDEX, _) => return Err(format!("handler index {index} is reserved; use 128 to 255, or 0")),
            _ => return Err(format!("handler index {index} is given twice")),
        }
    }
    if matches!(numbering, Numbering::Downwards) {
        free.reverse();
    }
    table.iter_mut().filter(|entry| entry.index == 0).zip(free).for_each(|(entry, index)| entry.index = index);
    Ok(())
}

/// Registers all of the table or none.
pub fn register(handlers: &Handlers, table: &mut [Entry], numbering: Numbering) -> Result<(), String> {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    assign_indices(table, numbering)?;
    for entry in table {
        _ = ENTRIES[usize::from(entry.index)].set(*entry);
        register_each_use(handlers, entry).unwrap_or_else(|error| give_up(error));
    }
    Ok(())
}

fn register_each_use(handlers: &Handlers, &Entry { index, function, flags, .. }: &Entry) -> pshm::Result<()> {
    let function = function.expect("the table has been checked");
    if flags & FOR_SHORT != 0 {
        register_as::<SHORT>(handlers, index, function, flags)?;
    }
    if flags & FOR_MEDIUM != 0 {
        register_as::<MEDIUM>(handlers, index, function, flags)?;
    }
    if flags & FOR_LONG != 0 {
        register_as::<LONG>(handlers, index, function, flags)?;
        register_as::<LANDED>(handlers, index, function, flags)?;
    }
    if flags & FOR_MEDIUM != 0 && flags & FOR_REPLY != 0 {
        let role = Role { index, is_request: false, is_long: false };
        handlers.on_request(notice_for(index), move |notice| {
            run_checked::<MEDIUM>(function, Token { message: *notice, request: None, role })
        })?;
    }
    Ok(())
}

fn register_as<const CATEGORY: u16>(
    handlers: &Handlers,
    index: u8,
    function: Function,
    flags: u32,
) -> pshm::Result<()> {
    if checker::may_be_present() {
        register_with(handlers, CATEGORY, index, flags, move |token| run_checked::<CATEGORY>(function, token))
    } else {
        register_with(
            handlers,
            CATEGORY,
            index,
            flags,
            #[inline(always)]
            move |token| run::<CATEGORY>(function, token),
        )
    }
}

fn run_checked<const CATEGORY: u16>(function: Function, token: Token<'_>) {
    let _program = checker::enter_program();
    run::<CATEGORY>(function, token);
}

fn register_with(
    handlers: &Handlers,
    category: u16,
    index: u8,
    flags: u32,
    run: impl Fn(Token<'_>) + Copy + Send + Sync + 'static,
) -> pshm::Result<()> {
    let (id, is_long) = (category | u16::from(index), matches!(category, LONG | LANDED));
    if flags & FOR_REQUEST != 0 {
        let role = Role { index, is_request: true, is_long };
        handlers.on_request(id, move |request| run(Token { message: *request, request: Some(request), role }))?;
    }
    if flags & FOR_REPLY != 0 {
        let role = Role { index, is_request: false, is_long };
        handlers.on_reply(id, move |message| run(Token { message, request: None, role }))?;
    }
    Ok(())
}

/// # Safety
/// `table` is NULL or has `entries` entries.
#[unsafe(no_mangle)]
unsafe extern "C" fn pshm_gasnet_register(table: *mut Entry, entries: usize) -> c_int {
    let Some(job) = JOB.get() else { return refuse(NOT_INIT, "call gex_Client_Init before registering handlers") };
    let table = match entries {
        0 => &mut [],
        // SAFETY: by the caller's promise.
        1..=256 if !table.is_null() => unsafe { std::slice::from_raw_parts_mut(table, entries) },
        _ => return refuse(BAD_ARG, "the table of handlers is NULL, or has more than 128 entries"),
    };
    register(job.endpoint.handlers(), table, Numbering::Downwards).map_or_else(|flaw| refuse(BAD_ARG, flaw), |()| OK)
}

/// `gex_Token_Info_t`
#[repr(C)]
struct TokenInfo {
    source: u32,
    /// The header fills it in.
    endpoint: *const c_void,
    entry: Option<&'static Entry>,
    is_request: c_int,
    is_long: c_int,
}

#[unsafe(no_mangle)]
extern "C" fn pshm_gasnet_token_info(token: Option<&Token<'_>>) -> TokenInfo {
    let Some(Token { message, role, .. }) = token else { fatal("gex_Token_Info was given no token") };
    TokenInfo {
        source: message.source() as u32,
        endpoint: std::ptr::null(),
        entry: ENTRIES[usize::from(role.index)].get(),
        is_request: role.is_request.into(),
        is_long: role.is_long.into(),
    }
}
