//! What a rank says it is doing, and whether the others agree.

use std::fmt;

use crate::os::atomic::Ordering::Relaxed;
use crate::segment::layout::Slot;
use crate::{Error, Result};

const BARRIER: u64 = 1;
const BROADCAST: u64 = 2;
const EXCHANGE: u64 = 3;
const REFUSED: u64 = 4;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Call {
    /// One of the constants above, with a broadcast's root in the upper half.
    operation: u64,
    /// A barrier has its id here instead, plus one.
    len: u64,
}

impl Call {
    pub fn barrier(id: Option<u32>) -> Self {
        Self { operation: BARRIER, len: id.map_or(0, |id| u64::from(id) + 1) }
    }

    pub fn broadcast(root: usize, len: usize) -> Self {
        Self { operation: BROADCAST | (root as u64) << 32, len: len as u64 }
    }

    pub fn exchange(len: usize) -> Self {
        Self { operation: EXCHANGE, len: len as u64 }
    }

    /// Stands for a call with bad arguments, so that its rank does not fall one collective behind.
    pub fn refused() -> Self {
        Self { operation: REFUSED, len: 0 }
    }

    #[inline(always)]
    pub fn read(slot: &Slot) -> Self {
        Self { operation: slot.operation.load(Relaxed), len: slot.len.load(Relaxed) }
    }

    #[inline(always)]
    pub fn write(self, slot: &Slot, history: u64) {
        slot.operation.store(self.operation, Relaxed);
        slot.len.store(self.len, Relaxed);
        slot.history.store(history, Relaxed);
    }

    pub fn id(self) -> Option<u32> {
        self.len.checked_sub(1).map(|id| id as u32)
    }

    /// Whether a rank that makes this call reads every slot, and so sees any disagreement.
    pub fn reads_all(self) -> bool {
        matches!(self.operation, BARRIER | EXCHANGE)
    }

    /// Adds the call to a hash. Each step is a bijection, so a single difference always shows.
    pub fn fold_into(self, history: u64) -> u64 {
        let mix = |hash: u64, word: u64| (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
        mix(mix(history, self.operation), self.len)
    }

    /// Checks another rank's call against this one.
    #[inline(always)]
    pub fn check(self, rank: usize, other: Self, other_rank: usize) -> Result<()> {
        if self == other { Ok(()) } else { Err(self.mismatch(rank, other, other_rank)) }
    }

    #[cold]
    fn mismatch(self, rank: usize, other: Self, other_rank: usize) -> Error {
        Error::Mismatch(format!("rank {rank} called {self}, but rank {other_rank} {other}").into())
    }
}

/// The call that a complete row of slots agrees on. A barrier without an id agrees with any.
#[inline(never)]
pub fn agreed(row: &[Slot]) -> Result<Call> {
    let (mut agreed, mut agreed_rank) = (Call::read(&row[0]), 0);
    for (rank, slot) in row.iter().enumerate().skip(1) {
        let call = Call::read(slot);
        let both_barriers = call.operation == BARRIER && agreed.operation == BARRIER;
        if both_barriers && agreed.len == 0 {
            (agreed, agreed_rank) = (call, rank);
        } else if !(both_barriers && call.len == 0) {
            agreed.check(agreed_rank, call, rank)?;
        }
    }
    match row.iter().position(|slot| slot.history.load(Relaxed) != row[0].history.load(Relaxed)) {
        Some(rank) => Err(Error::Mismatch(format!("ranks 0 and {rank} differed in an earlier broadcast").into())),
        None => Ok(agreed),
    }
}

impl fmt::Display for Call {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (len, unit) = (self.len, if self.len == 1 { "byte" } else { "bytes" });
        match (self.operation as u32 as u64, self.id()) {
            (BARRIER, None) => write!(formatter, "a barrier"),
            (BARRIER, Some(id)) => write!(formatter, "a barrier with id {id}"),
            (BROADCAST, _) => write!(formatter, "a broadcast of {len} {unit} from rank {}", self.operation >> 32),
            (REFUSED, _) => write!(formatter, "one with bad arguments"),
            _ => write!(formatter, "an exchange of {len} {unit}"),
        }
    }
}
