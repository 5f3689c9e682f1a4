//! Telling the program that a call has ended: completion queues and counters.

use std::collections::VecDeque;
use std::ffi::c_int;

use slab::Slab;

use crate::abi::*;

#[derive(Default)]
pub struct Reports {
    pub queues: Slab<Queue>,
    pub counters: Slab<Counts>,
    /// Something has changed that a thread may be waiting for.
    pub has_news: bool,
}

/// Successes and failures.
pub type Counts = [u64; 2];

#[derive(Default)]
pub struct Queue {
    pub entries: VecDeque<Completion>,
    signals: u64,
    /// A signal that no thread has met yet ends the next wait.
    is_signalled: bool,
}

#[derive(Clone, Copy)]
pub struct Completion {
    pub entry: fi_cq_tagged_entry,
    /// The bytes that did not fit.
    pub overflow: usize,
    /// 0 for a success.
    pub error: c_int,
}

/// Where one direction of an endpoint reports.
#[derive(Clone, Copy, Default)]
pub struct Outlet {
    pub queue: usize,
    /// Successes get an entry only if their calls ask for it.
    pub is_selective: bool,
    pub counter: Option<usize>,
}

impl Completion {
    #[inline(always)]
    pub fn bare(op_context: Context, flags: u64, error: c_int) -> Self {
        Self { entry: fi_cq_tagged_entry { op_context, flags, len: 0, buf: 0, data: 0, tag: 0 }, overflow: 0, error }
    }
}

impl Outlet {
    #[inline(always)]
    pub fn wants_entry(&self, flags: u64) -> bool {
        !self.is_selective || flags & FI_COMPLETION != 0
    }
}

impl Reports {
    /// Counts a transfer. A failure always gets an entry.
    #[inline(always)]
    pub fn complete(&mut self, outlet: &Outlet, wants_entry: bool, completion: Completion) {
        if wants_entry || completion.error != 0 {
            self.enter(outlet, completion);
        }
        if let Some(counter) = outlet.counter {
            self.count(counter, completion.error != 0, |count| count.wrapping_add(1));
        }
    }

    #[inline(always)]
    pub fn enter(&mut self, outlet: &Outlet, completion: Completion) {
        self.queues[outlet.queue].entries.push_back(completion);
        self.has_news = true;
    }

    pub fn count(&mut self, counter: usize, of_failures: bool, change: impl FnOnce(u64) -> u64) {
        let count = &mut self.counters[counter][usize::from(of_failures)];
        (*count, self.has_news) = (change(*count), true);
    }

    pub fn signal(&mut self, queue: usize) {
        let queue = &mut self.queues[queue];
        (queue.signals, queue.is_signalled, self.has_news) = (queue.signals + 1, true, true);
    }
}

impl Queue {
    pub fn take_failure(&mut self) -> Option<Completion> {
        self.entries.front().copied().filter(|first| first.error != 0).and_then(|_| self.entries.pop_front())
    }

    /// Whether a wait is to end for a signal. `seen` is the wait's own, and starts as `None`.
    pub fn take_signal(&mut self, seen: &mut Option<u64>) -> bool {
        std::mem::take(&mut self.is_signalled) || *seen.get_or_insert(self.signals) != self.signals
    }
}
