//! A sample's bytes on a GPU, as a DLPack capsule.

use std::any::Any;
use std::ffi::{CStr, c_void};
use std::sync::Arc;

use pyo3::exceptions::PyRuntimeError;
use pyo3::ffi;
use pyo3::prelude::*;

/// Its consumer renames the capsule, and then calls the deleter itself.
const UNUSED: &CStr = c"dltensor";
const CUDA: i32 = 2;
const UNSIGNED: u8 = 1;

#[pyclass(frozen, module = "pshm._native")]
pub struct Stream(pub pshm::gpu::Stream);

/// `DLManagedTensor` of `dlpack.h`, for one row of bytes, and then what that points to.
#[repr(C)]
struct Managed {
    data: u64,
    device: [i32; 2],
    dimensions: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    offset: u64,
    context: *mut c_void,
    deleter: unsafe extern "C" fn(*mut Managed),
    len: i64,
    _owner: Arc<dyn Any + Send + Sync>,
}

unsafe extern "C" fn delete(managed: *mut Managed) {
    // SAFETY: it came from a box, and DLPack has the deleter called once.
    drop(unsafe { Box::from_raw(managed) });
}

unsafe extern "C" fn delete_if_unused(capsule: *mut ffi::PyObject) {
    // SAFETY: a capsule that still has its first name owns what it points to.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, UNUSED.as_ptr()) != 0 {
            delete(ffi::PyCapsule_GetPointer(capsule, UNUSED.as_ptr()).cast());
        }
    }
}

impl Stream {
    /// `owner` keeps the bytes until the consumer has done with them.
    pub fn capsule<'py>(
        &self,
        py: Python<'py>,
        address: Option<u64>,
        len: usize,
        owner: Arc<dyn Any + Send + Sync>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let managed = Box::into_raw(Box::new(Managed {
            data: address.ok_or_else(|| PyRuntimeError::new_err("a simulated GPU's bytes have no address"))?,
            device: [CUDA, self.0.device().ordinal() as i32],
            dimensions: 1,
            code: UNSIGNED,
            bits: 8,
            lanes: 1,
            shape: std::ptr::null(),
            strides: std::ptr::null(),
            offset: 0,
            context: std::ptr::null_mut(),
            deleter: delete,
            len: len as i64,
            _owner: owner,
        }));
        // SAFETY: the box is alive, and goes to the capsule or else is freed here.
        unsafe {
            (*managed).shape = &raw const (*managed).len;
            let capsule = ffi::PyCapsule_New(managed.cast(), UNUSED.as_ptr(), Some(delete_if_unused));
            Bound::from_owned_ptr_or_err(py, capsule).inspect_err(|_| delete(managed))
        }
    }
}
