//! Sparing a busy rank's peers the fence that each message costs them.
//!
//! That fence takes as long as the rest of a small send, and matters only when the rank goes to
//! sleep or stops watching a ring. So a busy rank says in its doorbell that it will do without, and
//! has the kernel fence all peers at once when it next needs to.

use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::{Mutex, PoisonError};

use crate::os::memory::Shared;
use crate::os::thread;
use crate::segment::Segment;
use crate::segment::layout::Doorbell;

/// Each ring reports its traffic once in this many messages.
pub const REPORT_EVERY: u64 = 128;

pub struct Fences {
    doorbell: Shared<Doorbell>,
    state: Mutex<State>,
    /// By this many, the fences would have cost as much as interrupting every rank.
    worthwhile: usize,
}

#[derive(Default)]
struct State {
    /// Since the last `insist`.
    reports: usize,
    spells: u32,
}

impl Fences {
    pub fn new(segment: &Segment, doorbell: Shared<Doorbell>) -> Self {
        let possible = segment.header.needs_fences.load(Relaxed) == 0;
        Self {
            doorbell,
            state: Mutex::default(),
            worthwhile: if possible { 4 * segment.members.len() } else { usize::MAX },
        }
    }

    #[cold]
    pub fn report_traffic(&self) {
        if self.doorbell.relaxed.load(Relaxed) == 0
            && let Ok(mut state) = self.state.try_lock()
        {
            state.reports += 1;
            if state.reports == self.worthwhile {
                state.spells = state.spells.wrapping_add(1);
                // A peer that sees this also sees the flags of any thread that has insisted before.
                self.doorbell.relaxed.store(state.spells << 1 | 1, Release);
            }
        }
    }

    /// Call it between changing a flag of the doorbell and looking for news.
    pub fn insist(&self) {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        state.reports = 0;
        if self.doorbell.relaxed.load(Relaxed) != 0 {
            self.doorbell.relaxed.store(0, Relaxed);
            // A peer that still saw the old value had written its news before.
            thread::fence_processes();
        }
    }
}
