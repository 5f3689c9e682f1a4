//! For programs that keep pointers and offsets in place of handles.

use std::ffi::{c_char, c_int, c_void};
use std::mem::MaybeUninit;

use pshm::store::{allocate_near, deallocate_near};
use pshm::{Error, Store};

use super::memory::{Contents, pshm_memory};
use super::{pshm_store, pshm_type};
use crate::native::boundary::{boundary, create, deadline, given, report, text};
use crate::native::error::Failure;

/// Where this opening has all of the store, until it is closed. An address less `start` is the same in every process.
/// From now on forked children keep the mapping. `len` may be NULL.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_store_mapping(
    store: Option<&pshm_store>,
    start: Option<&mut MaybeUninit<*mut c_void>>,
    len: Option<&mut MaybeUninit<usize>>,
) -> c_int {
    boundary(|| {
        let (start, mapping) = (given(start, "start")?, given(store, "store")?.0.mapping()?);
        start.write(mapping.0.cast());
        report(len, mapping.1);
        Ok(())
    })
}

/// A new handle on the open store that an address lies in. A forked child becomes a user of its own by it, and keeps
/// its parent's addresses.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_store_around(address: *const c_void, store: Option<&mut MaybeUninit<*mut pshm_store>>) -> c_int {
    boundary(|| create(store, "store", || Ok(pshm_store(Store::around(address.cast())?))))
}

/// The bytes that are free, in all.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_store_free_bytes(
    store: Option<&pshm_store>,
    timeout: i64,
    bytes: Option<&mut MaybeUninit<usize>>,
) -> c_int {
    boundary(|| {
        given(bytes, "bytes")?.write(given(store, "store")?.0.free_bytes_by(deadline(timeout)?)?);
        Ok(())
    })
}

/// Allocates `size` bytes in the open store that `near` lies in, as malloc would. They are aligned to 16, or to a larger
/// power of two of up to 4,096. They stay until any process deallocates them. A forked child may call it too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_allocate_near(
    near: *const c_void,
    size: usize,
    alignment: usize,
    timeout: i64,
    bytes: Option<&mut MaybeUninit<*mut c_void>>,
) -> c_int {
    boundary(|| {
        let bytes = given(bytes, "bytes")?.write(std::ptr::null_mut());
        // SAFETY: the caller's promise.
        *bytes = unsafe { allocate_near(near.cast(), size, alignment, deadline(timeout)?) }?.cast();
        Ok(())
    })
}

/// Frees them, unless `bytes` is NULL. A pointer that is no live allocation of that store is PSHM_ERR_MISUSE.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_deallocate_near(near: *const c_void, bytes: *mut c_void, timeout: i64) -> c_int {
    boundary(|| {
        if !bytes.is_null() {
            // SAFETY: the caller's promise.
            unsafe { deallocate_near(near.cast(), bytes.cast(), deadline(timeout)?) }?;
        }
        Ok(())
    })
}

/// Opens the object or the array of this name, whichever it is. If there is none, it succeeds and stores NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_memory_find(
    store: Option<&pshm_store>,
    name: *const c_char,
    value_type: Option<&pshm_type>,
    timeout: i64,
    memory: Option<&mut MaybeUninit<*mut pshm_memory>>,
) -> c_int {
    boundary(|| {
        let memory = given(memory, "memory")?.write(std::ptr::null_mut());
        // SAFETY: the caller's promises about its strings.
        let (typed, name) =
            unsafe { (given(value_type, "value_type")?.of(&given(store, "store")?.0)?, text(name, "name")?) };
        if let Some(values) = typed.values_by(name, deadline(timeout)?)? {
            *memory = Box::into_raw(Box::new(pshm_memory(Contents::Array(values))));
        }
        Ok(())
    })
}

/// Opens the object or the array that starts at this address, or fails with PSHM_ERR_MISUSE.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_memory_at(
    store: Option<&pshm_store>,
    data: *const c_void,
    value_type: Option<&pshm_type>,
    timeout: i64,
    memory: Option<&mut MaybeUninit<*mut pshm_memory>>,
) -> c_int {
    const NONE: Error = Error::Misuse("no object of this store starts at the address; it may have been destroyed");
    boundary(|| {
        create(memory, "memory", || {
            // SAFETY: the caller's promise.
            let typed = unsafe { given(value_type, "value_type")?.of(&given(store, "store")?.0) }?;
            Ok(pshm_memory(Contents::Array(typed.values_at_by(data.cast(), deadline(timeout)?)?.ok_or(NONE)?)))
        })
    })
}

/// Removes the name of what one of those two has opened. Of many that try, one finds `existed` true, and may then clean
/// up through its handle. `existed` may be NULL.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_memory_destroy(
    memory: Option<&pshm_memory>,
    timeout: i64,
    existed: Option<&mut MaybeUninit<bool>>,
) -> c_int {
    boundary(|| {
        let Contents::Array(values) = &given(memory, "memory")?.0 else {
            return Err(Failure::Argument { name: "memory", expected: "one from pshm_memory_find or pshm_memory_at" });
        };
        report(existed, values.destroy_by(deadline(timeout)?)?);
        Ok(())
    })
}
