//! The ends of channels, all of which carry bytes here.

use std::ffi::OsString;
use std::os::fd::{AsRawFd, BorrowedFd, IntoRawFd, RawFd};
use std::sync::{Arc, Mutex};

use pshm::Channel;
use pshm::channel::{Client, Receiver, Sender, Server, Source, wait_any_by};
use pshm::gpu::{Device, Devices};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::dlpack::Stream;
use crate::error::{OrRaise, spent};
use crate::memory::Buffer;
use crate::sample::{Held, LONG_COPY, Loan, Sample};
use crate::wait::{SLICE, duration, lock, wait, wait_to_take};

enum Role {
    Sender(Sender<[u8]>),
    Receiver(Receiver<[u8]>),
    Client(Client<[u8], [u8]>),
    Server(Server<[u8], [u8]>),
}

impl Role {
    fn source(&self) -> &dyn Source {
        match self {
            Self::Sender(end) => end,
            Self::Receiver(end) => end,
            Self::Client(end) => end,
            Self::Server(end) => end,
        }
    }
}

#[pyclass(frozen, module = "pshm._native")]
pub struct End(Mutex<Option<Arc<Role>>>);

#[pyclass(frozen, module = "pshm._native")]
pub struct Call(Mutex<Option<pshm::channel::Call<[u8]>>>);

#[pyclass(frozen, module = "pshm._native")]
pub struct Notifier(pshm::channel::Notifier);

/// An object's pickle is no sample for a member that expects bytes, so it has a type of its own.
fn describe(name: OsString, settings: &Bound<'_, PyDict>) -> PyResult<Channel> {
    settings.iter().try_fold(Channel::named(name), |channel, (key, value)| {
        Ok(match key.extract::<&str>()? {
            _ if value.is_none() => channel,
            "raw" if value.is_truthy()? => channel,
            "raw" => {
                (0..2).try_fold(channel, |channel, which| channel.of_type(which, "python", 1, 1, true)).or_raise()?
            }
            "gpu" => match (value.str()?.to_str()?, Devices::cuda().or_raise()?) {
                ("any", devices) => channel.on_any_gpu(&devices),
                (gpu, devices) => channel.on_gpu(&value.py().detach(|| devices.open(gpu)).or_raise()?),
            },
            "capacity" => channel.capacity(value.extract()?),
            "memory" => channel.memory(value.extract()?),
            "history" => channel.history(value.extract()?),
            "drop_oldest" => channel.drop_oldest(value.is_truthy()?),
            "retries" => channel.retries(value.extract()?),
            "group" => channel.group(value.extract()?),
            other => return Err(PyValueError::new_err(format!("a channel has no setting {other:?}"))),
        })
    })
}

/// A work queue without a name. The caller owns the descriptor.
#[pyfunction]
pub fn new_queue_file(label: OsString, settings: &Bound<'_, PyDict>) -> PyResult<RawFd> {
    describe(label, settings)?.create_queue_file().map(IntoRawFd::into_raw_fd).or_raise()
}

fn wrong_role() -> PyErr {
    PyRuntimeError::new_err("this end of the channel cannot do that")
}

impl End {
    fn role(&self) -> PyResult<Arc<Role>> {
        lock(&self.0).clone().ok_or_else(|| spent("channel's end"))
    }

    fn device(&self) -> PyResult<Device> {
        let device = match &*self.role()? {
            Role::Sender(end) => end.device().cloned(),
            Role::Receiver(end) => end.device().cloned(),
            Role::Client(end) => end.device().cloned(),
            Role::Server(end) => end.device().cloned(),
        };
        device.ok_or_else(wrong_role)
    }

    /// A close on another thread ends the wait.
    fn wait<T: Send>(
        &self,
        py: Python<'_>,
        timeout: Option<f64>,
        call: impl Fn(&Role, pshm::Deadline) -> Option<pshm::Result<T>> + Sync,
    ) -> PyResult<T> {
        wait(py, timeout, |deadline| match self.role() {
            Ok(role) => call(&role, deadline).map_or_else(|| Ok(Err(wrong_role())), |result| result.map(Ok)),
            Err(closed) => Ok(Err(closed)),
        })?
    }
}

