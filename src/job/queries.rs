//! What an endpoint can tell about itself.

use super::Endpoint;
use crate::Result;
use crate::ring::port::Traffic;
use crate::segment::layout::{KINDS, MAX_PAYLOAD};

/// The settings in force.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// See [`Builder::queue_depth`](crate::Builder::queue_depth).
    pub queue_depth: usize,
    /// See [`Builder::queue_memory`](crate::Builder::queue_memory).
    pub queue_memory: usize,
    /// The longest payload that always travels in the queue itself.
    pub longest_inline: usize,
    /// See [`Builder::pending_limit`](crate::Builder::pending_limit).
    pub pending_limit: usize,
    /// See [`Builder::receive_limit`](crate::Builder::receive_limit).
    pub receive_limit: usize,
    /// See [`Builder::unmatched_limit`](crate::Builder::unmatched_limit).
    pub unmatched_limit: usize,
    /// See [`Builder::direct_threshold`](crate::Builder::direct_threshold).
    pub direct_threshold: usize,
}

/// How a payload travels.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Way {
    /// In the queue itself.
    Inline,
    /// In one block of its sender's pages, or between a busy pair in the queue, while that is mostly empty.
    Pages,
    /// In chunks, through a few such blocks.
    Chunks,
    /// Read from its sender's memory with `process_vm_readv`.
    Direct,
}

/// The traffic between this rank and one other, in messages of all kinds.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Sent to it.
    pub sent: u64,
    /// Of those, the ones that it has not yet dealt with.
    pub in_flight: u64,
    /// Queued for it, and not yet sent.
    pub pending: u64,
    /// Sends to it that found no room at first.
    pub pushed_back: u64,
    /// Received from it, and dealt with.
    pub received: u64,
}

impl Endpoint {
    /// The settings in force.
    pub fn limits(&self) -> Limits {
        let (shape, tuning) = (self.seat().segment().geometry.shape, self.settings.tuning);
        Limits {
            queue_depth: shape.queue_depth,
            queue_memory: shape.queue_memory,
            longest_inline: self.port.longest_inline(),
            pending_limit: tuning.pending_limit,
            receive_limit: tuning.receive_limit,
            unmatched_limit: tuning.unmatched_limit,
            direct_threshold: tuning.direct_threshold,
        }
    }

    /// Whether the ranks outnumber the processors that they could use when they joined. A loop that
    /// polls should then yield.
    pub fn is_crowded(&self) -> bool {
        self.port.is_crowded()
    }

    /// The way that a plain message of `len` bytes from another rank would take to this one.
    pub fn way_from(&self, rank: usize, len: usize) -> Result<Way> {
        self.seat().check_rank(rank)?;
        Ok(match len {
            _ if len <= self.port.longest_inline() => Way::Inline,
            0..=MAX_PAYLOAD => Way::Pages,
            _ if self.mailbox.direct_source(rank, len).is_some() => Way::Direct,
            _ => Way::Chunks,
        })
    }

    /// The traffic with a rank so far.
    pub fn counters(&self, rank: usize) -> Result<Counters> {
        self.seat().check_rank(rank)?;
        let received = self.dispatcher.received_from(rank).wrapping_add(self.mailbox.received_from(rank));
        let mut counters = Counters { pending: self.pending.len(rank) as u64, received, ..Counters::default() };
        for Traffic { sent, released, pushed_back } in KINDS.map(|kind| self.port.traffic_to(rank, kind)) {
            counters.sent = counters.sent.wrapping_add(sent);
            counters.in_flight = counters.in_flight.wrapping_add(sent.saturating_sub(released));
            counters.pushed_back = counters.pushed_back.wrapping_add(pushed_back);
        }
        Ok(counters)
    }
}
