//! Python's memory as pshm sees it, and pshm's as Python does.

use std::any::Any;
use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::sync::Arc;

use pshm::bytemuck::Pod;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyMemoryView, PyString, PyTuple};

/// Shared bytes, for the buffer protocol. It keeps whatever they belong to.
#[pyclass(frozen, weakref, module = "pshm._native")]
pub struct View {
    _owner: Arc<dyn Any + Send + Sync>,
    start: usize,
    len: usize,
    is_writable: bool,
}

impl View {
    /// # Safety
    /// The bytes stay mapped for as long as `owner` lives.
    pub unsafe fn new(owner: Arc<dyn Any + Send + Sync>, bytes: *const [u8], is_writable: bool) -> Self {
        Self { _owner: owner, start: bytes.cast::<u8>().expose_provenance(), len: bytes.len(), is_writable }
    }
}

#[pymethods]
impl View {
    unsafe fn __getbuffer__(this: Bound<'_, Self>, buffer: *mut ffi::Py_buffer, flags: c_int) -> PyResult<()> {
        let Self { start, len, is_writable, .. } = *this.get();
        let (start, is_read_only) = (std::ptr::with_exposed_provenance_mut(start), (!is_writable).into());
        // SAFETY: Python gives a valid `buffer`, which takes a reference to this view.
        match unsafe { ffi::PyBuffer_FillInfo(buffer, this.as_ptr(), start, len as isize, is_read_only, flags) } {
            0 => Ok(()),
            _ => Err(PyErr::fetch(this.py())),
        }
    }
}

/// Bytes that have no buffer protocol, as a tensor's. Only the package's own code makes one, from an owner's true address.
#[pyclass(frozen, module = "pshm._native")]
pub struct Memory {
    start: usize,
    len: usize,
    _owner: Py<PyAny>,
}

#[pymethods]
impl Memory {
    #[new]
    fn new(start: usize, len: usize, owner: Py<PyAny>) -> Self {
        Self { start, len, _owner: owner }
    }
}

/// The contiguous bytes of a Python object, which cannot be freed or resized meanwhile. Any thread can drop it.
pub struct Buffer {
    start: usize,
    len: usize,
    _owner: Py<PyAny>,
}

impl Buffer {
    pub fn new(object: &Bound<'_, PyAny>, is_written: bool) -> PyResult<Self> {
        if let Ok(memory) = object.cast::<Memory>() {
            return Ok(Self { start: memory.get().start, len: memory.get().len, _owner: object.clone().unbind() });
        }
        if let (Ok(bytes), false) = (object.cast_exact::<PyBytes>(), is_written) {
            let (start, len) = (bytes.as_bytes().as_ptr().expose_provenance(), bytes.as_bytes().len());
            return Ok(Self { start, len, _owner: object.clone().unbind() });
        }
        // Nobody else has this view, so nobody can release it.
        let (view, mut raw) = (PyMemoryView::from(object)?, MaybeUninit::<ffi::Py_buffer>::uninit());
        // What stands between colons is a field's name.
        let format = view.getattr(pyo3::intern!(object.py(), "format"))?;
        if format.extract::<&str>()?.split(':').step_by(2).any(|codes| codes.contains('O')) {
            return Err(PyTypeError::new_err("an array of objects holds pointers, so it cannot travel as bytes"));
        }
        let flags = if is_written { ffi::PyBUF_WRITABLE } else { ffi::PyBUF_SIMPLE };
        // SAFETY: a success fills `raw`, which is released once. The view keeps the bytes.
        unsafe {
            if ffi::PyObject_GetBuffer(view.as_ptr(), raw.as_mut_ptr(), flags) != 0 {
                return Err(PyErr::fetch(object.py()));
            }
            let (start, len) = (raw.assume_init_ref().buf.expose_provenance(), raw.assume_init_ref().len as usize);
            ffi::PyBuffer_Release(raw.as_mut_ptr());
            Ok(Self { start, len, _owner: view.into_any().unbind() })
        }
    }

    /// As an input that may overlap `output`. It is copied if it does.
    pub fn apart_from(object: &Bound<'_, PyAny>, output: &Self) -> PyResult<Self> {
        let input = Self::new(object, false)?;
        if input.start.max(output.start) >= (input.start + input.len).min(output.start + output.len) {
            return Ok(input);
        }
        Self::new(&pyo3::types::PyByteArray::new(object.py(), input.as_ref()), false)
    }

    pub fn check_holds<T>(self) -> PyResult<Self> {
        if self.len != 0 && !(self.start.is_multiple_of(align_of::<T>()) && self.len.is_multiple_of(size_of::<T>())) {
            return Err(PyValueError::new_err("the array is not aligned for its dtype; reduce a copy of it"));
        }
        Ok(self)
    }

    /// For bytes, or for the type that `check_holds` has passed.
    fn values<T>(&self) -> *mut [T] {
        let start =
            if self.len == 0 { std::ptr::dangling_mut() } else { std::ptr::with_exposed_provenance_mut(self.start) };
        std::ptr::slice_from_raw_parts_mut(start, self.len / size_of::<T>())
    }
}

impl<T: Pod> AsRef<[T]> for Buffer {
    fn as_ref(&self) -> &[T] {
        // SAFETY: the owner keeps them. As with any of Python's calls that let the GIL go, the program must not write meanwhile.
        unsafe { &*self.values() }
    }
}

impl<T: Pod> AsMut<[T]> for Buffer {
    fn as_mut(&mut self) -> &mut [T] {
        // SAFETY: as above, and outputs were asked for as writable.
        unsafe { &mut *self.values() }
    }
}

/// Whether a value is small, and consists of built-in types alone. Pickle's own quick path then does for it.
#[pyfunction]
pub fn is_plain(value: &Bound<'_, PyAny>) -> bool {
    fn check(value: &Bound<'_, PyAny>, budget: &mut u32) -> bool {
        *budget = budget.saturating_sub(1);
        let is_leaf = value.is_exact_instance_of::<PyInt>()
            || value.is_exact_instance_of::<PyString>()
            || value.is_exact_instance_of::<PyFloat>()
            || value.is_exact_instance_of::<PyBytes>()
            || value.is_exact_instance_of::<PyBool>()
            || value.is_none();
        if *budget == 0 || is_leaf {
            is_leaf
        } else if let Ok(tuple) = value.cast_exact::<PyTuple>() {
            tuple.iter().all(|item| check(&item, budget))
        } else if let Ok(list) = value.cast_exact::<PyList>() {
            list.iter().all(|item| check(&item, budget))
        } else {
            let is_plain_dict =
                |dict: &Bound<'_, PyDict>| dict.iter().all(|(key, item)| check(&key, budget) && check(&item, budget));
            value.cast_exact::<PyDict>().is_ok_and(is_plain_dict)
        }
    }
    check(value, &mut 64)
}
