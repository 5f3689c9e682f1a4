//! The works that are collectives.

use pshm::Endpoint;

use super::error::{Error, Result};
use super::fresh;
use super::measure::Trial;
use super::payloads::Aligned;

pub fn barrier(endpoint: &Endpoint) -> Trial<'_> {
    Trial::each_step(|_| Ok(endpoint.barrier()?))
}

pub fn broadcast(endpoint: &Endpoint, bytes: usize) -> Trial<'_> {
    let mut data = Aligned::new(bytes);
    Trial::each_step(move |step| {
        if endpoint.rank() == 0 {
            fresh::write(&mut data, step);
            return Ok(endpoint.broadcast(0, &mut data)?);
        }
        endpoint.broadcast(0, &mut data)?;
        check(0, step, &data)
    })
}

pub fn exchange(endpoint: &Endpoint, bytes: usize) -> Trial<'_> {
    let (mut mine, mut all) = (Aligned::new(bytes), Aligned::new(bytes * endpoint.size()));
    Trial::each_step(move |step| {
        fresh::write(&mut mine, step + endpoint.rank() as u64);
        endpoint.exchange_into(&mine, &mut all)?;
        (0..endpoint.size()).try_for_each(|from| check(from, step, &all[from * bytes..][..bytes]))
    })
}

#[inline(always)]
fn check(from: usize, step: u64, received: &[u8]) -> Result<()> {
    if fresh::has_sum_of(received, step + from as u64) { Ok(()) } else { Err(Error::WrongData { from }) }
}
