//! What each thread remembers about itself.

use std::cell::Cell;
use std::ops::Range;

use crate::{Error, Result};

struct Local {
    in_handler: Cell<bool>,
    /// Messages received since the thread last sent one or went idle.
    streak: Cell<u32>,
    polls: Cell<u32>,
    /// The addresses that its next payload is likely to take, less those that it has fetched.
    to_write: Cell<(usize, usize)>,
}

thread_local! {
    static LOCAL: Local = const { Local { in_handler: Cell::new(false), streak: Cell::new(0), polls: Cell::new(0), to_write: Cell::new((0, 0)) } };
}

/// Unique among living threads, a multiple of 4, and never 0.
#[inline(always)]
pub fn thread_id() -> usize {
    LOCAL.with(|local| std::ptr::from_ref(local).addr())
}

#[inline(always)]
pub fn in_handler() -> bool {
    LOCAL.with(|local| local.in_handler.get())
}

#[inline(always)]
pub fn check_not_in_handler() -> Result<()> {
    if in_handler() { Err(Error::InHandler) } else { Ok(()) }
}

/// While it exists, this thread may not wait or poll.
pub struct InHandler(());

impl InHandler {
    #[inline(always)]
    pub fn enter() -> Self {
        LOCAL.with(|local| local.in_handler.set(true));
        Self(())
    }
}

impl Drop for InHandler {
    #[inline(always)]
    fn drop(&mut self) {
        LOCAL.with(|local| local.in_handler.set(false));
    }
}

#[inline(always)]
pub fn extend_streak(messages: usize) {
    LOCAL.with(|local| local.streak.set(local.streak.get().wrapping_add(messages as u32)));
}

#[inline(always)]
pub fn end_streak() {
    LOCAL.with(|local| local.streak.set(0));
}

#[inline(always)]
pub fn streak() -> u32 {
    LOCAL.with(|local| local.streak.get())
}

/// Counts a poll, and returns the count.
#[inline(always)]
pub fn count_poll() -> u32 {
    LOCAL.with(|local| local.polls.replace(local.polls.get().wrapping_add(1)))
}

pub fn expect_to_write(addresses: Range<usize>) {
    LOCAL.with(|local| local.to_write.set((addresses.start, addresses.end)));
}

/// Takes up to `most` addresses from the start of those.
#[inline(always)]
pub fn take_expected(most: usize) -> Range<usize> {
    LOCAL.with(|local| {
        let (start, end) = local.to_write.get();
        let middle = end.min(start + most);
        local.to_write.set((middle, end));
        start..middle
    })
}
