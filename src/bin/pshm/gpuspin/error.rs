//! Why a task failed.

use std::fmt::Display;

use crate::BAD_USAGE;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    Failed(String),
    #[error("{0} came back from the GPU changed; check the GPU, or report this as a bug in pshm")]
    WrongData(&'static str),
    #[error(transparent)]
    Library(#[from] pshm::Error),
}

impl Error {
    pub fn status(&self) -> u8 {
        if matches!(self, Self::Usage(_)) { BAD_USAGE } else { 1 }
    }
}

/// For `map_err`: names the flag that led to a failure.
pub fn blame<E: Display>(flag: &str) -> impl FnOnce(E) -> Error {
    move |cause| Error::Failed(format!("{flag}: {cause}"))
}
