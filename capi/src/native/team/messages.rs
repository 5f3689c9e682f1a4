//! A team's tagged messages.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use pshm::{Deadline, Error, Peers, Receipt, Tags, Team};

use super::buffers::{Input, Output, apart};
use super::handle::pshm_team;
use super::operation::{State, pshm_operation, start};
use super::pattern::{matching, pshm_pattern, pshm_receipt};
use crate::native::boundary::{boundary, deadline, given, report};
use crate::native::error::{Failure, Result};
use crate::native::job::plain::{Held, Received, pshm_message};
use crate::native::job::ranks::one_rank;

/// Sends a copy of `payload`. Past PSHM_MAX_PAYLOAD bytes it ends only when the other rank has taken them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_team_send(
    team: Option<&pshm_team>,
    to: c_int,
    tag: u64,
    payload: *const c_void,
    len: usize,
    operation: Option<&mut MaybeUninit<*mut pshm_operation>>,
) -> c_int {
    // SAFETY: the header lends the bytes until the send has ended, and its handle cannot be freed sooner.
    let check = || Ok::<_, Failure>((one_rank(to, "to")?, unsafe { Input::new(payload, len, "payload") }?));
    boundary(|| match operation {
        None => check().and_then(|(to, payload)| Ok(given(team, "team")?.team.send(to, tag, payload.as_ref())?)),
        Some(place) => start(team, place, |handle| {
            check().map(|(to, payload)| State::send_or_collective(handle.team.start_send(to, tag, payload)))
        }),
    })
}

/// Receives a message of any length, to release with `pshm_message_release`.
/// If it is started, `message` is its buffer, and stays empty until a call tells that the receive has ended well.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_team_recv(
    team: Option<&pshm_team>,
    from: Option<&pshm_pattern>,
    message: Option<&mut MaybeUninit<pshm_message>>,
    operation: Option<&mut MaybeUninit<*mut pshm_operation>>,
) -> c_int {
    boundary(|| {
        let message = given(message, "message").map(|message| message.write(pshm_message::empty()));
        let Some(place) = operation else {
            let (message, pshm_team { team, endpoint }) = (message?, given(team, "team")?);
            // SAFETY: the header asks for valid pointers.
            let received = unsafe { matching(from, |from, tags| team.recv(from, tags)) }??;
            message.hold(Held { message: Received::ByTeam(received.into()), endpoint: endpoint.clone() });
            return Ok(());
        };
        start(team, place, |pshm_team { team, .. }| {
            let message = message?;
            // SAFETY: the header asks for valid pointers.
            Ok(State::Receive(unsafe { matching(from, |from, tags| team.start_recv(from, tags)) }?, message))
        })
    })
}

/// Receives a message into the start of `buffer`. With PSHM_ERR_TOO_LONG it stays queued, and the receipt describes it
/// too. `receipt` may be NULL. If the receive is started, its test or its wait gives the receipt instead.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_team_recv_into(
    team: Option<&pshm_team>,
    from: Option<&pshm_pattern>,
    buffer: *mut c_void,
    capacity: usize,
    mut receipt: Option<&mut MaybeUninit<pshm_receipt>>,
    operation: Option<&mut MaybeUninit<*mut pshm_operation>>,
) -> c_int {
    boundary(|| {
        report(receipt.as_deref_mut(), pshm_receipt::NONE);
        // SAFETY: the header lends the buffer until the program has been told of the receive's end, or has freed it.
        let buffer = unsafe { Output::new(buffer, capacity, "buffer") };
        let Some(place) = operation else {
            let (team, mut buffer) = (&given(team, "team")?.team, buffer?);
            let receive =
                |from: Peers<'_>, tags| describe(team, tags, team.recv_into(from, tags, buffer.as_mut()), receipt);
            // SAFETY: the header asks for valid pointers.
            return unsafe { matching(from, receive) }?;
        };
        start(team, place, |pshm_team { team, .. }| {
            let buffer = buffer?;
            // SAFETY: the header asks for valid pointers.
            unsafe { matching(from, |from, tags| State::ReceiveInto(team.start_recv_into(from, tags, buffer))) }
        })
    })
}

/// Gives the receipt of a blocking receive, and passes its error on.
#[inline(always)]
fn describe(
    team: &Team<'_>,
    tags: Tags,
    received: pshm::Result<Receipt>,
    receipt: Option<&mut MaybeUninit<pshm_receipt>>,
) -> Result<()> {
    match received {
        Ok(found) => report(receipt, found.into()),
        Err(Error::TooLong { rank, len, .. }) => report(receipt, describe_queued(team, rank, tags, len)),
        Err(_) => {}
    }
    Ok(received.map(drop)?)
}

/// The error lacks the tag, which stays unknown if another thread takes the message first.
#[cold]
fn describe_queued(team: &Team<'_>, job_rank: usize, tags: Tags, len: usize) -> pshm_receipt {
    let source = team.members().iter().position(|&member| member == job_rank).expect("a member sent it");
    let queued = team.probe_by(source, tags, Deadline::NOW).ok().filter(|queued| queued.len == len);
    pshm_receipt { source: source as c_int, tag: queued.map_or(0, |queued| queued.tag), len, reserved: 0 }
}

/// Sends `payload` and receives into `buffer` at the same time, so that ranks which all do so never wait for each
/// other. The two may overlap. `receipt` is as for `pshm_team_recv_into`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_team_send_recv(
    team: Option<&pshm_team>,
    to: c_int,
    tag: u64,
    payload: *const c_void,
    len: usize,
    from: Option<&pshm_pattern>,
    buffer: *mut c_void,
    capacity: usize,
    mut receipt: Option<&mut MaybeUninit<pshm_receipt>>,
) -> c_int {
    boundary(|| {
        report(receipt.as_deref_mut(), pshm_receipt::NONE);
        let (team, to) = (&given(team, "team")?.team, one_rank(to, "to")?);
        // SAFETY: the header asks for valid pointers.
        let (payload, mut buffer) = unsafe { apart((payload, len, "payload"), (buffer, capacity, "buffer")) }?;
        let both = |from: Peers<'_>, tags| {
            describe(team, tags, team.send_recv((to, tag, payload.as_ref()), (from, tags, buffer.as_mut())), receipt)
        };
        // SAFETY: as above.
        unsafe { matching(from, both) }?
    })
}

/// Waits for a message, and describes it. It stays queued. `receipt` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_team_probe(
    team: Option<&pshm_team>,
    from: Option<&pshm_pattern>,
    timeout: i64,
    mut receipt: Option<&mut MaybeUninit<pshm_receipt>>,
) -> c_int {
    boundary(|| {
        report(receipt.as_deref_mut(), pshm_receipt::NONE);
        let (team, deadline) = (&given(team, "team")?.team, deadline(timeout)?);
        // SAFETY: the header asks for valid pointers.
        report(receipt, unsafe { matching(from, |from, tags| team.probe_by(from, tags, deadline)) }??.into());
        Ok(())
    })
}
