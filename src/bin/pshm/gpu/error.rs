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
    #[error("--count is {count}, but {whose} only {gpus}; ask for fewer")]
    TooMany { count: usize, whose: &'static str, gpus: String },
    #[error("--group: this user is not in group {0}; have it added, and log in again")]
    NotInGroup(u32),
    #[error("CUDA_VISIBLE_DEVICES allots {ours:?}, but the pool has only {theirs}; choose another --pool, or unset it")]
    NotAllotted { ours: String, theirs: String },
    #[error(
        "cannot tell which of the pool's GPUs ({theirs}) CUDA_VISIBLE_DEVICES allots ({ours:?}), so name them in one way: {cause}"
    )]
    Incomparable { ours: String, theirs: String, cause: String },
    #[error("--min-free needs NVIDIA's driver to tell how much memory is free: {0}")]
    NoMemoryFigures(String),
    #[error("--min-free is less than 1 MiB, which any GPU has; give a unit, such as 500M or 20G")]
    NoUnit,
    #[error("--min-free is {0}, which is more memory than any of the GPUs has; ask for less")]
    TooMuchMemory(indicatif::HumanBytes),
    #[error(
        "no GPU came free within --timeout; `pshm gpu status`, with the same --pool and --group, shows who has them"
    )]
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
            Self::Differs { .. } | Self::Refused { .. } | Self::TooMany { .. } => BAD_USAGE,
            Self::NoUnit | Self::TooMuchMemory(_) => BAD_USAGE,
            Self::TimedOut | Self::Locked => TIMED_OUT,
            Self::Interrupted(signal) => 128 + *signal as u8,
            Self::Process(error) => error.status(),
            Self::NoGpus(_) | Self::Pool(_) | Self::NotInGroup(_) => 1,
            Self::NotAllotted { .. } | Self::Incomparable { .. } | Self::NoMemoryFigures(_) => 1,
        }
    }
}

impl From<pshm::Error> for Error {
    fn from(error: pshm::Error) -> Self {
        match error {
            pshm::Error::TimedOut | pshm::Error::WouldBlock => Self::TimedOut,
            pshm::Error::Gpu(cause) => Self::NoMemoryFigures(cause.into()),
            other => Self::Pool(other),
        }
    }
}