#[pymethods]
impl End {
    #[new]
    fn new(
        py: Python<'_>,
        role: &str,
        name: OsString,
        file: Option<RawFd>,
        settings: &Bound<'_, PyDict>,
        timeout: Option<f64>,
    ) -> PyResult<Self> {
        let mut channel = describe(name, settings)?;
        if let Some(file) = file {
            // SAFETY: the queue that gives it keeps it open.
            channel = channel.in_file(unsafe { BorrowedFd::borrow_raw(file) }).or_raise()?;
        }
        // Opening cannot be tried, so it gets at least one slice.
        let timeout = Some(duration(timeout)?.max(SLICE).as_secs_f64());
        let role = wait(py, timeout, |deadline| {
            let channel = channel.clone().open_deadline(deadline).ok_or(pshm::Error::WouldBlock)?;
            match role {
                "publisher" => channel.publisher().map(Role::Sender),
                "subscriber" => channel.subscriber().map(Role::Receiver),
                "producer" => channel.producer().map(Role::Sender),
                "worker" => channel.worker().map(Role::Receiver),
                "client" => channel.client().map(Role::Client),
                _ => channel.server().map(Role::Server),
            }
        })?;
        Ok(Self(Mutex::new(Some(role.into()))))
    }

    /// On a GPU it waits for its streams.
    fn close(&self, py: Python<'_>) {
        let role = lock(&self.0).take();
        py.detach(|| drop(role));
    }

    fn gpu_ordinal(&self) -> PyResult<usize> {
        Ok(self.device()?.ordinal())
    }

    fn adopt_stream(&self, address: usize) -> PyResult<Stream> {
        // SAFETY: the package gives only a library's current stream, and keeps that for good.
        unsafe { self.device()?.adopt_stream(std::ptr::with_exposed_provenance_mut(address)) }.map(Stream).or_raise()
    }

    fn loan_gpu(&self, py: Python<'_>, len: usize, timeout: Option<f64>) -> PyResult<Loan> {
        self.wait(py, timeout, |role, deadline| match role {
            Role::Sender(sender) => Some(sender.loan_gpu(len).wait_by(deadline).map(Loan::new)),
            Role::Client(client) => Some(client.loan_gpu(len).wait_by(deadline).map(Loan::new)),
            _ => None,
        })
    }

    fn send(&self, py: Python<'_>, data: &Bound<'_, PyAny>, timeout: Option<f64>) -> PyResult<Option<Call>> {
        let data = Buffer::new(data, false)?;
        let data: &[u8] = data.as_ref();
        if data.len() >= LONG_COPY {
            return self.publish(&self.loan(py, data.len(), timeout)?.filled(py, data)?);
        }
        self.wait(py, timeout, |role, deadline| match role {
            Role::Sender(sender) => Some(sender.send(data).wait_by(deadline).map(|()| None)),
            Role::Client(client) => Some(client.send(data).wait_by(deadline).map(Call::new)),
            _ => None,
        })
    }

    fn loan(&self, py: Python<'_>, len: usize, timeout: Option<f64>) -> PyResult<Loan> {
        self.wait(py, timeout, |role, deadline| match role {
            Role::Sender(sender) => Some(sender.loan_slice(len).wait_by(deadline).map(Loan::new)),
            Role::Client(client) => Some(client.loan_slice(len).wait_by(deadline).map(Loan::new)),
            _ => None,
        })
    }

    fn publish(&self, loan: &Loan) -> PyResult<Option<Call>> {
        match &*self.role()? {
            Role::Sender(sender) => sender.publish(loan.take()?).map(|()| None).or_raise(),
            Role::Client(client) => client.publish(loan.take()?).map(Call::new).or_raise(),
            _ => Err(wrong_role()),
        }
    }

