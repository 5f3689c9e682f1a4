//! Decides which failure was the first, and words it.

use std::collections::BTreeSet;
use std::fmt;
use std::os::unix::process::ExitStatusExt;

use nix::sys::signal::Signal;

use super::children::{Children, Exit};

/// A killed rank's peers notice at once, and may fail and be reaped while it is still giving back its memory.
/// So a failing exit yields to a rank that a signal had already killed by then.
#[derive(Default)]
pub struct Verdict {
    first_failure: Option<Exit>,
    suspects: BTreeSet<usize>,
}

impl Verdict {
    pub fn record(&mut self, exit: Exit, children: &Children) {
        let killed = exit.status.signal().is_some();
        if self.suspects.remove(&exit.rank) && killed {
            self.first_failure = Some(exit);
            self.suspects.clear();
        } else if self.first_failure.is_none() && !exit.status.success() {
            self.first_failure = Some(exit);
            if !killed {
                self.suspects = children.dying_ranks();
            }
        }
    }

    pub fn has_failed(&self) -> bool {
        self.first_failure.is_some()
    }

    /// The first failure, once no other can take its place.
    pub fn cause(&self) -> Option<Exit> {
        self.first_failure.filter(|_| self.suspects.is_empty())
    }

    pub fn status(&self) -> u8 {
        self.first_failure.map_or(0, Exit::shell_status)
    }
}

impl Exit {
    pub fn shell_status(self) -> u8 {
        self.status.signal().map(|number| 128 + number).or(self.status.code()).unwrap_or(1) as u8
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "rank {} (pid {}) ", self.rank, self.pid)?;
        match self.status.signal().map(|number| Signal::try_from(number).map_err(|_| number)) {
            Some(Ok(name)) => write!(f, "was killed by {name}"),
            Some(Err(number)) => write!(f, "was killed by signal {number}"),
            None => write!(f, "exited with status {}", self.status.code().unwrap_or(1)),
        }
    }
}
