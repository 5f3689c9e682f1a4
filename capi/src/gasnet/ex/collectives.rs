//! Starting a team's collectives.
//!
//! Each function's buffers are NULL or as long as its collective needs, until its event has been consumed.

use std::ffi::c_void;

use pshm::checker;

use super::events::Event;
use super::operators::{Aligned, Combine, Reduction};
use super::teams::{Member, team_of};
use crate::gasnet::collectives::broadcast_buffer;
use crate::gasnet::fatal::{fatal, give_up, valid};
use crate::gasnet::wait::poll_on_arrival;
use crate::native::team::buffers::{Input, Output, apart};

/// The largest value of pshm's reductions.
const LARGEST_VALUE: usize = 512;

#[unsafe(no_mangle)]
extern "C" fn pshm_gasnet_team_barrier(member: Option<&Member>) {
    let _library = checker::enter_library();
    team_of(member).barrier().unwrap_or_else(|error| give_up(error));
    poll_on_arrival();
}

#[unsafe(no_mangle)]
extern "C" fn pshm_gasnet_start_barrier(member: Option<&Member>) -> Option<Box<Event>> {
    let _library = checker::enter_library();
    Event::unless_ended(team_of(member).start_barrier(), Event::Barrier)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pshm_gasnet_start_broadcast(
    member: Option<&Member>,
    root: u32,
    destination: *mut c_void,
    source: *const c_void,
    len: usize,
) -> Option<Box<Event>> {
    let _library = checker::enter_library();
    let (team, root) = (team_of(member), root as usize);
    // SAFETY: as the module says.
    let buffer = unsafe { broadcast_buffer(destination, (team.rank() == root).then_some(source), len) };
    Event::unless_ended(team.start_broadcast(root, buffer), Event::Broadcast)
}

/// Without a `root`, to all.
#[unsafe(no_mangle)]
unsafe extern "C" fn pshm_gasnet_start_reduction(
    member: Option<&Member>,
    root: Option<&u32>,
    destination: *mut c_void,
    source: *const c_void,
    count: usize,
    reduction: &Reduction,
) -> Option<Box<Event>> {
    let _library = checker::enter_library();
    let (team, root, size) = (team_of(member), root.map(|&root| root as usize), reduction.size);
    let len = count.saturating_mul(size);
    let room = if root.is_none_or(|root| root == team.rank()) { len } else { 0 };
    // SAFETY: the operator lasts as long as the buffers.
    let combine = unsafe { Combine::new(reduction) };
    match combine {
        Combine::BuiltIn(_) if (source.addr() | if room == 0 { 0 } else { destination.addr() }) & (size - 1) != 0 => {
            fatal("a reduction's buffers must be aligned for their type")
        }
        Combine::Own(operator) if size > LARGEST_VALUE => {
            // SAFETY: as the module says. The result is written only after the input has been read.
            let (mine, result) = unsafe { (Input::new(source, len, "src"), Output::new(destination, room, "dst")) };
            let (mine, result, all) = (valid(mine), valid(result), Aligned::zeros(room.saturating_mul(team.size())));
            let gathering = match root {
                Some(root) => team.start_gather(root, mine, all, None),
                None => team.start_exchange_into(mine, all),
            };
            poll_on_arrival();
            return Some(Event::Gathering(gathering, operator, result).into());
        }
        _ => {}
    }
    // SAFETY: as the module says.
    let buffers = valid(unsafe {
        if room != 0 && source == destination {
            Output::new(destination, len, "dst").map(|result| (None, result))
        } else {
            apart((source, len, "src"), (destination, room, "dst")).map(|(mine, result)| (Some(mine), result))
        }
    });
    Event::unless_ended(team.start_reduce_bytes((root, false), buffers, size, combine), Event::Reduction)
}