    fn recv(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<Sample> {
        self.take(py, timeout).map(Sample::new)
    }

    /// As `recv`, but a short sample that starts as a pickle does is released at once, and given as bytes.
    fn recv_short(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<Py<PyAny>> {
        self.take(py, timeout)?.shortened(py)
    }

    fn receivers(&self) -> PyResult<usize> {
        match &*self.role()? {
            Role::Sender(sender) => sender.receivers().or_raise(),
            Role::Client(client) => client.receivers().or_raise(),
            _ => Err(wrong_role()),
        }
    }

    fn wait_for_receivers(&self, py: Python<'_>, count: usize, timeout: Option<f64>) -> PyResult<()> {
        self.wait(py, timeout, |role, deadline| match role {
            Role::Sender(sender) => Some(sender.wait_for_receivers(count).wait_by(deadline)),
            Role::Client(client) => Some(client.wait_for_receivers(count).wait_by(deadline)),
            _ => None,
        })
    }

    fn lost(&self) -> PyResult<u64> {
        if let Role::Receiver(receiver) = &*self.role()? { receiver.lost().or_raise() } else { Err(wrong_role()) }
    }

    fn backlog(&self) -> PyResult<u64> {
        if let Role::Sender(sender) = &*self.role()? { sender.backlog().or_raise() } else { Err(wrong_role()) }
    }

    /// Whether it is ready. If not, the notifier's descriptor becomes readable when it may be.
    fn watch(&self, notifier: &Notifier) -> PyResult<bool> {
        notifier.watch(self.role()?.source())
    }
}

impl End {
    fn take(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<Held> {
        let role = self.role()?;
        let take = |deadline| match &*role {
            _ if lock(&self.0).is_none() => Ok(Err(spent("channel's end"))),
            Role::Receiver(receiver) => receiver.recv().wait_by(deadline).map(Held::Sample).map(Ok),
            Role::Server(server) => server.recv().wait_by(deadline).map(Held::Request).map(Ok),
            _ => Ok(Err(wrong_role())),
        };
        wait_to_take(py, timeout, take, |deadline| wait_any_by(&[role.source()], deadline))?
    }
}

impl Call {
    fn new(call: pshm::channel::Call<[u8]>) -> Option<Self> {
        Some(Self(Mutex::new(Some(call))))
    }

    /// Its lock is held during a wait, so it is never waited for.
    fn with<T>(&self, body: impl FnOnce(&mut Option<pshm::channel::Call<[u8]>>) -> pshm::Result<T>) -> pshm::Result<T> {
        body(&mut *self.0.try_lock().or(Err(pshm::Error::Misuse("another thread is waiting for this call")))?)
    }
}

const CANCELLED: pshm::Error = pshm::Error::Cancelled;

#[pymethods]
impl Call {
    /// The next part, as `End::recv_short` gives it, or `None` after the last.
    fn next_part(&self, py: Python<'_>, timeout: Option<f64>, shortens: bool) -> PyResult<Py<PyAny>> {
        let next = |deadline| self.with(|call| call.as_mut().ok_or(CANCELLED)?.next_part().wait_by(deadline));
        let until_ready = |deadline| self.with(|call| wait_any_by(&[call.as_ref().ok_or(CANCELLED)?], deadline));
        match wait_to_take(py, timeout, next, until_ready)?.map(Held::Sample) {
            Some(part) if shortens => part.shortened(py),
            part => part.map(Sample::new).into_py_any(py),
        }
    }

    fn cancel(&self) -> PyResult<()> {
        self.with(|call| Ok(call.take())).map(drop).or_raise()
    }

    fn watch(&self, notifier: &Notifier) -> PyResult<bool> {
        self.with(|call| Ok(notifier.watch(call.as_ref().ok_or(CANCELLED)?))).or_raise()?
    }
}

impl Notifier {
    fn watch(&self, source: &dyn Source) -> PyResult<bool> {
        Ok(self.0.watch(&[source]).or_raise()?.is_some())
    }
}

#[pymethods]
impl Notifier {
    #[new]
    fn new() -> PyResult<Self> {
        pshm::channel::Notifier::new().map(Self).or_raise()
    }

    fn fileno(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}
