//! Stores: opening, removing, growing and listing.

mod barrier;
mod condvar;
mod embedded;
mod memory;
mod message_queue;
mod mutex;
mod named_locks;
mod naming;
mod pointers;
mod queue;
mod read_only;

use std::ffi::{CString, c_char, c_int, c_void};
use std::mem::MaybeUninit;

use pshm::Store;
use pshm::store::{Kind, Listing, Options};

use self::naming::How;
pub(super) use self::naming::pshm_type;
use super::boundary::{boundary, call_back, create, deadline, given, os_text, release, report, text};
use super::error::{Failure, Result};

/// An open store. It and all handles that come from it may be shared by threads, and freed in any order.
/// A forked child shares the memory behind pointers from them, but can make no call with them: open the store again.
pub struct pshm_store(pub(super) Store);

/// A store's group and lifetime. Where a call takes it, NULL means private, and lasting until it is removed.
pub struct pshm_store_options(Options);

/// A setting: the id of a Unix group. A new store is opened to it, and another user's that belongs to it is accepted.
pub const PSHM_STORE_GROUP: c_int = 1;
/// 1 if a new store lasts only until its last user has gone. Default: 0.
pub const PSHM_STORE_TEMPORARY: c_int = 2;
/// 1 if a new store's group may only read it. Default: 0.
pub const PSHM_STORE_GROUP_ONLY_READS: c_int = 3;

/// What a name stands for: a kind that a later release has added.
pub const PSHM_KIND_UNKNOWN: c_int = 0;
pub const PSHM_KIND_OBJECT: c_int = 2;
pub const PSHM_KIND_ARRAY: c_int = 3;
pub const PSHM_KIND_MUTEX: c_int = 4;
pub const PSHM_KIND_MUTEXES: c_int = 5;
pub const PSHM_KIND_CONDVAR: c_int = 6;
pub const PSHM_KIND_BARRIER: c_int = 7;
pub const PSHM_KIND_QUEUE: c_int = 8;
pub const PSHM_KIND_PARTITION: c_int = 9;
pub const PSHM_KIND_CHANNEL: c_int = 10;
pub const PSHM_KIND_SEMAPHORE: c_int = 11;
pub const PSHM_KIND_RWLOCK: c_int = 12;
pub const PSHM_KIND_MESSAGE_QUEUE: c_int = 13;

/// A named object. A later release may add fields at the end.
#[repr(C)]
pub struct pshm_listing {
    pub name: *const c_char,
    /// One of PSHM_KIND_*.
    pub kind: c_int,
    pub type_name: *const c_char,
    /// Its elements, mutexes, parties or places in a queue; otherwise 1.
    pub len: usize,
    /// The size of its data.
    pub bytes: usize,
}

/// Is shown one object, whose strings last until it returns. No lock is held. Returning false ends the list.
pub type pshm_listing_visitor =
    Option<unsafe extern "C" fn(listing: *const pshm_listing, context: *mut c_void) -> bool>;

/// Text from shared memory, which another language may have given a NUL.
pub(super) fn c_text(text: &str) -> CString {
    CString::new(text.replace('\0', "\u{fffd}")).unwrap_or_default()
}

fn kind_number(kind: Kind) -> c_int {
    match kind {
        Kind::Object => PSHM_KIND_OBJECT,
        Kind::Array => PSHM_KIND_ARRAY,
        Kind::Mutex => PSHM_KIND_MUTEX,
        Kind::Mutexes => PSHM_KIND_MUTEXES,
        Kind::Condvar => PSHM_KIND_CONDVAR,
        Kind::Barrier => PSHM_KIND_BARRIER,
        Kind::Queue => PSHM_KIND_QUEUE,
        Kind::Partition => PSHM_KIND_PARTITION,
        Kind::Channel => PSHM_KIND_CHANNEL,
        Kind::Semaphore => PSHM_KIND_SEMAPHORE,
        Kind::RwLock => PSHM_KIND_RWLOCK,
        Kind::MessageQueue => PSHM_KIND_MESSAGE_QUEUE,
        _ => PSHM_KIND_UNKNOWN,
    }
}

fn or_defaults(options: Option<&pshm_store_options>) -> Options {
    options.map_or_else(Store::options, |options| options.0.clone())
}

#[unsafe(no_mangle)]
pub extern "C" fn pshm_store_options_new(options: Option<&mut MaybeUninit<*mut pshm_store_options>>) -> c_int {
    boundary(|| create(options, "options", || Ok(pshm_store_options(Store::options()))))
}

#[unsafe(no_mangle)]
pub extern "C" fn pshm_store_options_free(options: Option<Box<pshm_store_options>>) {
    release(options);
}

