//! What the record of a plain message holds.
//!
//! Its arguments are its tag, unless that is 0, and then its team and its sender's rank there, unless that is the world.

use crate::ring::draft::Envelope;
use crate::ring::received::tag_in;
use crate::segment::layout::Kind;
use crate::segment::roster::TeamId;

/// The payload itself.
pub const ORDINARY: u16 = 0;
/// A `transfer::Offer`.
pub const OFFER: u16 = 1;
/// A shared buffer's deed.
pub const BUFFER: u16 = 2;
/// Added to those for a message that the endpoint's own receives must not take.
pub const IN_TEAM: u16 = 4;

/// The body of an offer or a deed.
pub type Indirect = [u64; 3];

/// What a receive can tell messages apart by.
#[derive(Clone, Copy)]
pub struct Stamp {
    pub team: TeamId,
    /// The sender's rank in the team.
    pub member: usize,
    pub tag: u64,
}

impl Stamp {
    #[inline(always)]
    pub fn untagged(source: usize) -> Self {
        Self { team: TeamId::WORLD, member: source, tag: 0 }
    }

    #[inline(always)]
    pub fn read(source: usize, args: &[u32]) -> Self {
        let tag = tag_in(args);
        args.get(2..4).map(tag_in).map_or(Self { tag, ..Self::untagged(source) }, |team| Self {
            team: TeamId(team % (1 << TeamId::BITS)),
            member: (team >> TeamId::BITS) as usize,
            tag,
        })
    }

    #[inline(always)]
    pub fn write(self) -> Address {
        let team = self.team.0 | (self.member as u64) << TeamId::BITS;
        let words = [self.tag as u32, (self.tag >> 32) as u32, team as u32, (team >> 32) as u32];
        match (self.team, self.tag) {
            (TeamId::WORLD, 0) => Address { words, count: 0, flags: 0 },
            (TeamId::WORLD, _) => Address { words, count: 2, flags: 0 },
            _ => Address { words, count: 4, flags: IN_TEAM },
        }
    }
}

/// A stamp as it travels.
#[derive(Clone, Copy, Default)]
pub struct Address {
    words: [u32; 4],
    count: u8,
    flags: u16,
}

impl Address {
    #[inline(always)]
    pub fn envelope(&self, to: usize, len: usize) -> Envelope<'_> {
        Envelope { tag: self.flags, args: &self.words[..self.count.into()], ..envelope(to, len) }
    }

    pub fn offer_envelope(&self, to: usize) -> Envelope<'_> {
        Envelope { tag: self.flags | OFFER, ..self.envelope(to, size_of::<Indirect>()) }
    }
}

#[inline(always)]
pub fn envelope(to: usize, len: usize) -> Envelope<'static> {
    Envelope { to, kind: Kind::Plain, tag: ORDINARY, args: &[], len }
}

pub fn buffer_envelope(to: usize) -> Envelope<'static> {
    Envelope { tag: BUFFER, ..envelope(to, size_of::<Indirect>()) }
}
