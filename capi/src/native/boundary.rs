//! What every call does on its way in and out: catching panics, and checking pointers and timeouts.

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use pshm::{Deadline, checker};

use super::error::{Failure, Result};
use super::numbers::PSHM_OK;

/// A timeout: try once, run no handlers, and fail with PSHM_ERR_WOULD_BLOCK.
pub const PSHM_NOW: i64 = 0;
/// A timeout: wait for as long as it takes.
pub const PSHM_FOREVER: i64 = -1;

/// Runs the body of an exported function, and turns its failure or panic into an error number.
#[inline(always)]
pub(crate) fn boundary(body: impl FnOnce() -> Result<()>) -> c_int {
    let _library = checker::enter_library();
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        if !IS_PREPARED.load(Relaxed) {
            prepare();
        }
        body().map_or_else(Failure::record, |()| PSHM_OK)
    }));
    outcome.unwrap_or_else(|panic| Failure::Panic(panic).record())
}

static IS_PREPARED: AtomicBool = AtomicBool::new(false);

/// Other threads do not wait for it: in a forked child, they would wait for ever.
#[cold]
fn prepare() {
    if !IS_PREPARED.swap(true, Relaxed) {
        // Standard error belongs to the program. The hook is this library's own.
        std::panic::set_hook(Box::new(|panic| tracing::error!(%panic)));
        crate::logging::init();
    }
}

/// Calls a function of the program's.
#[inline(always)]
pub(crate) fn call_back<T>(function: impl FnOnce() -> T) -> T {
    let _program = checker::enter_program();
    function()
}

/// The body of a function that frees a handle, which may be NULL.
pub(crate) fn release<T>(handle: Option<T>) {
    boundary(|| {
        drop(handle);
        Ok(())
    });
}

/// The argument called `name`, unless it is NULL.
#[inline(always)]
pub(crate) fn given<T>(argument: Option<T>, name: &'static str) -> Result<T> {
    argument.ok_or(Failure::Null(name))
}

/// Stores a result that the caller may have declined with NULL.
#[inline(always)]
pub(crate) fn report<T>(out: Option<&mut MaybeUninit<T>>, value: T) {
    if let Some(out) = out {
        out.write(value);
    }
}

/// Stores a new handle, or NULL if `make` fails. `make` does not run if there is nowhere to store it.
pub(crate) fn create<T>(
    out: Option<&mut MaybeUninit<*mut T>>,
    name: &'static str,
    make: impl FnOnce() -> Result<T>,
) -> Result<()> {
    let out = given(out, name)?.write(std::ptr::null_mut());
    *out = Box::into_raw(Box::new(make()?));
    Ok(())
}

/// A timeout in nanoseconds.
#[inline(always)]
pub(crate) fn deadline(timeout: i64) -> Result<Deadline> {
    match timeout {
        PSHM_NOW => Ok(Deadline::NOW),
        PSHM_FOREVER => Ok(Deadline::NEVER),
        1.. => Ok(Duration::from_nanos(timeout as u64).into()),
        _ => Err(Failure::Argument { name: "timeout", expected: "nanoseconds, PSHM_NOW or PSHM_FOREVER" }),
    }
}

/// The caller's array, which may be NULL if it is empty.
///
/// # Safety
/// Unless it is NULL, `start` points to `len` values that nobody changes during `'a`.
#[inline(always)]
pub(crate) unsafe fn slice<'a, T>(start: *const T, len: usize, name: &'static str) -> Result<&'a [T]> {
    if len == 0 {
        return Ok(&[]);
    }
    check_array(start, len, name)?;
    // SAFETY: the caller's promise, and the checks.
    Ok(unsafe { std::slice::from_raw_parts(start, len) })
}

/// As [`slice`], to write to. C may not have initialised it, so write before reading.
///
/// # Safety
/// Unless it is NULL, `start` points to room for `len` values that nobody else uses during `'a`.
#[inline(always)]
pub(crate) unsafe fn slice_mut<'a, T>(start: *mut T, len: usize, name: &'static str) -> Result<&'a mut [T]> {
    if len == 0 {
        return Ok(&mut []);
    }
    check_array(start, len, name)?;
    // SAFETY: the caller's promise, and the checks.
    Ok(unsafe { std::slice::from_raw_parts_mut(start, len) })
}

#[inline(always)]
fn check_array<T>(start: *const T, len: usize, name: &'static str) -> Result<()> {
    if start.is_null() {
        Err(Failure::Null(name))
    } else if !start.is_aligned() || len > isize::MAX as usize / size_of::<T>() {
        Err(Failure::Argument { name, expected: "an aligned array whose length is not negative" })
    } else {
        Ok(())
    }
}

/// A name or a path, in any encoding.
///
/// # Safety
/// Unless it is NULL, `start` points to a C string that nobody changes during `'a`.
pub(crate) unsafe fn os_text<'a>(start: *const c_char, name: &'static str) -> Result<&'a OsStr> {
    given((!start.is_null()).then_some(()), name)?;
    // SAFETY: the caller's promise.
    Ok(OsStr::from_bytes(unsafe { CStr::from_ptr(start) }.to_bytes()))
}

/// As [`os_text`], in UTF-8.
///
/// # Safety
/// As for [`os_text`].
pub(crate) unsafe fn text<'a>(start: *const c_char, name: &'static str) -> Result<&'a str> {
    // SAFETY: the caller's promise.
    unsafe { os_text(start, name) }?.to_str().ok_or(Failure::Argument { name, expected: "text in UTF-8" })
}

/// Keeps a field that a later release may give a meaning from being set by accident.
#[inline(always)]
pub(crate) fn check_reserved(reserved: u64) -> Result<()> {
    (reserved == 0).then_some(()).ok_or(Failure::Argument { name: "reserved", expected: "zero" })
}
