//! The works that are collectives.

use pshm::bytemuck::cast_slice_mut;
use pshm::command::with_widest_vectors;
use pshm::{Endpoint, Operator};

use super::error::{Error, Result};
use super::fresh;
use super::measure::Trial;
use super::payloads::Aligned;

pub fn barrier(endpoint: &Endpoint) -> Trial<'_> {
    Trial::each_step(|_| Ok(endpoint.barrier()?))
}

pub fn team_barrier(endpoint: &Endpoint) -> Result<Trial<'_>> {
    let all = endpoint.team_of(endpoint.world().members(), 0)?;
    let (team, _) = all.shrink(0)?;
    Ok(Trial::each_step(move |_| Ok(team.barrier()?)))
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

pub fn transpose(endpoint: &Endpoint, bytes: usize) -> Trial<'_> {
    let (world, rank, ranks) = (endpoint.world(), endpoint.rank(), endpoint.size());
    let (mut sent, mut received) = (Aligned::new(bytes * ranks), Aligned::new(bytes * ranks));
    Trial::each_step(move |step| {
        (0..ranks).for_each(|to| fresh::write(&mut sent[to * bytes..][..bytes], step + (to * ranks + rank) as u64));
        world.all_to_all(&sent, &mut received, None)?;
        (0..ranks).try_for_each(|from| check(from, step + (rank * ranks) as u64, &received[from * bytes..][..bytes]))
    })
}

pub fn all_reduce(endpoint: &Endpoint, bytes: usize) -> Trial<'_> {
    let (world, rank, ranks) = (endpoint.world(), endpoint.rank() as i32, endpoint.size() as i32);
    let mut data = Aligned::new(bytes.next_multiple_of(size_of::<f32>()));
    renew_summands(cast_slice_mut(&mut data), 0, rank, ranks);
    Trial::each_step(move |step| {
        let values: &mut [f32] = cast_slice_mut(&mut data);
        world.all_reduce(values, Operator::Sum)?;
        if renew_summands(values, (step % 1024) as i32 + 1, rank, ranks) { Ok(()) } else { Err(Error::WrongSum) }
    })
}

/// Checks every sum of the step before, and writes this one's values, in one pass. They are small, so sums are exact.
#[inline(always)]
fn renew_summands(values: &mut [f32], step: i32, rank: i32, ranks: i32) -> bool {
    with_widest_vectors(size_of_val(values), || {
        let mut differences = 0;
        for (index, value) in values.iter_mut().enumerate() {
            let common = |step: i32| (index as i32).wrapping_add(step) & 1023;
            differences |= value.to_bits() ^ ((ranks * common(step - 1) + ranks * (ranks - 1) / 2) as f32).to_bits();
            *value = (common(step) + rank) as f32;
        }
        differences == 0
    })
}

#[inline(always)]
fn check(from: usize, step: u64, received: &[u8]) -> Result<()> {
    if fresh::has_sum_of(received, step + from as u64) { Ok(()) } else { Err(Error::WrongData { from }) }
}
