//! Ranks as C gives them.

use std::ffi::c_int;

use pshm::Peers;

use crate::native::boundary::slice;
use crate::native::error::{Failure, Result};

/// The most ranks in a job.
pub const PSHM_MAX_RANKS: usize = 1024;
/// In place of a rank: whichever.
pub const PSHM_ANY_RANK: c_int = -2;

const _: () = assert!(PSHM_MAX_RANKS == pshm::MAX_RANKS);

#[inline(always)]
pub(crate) fn one_rank(rank: c_int, name: &'static str) -> Result<usize> {
    rank.try_into().map_err(|_| Failure::Argument { name, expected: "a rank, from 0" })
}

#[inline(always)]
pub(crate) fn one_or_any(rank: c_int, name: &'static str) -> Result<Peers<'static>> {
    if rank == PSHM_ANY_RANK { Ok(Peers::All) } else { one_rank(rank, name).map(Peers::One) }
}

/// # Safety
/// As for [`slice`].
pub(crate) unsafe fn rank_list(ranks: *const c_int, count: usize) -> Result<Vec<usize>> {
    // SAFETY: the caller's promise.
    unsafe { slice(ranks, count, "ranks") }?.iter().map(|&rank| one_rank(rank, "one of the ranks")).collect()
}
