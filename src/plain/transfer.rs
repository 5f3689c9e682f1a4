//! The protocol of a plain message that is too long for one block of pages.
//!
//! The sender takes an entry in its table of transfers to the receiver, and puts an offer in the ring. It then copies
//! the message to blocks of its pages, a few ahead of the receiver, who copies them out. A receiver that would rather
//! read the sender's memory itself, or has to start over, begins a new *attempt*.
//!
//! Only the sender writes the entry's `chunks`. Both change its `state`, by compare-and-swap, which so decides between
//! the receiver's "done" and the sender's "cancelled": the message arrives whole or not at all. Attempts are numbered
//! on through all uses of an entry, so a receiver that is late for one message cannot touch the next.

use super::record::Indirect;
use crate::segment::layout::MAX_PAYLOAD;

pub const BLOCK: usize = MAX_PAYLOAD;

/// What the ring's record holds.
#[derive(Clone, Copy)]
pub struct Offer {
    pub entry: usize,
    pub attempt: u32,
    pub len: usize,
    /// In the sender's process.
    pub address: usize,
}

impl Offer {
    pub fn pack(self) -> Indirect {
        [(self.entry as u64) << 32 | u64::from(self.attempt), self.len as u64, self.address as u64]
    }

    pub fn unpack([place, len, address]: Indirect) -> Self {
        Self { entry: (place >> 32) as usize, attempt: place as u32, len: len as usize, address: address as usize }
    }
}

/// `| blocks read: 32 | attempt: 29 | direct: 1 | phase: 2 |`
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct State(pub u64);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// Also that of an entry that has never been used.
    Cancelled,
    Open,
    Done,
}

const PHASE: u64 = 3;
const DIRECT: u64 = 4;
const ONE_ATTEMPT: u32 = 8;

impl State {
    pub fn is(self, phase: Phase) -> bool {
        self.0 & PHASE == phase as u64
    }

    /// Whether the receiver reads the sender's memory, so that the sender has nothing to copy.
    pub fn is_direct(self) -> bool {
        self.0 & DIRECT != 0
    }

    pub fn attempt(self) -> u32 {
        self.0 as u32 / ONE_ATTEMPT
    }

    pub fn blocks_read(self) -> usize {
        (self.0 >> 32) as usize
    }

    pub fn next_attempt(self, is_direct: bool) -> Self {
        let attempt = (self.attempt() * ONE_ATTEMPT).wrapping_add(ONE_ATTEMPT);
        Self(u64::from(attempt) | if is_direct { DIRECT } else { 0 } | Phase::Open as u64)
    }

    pub fn with_blocks_read(self, blocks: usize) -> Self {
        Self(u64::from(self.0 as u32) | (blocks as u64) << 32)
    }

    pub fn with_phase(self, phase: Phase) -> Self {
        Self(self.0 & !PHASE | phase as u64)
    }
}
