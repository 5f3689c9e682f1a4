//! The works that are collectives.

use pshm::Endpoint;

use super::error::{Error, Result};
use super::measure::Trial;
use super::payloads::Payloads;

pub fn barrier(endpoint: &Endpoint) -> Trial<'_> {
    Trial::each_step(|_| Ok(endpoint.barrier()?))
}

pub fn broadcast(endpoint: &Endpoint, bytes: usize) -> Trial<'_> {
    let (mut payloads, mut received) = (Payloads::new(bytes), vec![0; bytes]);
    Trial::each_step(move |step| {
        if endpoint.rank() == 0 {
            return Ok(endpoint.broadcast(0, payloads.get_mut(0, step))?);
        }
        endpoint.broadcast(0, &mut received)?;
        check(&payloads, 0, step, &received)
    })
}

pub fn exchange(endpoint: &Endpoint, bytes: usize) -> Trial<'_> {
    let (payloads, mut all) = (Payloads::new(bytes), vec![0; bytes * endpoint.size()]);
    Trial::each_step(move |step| {
        endpoint.exchange_into(payloads.get(endpoint.rank(), step), &mut all)?;
        (0..endpoint.size()).try_for_each(|from| check(&payloads, from, step, &all[from * bytes..][..bytes]))
    })
}

#[inline(always)]
fn check(payloads: &Payloads, from: usize, step: u64, received: &[u8]) -> Result<()> {
    if payloads.matches(from, step, received) { Ok(()) } else { Err(Error::WrongData { from }) }
}
