//! A ping-pong of tagged messages through non-blocking calls.

use std::sync::Arc;

use pshm::Endpoint;

use super::error::Error;
use super::measure::Trial;
use super::payloads::Payloads;

const TAG: u64 = 7;

/// One of the payloads, which a send can own.
struct Payload {
    all: Arc<Payloads>,
    rank: usize,
    step: u64,
}

impl AsRef<[u8]> for Payload {
    #[inline(always)]
    fn as_ref(&self) -> &[u8] {
        self.all.get(self.rank, self.step)
    }
}

/// Each receive is posted before the send that leads to it. A rank on its own sends to itself.
pub fn pingpong(endpoint: &Endpoint, bytes: usize) -> Trial<'_> {
    let (world, rank, partner) = (endpoint.world(), endpoint.rank(), 1 % endpoint.size());
    let (payloads, other) = (Arc::new(Payloads::new(bytes)), if rank == 0 { partner } else { 0 });
    let operations_per_step = 1 + partner as u64;
    let trial = Trial::new(move |steps| {
        let (mut sent, mut buffer) = (Payload { all: payloads.clone(), rank, step: 0 }, vec![0; bytes]);
        for step in steps.clone().filter(|_| rank <= partner) {
            let receive = world.start_recv_into(other, TAG, buffer);
            if rank == 0 {
                sent = world.start_send(other, TAG, Payload { step, ..sent }).wait()?;
            }
            let receipt;
            (buffer, receipt) = receive.wait()?;
            if !payloads.matches(other, step, &buffer[..receipt.len]) {
                return Err(Error::WrongData { from: other });
            }
            if rank != 0 {
                sent = world.start_send(other, TAG, Payload { step, ..sent }).wait()?;
            }
        }
        Ok(operations_per_step * (steps.end - steps.start))
    });
    Trial { operations_per_step, ends_at_rank_0: true, ..trial }
}
