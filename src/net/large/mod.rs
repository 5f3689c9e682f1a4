//! Plain messages that are too long for one block of pages.
//!
//! The sender puts an offer in the ring, and waits. The receiver reads the sender's memory itself, or
//! asks for chunks through a few blocks of the sender's pages. One compare-and-swap decides between
//! the receiver's "done" and the sender's "cancelled", so the message arrives whole or not at all.

pub mod receive;
mod send;

use crate::segment::layout::MAX_PAYLOAD;

const BLOCK: usize = MAX_PAYLOAD;

/// The bytes that the sender writes before it tells the receiver, which divide a block. The two copy side by
/// side except for the first and the last chunk, so a shorter message has shorter ones.
fn chunk_len(message_len: usize) -> usize {
    (message_len / 16).clamp(BLOCK / 4, BLOCK).next_power_of_two()
}

/// What the ring's record holds.
#[derive(Clone, Copy)]
struct Offer {
    id: u32,
    len: usize,
    /// In the sender's process.
    address: usize,
}

impl Offer {
    fn pack(self) -> [u64; 3] {
        [self.id.into(), self.len as u64, self.address as u64]
    }

    fn unpack(bytes: &[u8]) -> Option<Self> {
        let [id, len, address] = bytemuck::try_pod_read_unaligned::<[u64; 3]>(bytes).ok()?;
        Some(Self { id: id as u32, len: len as usize, address: address as usize })
    }
}

/// `| offer's id: 32 | attempt: 30 | phase: 2 |`. A receiver that starts over makes a new attempt.
#[derive(Clone, Copy, PartialEq, Eq)]
struct State(u64);

const CANCELLED: u64 = 0;
const OFFERED: u64 = 1;
const WANTS_CHUNKS: u64 = 2;
const DONE: u64 = 3;

impl State {
    fn offered(id: u32) -> Self {
        Self(u64::from(id) << 32 | OFFERED)
    }

    fn phase(self) -> u64 {
        self.0 & 3
    }

    fn is_open(self, id: u32) -> bool {
        (self.0 >> 32) as u32 == id && matches!(self.phase(), OFFERED | WANTS_CHUNKS)
    }

    fn then(self, phase: u64) -> Self {
        let attempt = (self.0 as u32 & !3).wrapping_add(4);
        Self(self.0 & !0xffff_ffff | u64::from(attempt) | phase)
    }
}
