//! A message that its receiver holds for as long as it likes.

use std::fmt;
use std::ops::Deref;

use crate::pages::body::Body;
use crate::pages::buffer::SharedBuffer;
use crate::plain::matcher::Delivery;

/// A message that holds up no queue, and may outlive its endpoint. It dereferences to its payload,
/// aligned to 8 bytes.
///
/// The payload was copied only if it lay in the queue itself, or its sender was short of pages.
pub struct Kept {
    pub(super) source: usize,
    pub(super) tag: u64,
    pub(super) args: Box<[u32]>,
    pub(super) body: Body,
}

impl Kept {
    pub(super) fn delivered(Delivery { stamp, body, .. }: Delivery) -> Option<Self> {
        Some(Self { source: stamp.member, tag: stamp.tag, args: Box::default(), body: *body? })
    }

    /// The rank that sent it, in the team through which it was received.
    pub fn source(&self) -> usize {
        self.source
    }

    /// A plain message's tag.
    pub fn tag(&self) -> u64 {
        self.tag
    }

    /// The shared buffer that was sent, or else the message back.
    pub fn into_buffer(self) -> Result<SharedBuffer, Self> {
        if let Body::Buffer(buffer) = self.body { Ok(buffer) } else { Err(self) }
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
