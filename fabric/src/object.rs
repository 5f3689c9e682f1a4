//! What all of libfabric's objects share: their life, their tables, and their way of failing.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use crate::abi::*;

/// The error is one of libfabric's numbers, which are positive.
pub type Result<T> = std::result::Result<T, c_int>;

/// Runs the body of a call, and returns its count or its negated error. A panic aborts the process, since it
/// would leave the engine half changed.
#[inline(always)]
pub fn counted(body: impl FnOnce() -> Result<usize>) -> isize {
    match body() {
        Ok(count) => count as isize,
        Err(error) => -error as isize,
    }
}

/// The same for a call that returns 0.
#[inline(always)]
pub fn status(body: impl FnOnce() -> Result<()>) -> c_int {
    counted(|| body().map(|()| 0)) as c_int
}

#[inline(always)]
pub fn require(holds: bool, error: c_int) -> Result<()> {
    if holds { Ok(()) } else { Err(error) }
}

/// libfabric's number for a failure. The number is all that a caller gets, so the cause is traced.
#[cold]
pub fn number_of(error: pshm::Error) -> c_int {
    use pshm::Error::*;
    if error != WouldBlock {
        tracing::warn!(%error, "a call of the libfabric provider failed");
    }
    match error {
        WouldBlock => FI_EAGAIN,
        Died { .. } | Left { .. } => FI_EHOSTUNREACH,
        TimedOut | JoinTimedOut { .. } => FI_ETIMEDOUT,
        RankTaken { .. } => FI_EADDRINUSE,
        Denied { .. } => FI_EACCES,
        NoMemory { .. } => FI_ENOMEM,
        Setting { .. } | Differs { .. } | NoSuchRank { .. } => FI_EINVAL,
        Forked => FI_EOPBADSTATE,
        Os { errno, .. } => errno,
        _ => FI_EOTHER,
    }
}

pub extern "C" fn unsupported() -> isize {
    -FI_ENOSYS as isize
}

/// A table of calls: those that are given, and then those that are unsupported.
macro_rules! table {
    ($type:ident { $($call:ident $(: $function:expr)?),* $(,)? } $($missing:ident)*) => {
        $type { size: size_of::<$type>(), $($call $(: $function)?,)* $($missing: $crate::object::unsupported,)* }
    };
}
pub(crate) use table;

/// An object that lives in an `Arc`. Those that depend on it have clones, and keep it from being closed.
///
/// # Safety
/// It is `repr(C)`, and starts with its `Head`, which starts with a `fid`.
pub unsafe trait Object: Sized {
    type Head;

    /// Gives the program its reference.
    ///
    /// # Safety
    /// `out` is valid for writing.
    unsafe fn hand_out(self, out: *mut *mut Self::Head) {
        // SAFETY: the caller's promise.
        unsafe { out.write(Arc::into_raw(Arc::new(self)).cast_mut().cast()) }
    }

    /// # Safety
    /// `head` is from `hand_out` of this type, and is not closed during `'a`.
    #[inline(always)]
    unsafe fn at<'a, Head>(head: *mut Head) -> &'a Self {
        // SAFETY: the caller's promise.
        unsafe { &*head.cast() }
    }

    /// # Safety
    /// As for `at`.
    unsafe fn shared<Head>(head: *mut Head) -> Arc<Self> {
        // SAFETY: the caller's promise.
        unsafe {
            Arc::increment_strong_count(head.cast::<Self>());
            Arc::from_raw(head.cast())
        }
    }
}

pub unsafe extern "C" fn close<T: Object>(head: *mut fid) -> c_int {
    status(|| {
        // SAFETY: libfabric calls it through the object's own table.
        let object = unsafe { Arc::from_raw(head.cast::<T>()) };
        Arc::try_unwrap(object).map(drop).map_err(std::mem::forget).or(Err(FI_EBUSY))
    })
}

/// The table of an object that can only be closed.
pub const fn only_close<T: Object>() -> fi_ops {
    extern "C" fn bind(_: *mut fid, _: *mut fid, _: u64) -> c_int {
        -FI_ENOSYS
    }
    extern "C" fn control(_: *mut fid, _: c_int, _: *mut c_void) -> c_int {
        -FI_ENOSYS
    }
    table!(fi_ops { close: close::<T>, bind, control } ops_open)
}

/// Copies as much as fits into the program's buffer, and stores the whole length. Says whether all of it did.
///
/// # Safety
/// `len` is valid, and `buffer` has that much room.
pub unsafe fn copy_out(bytes: &[u8], buffer: *mut c_void, len: *mut usize) -> bool {
    // SAFETY: the caller's promise. An empty buffer may be null.
    unsafe {
        let room = len.replace(bytes.len());
        if room != 0 {
            buffer.cast::<u8>().copy_from(bytes.as_ptr(), room.min(bytes.len()));
        }
        room >= bytes.len()
    }
}
