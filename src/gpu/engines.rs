//! Who gets which engine lock. A token's holder has at most one claim, on one lock or on two.

use std::sync::atomic::Ordering::{Acquire, Release};

use super::settings::EngineOrder;
use super::table::{RequestPlace, RequestSlot, Table};

/// Each GPU has an execution lock, and then two for copies.
pub const LOCKS_PER_GPU: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// It is in both queues, and gets both locks at once. They may be the same.
    WantsBoth = 1,
    /// It takes them one after the other, the lower first.
    WantsFirst,
    WantsSecond,
    Holds,
}

/// In a word: `| order: 40 | phase: 8 | second: 8 | first: 8 |`, or 0 for none.
#[derive(Debug, Clone, Copy)]
pub struct Claim {
    pub locks: [u8; 2],
    pub phase: Phase,
    pub order: u64,
}

impl Claim {
    /// Its owner reads it without the table's lock.
    pub fn of(request: &RequestSlot) -> Option<Self> {
        let word = request.claim.load(Acquire);
        let phases = [Phase::WantsBoth, Phase::WantsFirst, Phase::WantsSecond, Phase::Holds];
        let phase = phases.into_iter().find(|&phase| phase as u8 == (word >> 16) as u8)?;
        Some(Self { locks: [word as u8, (word >> 8) as u8], phase, order: word >> 24 })
    }

    pub fn store(self, request: &RequestSlot) {
        let [first, second] = self.locks.map(u64::from);
        request.claim.store(self.order << 24 | (self.phase as u64) << 16 | second << 8 | first, Release);
    }

    pub fn held(&self) -> &[u8] {
        match self.phase {
            Phase::WantsBoth | Phase::WantsFirst => &[],
            Phase::WantsSecond => &self.locks[..1],
            Phase::Holds => &self.locks,
        }
    }

    pub fn wanted(&self) -> &[u8] {
        match self.phase {
            Phase::WantsBoth => &self.locks,
            Phase::WantsFirst => &self.locks[..1],
            Phase::WantsSecond => &self.locks[1..],
            Phase::Holds => &[],
        }
    }
}

pub fn claims(table: &Table) -> impl Iterator<Item = (&RequestSlot, Claim)> {
    let holders = table.in_use().iter().filter(|request| matches!(request.place(), RequestPlace::Holding(_)));
    holders.filter_map(|request| Some((request, Claim::of(request)?)))
}

/// Grants every claim whose locks are free and wanted by nobody ahead of it. Returns whether a
/// request other than `caller` now has all its locks.
pub fn settle(table: &Table, order: EngineOrder, caller: Option<&RequestSlot>) -> bool {
    // The clock's 40 bits wrap, so claims are compared by their age.
    let age = |claim: Claim| table.clock.load(Acquire).wrapping_sub(claim.order) << 24;
    let rank = |request: &RequestSlot, claim: Claim| {
        (if order == EngineOrder::Priority { request.rank().0 } else { 0 }, !age(claim))
    };
    let may_go = |&(request, claim): &(&RequestSlot, Claim)| {
        let wants_any = |locks: &[u8]| locks.iter().any(|lock| claim.wanted().contains(lock));
        let is_in_the_way = |(other, theirs): (&RequestSlot, Claim)| {
            wants_any(theirs.held()) || (wants_any(theirs.wanted()) && rank(other, theirs) < rank(request, claim))
        };
        claim.phase != Phase::Holds && !claims(table).any(is_in_the_way)
    };
    let mut granted = false;
    while let Some((request, claim)) = claims(table).find(may_go) {
        let phase = if claim.phase == Phase::WantsFirst { Phase::WantsSecond } else { Phase::Holds };
        Claim { phase, order: table.tick(), ..claim }.store(request);
        granted |= phase == Phase::Holds && caller.is_none_or(|caller| !std::ptr::eq(caller, request));
    }
    granted
}
