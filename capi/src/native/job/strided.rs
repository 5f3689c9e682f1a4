//! Strided puts and gets.

use std::ffi::{c_int, c_void};

use pshm::Dimension;

use super::endpoint::pshm_endpoint;
use super::windows::window_of;
use crate::native::boundary::{boundary, slice};
use crate::native::error::{Failure, Result};

/// The most dimensions that a strided put or get can have.
pub const PSHM_MAX_DIMENSIONS: usize = 32;
const _: () = assert!(PSHM_MAX_DIMENSIONS == pshm::MAX_DIMENSIONS);

/// `count` elements, and the bytes from the start of one to that of the next: in the window, and in the caller's data.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct pshm_dimension {
    pub count: usize,
    pub shared_stride: isize,
    pub local_stride: isize,
}

impl From<pshm_dimension> for Dimension {
    fn from(pshm_dimension { count, shared_stride, local_stride }: pshm_dimension) -> Self {
        Self { count, shared_stride, local_stride }
    }
}

/// `data` may be NULL if there is nothing to copy.
fn check_data(data: *const c_void, element_len: usize, dimensions: &[pshm_dimension]) -> Result<()> {
    let is_empty = || element_len == 0 || dimensions.iter().any(|dimension| dimension.count == 0);
    if data.is_null() && !is_empty() { Err(Failure::Null("data")) } else { Ok(()) }
}

/// Copies elements of `element_len` bytes into a window. The first goes from `data` to `offset`, and `dimensions`, in
/// any order, say where the others lie. The elements written must overlap neither each other nor those read.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_put_strided(
    endpoint: Option<&pshm_endpoint>,
    owner: c_int,
    offset: usize,
    data: *const c_void,
    element_len: usize,
    dimensions: *const pshm_dimension,
    dimension_count: usize,
) -> c_int {
    boundary(|| {
        let window = window_of(endpoint, owner)?;
        // SAFETY: the header asks for a valid pointer.
        let dimensions = unsafe { slice(dimensions, dimension_count, "dimensions") }?;
        check_data(data, element_len, dimensions)?;
        // SAFETY: as above.
        Ok(unsafe { window.put_strided_raw(offset, data.cast(), element_len, dimensions) }?)
    })
}

/// Copies elements out of a window: the reverse of `pshm_put_strided`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_get_strided(
    endpoint: Option<&pshm_endpoint>,
    owner: c_int,
    offset: usize,
    data: *mut c_void,
    element_len: usize,
    dimensions: *const pshm_dimension,
    dimension_count: usize,
) -> c_int {
    boundary(|| {
        let window = window_of(endpoint, owner)?;
        // SAFETY: the header asks for a valid pointer.
        let dimensions = unsafe { slice(dimensions, dimension_count, "dimensions") }?;
        check_data(data, element_len, dimensions)?;
        // SAFETY: as above.
        Ok(unsafe { window.get_strided_raw(offset, data.cast(), element_len, dimensions) }?)
    })
}
