//! A team's reductions.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use pshm::Team;

use super::buffers::{Output, apart};
use super::collectives::collective;
use super::handle::pshm_team;
use super::operation::pshm_operation;
use super::operator::{ByteFold, pshm_reduction};
use crate::native::boundary::given;
use crate::native::error::Failure;
use crate::native::job::ranks::one_rank;

/// The result goes to `root`, or else to all. `count` is that of a result.
///
/// # Safety
/// The pointers are as the header asks.
unsafe fn reduce(
    team: Option<&pshm_team>,
    (root, is_scattered): (Option<c_int>, bool),
    (input, result, count): (*const c_void, *mut c_void, usize),
    reduction: Option<&pshm_reduction>,
    operation: Option<&mut MaybeUninit<*mut pshm_operation>>,
) -> c_int {
    let check = |team: &Team<'_>| {
        let root = root.map(|root| one_rank(root, "root")).transpose()?;
        // SAFETY: the caller's promise.
        let fold = unsafe { ByteFold::new(given(reduction, "reduction")?) }?;
        let part = count.saturating_mul(fold.size);
        let (len, own) = if is_scattered { (part.saturating_mul(team.size()), team.rank()) } else { (part, 0) };
        let room = if root.is_none_or(|root| root == team.rank()) { part } else { 0 };
        for (start, len, name) in [(input, len, "input"), (result.cast_const(), room, "result")] {
            if len != 0 && start.addr() & (fold.alignment - 1) != 0 {
                return Err(Failure::Argument { name, expected: "an array that is aligned for its type" });
            }
        }
        let is_in_place = room != 0 && input.wrapping_byte_add(own.saturating_mul(part)) == result;
        let buffers = if is_in_place {
            // SAFETY: see `collective`. Only the bytes of `result` are written.
            (None, unsafe { Output::new(input.cast_mut(), len, "input") }?)
        } else {
            // SAFETY: see `collective`.
            unsafe { apart((input, len, "input"), (result, room, "result")) }
                .map(|(input, result)| (Some(input), result))?
        };
        Ok(((root, is_scattered), buffers, fold))
    };
    collective(
        team,
        operation,
        check,
        |team, (audience, buffers, fold)| team.reduce_bytes(audience, buffers, fold.size, fold),
        |team, (audience, buffers, fold)| team.start_reduce_bytes(audience, buffers, fold.size, fold),
    )
}

/// Combines every member's `count` values at each index, in the order of ranks, into everyone's `result`.
/// That may be `input`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_team_all_reduce(
    team: Option<&pshm_team>,
    input: *const c_void,
    result: *mut c_void,
    count: usize,
    reduction: Option<&pshm_reduction>,
    operation: Option<&mut MaybeUninit<*mut pshm_operation>>,
) -> c_int {
    // SAFETY: the header asks for valid pointers.
    unsafe { reduce(team, (None, false), (input, result, count), reduction, operation) }
}

/// As `pshm_team_all_reduce`, but only `root`'s `result` is used.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_team_reduce(
    team: Option<&pshm_team>,
    root: c_int,
    input: *const c_void,
    result: *mut c_void,
    count: usize,
    reduction: Option<&pshm_reduction>,
    operation: Option<&mut MaybeUninit<*mut pshm_operation>>,
) -> c_int {
    // SAFETY: the header asks for valid pointers.
    unsafe { reduce(team, (Some(root), false), (input, result, count), reduction, operation) }
}

/// `input` has a part of `count` values for each member. Combines everyone's part i into member i's `result`.
/// That may be `input`, or the member's own part of it, which saves a copy.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_team_reduce_scatter(
    team: Option<&pshm_team>,
    input: *const c_void,
    result: *mut c_void,
    count: usize,
    reduction: Option<&pshm_reduction>,
    operation: Option<&mut MaybeUninit<*mut pshm_operation>>,
) -> c_int {
    // SAFETY: the header asks for valid pointers.
    unsafe { reduce(team, (None, true), (input, result, count), reduction, operation) }
}
