//! What a message's record holds.
//!
//! ```text
//! label   | tag: 16 | arguments: 5 | paged: 1 |        from the lowest bit
//! body    | payload, padded to 4 | arguments |         or, if paged,
//!         | first page: u32 | length: u32 | arguments |
//! ```

/// The body's stand-in for a payload that lies in the sender's pages.
pub const PAGE_REFERENCE: usize = 8;

/// The tags of plain messages that only stand for their payloads. Ordinary ones have 0.
pub const LARGE: u16 = 1;
pub const BUFFER: u16 = 2;

#[derive(Debug, Clone, Copy)]
pub struct Label {
    /// The layer above's.
    pub tag: u16,
    pub args: usize,
    pub paged: bool,
}

impl Label {
    #[inline(always)]
    pub fn pack(self) -> u32 {
        u32::from(self.tag) | (self.args as u32) << 16 | u32::from(self.paged) << 21
    }

    #[inline(always)]
    pub fn unpack(label: u32) -> Self {
        Self { tag: label as u16, args: (label >> 16) as usize & 31, paged: label >> 21 & 1 != 0 }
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
