//! A message that its receiver holds for as long as it likes.

use std::fmt;
use std::ops::Deref;

use crate::pages::body::Body;

/// A message that holds up no queue, and may outlive its endpoint. It dereferences to its payload,
/// aligned to 8 bytes.
///
/// The payload was copied only if it lay in the queue itself, or its sender was short of pages.
pub struct Kept {
    pub(super) source: usize,
    pub(super) args: Box<[u32]>,
    pub(super) body: Body,
}

impl Kept {
    /// The rank that sent it.
    pub fn source(&self) -> usize {
        self.source
    }

    /// An active message's arguments.
    pub fn args(&self) -> &[u32] {
        &self.args
    }
}

impl Deref for Kept {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.body
    }
}

impl fmt::Debug for Kept {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Kept").field("source", &self.source).field("len", &self.len()).finish_non_exhaustive()
    }
}
