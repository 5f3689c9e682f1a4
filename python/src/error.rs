//! pshm's errors, as exceptions of the usual kinds.

use pshm::Error;
use pyo3::exceptions::{
    PyFileExistsError, PyFileNotFoundError, PyMemoryError, PyOSError, PyPermissionError, PyRuntimeError, PyTypeError,
    PyValueError,
};
use pyo3::prelude::*;

pyo3::import_exception!(pshm._errors, PeerError);
pyo3::import_exception!(pshm._errors, TimedOut);

pub trait OrRaise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T> OrRaise<T> for pshm::Result<T> {
    #[inline]
    fn or_raise(self) -> PyResult<T> {
        self.map_err(exception)
    }
}

#[cold]
pub fn exception(error: Error) -> PyErr {
    let text = error.to_string();
    match error {
        Error::TimedOut | Error::WouldBlock | Error::JoinTimedOut { .. } => TimedOut::new_err(text),
        Error::Died { rank } | Error::Left { rank } | Error::Revoked { rank } | Error::Abandoned { rank } => {
            PeerError::new_err((text, rank))
        }
        Error::Unanswered { .. } => PeerError::new_err((text,)),
        Error::Setting { .. }
        | Error::TooLarge { .. }
        | Error::TooLong { .. }
        | Error::NoSuchRank { .. }
        | Error::OutOfRange { .. }
        | Error::Differs { .. }
        | Error::Conflict { .. }
        | Error::Mismatch(_) => PyValueError::new_err(text),
        Error::WrongType(_) => PyTypeError::new_err(text),
        Error::NotFound { .. } => PyFileNotFoundError::new_err(text),
        Error::Exists { .. } | Error::NotAStore => PyFileExistsError::new_err(text),
        Error::Denied { .. } => PyPermissionError::new_err(text),
        Error::NoMemory { .. } => PyMemoryError::new_err(text),
        Error::Os { errno, .. } => PyOSError::new_err((errno, text)),
        _ => PyRuntimeError::new_err(text),
    }
}

pub fn spent(what: &str) -> PyErr {
    PyValueError::new_err(format!("the {what} has been closed, released or published"))
}