/// Sets one of PSHM_STORE_*.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_store_options_set(
    options: Option<&mut pshm_store_options>,
    setting: c_int,
    value: i64,
) -> c_int {
    let invalid = |expected| Failure::Argument { name: "value", expected };
    boundary(|| {
        let options = given(options, "options")?;
        options.0 = match setting {
            PSHM_STORE_GROUP => options.0.clone().group(value.try_into().or(Err(invalid("the id of a group")))?),
            PSHM_STORE_TEMPORARY if matches!(value, 0 | 1) => options.0.clone().temporary(value == 1),
            PSHM_STORE_GROUP_ONLY_READS if matches!(value, 0 | 1) => options.0.clone().group_only_reads(value == 1),
            PSHM_STORE_TEMPORARY | PSHM_STORE_GROUP_ONLY_READS => return Err(invalid("0 or 1")),
            _ => return Err(Failure::Argument { name: "setting", expected: "one of PSHM_STORE_*" }),
        };
        Ok(())
    })
}

/// Opens or creates a store, as `how` says. A new one has room for `size` bytes; one that exists keeps its size.
/// A name with a `/` is a path, and any other means /dev/shm/pshm.NAME.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_store_open(
    how: c_int,
    name: *const c_char,
    size: usize,
    options: Option<&pshm_store_options>,
    timeout: i64,
    store: Option<&mut MaybeUninit<*mut pshm_store>>,
) -> c_int {
    boundary(|| {
        create(store, "store", || {
            // SAFETY: the caller's promise.
            let (name, options, deadline) =
                (unsafe { os_text(name, "name") }?, or_defaults(options), deadline(timeout)?);
            let opened = match How::new(how)? {
                How::Create => options.create_by(name, size, deadline),
                How::Open => options.open_by(name, deadline),
                How::OpenOrCreate => options.open_or_create_by(name, size, deadline),
                How::WaitFor => options.wait_for_by(name, deadline),
            };
            Ok(pshm_store(opened?))
        })
    })
}

/// The store stays open until every handle that came from it has been freed too.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_store_free(store: Option<Box<pshm_store>>) {
    release(store);
}

/// Removes a store's name. Those who have it open carry on. `existed` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_store_remove(
    name: *const c_char,
    options: Option<&pshm_store_options>,
    existed: Option<&mut MaybeUninit<bool>>,
) -> c_int {
    boundary(|| {
        // SAFETY: the caller's promise.
        report(existed, or_defaults(options).remove(unsafe { os_text(name, "name") }?)?);
        Ok(())
    })
}

/// Raises a store's size to at least `size`, and loses nothing if it is killed. Nobody may have the store open: if
/// somebody still has after a second, it fails with PSHM_ERR_IN_USE.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_store_grow(
    name: *const c_char,
    size: usize,
    options: Option<&pshm_store_options>,
) -> c_int {
    // SAFETY: the caller's promise.
    boundary(|| Ok(or_defaults(options).grow(unsafe { os_text(name, "name") }?, size)?))
}

/// The size that it was created with, or has grown to; or 0 for NULL.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_store_size(store: Option<&pshm_store>) -> usize {
    store.map_or(0, |store| store.0.size())
}

/// The bytes that unnamed blocks could still hold, with one in each gap. Each further object takes about 300 of them.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_store_available(
    store: Option<&pshm_store>,
    timeout: i64,
    bytes: Option<&mut MaybeUninit<usize>>,
) -> c_int {
    boundary(|| {
        given(bytes, "bytes")?.write(given(store, "store")?.0.available_by(deadline(timeout)?)?);
        Ok(())
    })
}

/// Shows `visit` each named object, in the order of their names.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_store_list(
    store: Option<&pshm_store>,
    visit: pshm_listing_visitor,
    context: *mut c_void,
    timeout: i64,
) -> c_int {
    // SAFETY: the caller's promise.
    boundary(|| unsafe { show_each(|| Ok(given(store, "store")?.0.list_by(deadline(timeout)?)?), visit, context) })
}

/// # Safety
/// `visit` must accept `context`.
unsafe fn show_each(
    list: impl FnOnce() -> Result<Vec<Listing>>,
    visit: pshm_listing_visitor,
    context: *mut c_void,
) -> Result<()> {
    let visit = given(visit, "visit")?;
    for object in list()? {
        let (name, type_name) = (c_text(&object.name), c_text(&object.type_name));
        let listing = pshm_listing {
            name: name.as_ptr(),
            kind: kind_number(object.kind),
            type_name: type_name.as_ptr(),
            len: object.len,
            bytes: object.bytes,
        };
        // SAFETY: the caller's promise.
        if !call_back(|| unsafe { visit(&listing, context) }) {
            break;
        }
    }
    Ok(())
}

/// Removes an object's name. Its memory is reused once every living process has freed its handles.
/// `existed` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_store_destroy(
    store: Option<&pshm_store>,
    name: *const c_char,
    timeout: i64,
    existed: Option<&mut MaybeUninit<bool>>,
) -> c_int {
    boundary(|| {
        // SAFETY: the caller's promise.
        report(existed, given(store, "store")?.0.destroy_by(unsafe { text(name, "name") }?, deadline(timeout)?)?);
        Ok(())
    })
}
