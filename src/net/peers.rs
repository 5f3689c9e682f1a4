//! The ranks that a wait depends on, and when their going ends it.

use super::Net;
use crate::Error;
use crate::segment::layout::Kind;
use crate::segment::life::Status;
use crate::segment::waits::{Reason, Wait};

/// The ranks that a wait depends on. A rank, or a slice of them, converts into it.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum Peers<'a> {
    /// Every rank.
    All,
    /// One rank.
    One(usize),
    /// These ranks. With none, no departure ends the wait.
    These(&'a [usize]),
}

impl From<usize> for Peers<'_> {
    fn from(rank: usize) -> Self {
        Self::One(rank)
    }
}

impl<'a, List: AsRef<[usize]> + ?Sized> From<&'a List> for Peers<'a> {
    fn from(ranks: &'a List) -> Self {
        Self::These(ranks.as_ref())
    }
}

impl Peers<'_> {
    #[inline(always)]
    pub(crate) fn contains(self, rank: usize) -> bool {
        match self {
            Self::All => true,
            Self::One(one) => one == rank,
            Self::These(ranks) => ranks.contains(&rank),
        }
    }

    #[inline(always)]
    pub(crate) fn awaited_for(self, reason: Reason) -> Wait {
        match self {
            Self::All => Wait::new(reason, &[]),
            Self::One(rank) => Wait::new(reason, &[rank]),
            Self::These(ranks) => Wait::new(reason, ranks),
        }
    }
}

impl Net {
    /// Why a wait on `peers` cannot end: one has died or all have left, and their messages of these
    /// kinds have been dealt with.
    #[cold]
    pub fn doom(&self, peers: Peers<'_>, kinds: &[Kind]) -> Option<Error> {
        let (mut left, mut any_may_send) = (None, false);
        for (rank, member) in self.segment().members.iter().enumerate() {
            if !peers.contains(rank) {
                continue;
            }
            let is_drained = || kinds.iter().all(|&kind| self.is_drained(rank, kind));
            match member.status() {
                _ if rank == self.rank() => any_may_send |= !is_drained(),
                Some(Status::Alive) | None => any_may_send = true,
                Some(_) if !is_drained() => any_may_send = true,
                Some(Status::Died) => return Some(Error::Died { rank }),
                Some(Status::Left) => left = left.or(Some(Error::Left { rank })),
            }
        }
        left.filter(|_| !any_may_send)
    }
}
