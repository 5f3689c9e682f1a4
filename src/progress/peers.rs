//! The ranks that a wait depends on, and when their going ends it.

use crate::segment::life::Status;
use crate::segment::seat::Seat;
use crate::segment::waits::{Reason, WaitNote};
use crate::{Error, Result};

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
    pub(crate) fn awaited_for(self, reason: Reason) -> WaitNote {
        match self {
            Self::All => WaitNote::new(reason, &[]),
            Self::One(rank) => WaitNote::new(reason, &[rank]),
            Self::These(ranks) => WaitNote::new(reason, ranks),
        }
    }

    #[inline(always)]
    pub(crate) fn check(self, seat: &Seat) -> Result<()> {
        match self {
            Self::All => Ok(()),
            Self::One(rank) => seat.check_rank(rank),
            Self::These(ranks) => ranks.iter().try_for_each(|&rank| seat.check_rank(rank)),
        }
    }

    /// Why a wait on these cannot end: one has died or all have left, and their messages have been dealt with.
    #[cold]
    pub(crate) fn why_stuck(self, seat: &Seat, is_drained: impl Fn(usize) -> bool) -> Option<Error> {
        let (mut left, mut any_may_send) = (None, false);
        let (span, listed): (_, &[usize]) = match self {
            Self::All => (0..seat.size(), &[]),
            Self::One(rank) => (rank..rank + 1, &[]),
            Self::These(ranks) => (0..0, ranks),
        };
        for rank in span.chain(listed.iter().copied()) {
            match seat.segment().members[rank].status() {
                _ if rank == seat.rank() => any_may_send |= !is_drained(rank),
                Some(Status::Alive) | None => any_may_send = true,
                Some(_) if !is_drained(rank) => any_may_send = true,
                Some(Status::Died) => return Some(Error::Died { rank }),
                Some(Status::Left) => left = left.or(Some(Error::Left { rank })),
            }
        }
        left.filter(|_| !any_may_send)
    }
}
