//! Why a benchmark failed.

use std::io;

use crate::{BAD_USAGE, run};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Usage(String),
    #[error("rank {from} sent data that arrived damaged, twice or out of order; report this as a bug in pshm")]
    WrongData { from: usize },
    #[error("a sum came out wrong; report this as a bug in pshm")]
    WrongSum,
    #[error("cannot {action}: {cause}")]
    System { action: &'static str, cause: io::Error },
    #[error(transparent)]
    Job(#[from] pshm::Error),
    #[error(transparent)]
    Launch(#[from] run::Error),
}

impl Error {
    pub fn status(&self) -> u8 {
        match self {
            Self::Usage(_) => BAD_USAGE,
            Self::Launch(error) => error.status(),
            _ => 1,
        }
    }
}

/// For `map_err`: names what a failed system call was for.
pub fn cannot(action: &'static str) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::System { action, cause }
}
