//! What a thread remembers of its traffic, so that it touches shared lines at the right time.
//!
//! In a stream, a receiver right behind its sender takes each line before it is full, which slows both several times
//! over. In a conversation, a thread that waits has time to take the lines of its next message from their last reader.

use std::cell::Cell;
use std::ops::Range;

use crate::os::cpu::{demote, pause, prefetch_for_writing};

/// Fewer messages than this in a row are a conversation.
const LEAST_STREAM: u32 = 4;
/// A stream's receiver pauses this long for each message of its streak, up to the limit.
const NANOS_PER_MESSAGE: u32 = 6;
const LONGEST_PAUSE_NANOS: u32 = 750;

struct Pace {
    /// Messages received since the thread last sent one or went idle.
    streak: Cell<u32>,
    /// The addresses that its next payload is likely to take, less those that it has fetched.
    to_write: Cell<(usize, usize)>,
}

thread_local! {
    static PACE: Pace = const { Pace { streak: Cell::new(0), to_write: Cell::new((0, 0)) } };
}

#[inline(always)]
pub fn streak() -> u32 {
    PACE.with(|pace| pace.streak.get())
}

#[inline(always)]
pub fn extend_streak(messages: usize) {
    PACE.with(|pace| pace.streak.set(pace.streak.get().wrapping_add(messages as u32)));
}

#[inline(always)]
pub fn end_streak() {
    PACE.with(|pace| pace.streak.set(0));
}

#[inline(always)]
pub fn is_in_stream() -> bool {
    streak() >= LEAST_STREAM
}

pub fn let_sender_get_ahead() {
    pause(streak().saturating_mul(NANOS_PER_MESSAGE).min(LONGEST_PAUSE_NANOS));
}

/// For a record that has just been sent. Its reader is fetching the first line already, and will want the others next.
#[inline(always)]
pub fn demote_all_but_first_line(addresses: Range<usize>) {
    let mut line = (addresses.start | 63) + 1;
    while line < addresses.end {
        demote(line as *const u8);
        line += 64;
    }
}

pub fn expect_to_write(addresses: Range<usize>) {
    PACE.with(|pace| pace.to_write.set((addresses.start, addresses.end)));
}

/// Starts taking up to `most` of the expected bytes. Returns whether any are left.
#[inline(always)]
pub fn fetch_expected(most: usize) -> bool {
    PACE.with(|pace| {
        let (start, end) = pace.to_write.get();
        let middle = end.min(start + most);
        (start..middle).step_by(64).for_each(|line| prefetch_for_writing(line as *const u8));
        pace.to_write.set((middle, end));
        middle != end
    })
}

/// The lines that the next short record of a ring will probably take: its address, plus how many beyond two.
#[derive(Clone, Copy)]
pub struct NextLines(pub usize);

impl NextLines {
    pub const NONE: Self = Self(0);

    /// For a record of `size` bytes at `address`, which is a multiple of 16.
    #[inline(always)]
    pub fn new(address: usize, size: usize) -> Self {
        Self(address | (size / 64))
    }

    /// Starts taking them from the peer that polls them. Any earlier than just before the send, it would take them back.
    #[inline(always)]
    pub fn take(self) {
        if self.0 != 0 {
            prefetch_for_writing(self.0 as *const u8);
            prefetch_for_writing((self.0 + 64) as *const u8);
            let mut more = self.0 % 16;
            while more != 0 {
                prefetch_for_writing((self.0 + 64 + 64 * more) as *const u8);
                more -= 1;
            }
        }
    }
}
