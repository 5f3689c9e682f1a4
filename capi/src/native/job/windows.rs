//! One-sided access. A window is named by its owner's rank.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use pshm::Window;

use super::endpoint::{endpoint_of, pshm_endpoint};
use super::ranks::one_rank;
use crate::native::boundary::{boundary, given, report, slice, slice_mut};
use crate::native::error::{Failure, Result};

/// In place of a window's owner: the job's common region.
pub const PSHM_COMMON: c_int = -3;
/// A flag of `pshm_window_create`: pages get memory as they are touched, and a shortage kills a process.
pub const PSHM_WINDOW_SPARSE: u32 = 1;

/// The operations of `pshm_atomic32` and `pshm_atomic64`. This one ignores its operand.
pub const PSHM_ATOMIC_LOAD: c_int = 0;
pub const PSHM_ATOMIC_SWAP: c_int = 1;
pub const PSHM_ATOMIC_ADD: c_int = 2;
pub const PSHM_ATOMIC_SUB: c_int = 3;
pub const PSHM_ATOMIC_AND: c_int = 4;
pub const PSHM_ATOMIC_OR: c_int = 5;
pub const PSHM_ATOMIC_XOR: c_int = 6;
pub const PSHM_ATOMIC_MIN: c_int = 7;
pub const PSHM_ATOMIC_MAX: c_int = 8;

#[inline(always)]
pub(super) fn window_of(endpoint: Option<&pshm_endpoint>, owner: c_int) -> Result<&Window> {
    let endpoint = endpoint_of(endpoint)?;
    Ok(if owner == PSHM_COMMON { endpoint.common() } else { endpoint.window(one_rank(owner, "owner")?) }?)
}

/// Gives this rank its one window, of `len` zeroed bytes. Pass a barrier before peers use it.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_window_create(endpoint: Option<&pshm_endpoint>, len: usize, flags: u32) -> c_int {
    boundary(|| {
        let endpoint = endpoint_of(endpoint)?;
        match flags {
            0 => endpoint.create_window(len)?,
            PSHM_WINDOW_SPARSE => endpoint.create_sparse_window(len)?,
            _ => return Err(Failure::Argument { name: "flags", expected: "0 or PSHM_WINDOW_SPARSE" }),
        };
        Ok(())
    })
}

/// Gives a window's address in this process, valid until `pshm_leave` or `pshm_rejoin`, and its length.
/// Either may be NULL.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_window_data(
    endpoint: Option<&pshm_endpoint>,
    owner: c_int,
    data: Option<&mut MaybeUninit<*mut c_void>>,
    len: Option<&mut MaybeUninit<usize>>,
) -> c_int {
    boundary(|| {
        let window = window_of(endpoint, owner)?;
        // An empty copy fails in a forked child, which has private zeros at that address.
        window.get(0, &mut [])?;
        report(data, window.as_ptr().cast());
        report(len, window.len());
        Ok(())
    })
}

/// Makes the owner's waits test their conditions, after a put or an atomic. For PSHM_COMMON, every rank's.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_window_wake(endpoint: Option<&pshm_endpoint>, owner: c_int) -> c_int {
    boundary(|| window_of(endpoint, owner).map(Window::wake))
}

/// Copies `data` into a window, and has finished when it returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_put(
    endpoint: Option<&pshm_endpoint>,
    owner: c_int,
    offset: usize,
    data: *const c_void,
    len: usize,
) -> c_int {
    // SAFETY: the header asks for a valid pointer.
    boundary(|| Ok(window_of(endpoint, owner)?.put(offset, unsafe { slice(data.cast(), len, "data") }?)?))
}

/// Fills `data` from a window.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_get(
    endpoint: Option<&pshm_endpoint>,
    owner: c_int,
    offset: usize,
    data: *mut c_void,
    len: usize,
) -> c_int {
    // SAFETY: the header asks for a valid pointer.
    boundary(|| Ok(window_of(endpoint, owner)?.get(offset, unsafe { slice_mut(data.cast(), len, "data") }?)?))
}

