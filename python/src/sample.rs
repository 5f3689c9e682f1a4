//! Loans and received samples. Each view of one shares it, so it lasts until the last of them has gone.

use std::sync::{Arc, Mutex};

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyBufferError, PyRuntimeError};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::dlpack::Stream;
use crate::error::{OrRaise, spent};
use crate::memory::{Buffer, View};
use crate::wait::{lock, wait};

/// A copy of this many bytes takes long enough to let other threads run.
pub const LONG_COPY: usize = 256 << 10;
/// Every pickle starts with it.
const PROTOCOL: u8 = 0x80;

type Request = pshm::channel::Request<[u8], [u8]>;

#[pyclass(frozen, module = "pshm._native")]
pub struct Loan {
    loan: Mutex<Option<Arc<pshm::channel::Loan<[u8]>>>>,
    start: usize,
}

impl Loan {
    pub fn new(mut loan: pshm::channel::Loan<[u8]>) -> Self {
        Self { start: loan.as_mut_ptr().expose_provenance(), loan: Mutex::new(Some(loan.into())) }
    }

    pub fn filled(self, py: Python<'_>, data: &[u8]) -> PyResult<Self> {
        let mut loan = self.take()?;
        py.detach(|| loan.copy_from_slice(data));
        Ok(Self::new(loan))
    }

    /// A view that is left could change what has been published.
    pub fn take(&self) -> PyResult<pshm::channel::Loan<[u8]>> {
        let mut place = lock(&self.loan);
        Arc::try_unwrap(place.take().ok_or_else(|| spent("loan"))?).map_err(|shared| {
            *place = Some(shared);
            PyBufferError::new_err("the loan still has a view")
        })
    }
}

#[pymethods]
impl Loan {
    fn view(&self) -> PyResult<View> {
        let loan = lock(&self.loan).clone().ok_or_else(|| spent("loan"))?;
        let bytes = std::ptr::slice_from_raw_parts(std::ptr::with_exposed_provenance(self.start), loan.len());
        // SAFETY: they are the loan's, which is not published while it is shared.
        Ok(unsafe { View::new(loan, bytes, true) })
    }

    fn capsule<'py>(&self, py: Python<'py>, stream: &Stream) -> PyResult<Bound<'py, PyAny>> {
        let mut loan = self.take()?;
        let (address, len) = (loan.gpu(&stream.0).or_raise()?.address(), loan.gpu_len());
        let loan = lock(&self.loan).insert(loan.into()).clone();
        stream.capsule(py, address, len, loan)
    }
}

pub enum Held {
    Sample(pshm::channel::Sample<[u8]>),
    Request(Request),
}

impl Held {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Sample(sample) => sample,
            Self::Request(request) => request,
        }
    }

    pub fn shortened(self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        match self.bytes() {
            bytes @ [PROTOCOL, ..] if bytes.len() <= 4096 => PyBytes::new(py, bytes).into_py_any(py),
            _ => Sample::new(self).into_py_any(py),
        }
    }
}

#[pyclass(frozen, module = "pshm._native")]
pub struct Sample {
    held: Mutex<Option<Arc<Held>>>,
    #[pyo3(get)]
    lost_before: u64,
    #[pyo3(get)]
    retries: u32,
}

impl Sample {
    pub fn new(held: Held) -> Self {
        let (lost_before, retries) =
            if let Held::Sample(it) = &held { (it.lost_before(), it.retries()) } else { (0, 0) };
        Self { held: Mutex::new(Some(held.into())), lost_before, retries }
    }

    fn held(&self) -> PyResult<Arc<Held>> {
        lock(&self.held).clone().ok_or_else(|| spent("sample"))
    }

    fn answer<T>(&self, body: impl FnOnce(&Request) -> PyResult<T>) -> PyResult<T> {
        if let Held::Request(request) = &*self.held()? {
            body(request)
        } else {
            Err(PyRuntimeError::new_err("it is no request"))
        }
    }
}

#[pymethods]
impl Sample {
    fn view(&self, is_writable: bool) -> PyResult<View> {
        let held = self.held()?;
        let bytes = std::ptr::from_ref(held.bytes());
        // SAFETY: the sample keeps them, in a mapping that can be written.
        Ok(unsafe { View::new(held, bytes, is_writable) })
    }

    fn capsule<'py>(&self, py: Python<'py>, stream: &Stream) -> PyResult<Bound<'py, PyAny>> {
        let held = self.held()?;
        let (bytes, len) = match &*held {
            Held::Sample(sample) => (sample.gpu(&stream.0), sample.gpu_len()),
            Held::Request(request) => (request.gpu(&stream.0), request.gpu_len()),
        };
        stream.capsule(py, bytes.or_raise()?.address(), len, held.clone())
    }

    /// Says whether its work was done. If a view is left, the bytes stay until that has gone.
    fn release(&self, is_done: bool) {
        let Some(held) = lock(&self.held).take() else { return };
        match Arc::try_unwrap(held) {
            Ok(Held::Request(request)) if is_done => request.finish(),
            Ok(Held::Sample(sample)) if !is_done => sample.fail(),
            Ok(_) => {}
            Err(shared) => {
                if let Held::Sample(sample) = &*shared {
                    sample.settle(is_done);
                }
            }
        }
    }

    fn has_views(&self) -> bool {
        lock(&self.held).as_ref().is_some_and(|held| Arc::strong_count(held) > 1)
    }

    fn is_abandoned(&self) -> PyResult<bool> {
        self.answer(|request| Ok(request.is_abandoned()))
    }

    fn send(&self, py: Python<'_>, data: &Bound<'_, PyAny>, timeout: Option<f64>) -> PyResult<()> {
        let data = Buffer::new(data, false)?;
        let data: &[u8] = data.as_ref();
        if data.len() >= LONG_COPY {
            return self.publish(&self.loan(py, data.len(), timeout)?.filled(py, data)?);
        }
        self.answer(|request| wait(py, timeout, |deadline| request.send(data).wait_by(deadline)))
    }

    fn loan(&self, py: Python<'_>, len: usize, timeout: Option<f64>) -> PyResult<Loan> {
        self.answer(|request| wait(py, timeout, |deadline| request.loan_slice(len).wait_by(deadline)).map(Loan::new))
    }

    fn loan_gpu(&self, py: Python<'_>, len: usize, timeout: Option<f64>) -> PyResult<Loan> {
        self.answer(|request| wait(py, timeout, |deadline| request.loan_gpu(len).wait_by(deadline)).map(Loan::new))
    }

    fn publish(&self, loan: &Loan) -> PyResult<()> {
        self.answer(|request| request.publish(loan.take()?).or_raise())
    }
}
