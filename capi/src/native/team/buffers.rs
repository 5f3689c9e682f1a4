//! The program's memory, in a form that an operation can own.
//!
//! These hold pointers, not references: the program may free its memory before the handle of an operation that has
//! ended.

use std::ffi::c_void;

use crate::native::boundary::{slice, slice_mut};
use crate::native::error::{Failure, Result};

/// No value of a reduction is larger, so none needs more alignment.
const ALIGNMENT: usize = 512;

/// Bytes that pshm writes.
pub(crate) struct Output(*mut [u8]);

/// Bytes that pshm reads.
pub(crate) struct Input {
    bytes: *const [u8],
    /// What `bytes` points into, if the program's bytes overlap the output.
    _copy: Vec<u8>,
}

// SAFETY: it acts as `&mut [u8]`.
unsafe impl Send for Output {}
// SAFETY: it acts as `&[u8]`.
unsafe impl Send for Input {}

impl Output {
    /// # Safety
    /// As for [`slice_mut`], for as long as its bytes are asked for.
    #[inline(always)]
    pub unsafe fn new(start: *mut c_void, len: usize, name: &'static str) -> Result<Self> {
        // SAFETY: the caller's promise.
        Ok(Self(unsafe { slice_mut(start.cast::<u8>(), len, name) }?))
    }
}

impl Input {
    /// # Safety
    /// As for [`slice`], for as long as its bytes are asked for.
    #[inline(always)]
    pub unsafe fn new(start: *const c_void, len: usize, name: &'static str) -> Result<Self> {
        // SAFETY: the caller's promise.
        Ok(Self { bytes: unsafe { slice(start.cast::<u8>(), len, name) }?, _copy: Vec::new() })
    }

    #[cold]
    fn copied(&self, name: &'static str) -> Result<Self> {
        let (bytes, mut copy) = (self.as_ref(), Vec::<u8>::new());
        let expected = "bytes apart from the result, since there is no memory for a copy of them";
        copy.try_reserve_exact(ALIGNMENT + bytes.len()).map_err(|_| Failure::Argument { name, expected })?;
        let padding = copy.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        copy.resize(padding, 0);
        copy.extend_from_slice(bytes);
        Ok(Self { bytes: &raw const copy[padding..], _copy: copy })
    }
}

/// An input and an output, each as its start, length and name. If they overlap, the input is a copy.
///
/// # Safety
/// As for [`Input::new`] and [`Output::new`], except that they may overlap.
#[inline(always)]
pub(crate) unsafe fn apart(
    (from, len, name): (*const c_void, usize, &'static str),
    (to, room, output_name): (*mut c_void, usize, &'static str),
) -> Result<(Input, Output)> {
    // SAFETY: the caller's promise, and nothing writes yet.
    let input = unsafe { Input::new(from, len, name) }?;
    let overlaps = from.addr().max(to.addr()) < from.addr().saturating_add(len).min(to.addr().saturating_add(room));
    let input = if overlaps && !to.is_null() { input.copied(name)? } else { input };
    // SAFETY: the caller's promise, and `input` has none of these bytes.
    Ok((input, unsafe { Output::new(to, room, output_name) }?))
}

impl AsRef<[u8]> for Input {
    #[inline(always)]
    fn as_ref(&self) -> &[u8] {
        // SAFETY: by the promise of `new`'s caller, or else they lie in `_copy`.
        unsafe { &*self.bytes }
    }
}

impl AsMut<[u8]> for Output {
    #[inline(always)]
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: by the promise of `new`'s caller.
        unsafe { &mut *self.0 }
    }
}
