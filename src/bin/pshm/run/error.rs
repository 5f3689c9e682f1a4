//! Why a job could not be run.

use std::ffi::OsString;
use std::io;

/// A failure of the launcher itself. A rank that fails gives a status instead.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no command to run; name one after the options")]
    NoCommand,
    #[error("{}: command not found; check its name, PATH and a script's #! line, or put ./ before it", .0.display())]
    NotFound(OsString),
    #[error("cannot execute {}: {cause}; check that it is a program and that you may execute it", program.display())]
    NotExecutable { program: OsString, cause: io::Error },
    #[error("cannot start {what}: {cause}; start fewer processes, or raise `ulimit -u` or `ulimit -n`")]
    Exhausted { what: String, cause: io::Error },
    #[error("--tag needs {needed} open files, but the hard limit is {limit}; raise `ulimit -Hn`, or drop --tag")]
    FileLimit { needed: libc::rlim_t, limit: libc::rlim_t },
    #[error("cannot {action}: {cause}")]
    System { action: &'static str, cause: io::Error },
}

impl Error {
    /// The status to exit with, as a shell would choose it.
    pub fn status(&self) -> u8 {
        match self {
            Self::NotFound(_) => 127,
            Self::NotExecutable { .. } => 126,
            _ => 1,
        }
    }
}

/// For `map_err`: names what a failed system call was for.
pub fn cannot<E: Into<io::Error>>(action: &'static str) -> impl FnOnce(E) -> Error {
    move |cause| Error::System { action, cause: cause.into() }
}
