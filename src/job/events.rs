//! A descriptor for event loops.

use std::fmt;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;

use super::Endpoint;
use crate::net::watcher::Watcher;
use crate::{Error, Result};

impl Endpoint {
    /// Makes a descriptor for `epoll`, `poll` or an async runtime. It is readable at once if messages
    /// have already arrived, or a rank has gone.
    pub fn events(self: &Arc<Self>) -> Result<Events> {
        Ok(Events { watcher: Watcher::start(&self.net).inspect_err(Error::trace)?, endpoint: self.clone() })
    }
}

/// A descriptor that becomes readable on a message, on room after a refused send, when a rank goes,
/// and on [`Endpoint::wake`].
///
/// Each time, call [`clear`](Self::clear) first. Then [`poll`](Endpoint::poll), and receive and repeat
/// refused sends with [`Deadline::NOW`](crate::Deadline::NOW). Such a round may find nothing to do.
///
/// It owns a thread, and keeps its endpoint in the job.
pub struct Events {
    watcher: Watcher,
    endpoint: Arc<Endpoint>,
}

static_assertions::assert_impl_all!(Events: Send, Sync);

impl Events {
    /// Starts a round: the descriptor is quiet until there is news. If work is waiting, it becomes
    /// readable anew, so a round need not finish everything, even with edge-triggered `epoll`.
    pub fn clear(&self) -> Result<()> {
        self.watcher.clear(&self.endpoint.net)
    }
}

impl AsFd for Events {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.watcher.as_fd()
    }
}

impl AsRawFd for Events {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

impl fmt::Debug for Events {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Events").field("descriptor", &self.as_raw_fd()).finish_non_exhaustive()
    }
}
