//! What a rank says it is doing, and whether the others agree.

use std::fmt;

use super::fold::Signature;
use crate::os::atomic::Ordering::Relaxed;
use crate::segment::layout::Slot;
use crate::{Error, Result};

const BARRIER: u64 = 1;
const BROADCAST: u64 = 2;
const EXCHANGE: u64 = 3;
const REFUSED: u64 = 4;
const GATHER: u64 = 5;
const SCATTER: u64 = 6;
const ALL_TO_ALL: u64 = 7;
const REDUCE: u64 = 8;
const ALL_REDUCE: u64 = 9;
const REDUCE_SCATTER: u64 = 10;
const SPLIT: u64 = 11;

/// Between which ranks the parts of a shuffle go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    ToRoot(usize),
    FromRoot(usize),
    AllToAll,
}

/// Who gets a reduction's result.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Audience {
    Root(usize),
    All,
    /// Each rank gets one of as many equal slices.
    Scattered,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Call {
    /// `| root: 32 | a reduction's signature: 24 | one of the constants above: 8 |`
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

    /// An exchange that none of the program's matches.
    pub fn split() -> Self {
        Self { operation: SPLIT, len: 0 }
    }

    /// Its lengths differ from pair to pair, and are compared there.
    pub fn shuffle(flow: Flow) -> Self {
        let (kind, root) = match flow {
            Flow::ToRoot(root) => (GATHER, root),
            Flow::FromRoot(root) => (SCATTER, root),
            Flow::AllToAll => (ALL_TO_ALL, 0),
        };
        Self { operation: kind | (root as u64) << 32, len: 0 }
    }

    /// `count` is in values.
    #[inline(always)]
    pub fn reduction(audience: Audience, signature: Signature, count: usize) -> Self {
        let (kind, root) = match audience {
            Audience::Root(root) => (REDUCE, root),
            Audience::All => (ALL_REDUCE, 0),
            Audience::Scattered => (REDUCE_SCATTER, 0),
        };
        Self { operation: kind | u64::from(signature.0) << 8 | (root as u64) << 32, len: count as u64 }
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
        !matches!(self.operation & 0xff, BROADCAST | REFUSED)
    }

    /// Adds the call to a hash.
    pub fn fold_into(self, history: u64) -> u64 {
        mix(mix(history, self.operation), self.len)
    }

    #[cold]
    pub fn mismatch(self, rank: usize, other: Self, other_rank: usize) -> Error {
        Error::Mismatch(format!("rank {rank} called {self}, but rank {other_rank} {other}").into())
    }
}

/// One step of a hash. It is a bijection, so a single difference always shows.
#[inline(always)]
pub fn mix(hash: u64, word: u64) -> u64 {
    (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)
}

/// The call that a complete row of slots agrees on. A barrier without an id agrees with any.
#[inline(never)]
pub fn agreed(row: &[Slot], job_ranks: &[usize]) -> Result<Call> {
    let (mut agreed, mut agreed_rank) = (Call::read(&row[0]), job_ranks[0]);
    for (&rank, slot) in job_ranks.iter().zip(row).skip(1) {
        let call = Call::read(slot);
        let both_barriers = call.operation == BARRIER && agreed.operation == BARRIER;
        if both_barriers && agreed.len == 0 {
            (agreed, agreed_rank) = (call, rank);
        } else if call != agreed && !(both_barriers && call.len == 0) {
            return Err(agreed.mismatch(agreed_rank, call, rank));
        }
    }
    match row.iter().position(|slot| slot.history.load(Relaxed) != row[0].history.load(Relaxed)) {
        Some(rank) => {
            let (first, other) = (job_ranks[0], job_ranks[rank]);
            Err(Error::Mismatch(
                format!("ranks {first} and {other} differed in an earlier broadcast or refused call").into(),
            ))
        }
        None => Ok(agreed),
    }
}

impl fmt::Display for Call {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (len, unit) = (self.len, if self.len == 1 { "byte" } else { "bytes" });
        let (root, signature) = (self.operation >> 32, Signature(self.operation as u32 >> 8));
        match (self.operation & 0xff, self.id()) {
            (BARRIER, None) => write!(formatter, "a barrier"),
            (BARRIER, Some(id)) => write!(formatter, "a barrier with id {id}"),
            (BROADCAST, _) => write!(formatter, "a broadcast of {len} {unit} from rank {root}"),
            (GATHER, _) => write!(formatter, "a gather to rank {root}"),
            (SCATTER, _) => write!(formatter, "a scatter from rank {root}"),
            (SPLIT, _) => write!(formatter, "a split"),
            (ALL_TO_ALL, _) => write!(formatter, "an all-to-all"),
            (REDUCE, _) => write!(formatter, "a reduction to rank {root} of {len} {signature}"),
            (ALL_REDUCE, _) => write!(formatter, "an all-reduce of {len} {signature}"),
            (REDUCE_SCATTER, _) => write!(formatter, "a reduce-scatter of {len} {signature}"),
            (REFUSED, _) => write!(formatter, "one with bad arguments"),
            _ => write!(formatter, "an exchange of {len} {unit}"),
        }
    }
}
