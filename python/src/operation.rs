//! Sends, receives and collectives that have been started.

use std::io::{Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, Wake, Waker};

use pshm::{AnyOperation, Endpoint, Error, Kept, Receipt};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use crate::error::OrRaise;
use crate::memory::{Buffer, View};
use crate::wait::wait;

/// What an operation gives Python.
pub enum Output {
    Nothing,
    Message(Kept),
    Receipt(Receipt),
}

macro_rules! outputs {
    ($($type:ty => |$value:pat_param| $output:expr),*) => {$(
        impl From<$type> for Output {
            fn from($value: $type) -> Self {
                $output
            }
        }
    )*};
}
outputs!(
    () => |_| Self::Nothing,
    Buffer => |_| Self::Nothing,
    (Buffer, Buffer) => |_| Self::Nothing,
    Kept => |message| Self::Message(message),
    (Buffer, Receipt) => |(_, receipt)| Self::Receipt(receipt)
);

trait Started: Send {
    fn any(&self) -> &AnyOperation<'static>;
    fn poll(&mut self, waker: &Waker) -> Poll<pshm::Result<Output>>;
}

impl<T: Into<Output> + Send> Started for pshm::Operation<'static, T> {
    fn any(&self) -> &AnyOperation<'static> {
        self
    }

    fn poll(&mut self, waker: &Waker) -> Poll<pshm::Result<Output>> {
        Future::poll(Pin::new(self), &mut Context::from_waker(waker)).map_ok(T::into)
    }
}

struct State {
    started: Box<dyn Started>,
    /// From when it has ended well until Python has taken it.
    output: Option<Output>,
    has_ended_well: bool,
}

#[pyclass(frozen, module = "pshm._native")]
pub struct Operation {
    /// It borrows from the endpoint, and so is dropped first.
    state: Mutex<State>,
    _endpoint: Arc<Endpoint>,
}

impl Operation {
    pub fn new<T: Into<Output> + Send + 'static>(
        started: pshm::Operation<'static, T>,
        endpoint: &Arc<Endpoint>,
    ) -> Self {
        let state = State { started: Box::new(started), output: None, has_ended_well: false };
        Self { state: Mutex::new(state), _endpoint: endpoint.clone() }
    }

    /// Its lock is held during a wait, so it is never waited for.
    fn state(&self) -> pshm::Result<MutexGuard<'_, State>> {
        self.state.try_lock().or(Err(Error::Misuse("another thread is waiting for this operation")))
    }

    fn poll(&self, waker: &Waker) -> pshm::Result<bool> {
        let mut state = self.state()?;
        if !state.has_ended_well
            && let Poll::Ready(output) = state.started.poll(waker)
        {
            (state.output, state.has_ended_well) = (Some(output?), true);
        }
        Ok(state.has_ended_well)
    }
}

#[pymethods]
impl Operation {
    /// Gives `None`, or once for a receive its source, its tag, and its length or its bytes.
    fn wait(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<Py<PyAny>> {
        wait(py, timeout, |deadline| self.state()?.started.any().complete_by(deadline))?;
        self.poll(Waker::noop()).or_raise()?;
        let output = self.state().or_raise()?.output.take();
        match output {
            None | Some(Output::Nothing) => Ok(py.None()),
            Some(Output::Receipt(receipt)) => (receipt.source, receipt.tag, receipt.len).into_py_any(py),
            Some(Output::Message(message)) => {
                let message = Arc::new(message);
                let (source, tag, bytes) = (message.source(), message.tag(), std::ptr::from_ref::<[u8]>(&message));
                // SAFETY: the message keeps them, and is this process's own.
                (source, tag, unsafe { View::new(message, bytes, true) }).into_py_any(py)
            }
        }
    }

    fn test(&self) -> PyResult<bool> {
        self.state().and_then(|state| state.started.any().test()).or_raise()
    }

    fn cancel(&self) -> PyResult<bool> {
        self.state().map(|state| state.started.any().cancel()).or_raise()
    }

    /// Has a thread of pshm's carry it on while the program does something else.
    fn push(&self) {
        // A failure is met again by the wait.
        _ = self.poll(Waker::noop());
    }

    /// Whether it has ended. If not, the bell's descriptor becomes readable when it may have.
    fn watch(&self, bell: &Bell) -> PyResult<bool> {
        _ = (&bell.heard).read(&mut [0; 64]);
        self.poll(&bell.waker).or_raise()
    }
}

/// Wakes an event loop from a thread that must not take the GIL.
#[pyclass(frozen, module = "pshm._native")]
pub struct Bell {
    heard: UnixStream,
    waker: Waker,
}

struct Clapper(UnixStream);

impl Wake for Clapper {
    fn wake(self: Arc<Self>) {
        // One that is full is ringing already.
        _ = (&self.0).write(&[0]);
    }
}

#[pymethods]
impl Bell {
    #[new]
    fn new() -> PyResult<Self> {
        let (heard, rung) = UnixStream::pair()?;
        [&heard, &rung].iter().try_for_each(|end| end.set_nonblocking(true))?;
        Ok(Self { heard, waker: Arc::new(Clapper(rung)).into() })
    }

    fn fileno(&self) -> RawFd {
        self.heard.as_raw_fd()
    }
}
