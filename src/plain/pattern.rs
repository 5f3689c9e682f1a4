//! Which messages a receive accepts.

use std::sync::Arc;

use super::record::Stamp;
use crate::progress::peers::Peers;
use crate::segment::roster::TeamId;

/// The tags that a receive accepts. A `u64` converts into it, and accepts only itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Tags {
    bits: u64,
    mask: u64,
}

impl Tags {
    /// Every tag.
    pub const ANY: Self = Self::masked(0, 0);

    /// The tags that equal `tag` in the bits that `mask` has set.
    pub const fn masked(tag: u64, mask: u64) -> Self {
        Self { bits: tag & mask, mask }
    }

    #[inline(always)]
    pub(crate) fn contains(self, tag: u64) -> bool {
        tag & self.mask == self.bits
    }

    /// The least and the greatest that it accepts.
    pub(crate) fn bounds(self) -> (u64, u64) {
        (self.bits, self.bits | !self.mask)
    }

    /// The tag, if it is only one.
    pub(crate) fn exact(self) -> Option<u64> {
        (self.mask == u64::MAX).then_some(self.bits)
    }
}

impl From<u64> for Tags {
    #[inline]
    fn from(tag: u64) -> Self {
        Self::masked(tag, u64::MAX)
    }
}

/// As ranks of the job.
#[derive(Clone)]
pub enum Sources {
    One(usize),
    /// All of the team's members, so that none needs looking up.
    Members(Arc<[usize]>),
    Listed(Arc<[usize]>),
}

impl Sources {
    #[inline(always)]
    pub fn only(&self) -> Option<usize> {
        if let Self::One(rank) = self { Some(*rank) } else { None }
    }

    /// For a member of the team.
    #[inline(always)]
    pub fn contains(&self, source: usize) -> bool {
        matches!(self, Self::Members(_)) || self.peers().contains(source)
    }

    #[inline(always)]
    pub fn peers(&self) -> Peers<'_> {
        match self {
            Self::One(rank) => Peers::One(*rank),
            Self::Members(ranks) | Self::Listed(ranks) => Peers::These(ranks),
        }
    }
}

#[derive(Clone)]
pub struct Pattern {
    pub team: TeamId,
    pub sources: Sources,
    pub tags: Tags,
    /// False for the endpoint's own receives, which outlast the world's revocation.
    pub is_revocable: bool,
}

impl Pattern {
    #[inline(always)]
    pub fn accepts(&self, source: usize, stamp: Stamp) -> bool {
        self.team == stamp.team && self.tags.contains(stamp.tag) && self.sources.contains(source)
    }
}
