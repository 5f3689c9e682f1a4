//! Looking at jobs, stores and channels from outside, for `pshm ls` and `pshm inspect`.
//!
//! Nothing here joins, locks, maps or writes. A rank is refused a look at its own job; see `os::look`.

mod census;
mod channel;
mod collectives;
mod job;
mod objects;
mod samples;
mod store;

pub use census::{Census, Hidden, Sighting, Sort};
pub use channel::{Channel, Member};
pub use collectives::Collective;
pub use job::{Job, Pool, Queue, Rank, Waiting};
pub use objects::{Contents, GpuRequest, HeldLock, Object};
pub use samples::Share;
pub use store::{Holder, Store, User};

pub use crate::channel::format::{Role, Want};
pub use crate::channel::settings::Kind as ChannelKind;
pub use crate::error::list_ranks;
pub use crate::segment::layout::Kind as QueueKind;
pub use crate::segment::waits::Reason;

use crate::os::processes::Pid;

/// Why something cannot be shown.
#[derive(Debug, thiserror::Error)]
pub enum Trouble {
    #[error("not allowed to look: it belongs to user {owner}; run this as that user or as root")]
    NotAllowed { owner: u32 },
    #[error("it has layout version {theirs}, and this pshm reads version {ours}; use the pshm that it was built with")]
    Version { ours: u64, theirs: u64 },
    #[error("it ended just now")]
    Gone,
    #[error("it is still being created")]
    Unfinished,
    #[error(transparent)]
    Other(#[from] crate::Error),
}

/// A member's process.
#[derive(Debug, Clone)]
pub struct Process {
    pub pid: u32,
    /// Unknown once it has gone, or if it cannot be seen from here.
    pub command: Option<Vec<u8>>,
    pub is_stopped: bool,
}

impl Process {
    fn seen(pid: Pid) -> Self {
        Self { pid: pid.0, command: pid.command(), is_stopped: pid.is_stopped() }
    }

    /// By the id that it gave, which may be another process's here and now.
    fn unseen(pid: u32) -> Self {
        Self { pid, command: None, is_stopped: false }
    }
}

/// What has become of a member.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    Absent,
    Running,
    Waiting,
    Stopped,
    Left,
    Dead,
}

impl State {
    fn of_living(process: &Process, waits: bool) -> Self {
        match (process.is_stopped, waits) {
            (true, _) => Self::Stopped,
            (false, true) => Self::Waiting,
            (false, false) => Self::Running,
        }
    }

    pub fn is_alive(self) -> bool {
        matches!(self, Self::Running | Self::Waiting | Self::Stopped)
    }
}
