//! A rank's place in the job.

use std::sync::atomic::Ordering::Relaxed;

use super::Segment;
use super::fences::Fences;
use super::layout::{Doorbell, Member};
use crate::os::memory::Shared;
use crate::sync::biased::Lock;
use crate::sync::event::Ticket;
use crate::{Error, Result};

/// While it exists, nobody takes back what was lent to the rank.
pub struct Seat {
    segment: Segment,
    rank: usize,
    doorbell: Shared<Doorbell>,
    fences: Fences,
}

impl Seat {
    /// The caller has the rank's byte lock, which goes with the seat.
    pub(super) fn new(segment: &Segment, rank: usize) -> Self {
        let doorbell = segment.members.map(|members| &members[rank].doorbell);
        Self { segment: segment.clone(), rank, fences: Fences::new(doorbell.clone()), doorbell }
    }

    #[inline(always)]
    pub fn segment(&self) -> &Segment {
        &self.segment
    }

    #[inline(always)]
    pub fn rank(&self) -> usize {
        self.rank
    }

    #[inline(always)]
    pub fn size(&self) -> usize {
        self.segment.members.len()
    }

    #[inline(always)]
    pub fn doorbell(&self) -> &Shared<Doorbell> {
        &self.doorbell
    }

    pub fn member(&self, rank: usize) -> Shared<Member> {
        self.segment.members.map(|members| &members[rank])
    }

    /// In a forked child, dropping a message must touch nothing: a thread that is not there may hold a lock.
    #[inline(always)]
    pub fn is_inherited(&self) -> bool {
        !self.segment.origin.is_here()
    }

    #[inline]
    pub fn check_rank(&self, rank: usize) -> Result<()> {
        self.segment.origin.check()?;
        if rank < self.size() { Ok(()) } else { Err(Error::NoSuchRank { rank, size: self.size(), is_team: false }) }
    }

    #[inline]
    pub fn check_alive(&self, rank: usize) -> Result<()> {
        self.segment.members[rank].status().and_then(|status| status.error(rank)).map_or(Ok(()), Err)
    }

    /// A lock between the rank's threads. One that fails to take it can sleep on the doorbell.
    pub fn new_lock<T>(&self, value: T) -> Lock<T> {
        Lock::new(value, self.doorbell.map(|doorbell| &doorbell.bell))
    }

    /// Counts `REPORT_EVERY` messages towards sparing the peers their fences.
    #[cold]
    pub fn report_traffic(&self) {
        if self.segment.header.needs_fences.load(Relaxed) == 0 {
            self.fences.report_traffic(self.size());
        }
    }

    /// Call it between changing the doorbell and looking for news.
    pub fn restore_fences(&self) {
        self.fences.restore_fences();
    }

    /// The caller must look for news once more after this, and only then sleep on the doorbell.
    pub fn prepare_to_sleep(&self) -> Ticket {
        let ticket = self.doorbell.bell.prepare_to_sleep();
        self.restore_fences();
        ticket
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        if self.segment.origin.is_here() {
            self.segment.members[self.rank].release();
            self.segment.report(self.rank);
            self.segment.file.unlock(self.rank);
        }
        self.segment.whole.let_go_if_inherited();
    }
}
