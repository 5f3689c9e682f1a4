//! What the record of a plain message holds.

use crate::ring::draft::Envelope;
use crate::segment::layout::Kind;

/// The payload itself.
pub const ORDINARY: u16 = 0;
/// A `transfer::Offer`.
pub const OFFER: u16 = 1;
/// A shared buffer's deed.
pub const BUFFER: u16 = 2;

/// The body of an offer or a deed.
pub type Indirect = [u64; 3];

#[inline(always)]
pub fn envelope(to: usize, len: usize) -> Envelope<'static> {
    Envelope { to, kind: Kind::Plain, tag: ORDINARY, args: &[], len }
}

pub fn offer_envelope(to: usize) -> Envelope<'static> {
    Envelope { tag: OFFER, ..envelope(to, size_of::<Indirect>()) }
}

pub fn buffer_envelope(to: usize) -> Envelope<'static> {
    Envelope { tag: BUFFER, ..envelope(to, size_of::<Indirect>()) }
}
