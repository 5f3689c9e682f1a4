//! Who is a member, and who is alive.

use super::layout::Member;
use crate::Error;
use crate::os::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::os::robust::{OWNER_DIED, THREAD_ID_MASK};

const LEFT: u32 = 1 << 31;

/// Every rank that slept has been woken to see the departure.
const REPORTED: u32 = 1;
/// The rank will touch the segment no more, and sleepers have been woken to see that too.
const RELEASED: u32 = 2;
const RELEASE_REPORTED: u32 = 4;

/// What has become of a rank.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Status {
    /// It is a member, though it may be stopped or slow.
    Alive,
    /// It dropped its endpoint.
    Left,
    /// Its process ended, or called `exec`, without leaving.
    Died,
}

impl Status {
    /// The error for a call that needs this rank.
    pub(crate) fn error(self, rank: usize) -> Option<Error> {
        match self {
            Self::Alive => None,
            Self::Left => Some(Error::Left { rank }),
            Self::Died => Some(Error::Died { rank }),
        }
    }
}

impl Member {
    /// `None` until the rank has arrived.
    pub fn status(&self) -> Option<Status> {
        match self.life.load(Acquire) {
            0 => None,
            life if life & OWNER_DIED != 0 => Some(Status::Died),
            life if life & THREAD_ID_MASK == 0 => Some(Status::Left),
            _ => Some(Status::Alive),
        }
    }

    #[inline(always)]
    pub fn is_alive(&self) -> bool {
        self.life.load(Relaxed) & THREAD_ID_MASK != 0
    }

    pub fn is_gone(&self) -> bool {
        matches!(self.status(), Some(Status::Left | Status::Died))
    }

    /// Whether what was lent to the rank can be taken back. A dying process's threads run on for a
    /// while, and a rank that has left may still hold messages, so this comes later than `is_gone`.
    pub fn is_released(&self) -> bool {
        self.farewell.load(Acquire) & RELEASED != 0
    }

    pub(super) fn arrive(&self, keeper_id: u32) -> bool {
        self.life.compare_exchange(0, keeper_id, Release, Relaxed).is_ok()
    }

    pub(super) fn leave(&self) {
        self.life.store(LEFT, Release);
    }

    pub(super) fn release(&self) {
        self.farewell.fetch_or(RELEASED, Release);
    }

    /// Calls `report` if the rank is gone or released and nobody has finished saying so. The mark
    /// comes after the report, so that another member repeats it if this one is stopped or killed.
    pub(super) fn report_once(&self, report: impl FnOnce()) {
        let farewell = self.farewell.load(Acquire);
        let due = if farewell & RELEASED == 0 { REPORTED } else { REPORTED | RELEASE_REPORTED };
        if self.is_gone() && farewell & due != due {
            report();
            self.farewell.fetch_or(due, Relaxed);
        }
    }
}
