//! Making teams, and going on with fewer ranks.

use std::ffi::c_int;
use std::mem::MaybeUninit;

use super::collectives::start_refusal;
use super::handle::pshm_team;
use crate::native::boundary::{boundary, create, deadline, given, report};
use crate::native::error::{Failure, Result};
use crate::native::job::endpoint::{endpoint_of, pshm_endpoint};
use crate::native::job::ranks::rank_list;

/// In place of a colour: this member joins no team.
pub const PSHM_NO_COLOUR: c_int = -1;

/// Makes a handle for the team of all ranks, and never waits. Its messages and collectives are the endpoint's.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_world(
    endpoint: Option<&pshm_endpoint>,
    team: Option<&mut MaybeUninit<*mut pshm_team>>,
) -> c_int {
    boundary(|| create(team, "team", || Ok(pshm_team::new(endpoint_of(endpoint)?, |endpoint| Ok(endpoint.world()))?)))
}

/// Makes a team of `count` ranks of the job, numbered in this order. All of them call it, and no others.
/// They give the same `tag`, which keeps apart the teams of one list that several threads make at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_team_of(
    endpoint: Option<&pshm_endpoint>,
    ranks: *const c_int,
    count: usize,
    tag: u64,
    timeout: i64,
    team: Option<&mut MaybeUninit<*mut pshm_team>>,
) -> c_int {
    let make = || {
        // SAFETY: the header asks for a valid pointer.
        let (ranks, deadline) = (unsafe { rank_list(ranks, count) }?, deadline(timeout)?);
        Ok(pshm_team::new(endpoint_of(endpoint)?, |endpoint| endpoint.team_of_by(&ranks, tag, deadline))?)
    };
    boundary(|| create(team, "team", make))
}

/// A collective that makes a team of the members that give each `colour`, ordered by `key` and then by their ranks
/// here. A member that gives PSHM_NO_COLOUR gets NULL. A time-out ends this team's collectives.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_team_split(
    team: Option<&pshm_team>,
    colour: c_int,
    key: i64,
    timeout: i64,
    part: Option<&mut MaybeUninit<*mut pshm_team>>,
) -> c_int {
    boundary(|| {
        let (part, handle) = (part.map(|part| part.write(std::ptr::null_mut())), given(team, "team")?);
        let check = || Ok::<_, Failure>((colour_of(colour)?, deadline(timeout)?, given(part, "part")?));
        let (colour, deadline, part) = check().inspect_err(|_| start_refusal(&handle.team))?;
        if let Some(team) = handle.team.split_by(colour, key, deadline)? {
            *part = Box::into_raw(Box::new(handle.derive(team)));
        }
        Ok(())
    })
}

fn colour_of(colour: c_int) -> Result<Option<u32>> {
    let invalid = |_| Failure::Argument { name: "colour", expected: "a number from 0, or PSHM_NO_COLOUR" };
    (colour != PSHM_NO_COLOUR).then(|| u32::try_from(colour)).transpose().map_err(invalid)
}

/// Ends the team's waits and operations on every member, and refuses later ones, with PSHM_ERR_REVOKED.
/// If a member has died, they may give PSHM_ERR_DIED instead. It never waits.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_team_revoke(team: Option<&pshm_team>) -> c_int {
    boundary(|| Ok(given(team, "team")?.team.revoke()?))
}

/// Revokes the team, and makes a new one of its living members, which all call it.
/// `least` gets the least of their `value`s, and may be NULL. After a time-out, calling again goes on waiting.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_team_shrink(
    team: Option<&pshm_team>,
    value: u64,
    timeout: i64,
    least: Option<&mut MaybeUninit<u64>>,
    survivors: Option<&mut MaybeUninit<*mut pshm_team>>,
) -> c_int {
    let make = || {
        let handle = given(team, "team")?;
        let (team, value) = handle.team.shrink_by(value, deadline(timeout)?)?;
        report(least, value);
        Ok(handle.derive(team))
    };
    boundary(|| create(survivors, "survivors", make))
}