/// Makes this thread's earlier puts, gets and atomics take effect before its later ones.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_fence(endpoint: Option<&pshm_endpoint>) -> c_int {
    boundary(|| endpoint_of(endpoint).map(|endpoint| endpoint.fence()))
}

/// The two sizes of word have these methods, but no trait.
macro_rules! apply {
    ($word:expr, $operation:ident, $operand:ident) => {{
        let word = $word;
        match $operation {
            PSHM_ATOMIC_LOAD => word.load(),
            PSHM_ATOMIC_SWAP => word.swap($operand),
            PSHM_ATOMIC_ADD => word.fetch_add($operand),
            PSHM_ATOMIC_SUB => word.fetch_sub($operand),
            PSHM_ATOMIC_AND => word.fetch_and($operand),
            PSHM_ATOMIC_OR => word.fetch_or($operand),
            PSHM_ATOMIC_XOR => word.fetch_xor($operand),
            PSHM_ATOMIC_MIN => word.fetch_min($operand),
            PSHM_ATOMIC_MAX => word.fetch_max($operand),
            _ => return Err(Failure::Argument { name: "operation", expected: "one of PSHM_ATOMIC_*" }),
        }
    }};
}

/// Applies one of PSHM_ATOMIC_* to the aligned word at `offset`. `old` gets its former value, and may be NULL.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_atomic32(
    endpoint: Option<&pshm_endpoint>,
    owner: c_int,
    offset: usize,
    operation: c_int,
    operand: u32,
    old: Option<&mut MaybeUninit<u32>>,
) -> c_int {
    boundary(|| {
        report(old, apply!(window_of(endpoint, owner)?.atomic32(offset)?, operation, operand));
        Ok(())
    })
}

/// As `pshm_atomic32`, for 64 bits.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_atomic64(
    endpoint: Option<&pshm_endpoint>,
    owner: c_int,
    offset: usize,
    operation: c_int,
    operand: u64,
    old: Option<&mut MaybeUninit<u64>>,
) -> c_int {
    boundary(|| {
        report(old, apply!(window_of(endpoint, owner)?.atomic64(offset)?, operation, operand));
        Ok(())
    })
}

/// Writes `desired` if it finds `expected` at `offset`. `old` gets what it found.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_compare_exchange32(
    endpoint: Option<&pshm_endpoint>,
    owner: c_int,
    offset: usize,
    expected: u32,
    desired: u32,
    old: Option<&mut MaybeUninit<u32>>,
) -> c_int {
    boundary(|| {
        let (word, old) = (window_of(endpoint, owner)?.atomic32(offset)?, given(old, "old")?);
        old.write(word.compare_exchange(expected, desired).unwrap_or_else(|found| found));
        Ok(())
    })
}

/// As `pshm_compare_exchange32`, for 64 bits.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_compare_exchange64(
    endpoint: Option<&pshm_endpoint>,
    owner: c_int,
    offset: usize,
    expected: u64,
    desired: u64,
    old: Option<&mut MaybeUninit<u64>>,
) -> c_int {
    boundary(|| {
        let (word, old) = (window_of(endpoint, owner)?.atomic64(offset)?, given(old, "old")?);
        old.write(word.compare_exchange(expected, desired).unwrap_or_else(|found| found));
        Ok(())
    })
}

/// Adds `operand` to the aligned `float` at `offset`. `old` gets its former value, and may be NULL.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_atomic_add_f32(
    endpoint: Option<&pshm_endpoint>,
    owner: c_int,
    offset: usize,
    operand: f32,
    old: Option<&mut MaybeUninit<f32>>,
) -> c_int {
    boundary(|| {
        report(old, window_of(endpoint, owner)?.atomic32(offset)?.fetch_add_f32(operand));
        Ok(())
    })
}

/// As `pshm_atomic_add_f32`, for a `double`.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_atomic_add_f64(
    endpoint: Option<&pshm_endpoint>,
    owner: c_int,
    offset: usize,
    operand: f64,
    old: Option<&mut MaybeUninit<f64>>,
) -> c_int {
    boundary(|| {
        report(old, window_of(endpoint, owner)?.atomic64(offset)?.fetch_add_f64(operand));
        Ok(())
    })
}
