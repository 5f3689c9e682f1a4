//! What a publisher, a producer or a client does.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use super::call::pshm_call;
use super::end::{End, pshm_channel};
use super::loan::pshm_loan;
use crate::native::boundary::{boundary, deadline, given, slice};
use crate::native::error::misuse;

pub(super) const NO_SENDER: &str =
    "this end receives; use a publisher, a producer or a client, or answer a server's request";
const NO_CLIENT: &str = "only a client starts a call; pass NULL for it";

/// Borrows `len` bytes for a publisher, a producer or a client. They must be one value of the channel's type, or a
/// whole number for a slice. It waits while the backlog or the memory is full. A failure leaves `loan` empty.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_channel_loan(
    channel: Option<&pshm_channel>,
    len: usize,
    timeout: i64,
    loan: Option<&mut MaybeUninit<pshm_loan>>,
) -> c_int {
    boundary(|| {
        pshm_loan::fill(loan, || {
            let (channel, deadline) = (given(channel, "channel")?, deadline(timeout)?);
            let loan = match &channel.end {
                End::Sender(sender) => sender.loan_slice(len).wait_by(deadline),
                End::Client(client) => client.loan_slice(len).wait_by(deadline),
                _ => return Err(misuse(NO_SENDER)),
            };
            Ok((loan?, channel.step))
        })
    })
}

/// Publishes one of this end's loans, and empties it. It never waits. A failure discards the loan.
/// A client's `call` gets the call that this starts, or is left empty by a failure. For other ends it must be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_channel_publish(
    channel: Option<&pshm_channel>,
    loan: Option<&mut pshm_loan>,
    call: Option<&mut MaybeUninit<pshm_call>>,
) -> c_int {
    boundary(|| {
        let call = call.map(|call| call.write(pshm_call::empty()));
        // SAFETY: the type's comment asks for that.
        let loan = unsafe { pshm_loan::to_publish(loan) }?;
        match &given(channel, "channel")?.end {
            End::Sender(_) if call.is_some() => return Err(misuse(NO_CLIENT)),
            End::Sender(sender) => sender.publish(loan)?,
            End::Client(client) => given(call, "call")?.hold(client.publish(loan)?),
            _ => return Err(misuse(NO_SENDER)),
        }
        Ok(())
    })
}

/// Borrows, copies and publishes. `call` is as for `pshm_channel_publish`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_channel_send(
    channel: Option<&pshm_channel>,
    data: *const c_void,
    len: usize,
    timeout: i64,
    call: Option<&mut MaybeUninit<pshm_call>>,
) -> c_int {
    boundary(|| {
        let call = call.map(|call| call.write(pshm_call::empty()));
        // SAFETY: the header asks for a valid pointer.
        let (data, deadline) = (unsafe { slice(data.cast(), len, "data") }?, deadline(timeout)?);
        match &given(channel, "channel")?.end {
            End::Sender(_) if call.is_some() => return Err(misuse(NO_CLIENT)),
            End::Sender(sender) => sender.send(data).wait_by(deadline)?,
            End::Client(client) => given(call, "call")?.hold(client.send(data).wait_by(deadline)?),
            _ => return Err(misuse(NO_SENDER)),
        }
        Ok(())
    })
}

/// The most bytes that a sample, a call or one answer can have; or 0 for a subscriber, a worker or NULL.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_channel_largest(channel: Option<&pshm_channel>) -> usize {
    match channel.map(|channel| &channel.end) {
        Some(End::Sender(sender)) => sender.largest(),
        Some(End::Client(client)) => client.largest(),
        Some(End::Server(server)) => server.largest(),
        Some(End::Receiver(_)) | None => 0,
    }
}

/// Counts a publisher's subscribers, a producer's workers or a client's servers.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_channel_receivers(
    channel: Option<&pshm_channel>,
    count: Option<&mut MaybeUninit<usize>>,
) -> c_int {
    boundary(|| {
        given(count, "count")?.write(match &given(channel, "channel")?.end {
            End::Sender(sender) => sender.receivers()?,
            End::Client(client) => client.receivers()?,
            _ => return Err(misuse(NO_SENDER)),
        });
        Ok(())
    })
}

/// Waits until `pshm_channel_receivers` would give at least `count`.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_channel_wait_for_receivers(channel: Option<&pshm_channel>, count: usize, timeout: i64) -> c_int {
    boundary(|| match &given(channel, "channel")?.end {
        End::Sender(sender) => Ok(sender.wait_for_receivers(count).wait_by(deadline(timeout)?)?),
        End::Client(client) => Ok(client.wait_for_receivers(count).wait_by(deadline(timeout)?)?),
        _ => Err(misuse(NO_SENDER)),
    })
}
