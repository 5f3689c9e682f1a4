//! Joining a job, and its teams.

use std::ffi::OsString;
use std::sync::Arc;

use pshm::half::{bf16, f16};
use pshm::{Endpoint, Operator, Peers, Tags};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;

use crate::error::OrRaise;
use crate::memory::Buffer;
use crate::operation::Operation;
use crate::wait::{duration, wait};

type Object<'a, 'py> = &'a Bound<'py, PyAny>;

#[pyclass(frozen, module = "pshm._native")]
pub struct Team {
    /// It borrows from `endpoint`, and so is dropped first.
    team: pshm::Team<'static>,
    endpoint: Arc<Endpoint>,
}

impl Team {
    fn derive(&self, team: pshm::Team<'static>) -> Self {
        Self { team, endpoint: self.endpoint.clone() }
    }

    fn two(sent: Object<'_, '_>, received: Object<'_, '_>) -> PyResult<(Buffer, Buffer)> {
        let output = Buffer::new(received, true)?;
        Ok((Buffer::apart_from(sent, &output)?, output))
    }
}

fn operator(name: &str) -> PyResult<Operator> {
    Ok(match name {
        "sum" => Operator::Sum,
        "product" => Operator::Product,
        "min" => Operator::Min,
        "max" => Operator::Max,
        "and" => Operator::And,
        "or" => Operator::Or,
        "xor" => Operator::Xor,
        _ => {
            return Err(PyValueError::new_err(format!(
                "op is {name:?}; expected sum, product, min, max, and, or or xor"
            )));
        }
    })
}

/// Evaluates `$body` with `$T` as the type that has a dtype's name.
macro_rules! with_type {
    ($dtype:expr, $T:ident => $body:expr) => {
        with_type!($dtype, $T => $body; "uint8" u8, "uint16" u16, "uint32" u32, "uint64" u64, "int8" i8, "int16" i16,
            "int32" i32, "int64" i64, "float16" f16, "bfloat16" bf16, "float32" f32, "float64" f64)
    };
    ($dtype:expr, $T:ident => $body:expr; $($name:literal $type:ty),*) => {
        match $dtype {
            $($name => {
                type $T = $type;
                Ok($body)
            })*
            other => Err(PyTypeError::new_err(format!("{other} cannot be reduced; use integers or floats of up to 64 bits"))),
        }
    };
}

fn pattern(source: &Option<usize>, tag: Option<u64>) -> (Peers<'_>, Tags) {
    (source.map_or(Peers::All, Peers::from), tag.map_or(Tags::ANY, Tags::from))
}

#[pymethods]
impl Team {
    /// Joins a job, and gives its world. It cannot be interrupted.
    #[new]
    fn join(
        py: Python<'_>,
        name: Option<OsString>,
        rank: Option<usize>,
        size: Option<usize>,
        timeout: Option<f64>,
    ) -> PyResult<Self> {
        let mut builder = Endpoint::builder().receive_limit(usize::MAX);
        builder = name.into_iter().fold(builder, pshm::Builder::job);
        builder = rank.into_iter().fold(builder, pshm::Builder::rank);
        builder = size.into_iter().fold(builder, pshm::Builder::size);
        builder =
            timeout.map(|_| duration(timeout)).transpose()?.into_iter().fold(builder, pshm::Builder::join_timeout);
        let endpoint = Arc::new(py.detach(|| builder.join()).or_raise()?);
        // SAFETY: every team and operation that is made from this keeps the endpoint for as long as itself.
        Ok(Self { team: unsafe { &*Arc::as_ptr(&endpoint) }.world(), endpoint })
    }

    #[getter]
    fn rank(&self) -> usize {
        self.team.rank()
    }

    #[getter]
    fn members(&self) -> &[usize] {
        self.team.members()
    }

    /// It cannot be interrupted.
    fn split(&self, py: Python<'_>, colour: Option<u32>, key: i64, timeout: Option<f64>) -> PyResult<Option<Self>> {
        let timeout = duration(timeout)?;
        Ok(py.detach(|| self.team.split_by(colour, key, timeout)).or_raise()?.map(|team| self.derive(team)))
    }

