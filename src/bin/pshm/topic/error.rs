//! Why `pub` or `sub` ends early.

use std::io::{self, ErrorKind};
use std::path::Path;

use crate::{BAD_USAGE, TIMED_OUT};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("--{} is {ours}, but the topic has {theirs}; give its members the same settings", .what.replace('_', "-"))]
    Differs { what: &'static str, ours: Box<str>, theirs: Box<str> },
    #[error(transparent)]
    Refused(pshm::Error),
    #[error("{what} is longer than the {largest} bytes that a sample can have; create the topic with more --memory")]
    TooLong { what: String, largest: usize },
    #[error("--timeout passed while waiting for {0}")]
    TimedOut(&'static str),
    #[error("a signal ended it")]
    Signalled,
    #[error("its reader has gone")]
    Unread,
    #[error("cannot {0}: {1}")]
    Io(String, io::Error),
    #[error(transparent)]
    Topic(#[from] pshm::Error),
}

impl Error {
    /// Blames the command line where that is at fault.
    pub fn of_opening(self) -> Self {
        use pshm::Error::{Conflict, Setting, TooLarge};
        match self {
            Self::Topic(Conflict { what, ours, theirs, .. }) if !what.contains(' ') => {
                Self::Differs { what, ours, theirs }
            }
            Self::Topic(error @ TooLarge { what, .. }) if !what.contains("members") => Self::Refused(error),
            Self::Topic(error @ Setting { .. }) => Self::Refused(error),
            other => other,
        }
    }

    pub fn of_output(cause: io::Error) -> Self {
        if cause.kind() == ErrorKind::BrokenPipe { Self::Unread } else { Self::Io("write".into(), cause) }
    }

    pub fn of_file(verb: &str, path: &Path) -> impl Fn(io::Error) -> Self + Copy {
        move |cause| Self::Io(format!("{verb} {path:?}"), cause)
    }

    pub fn status(&self) -> u8 {
        match self {
            Self::Differs { .. } | Self::Refused(_) => BAD_USAGE,
            Self::TimedOut(_) => TIMED_OUT,
            _ => 1,
        }
    }
}
