//! Why a command did not get to run.

use crate::{BAD_USAGE, TIMED_OUT, run};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{flag} is {ours}, but the pool has {theirs}; omit {flag}, or choose another --pool")]
    Differs { flag: &'static str, ours: String, theirs: String },
    #[error("{flag}: {cause}")]
    Refused { flag: &'static str, cause: pshm::Error },
    #[error("cannot list the GPUs, so name them with --gpus: {0}")]
    NoGpus(pshm::Error),
    #[error("no GPU came free within --timeout; `pshm gpu status` shows who has them")]
    TimedOut,
    #[error("the pool stays locked; look for a stopped process among its users, and continue or end it")]
    Locked,
    #[error("signal {0} ended the wait for a GPU")]
    Interrupted(i32),
    #[error("--pool: {0}")]
    Pool(pshm::Error),
    #[error(transparent)]
    Process(#[from] run::Error),
}

impl Error {
    pub fn status(&self) -> u8 {
        match self {
            Self::Differs { .. } | Self::Refused { .. } => BAD_USAGE,
            Self::TimedOut | Self::Locked => TIMED_OUT,
            Self::Interrupted(signal) => 128 + *signal as u8,
            Self::Process(error) => error.status(),
            Self::NoGpus(_) | Self::Pool(_) => 1,
        }
    }
}

impl From<pshm::Error> for Error {
    fn from(error: pshm::Error) -> Self {
        match error {
            pshm::Error::TimedOut | pshm::Error::WouldBlock => Self::TimedOut,
            other => Self::Pool(other),
        }
    }
}