    fn shrink(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<Self> {
        Ok(self.derive(wait(py, timeout, |deadline| self.team.shrink_by(u64::MAX, deadline))?.0))
    }

    fn revoke(&self) -> PyResult<()> {
        self.team.revoke().or_raise()
    }

    fn send(&self, data: Object<'_, '_>, to: usize, tag: u64) -> PyResult<Operation> {
        Ok(Operation::new(self.team.start_send::<u8, _>(to, tag, Buffer::new(data, false)?), &self.endpoint))
    }

    fn recv(&self, source: Option<usize>, tag: Option<u64>) -> Operation {
        let (from, tags) = pattern(&source, tag);
        Operation::new(self.team.start_recv(from, tags), &self.endpoint)
    }

    fn recv_into(&self, data: Object<'_, '_>, source: Option<usize>, tag: Option<u64>) -> PyResult<Operation> {
        let (from, tags) = pattern(&source, tag);
        Ok(Operation::new(self.team.start_recv_into::<u8, _>(from, tags, Buffer::new(data, true)?), &self.endpoint))
    }

    fn barrier(&self) -> Operation {
        Operation::new(self.team.start_barrier(), &self.endpoint)
    }

    fn broadcast(&self, data: Object<'_, '_>, root: usize) -> PyResult<Operation> {
        // The root's bytes are only read.
        let data = Buffer::new(data, root != self.team.rank())?;
        Ok(Operation::new(self.team.start_broadcast::<u8, _>(root, data), &self.endpoint))
    }

    fn all_gather(&self, sent: Object<'_, '_>, received: Object<'_, '_>) -> PyResult<Operation> {
        let (sent, received) = Self::two(sent, received)?;
        Ok(Operation::new(self.team.start_exchange_into::<u8, _, _>(sent, received), &self.endpoint))
    }

    fn gather(
        &self,
        sent: Object<'_, '_>,
        received: Object<'_, '_>,
        root: usize,
        lengths: Option<Vec<usize>>,
    ) -> PyResult<Operation> {
        let (sent, received) = Self::two(sent, received)?;
        Ok(Operation::new(self.team.start_gather::<u8, _, _>(root, sent, received, lengths.as_deref()), &self.endpoint))
    }

    fn scatter(
        &self,
        sent: Object<'_, '_>,
        received: Object<'_, '_>,
        root: usize,
        lengths: Option<Vec<usize>>,
    ) -> PyResult<Operation> {
        let (sent, received) = Self::two(sent, received)?;
        Ok(Operation::new(
            self.team.start_scatter::<u8, _, _>(root, sent, received, lengths.as_deref()),
            &self.endpoint,
        ))
    }

    fn all_to_all(
        &self,
        sent: Object<'_, '_>,
        received: Object<'_, '_>,
        lengths: Option<(Vec<usize>, Vec<usize>)>,
    ) -> PyResult<Operation> {
        let ((sent, received), lengths) = (Self::two(sent, received)?, lengths.as_ref().map(|(a, b)| (&a[..], &b[..])));
        Ok(Operation::new(self.team.start_all_to_all::<u8, _, _>(sent, received, lengths), &self.endpoint))
    }

    /// In place, for all ranks or for a root.
    fn reduce(&self, data: Object<'_, '_>, dtype: &str, op: &str, root: Option<usize>) -> PyResult<Operation> {
        let (data, op) = (Buffer::new(data, true)?, operator(op)?);
        with_type!(dtype, T => Operation::new(match root {
            None => self.team.start_all_reduce::<T, _>(data.check_holds::<T>()?, op),
            Some(root) => self.team.start_reduce::<T, _>(root, data.check_holds::<T>()?, op),
        }, &self.endpoint))
    }

    fn reduce_scatter(
        &self,
        sent: Object<'_, '_>,
        received: Object<'_, '_>,
        dtype: &str,
        op: &str,
    ) -> PyResult<Operation> {
        let ((sent, received), op) = (Self::two(sent, received)?, operator(op)?);
        with_type!(dtype, T => {
            let (sent, received) = (sent.check_holds::<T>()?, received.check_holds::<T>()?);
            Operation::new(self.team.start_reduce_scatter_into::<T, _, _>(sent, received, op), &self.endpoint)
        })
    }
}
