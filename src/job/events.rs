//! An endpoint in an event loop: behind a descriptor, or beside channels.

use std::fmt;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;

use super::Endpoint;
use crate::progress::any::{Source, Watched};
use crate::progress::watcher::Watcher;
use crate::progress::watchers::Sleep;
use crate::segment::seat::Seat;
use crate::{Error, Result};

impl Endpoint {
    /// Makes a descriptor for `epoll`, `poll` or an async runtime. It is readable at once if messages
    /// have already arrived, or a rank has gone.
    pub fn events(self: &Arc<Self>) -> Result<Events> {
        // A ring that was short of room may have got it while nobody watched.
        let has_any = || {
            self.dispatcher.has_any()
                || self.mailbox.inboxes().has_any()
                || self.operations.has_work()
                || self.mailbox.is_matching()
        };
        Ok(Events { watcher: Watcher::start(self.seat(), has_any).inspect_err(Error::trace)?, endpoint: self.clone() })
    }

    /// If there is none, a wake-up follows once there is.
    fn has_work(&self) -> bool {
        self.dispatcher.has_work() || self.mailbox.has_work() || self.operations.matcher().has_work()
    }
}

/// What an endpoint last told a caller of `wait_any` or a `Notifier`. Any wake-up since then is news.
pub(super) struct Told {
    sleep: Sleep,
    alarms: u64,
}

impl Told {
    /// It listens from the start, since room or a `wake` that comes before the first look leaves no other trace.
    pub fn new(seat: &Seat) -> Self {
        Self { sleep: new_sleep(seat), alarms: 0 }
    }
}

impl Drop for Told {
    /// A `Notifier` that still watches the endpoint would keep the job's memory.
    fn drop(&mut self) {
        self.sleep.end();
    }
}

fn new_sleep(seat: &Seat) -> Sleep {
    Sleep::new(&seat.doorbell().map(|doorbell| &doorbell.bell), seat.prepare_to_sleep())
}

impl Source for Endpoint {}

impl Watched for Endpoint {
    fn is_ready(&self) -> Result<bool> {
        self.seat().segment().origin.check()?;
        let mut told = self.told.lock();
        let has_woken = told.sleep.is_over();
        if has_woken {
            told.sleep = new_sleep(self.seat());
        }
        let alarms = self.seat().segment().alarms();
        Ok((std::mem::replace(&mut told.alarms, alarms) != alarms) | has_woken || self.has_work())
    }

    fn prepare_to_sleep(&self) -> Sleep {
        self.told.lock().sleep.clone()
    }
}

/// A descriptor that becomes readable on a message, on room after a refused send, when a rank goes, when an
/// [`Operation`](crate::Operation) can move or has ended, and on [`Endpoint::wake`].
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
    ///
    /// A message that the endpoint's own receives would take counts as work, whatever its tag. Another team's counts
    /// only until a receive has looked past it.
    pub fn clear(&self) -> Result<()> {
        self.watcher.clear(|| self.endpoint.has_work())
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
