//! Stores, their arrays and their locks.

use std::ffi::OsString;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::AcqRel, Ordering::Release};

use pshm::Error;
use pshm::store::LockError;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::error::OrRaise;
use crate::memory::View;
use crate::wait::wait;

#[pyclass(frozen, module = "pshm._native")]
pub struct Store(pub pshm::Store);

#[pyclass(frozen, module = "pshm._native")]
pub struct Mutex {
    mutex: pshm::store::Mutex<()>,
    /// Its guard has been forgotten.
    is_held: AtomicBool,
}

#[pymethods]
impl Store {
    #[new]
    fn new(
        py: Python<'_>,
        name: OsString,
        size: Option<usize>,
        temporary: bool,
        group: Option<u32>,
        timeout: Option<f64>,
    ) -> PyResult<Self> {
        let options = group.into_iter().fold(pshm::Store::options().temporary(temporary), pshm::store::Options::group);
        let open = |deadline| match size {
            Some(size) => options.open_or_create_by(&name, size, deadline),
            None => options.open_by(&name, deadline),
        };
        wait(py, timeout, open).map(Self)
    }

    #[staticmethod]
    fn remove(name: OsString) -> PyResult<bool> {
        pshm::Store::remove(name).or_raise()
    }

    /// A new one is zeros. The type is a name, a size and an alignment.
    fn array(
        &self,
        py: Python<'_>,
        name: &str,
        of: (String, usize, usize),
        len: usize,
        timeout: Option<f64>,
    ) -> PyResult<View> {
        let find = |deadline| self.0.of_type(&of.0, of.1, of.2)?.array_by(name, len, deadline, |_| Ok::<_, Error>(()));
        let array = Arc::new(wait(py, timeout, find)?);
        let bytes = std::ptr::slice_from_raw_parts(array.bytes().as_ptr().cast_const(), array.bytes().len());
        // SAFETY: the handle keeps them.
        Ok(unsafe { View::new(array, bytes, true) })
    }

    fn mutex(&self, py: Python<'_>, name: &str, timeout: Option<f64>) -> PyResult<Mutex> {
        let mutex = wait(py, timeout, |deadline| self.0.mutex_by(name, deadline, || ()))?;
        Ok(Mutex { mutex, is_held: false.into() })
    }

    fn destroy(&self, py: Python<'_>, name: &str, timeout: Option<f64>) -> PyResult<bool> {
        wait(py, timeout, |deadline| self.0.destroy_by(name, deadline))
    }
}

#[pymethods]
impl Mutex {
    /// Says whether the last holder died with it.
    fn acquire(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<bool> {
        wait(py, timeout, |deadline| {
            let (guard, has_died) = match self.mutex.lock_by(deadline) {
                Ok(guard) => (guard, false),
                Err(LockError::OwnerDied(guard)) => (guard, true),
                Err(LockError::Failed(error)) => return Err(error),
            };
            std::mem::forget(guard);
            self.is_held.store(true, Release);
            Ok(has_died)
        })
    }

    fn release(&self, is_repaired: bool) -> PyResult<()> {
        if !self.is_held.swap(false, AcqRel) {
            return Err(PyRuntimeError::new_err("the lock is not held"));
        }
        // SAFETY: `acquire` has forgotten a guard, and the flag lets one caller take it up.
        let mut guard = unsafe { self.mutex.assume_locked() }.or_raise()?;
        if is_repaired {
            guard.mark_repaired();
        }
        Ok(())
    }
}

impl Drop for Mutex {
    fn drop(&mut self) {
        if *self.is_held.get_mut() {
            // SAFETY: as in `release`.
            drop(unsafe { self.mutex.assume_locked() });
        }
    }
}
