//! Stores that are open for reading alone.

use std::ffi::{c_char, c_int, c_void};
use std::mem::MaybeUninit;

use pshm::store::ReadOnlyStore;

use super::{or_defaults, pshm_listing_visitor, pshm_store_options, pshm_type, show_each};
use crate::native::boundary::{boundary, create, deadline, given, os_text, release, report, text};

/// An opening that cannot write or lock. Pointers from it last until it is freed, and writing to them raises SIGSEGV.
/// It does not keep an object that others destroy from being overwritten. A forked child may use it too.
pub struct pshm_read_only_store(ReadOnlyStore);

/// Opens a store as a user who may only read its file can. Another user's must be root's, or belong to the options' group.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_read_only_store_open(
    name: *const c_char,
    options: Option<&pshm_store_options>,
    timeout: i64,
    store: Option<&mut MaybeUninit<*mut pshm_read_only_store>>,
) -> c_int {
    boundary(|| {
        create(store, "store", || {
            // SAFETY: the caller's promise.
            let name = unsafe { os_text(name, "name") }?;
            Ok(pshm_read_only_store(or_defaults(options).open_read_only_by(name, deadline(timeout)?)?))
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn pshm_read_only_store_free(store: Option<Box<pshm_read_only_store>>) {
    release(store);
}

/// As pshm_store_size.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_read_only_store_size(store: Option<&pshm_read_only_store>) -> usize {
    store.map_or(0, |store| store.0.size())
}

/// As pshm_store_mapping.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_read_only_store_mapping(
    store: Option<&pshm_read_only_store>,
    start: Option<&mut MaybeUninit<*const c_void>>,
    len: Option<&mut MaybeUninit<usize>>,
) -> c_int {
    boundary(|| {
        let mapping = given(store, "store")?.0.mapping();
        given(start, "start")?.write(mapping.0.cast());
        report(len, mapping.1);
        Ok(())
    })
}

/// As pshm_store_list.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_read_only_store_list(
    store: Option<&pshm_read_only_store>,
    visit: pshm_listing_visitor,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the caller's promise.
    boundary(|| unsafe { show_each(|| Ok(given(store, "store")?.0.list()?), visit, context) })
}

/// The address of the object or the array of this name, and its number of values; or NULL and 0. `len` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_read_only_store_find(
    store: Option<&pshm_read_only_store>,
    name: *const c_char,
    value_type: Option<&pshm_type>,
    data: Option<&mut MaybeUninit<*const c_void>>,
    len: Option<&mut MaybeUninit<usize>>,
) -> c_int {
    boundary(|| {
        let (store, of, data) = (given(store, "store")?, given(value_type, "value_type")?, given(data, "data")?);
        // SAFETY: the caller's promises about its strings.
        let (name, type_name) = unsafe { (text(name, "name")?, of.name()?) };
        let found = store.0.find_raw(name, type_name, of.size, of.alignment)?.unwrap_or((std::ptr::null(), 0));
        data.write(found.0.cast());
        report(len, found.1);
        Ok(())
    })
}
