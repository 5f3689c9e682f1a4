//! The shared state of one team's collectives, and the steps that they all consist of.
//!
//! Collectives are numbered. On entering one, a rank posts a slot that says what it is doing; others
//! read the slots that they need. A barrier is complete when every rank has posted.

use std::sync::Arc;
use std::time::Duration;

use crate::os::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::os::atomic::{AtomicU32, fence};
use crate::os::futex;
use crate::os::memory::Shared;
use crate::segment::layout::{Member, Progress, SLOTS, Slot, TeamHeader};
use crate::sync::event::Ticket;

/// Whose next step a sleeping rank needs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Awaited {
    /// The last post of a collective.
    Everyone,
    Rank(usize),
}

impl Awaited {
    pub fn code(self) -> u32 {
        match self {
            Self::Everyone => u32::MAX,
            Self::Rank(rank) => rank as u32 + 1,
        }
    }
}

pub struct Board {
    pub rank: usize,
    pub header: Shared<TeamHeader>,
    /// The rank in the job of each of the team's. Only `members` is indexed by those.
    pub job_ranks: Arc<[usize]>,
    pub members: Shared<[Member]>,
    pub awaited: Shared<[AtomicU32]>,
    /// The processor on which each rank last waited. Only a hint.
    pub cpus: Shared<[AtomicU32]>,
    pub progress: Shared<[Progress]>,
    /// `SLOTS` rows with a slot for each rank, so that a barrier reads one row.
    pub slots: Shared<[Slot]>,
}

impl Board {
    #[inline(always)]
    pub fn size(&self) -> usize {
        self.progress.len()
    }

    pub fn member(&self, rank: usize) -> &Member {
        &self.members[self.job_ranks[rank]]
    }

    #[inline(always)]
    pub fn row(&self, number: u64) -> &[Slot] {
        let ranks = self.size();
        &self.slots[number as usize % SLOTS * ranks..][..ranks]
    }

    /// Shows this rank's slot, which the caller has filled.
    #[inline(always)]
    pub fn post(&self, slot: &Slot, number: u64) {
        // Pairs with `has_posted`.
        slot.number.store(number, Release);
        self.announce(Some(number));
    }

    #[inline(always)]
    pub fn has_posted(&self, rank: usize, number: u64) -> bool {
        self.row(number)[rank].number.load(Acquire) == number
    }

    /// Whether all others have posted in `row`. `seen` counts those known to have, so that no slot is read twice.
    /// A rank skips its own slot, whose line has probably moved to a reader's cache.
    #[inline(always)]
    pub fn is_complete(&self, row: &[Slot], number: u64, seen: &mut usize) -> bool {
        while let Some(slot) = row.get(*seen) {
            if *seen != self.rank && slot.number.load(Acquire) != number {
                return false;
            }
            *seen += 1;
        }
        true
    }

    /// Says where this rank runs, and whether all others that last ran there have posted.
    pub fn is_last_on(&self, cpu: u32, number: u64) -> bool {
        if self.cpus[self.rank].load(Relaxed) != cpu {
            self.cpus[self.rank].store(cpu, Relaxed);
        }
        let mut here = (0..).zip(self.cpus.iter()).filter(|&(rank, at)| rank != self.rank && at.load(Relaxed) == cpu);
        here.all(|(rank, _)| self.has_posted(rank, number))
    }

    /// Lets others reuse the slots and chunks of this collective.
    #[inline(always)]
    pub fn finish(&self, number: u64) {
        let read = &self.progress[self.rank].read;
        read.chunks.store(0, Relaxed);
        // Pairs with `has_read`.
        read.finished.store(number, Release);
    }

    /// Whether a rank has finished collective `number`, or read that many chunks of it.
    pub fn has_read(&self, rank: usize, number: u64, chunks: u64) -> bool {
        let read = &self.progress[rank].read;
        let finished = read.finished.load(Acquire);
        finished >= number || (finished == number - 1 && read.chunks.load(Acquire) >= chunks)
    }

    /// Wakes the ranks that wait for the step that this one has just taken.
    #[inline(always)]
    pub fn announce(&self, posted: Option<u64>) {
        fence(SeqCst); // Pairs with the one in `expect`; and of two last posters, one sees the other.
        if self.header.sleepers.load(Relaxed) != 0 {
            self.wake_sleepers(posted);
        }
    }

    #[cold]
    fn wake_sleepers(&self, posted: Option<u64>) {
        let complete = posted.is_some_and(|number| self.is_complete(self.row(number), number, &mut 0));
        if complete {
            self.header.completed.notify_after_fence();
        }
        for (rank, awaited) in self.awaited.iter().enumerate() {
            let code = awaited.load(Relaxed);
            if code == Awaited::Rank(self.rank).code() || (complete && code == Awaited::Everyone.code()) {
                self.member(rank).doorbell.wake_after_fence();
            }
        }
    }

    /// Asks for a wake-up, until the first result is dropped. The caller looks once more, and gives the second to `sleep`.
    ///
    /// Those that await everyone are woken in one call where the kernel allows. Woken one by one, the first would take
    /// the waker's processor, and a busy neighbour would often get it next, for a whole time slice.
    #[cold]
    pub fn expect(&self, awaited: Awaited) -> (Expecting<'_>, Option<Ticket>) {
        if awaited == Awaited::Everyone && futex::can_wait_on_both() {
            self.header.sleepers.fetch_add(1, Relaxed);
            // Its fence pairs with the one in `announce`.
            return (Expecting(self), Some(self.header.completed.prepare_to_sleep()));
        }
        self.expect_at_doorbell(awaited);
        (Expecting(self), None)
    }

    /// Asks to be woken through the doorbell alone, until `stop_expecting`. The caller looks once more.
    pub fn expect_at_doorbell(&self, awaited: Awaited) {
        self.header.sleepers.fetch_add(1, Relaxed);
        self.awaited[self.rank].store(awaited.code(), Relaxed);
        fence(SeqCst); // Pairs with the one in `announce`.
    }

    pub fn stop_expecting(&self) {
        self.awaited[self.rank].store(0, Relaxed);
        self.header.sleepers.fetch_sub(1, Relaxed);
    }

    /// Sleeps on the rank's doorbell, for which `ticket` is.
    pub fn sleep(&self, ticket: Ticket, completion: Option<Ticket>, timeout: Option<Duration>) {
        let bell = &self.member(self.rank).doorbell.bell;
        match completion {
            Some(completion) => bell.sleep_beside(ticket, &self.header.completed, completion, timeout),
            None => bell.sleep(ticket, timeout),
        }
    }
}

pub struct Expecting<'a>(&'a Board);

impl Drop for Expecting<'_> {
    fn drop(&mut self) {
        self.0.stop_expecting();
    }
}
