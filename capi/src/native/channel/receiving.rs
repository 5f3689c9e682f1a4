//! What a subscriber, a worker or a server does.

use std::ffi::c_int;
use std::mem::MaybeUninit;

use super::end::{End, pshm_channel};
use super::sample::{Held, pshm_sample};
use crate::native::boundary::{boundary, deadline, given, slice_mut};
use crate::native::error::misuse;

/// Takes a subscriber's or a worker's next sample, or a server's next request. A failure leaves `sample` empty.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_channel_recv(
    channel: Option<&pshm_channel>,
    timeout: i64,
    sample: Option<&mut MaybeUninit<pshm_sample>>,
) -> c_int {
    boundary(|| {
        let sample = given(sample, "sample")?.write(pshm_sample::empty());
        let (channel, deadline) = (given(channel, "channel")?, deadline(timeout)?);
        match &channel.end {
            End::Receiver(receiver) => sample.hold(Held::Sample(receiver.recv().wait_by(deadline)?)),
            End::Server(server) => sample.hold(Held::Request(server.recv().wait_by(deadline)?, channel.step)),
            _ => return Err(misuse("this end sends; use a subscriber, a worker or a server, or a client's call")),
        }
        Ok(())
    })
}

/// Waits for one request, and takes those that are there with it, up to `most` in all. It writes only the first
/// `count` of `requests`, and that is 0 after a failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_channel_recv_batch(
    server: Option<&pshm_channel>,
    requests: *mut pshm_sample,
    most: usize,
    timeout: i64,
    count: Option<&mut MaybeUninit<usize>>,
) -> c_int {
    boundary(|| {
        let count = given(count, "count")?.write(0);
        // SAFETY: the header asks for a valid pointer.
        let places = unsafe { slice_mut(requests.cast::<MaybeUninit<pshm_sample>>(), most, "requests") }?;
        let pshm_channel { end: End::Server(server), step } = given(server, "server")? else {
            return Err(misuse("only a server takes batches; use pshm_channel_recv"));
        };
        let batch = server.recv_batch(most).wait_by(deadline(timeout)?)?;
        *count = batch.len();
        for (place, request) in places.iter_mut().zip(batch) {
            place.write(pshm_sample::empty()).hold(Held::Request(request, *step));
        }
        Ok(())
    })
}

/// Counts the samples that this subscriber has lost, or those of a worker's queue that have run out of retries.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_channel_lost(channel: Option<&pshm_channel>, count: Option<&mut MaybeUninit<u64>>) -> c_int {
    boundary(|| {
        let End::Receiver(receiver) = &given(channel, "channel")?.end else {
            return Err(misuse("only a subscriber or a worker counts lost samples; ask one of those"));
        };
        given(count, "count")?.write(receiver.lost()?);
        Ok(())
    })
}
