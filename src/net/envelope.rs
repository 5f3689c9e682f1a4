//! What a message's record holds.
//!
//! ```text
//! label   | tag: 16 | arguments: 5 | paged: 1 |        from the lowest bit
//! body    | payload, padded to 4 | arguments |         or, if paged,
//!         | first page: u32 | length: u32 | arguments |
//! ```

use crate::segment::layout::MAX_ARGS;

/// The body's stand-in for a payload that lies in the sender's pages.
pub const PAGE_REFERENCE: usize = 8;

/// The tags of plain messages that only stand for their payloads. Ordinary ones have 0.
pub const LARGE: u16 = 1;
pub const BUFFER: u16 = 2;

const PAGED: u32 = 1 << 21;

#[derive(Debug, Clone, Copy)]
pub struct Label(pub u32);

impl Label {
    /// `tag` is the layer above's.
    #[inline(always)]
    pub fn new(tag: u16, args: usize, paged: bool) -> Self {
        Self(u32::from(tag) | (args as u32) << 16 | if paged { PAGED } else { 0 })
    }

    #[inline(always)]
    pub fn tag(self) -> u16 {
        self.0 as u16
    }

    #[inline(always)]
    pub fn args(self) -> usize {
        (self.0 >> 16) as usize & 31
    }

    #[inline(always)]
    pub fn is_paged(self) -> bool {
        self.0 & PAGED != 0
    }

    /// Whether it is not paged and its number of arguments is valid, in one comparison.
    #[inline(always)]
    pub fn is_simple(self) -> bool {
        self.0 < (MAX_ARGS as u32 + 1) << 16
    }

    /// The record's length leaves out the payload's padding, so that it gives the exact size.
    #[inline(always)]
    pub fn record_len(args: usize, payload: usize) -> usize {
        payload + 4 * args
    }

    /// Where in the body the arguments start.
    #[inline(always)]
    pub fn args_offset(payload: usize) -> usize {
        (payload + 3) & !3
    }
}
