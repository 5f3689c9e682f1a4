//! A team's collectives that move data.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use pshm::{Error, Operation, Team};

use super::buffers::{Output, apart};
use super::handle::pshm_team;
use super::operation::{State, pshm_operation, start};
use crate::native::boundary::{boundary, given, slice};
use crate::native::error::Result;
use crate::native::job::ranks::one_rank;

/// A broadcast from this root is refused, and so stands in for a collective whose arguments only C can get wrong.
const NO_ROOT: usize = usize::MAX;

/// Counts as a collective, so that the other members do not wait for this one.
#[cold]
pub(super) fn start_refusal(team: &Team<'_>) {
    drop(team.start_broadcast(NO_ROOT, [0_u8; 0]));
}

/// The body of a collective: it checks the arguments, and then runs or starts it.
///
/// The header lends the buffers that `check` finds until the collective has ended, and its handle cannot be freed
/// sooner.
#[inline(always)]
pub(super) fn collective<Arguments, T: 'static>(
    team: Option<&pshm_team>,
    operation: Option<&mut MaybeUninit<*mut pshm_operation>>,
    check: impl FnOnce(&Team<'_>) -> Result<Arguments>,
    run: impl FnOnce(&Team<'_>, Arguments) -> pshm::Result<()>,
    begin: impl FnOnce(&Team<'static>, Arguments) -> Operation<'static, T>,
) -> c_int {
    boundary(|| {
        if let Some(place) = operation {
            return start(team, place, |pshm_team { team, .. }| {
                Ok(State::send_or_collective(begin(team, check(team).inspect_err(|_| start_refusal(team))?)))
            });
        }
        let team = &given(team, "team")?.team;
        let refuse = |failure| match team.broadcast(NO_ROOT, &mut [0_u8; 0]) {
            Ok(()) | Err(Error::NoSuchRank { .. }) => failure,
            Err(error) => error.into(),
        };
        Ok(run(team, check(team).map_err(refuse)?)?)
    })
}

/// The length of a buffer with a part for each rank, and a copy of `lengths`, unless it is NULL and each has `len`
/// bytes.
///
/// # Safety
/// Unless it is NULL, `lengths` has one for each rank.
unsafe fn parts(team: &Team<'_>, len: usize, lengths: *const usize) -> Result<(usize, Option<Vec<usize>>)> {
    if lengths.is_null() {
        return Ok((len.saturating_mul(team.size()), None));
    }
    // SAFETY: the caller's promise.
    let lengths = unsafe { slice(lengths, team.size(), "lengths") }?;
    Ok((lengths.iter().copied().fold(0, usize::saturating_add), Some(lengths.to_vec())))
}

/// Waits until every member has called it.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_team_barrier(
    team: Option<&pshm_team>,
    operation: Option<&mut MaybeUninit<*mut pshm_operation>>,
) -> c_int {
    collective(team, operation, |_| Ok(()), |team, ()| team.barrier(), |team, ()| team.start_barrier())
}

/// Copies `root`'s `data` to every other member's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_team_broadcast(
    team: Option<&pshm_team>,
    root: c_int,
    data: *mut c_void,
    len: usize,
    operation: Option<&mut MaybeUninit<*mut pshm_operation>>,
) -> c_int {
    collective(
        team,
        operation,
        // SAFETY: see `collective`.
        |_| Ok((one_rank(root, "root")?, unsafe { Output::new(data, len, "data") }?)),
        |team, (root, mut data)| team.broadcast(root, data.as_mut()),
        |team, (root, data)| team.start_broadcast(root, data),
    )
}

/// Gathers every member's `len` bytes into everyone's `all`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_team_exchange(
    team: Option<&pshm_team>,
    mine: *const c_void,
    all: *mut c_void,
    len: usize,
    operation: Option<&mut MaybeUninit<*mut pshm_operation>>,
) -> c_int {
    collective(
        team,
        operation,
        // SAFETY: see `collective`.
        |team| unsafe { apart((mine, len, "mine"), (all, len.saturating_mul(team.size()), "all")) },
        |team, (mine, mut all)| team.exchange_into(mine.as_ref(), all.as_mut()),
        |team, (mine, all)| team.start_exchange_into(mine, all),
    )
}

/// Gathers every member's `len` bytes into `root`'s `all`, one after another.
/// `lengths` has each member's `len`, or is NULL if they are equal. Only the root's `all` and `lengths` are used.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_team_gather(
    team: Option<&pshm_team>,
    root: c_int,
    mine: *const c_void,
    all: *mut c_void,
    len: usize,
    lengths: *const usize,
    operation: Option<&mut MaybeUninit<*mut pshm_operation>>,
) -> c_int {
    collective(
        team,
        operation,
        // SAFETY: see `collective`.
        |team| unsafe {
            let root = one_rank(root, "root")?;
            let (total, lengths) = if root == team.rank() { parts(team, len, lengths)? } else { (0, None) };
            Ok((root, apart((mine, len, "mine"), (all, total, "all"))?, lengths))
        },
        |team, (root, (mine, mut all), lengths)| team.gather(root, mine.as_ref(), all.as_mut(), lengths.as_deref()),
        |team, (root, (mine, all), lengths)| team.start_gather(root, mine, all, lengths.as_deref()),
    )
}

/// Copies each part of `root`'s `all` to its member's `mine`, which has `len` bytes. The rest is as for
/// `pshm_team_gather`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_team_scatter(
    team: Option<&pshm_team>,
    root: c_int,
    all: *const c_void,
    mine: *mut c_void,
    len: usize,
    lengths: *const usize,
    operation: Option<&mut MaybeUninit<*mut pshm_operation>>,
) -> c_int {
    collective(
        team,
        operation,
        // SAFETY: see `collective`.
        |team| unsafe {
            let root = one_rank(root, "root")?;
            let (total, lengths) = if root == team.rank() { parts(team, len, lengths)? } else { (0, None) };
            Ok((root, apart((all, total, "all"), (mine, len, "mine"))?, lengths))
        },
        |team, (root, (all, mut mine), lengths)| team.scatter(root, all.as_ref(), mine.as_mut(), lengths.as_deref()),
        |team, (root, (all, mine), lengths)| team.start_scatter(root, all, mine, lengths.as_deref()),
    )
}

/// Copies part j of member i's `sent` to part i of member j's `received`.
/// If both arrays of lengths are NULL, each part has `len` bytes. Otherwise both have a length for each member.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_team_all_to_all(
    team: Option<&pshm_team>,
    sent: *const c_void,
    received: *mut c_void,
    len: usize,
    sent_lengths: *const usize,
    received_lengths: *const usize,
    operation: Option<&mut MaybeUninit<*mut pshm_operation>>,
) -> c_int {
    collective(
        team,
        operation,
        // SAFETY: see `collective`.
        |team| unsafe {
            given((sent_lengths.is_null() == received_lengths.is_null()).then_some(()), "one array of lengths")?;
            let ((total, out), (room, back)) = (parts(team, len, sent_lengths)?, parts(team, len, received_lengths)?);
            Ok((apart((sent, total, "sent"), (received, room, "received"))?, out, back))
        },
        |team, ((sent, mut received), out, back)| {
            team.all_to_all(sent.as_ref(), received.as_mut(), out.as_deref().zip(back.as_deref()))
        },
        |team, ((sent, received), out, back)| {
            team.start_all_to_all(sent, received, out.as_deref().zip(back.as_deref()))
        },
    )
}
