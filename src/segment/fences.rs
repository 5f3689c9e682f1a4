//! Sparing a busy rank's peers the fence that each message costs them.
//!
//! A peer writes its news, fences, and reads the rank's doorbell. The rank changes its doorbell, to sleep or to stop
//! watching a ring, fences, and looks for news. The peer's fence takes as long as the rest of a small send, and a busy
//! rank hardly ever changes its doorbell. So it opens an *epoch* in which peers leave their fence out:
//!
//! ```text
//! peer                                       rank
//! write the news                             change the doorbell, and fence
//! compiler fence                             clear `unfenced_epoch`
//! read `unfenced_epoch`; fence if it is 0    membarrier, if it was not 0
//! read the doorbell                          look for news
//! ```
//!
//! If the peer reads 0, both fence, and one sees the other's write. If it reads an epoch that is then cleared,
//! `membarrier` comes after its compiler fence, and the rank sees the news. If it reads a later epoch, that was opened
//! after the doorbell had changed, and the peer sees the change.
//!
//! By the same cases, a peer that has rung once in an epoch need not ring again while it reads that epoch.

use super::layout::Doorbell;
use crate::os::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::os::atomic::{compiler_fence, fence};
use crate::os::memory::Shared;
use crate::os::mutex::Mutex;
use crate::os::thread;

/// Each ring reports its traffic once in this many messages.
pub const REPORT_EVERY: u64 = 128;

/// Stands between writing news for a rank and reading its doorbell.
#[inline(always)]
pub fn fence_unless_spared(doorbell: &Doorbell) {
    compiler_fence(SeqCst);
    if doorbell.unfenced_epoch.load(Acquire) == 0 {
        fence(SeqCst);
    }
}

/// The epoch in which a sender has last rung.
pub struct RungIn(u32);

impl RungIn {
    /// Epochs are odd, and 0 stands for none, so a doorbell never holds this.
    pub const NEVER: Self = Self(2);

    /// Whether a sender that has just written news may leave out ringing.
    #[inline(always)]
    pub fn is_current(&self, doorbell: &Doorbell) -> bool {
        compiler_fence(SeqCst);
        doorbell.unfenced_epoch.load(Acquire) == self.0
    }

    /// For a sender that is about to ring.
    #[inline(always)]
    pub fn now(doorbell: &Doorbell) -> Self {
        match doorbell.unfenced_epoch.load(Acquire) {
            0 => Self::NEVER,
            epoch => Self(epoch),
        }
    }
}

/// The rank's own side.
pub struct Fences {
    doorbell: Shared<Doorbell>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Since the last `restore_fences`.
    reports: usize,
    epochs: u32,
    /// `membarrier` has failed.
    is_denied: bool,
}

impl Fences {
    pub fn new(doorbell: Shared<Doorbell>) -> Self {
        Self { doorbell, state: Mutex::default() }
    }

    /// Opens an epoch once the fences have cost about as much as interrupting every rank would.
    pub fn report_traffic(&self, ranks: usize) {
        if self.doorbell.unfenced_epoch.load(Relaxed) == 0
            && let Some(mut state) = self.state.try_lock()
        {
            state.reports += 1;
            if state.reports == 4 * ranks && !state.is_denied {
                state.epochs = state.epochs.wrapping_add(1);
                // The mutex orders this after the doorbell's changes by any thread that has restored fences.
                self.doorbell.unfenced_epoch.store(state.epochs << 1 | 1, Release);
            }
        }
    }

    /// Call it between changing the doorbell and looking for news.
    pub fn restore_fences(&self) {
        let mut state = self.state.lock();
        state.reports = 0;
        if self.doorbell.unfenced_epoch.load(Relaxed) != 0 {
            self.doorbell.unfenced_epoch.store(0, Relaxed);
            if !thread::fence_processes() {
                // A seccomp filter came after joining. This happens once.
                state.is_denied = true;
                std::thread::sleep(thread::DRAIN_TIME);
            }
        }
    }
}
