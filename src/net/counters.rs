//! Reading the counts that rings keep in the segment. A ring that has not been opened has none.

use std::sync::PoisonError;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use super::Net;
use crate::segment::layout::Kind;

impl Net {
    /// The messages sent, and how many from the first on have been released.
    pub fn traffic_to(&self, to: usize, kind: Kind) -> (u64, u64) {
        let control = self.outbox(to, kind).map(|outbox| &outbox.link.control);
        control
            .map_or((0, 0), |control| (control.sender.messages.load(Relaxed), control.receiver.messages.load(Acquire)))
    }

    /// The count that a flush waits for.
    pub fn due_from(&self, to: usize, kind: Kind) -> u64 {
        let Some(outbox) = self.outbox(to, kind) else { return 0 };
        let (cancelled, sent) =
            (outbox.cancelled.lock().unwrap_or_else(PoisonError::into_inner), self.traffic_to(to, kind).0);
        if cancelled.end == sent { cancelled.start } else { sent }
    }

    pub fn pushed_back(&self, to: usize, kind: Kind) -> u64 {
        self.outbox(to, kind).map_or(0, |outbox| outbox.link.control.sender.pushed_back.load(Relaxed))
    }

    pub fn received_from(&self, from: usize, kind: Kind) -> u64 {
        self.announced_inbox(from, kind).map_or(0, |inbox| inbox.link.control.receiver.messages.load(Relaxed))
    }
}
