//! A worker's claims on a work queue: first the samples that have lost their worker, then the log's.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use super::board::SAMPLES;
use super::format::Want;
use super::log::Found;
use super::member::Member;
use super::record::Claim;
use super::sample::{Hold, Sample};
use super::stall::Tried;
use crate::os::mutex::Mutex;
use crate::sync::event::Fenced;

pub struct Claims {
    /// A count of deaths that has left no orphan.
    settled_at: AtomicU64,
    orphans: Mutex<Orphans>,
}

#[derive(Default)]
struct Orphans {
    /// The count of deaths before the search that found them.
    found_at: u64,
    /// The oldest is last.
    records: Vec<usize>,
}

impl Claims {
    pub fn new() -> Self {
        Self { settled_at: 0.into(), orphans: Mutex::default() }
    }

    #[inline(always)]
    fn may_have_orphans(&self, member: &Member) -> bool {
        member.board.signals().deaths.load(Acquire) != self.settled_at.load(Relaxed)
    }

    pub fn has_any(&self, member: &Member) -> bool {
        has_queued(member) || (self.may_have_orphans(member) && self.oldest_orphan(member).is_some())
    }

    #[inline(always)]
    pub fn try_take<T: ?Sized>(&self, member: &Arc<Member>, looks: u32) -> Tried<Sample<T>> {
        let adopted = if self.may_have_orphans(member) { self.adopt(member) } else { None };
        let hold = if let Some(hold) = adopted { hold } else { claim_queued(member, looks).ok_or(Want::Sample)? };
        Ok(Sample::new(hold, 0)?)
    }

    #[cold]
    fn adopt(&self, member: &Arc<Member>) -> Option<Hold> {
        loop {
            let (index, claim) = self.oldest_orphan(member)?;
            let retry = claim.retried_by(member.token);
            if member.board.record(SAMPLES, index).try_change_claim(claim, retry) {
                return Some(Hold::new(member, index, retry.0));
            }
        }
    }

    /// It gives up those that have run out of retries.
    #[cold]
    pub fn oldest_orphan(&self, member: &Member) -> Option<(usize, Claim)> {
        let (board, mut orphans) = (&*member.board, self.orphans.lock());
        let (deaths, record) = (board.signals().deaths.load(Acquire), |index| board.record(SAMPLES, index));
        if std::mem::replace(&mut orphans.found_at, deaths) != deaths {
            let all = 0..board.arena(SAMPLES).records_used();
            let may_be_retried = |&index: &usize| {
                let claim = record(index).claim();
                let is_orphan = claim.is_orphan(&board.places);
                if is_orphan && claim.retries() >= board.settings.retries {
                    board.give_up(index, claim);
                    board.signals().room.notify(Fenced::ByBoth);
                    return false;
                }
                is_orphan
            };
            orphans.records = all.filter(may_be_retried).collect();
            orphans.records.sort_by_cached_key(|&index| std::cmp::Reverse(record(index).position.load(Relaxed)));
        }
        while let Some(&index) = orphans.records.last() {
            // One that has run out of retries since the search has another death counted, and so another search.
            let claim = record(index).claim();
            if claim.is_orphan(&board.places) && claim.retries() < board.settings.retries {
                return Some((index, claim));
            }
            orphans.records.pop();
        }
        self.settled_at.store(deaths, Relaxed);
        None
    }
}

/// For a worker or a server.
pub fn has_queued(member: &Member) -> bool {
    member.board.log().find(member.board.log().floor()) != Found::NotYet
}

#[inline(always)]
pub fn claim_queued(member: &Arc<Member>, looks: u32) -> Option<Hold> {
    let board = &*member.board;
    board.log().look_out(board.log().floor(), looks).then_some(())?;
    let (index, claim) = board.log().claim_first(
        member.token,
        #[inline(always)]
        |index| member.prefetch(SAMPLES, index),
    )?;
    board.signals().room.notify_after_fence();
    Some(Hold::new(member, index, claim.0))
}
