//! The works on channels.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use pshm::channel::MAX_MEMBERS;
use pshm::{Channel, Endpoint};

use super::error::{Error, Result};
use super::measure::{Trial, as_rank_0_says};
use super::payloads::Payloads;

/// With `--asleep`, each side works for this long before it sends. The other has gone to sleep by then.
const WORK_TIME: Duration = Duration::from_micros(200);
/// A channel has room for this many samples.
pub const SAMPLES: usize = 8;
/// How far `fanout`'s publisher may run ahead.
const BACKLOG: usize = 4;

pub fn subscribers(ranks: usize) -> usize {
    (ranks - 1).clamp(1, MAX_MEMBERS - 1)
}

/// One that no other job has. It is a collective.
pub fn channel(endpoint: &Endpoint, bytes: usize) -> Result<Channel> {
    let name = format!("bench-{:016x}", as_rank_0_says(endpoint, RandomState::new().hash_one(std::process::id()))?);
    Ok(Channel::named(name).memory(SAMPLES.saturating_mul(bytes.saturating_add(4095) & !4095).max(16 << 20)))
}

/// Waits on a channel, and fails if a rank has gone: a channel would wait for the next to come.
macro_rules! wait {
    ($endpoint:expr, $waiting:expr) => {
        loop {
            match $waiting.wait_by(std::time::Duration::from_secs(1)) {
                Err(pshm::Error::TimedOut) => super::channels::check_all_are_there($endpoint)?,
                result => break result?,
            }
        }
    };
}
pub(super) use wait;

#[cold]
pub fn check_all_are_there(endpoint: &Endpoint) -> pshm::Result<()> {
    (0..endpoint.size()).try_for_each(|rank| match endpoint.status(rank)? {
        pshm::Status::Died => Err(pshm::Error::Died { rank }),
        pshm::Status::Left => Err(pshm::Error::Left { rank }),
        _ => Ok(()),
    })
}

#[inline(always)]
fn work_if(is_asked: bool) {
    if is_asked {
        let start = Instant::now();
        while start.elapsed() < WORK_TIME {}
    }
}

#[inline(always)]
pub fn check(is_right: bool, from: usize) -> Result<()> {
    if is_right { Ok(()) } else { Err(Error::WrongData { from }) }
}

fn round_trips<'a>(asleep: bool, mut step: impl FnMut(u64) -> Result<()> + 'a) -> Trial<'a> {
    let trial = Trial::new(move |steps| steps.clone().try_for_each(&mut step).map(|()| 2 * (steps.end - steps.start)));
    let untimed_nanos = if asleep { WORK_TIME.as_nanos() as f64 } else { 0.0 };
    Trial { operations_per_step: 2, ends_at_rank_0: true, untimed_nanos, ..trial }
}

/// A sample goes from rank 0 to rank 1 through one topic, and back through another.
pub fn topic(endpoint: &Endpoint, bytes: usize, asleep: bool) -> Result<Trial<'_>> {
    let (rank, partner, payloads) = (endpoint.rank(), 1 % endpoint.size(), Payloads::new(bytes));
    let (there, back) = (channel(endpoint, bytes)?, channel(endpoint, bytes)?);
    let ends = |out: &Channel, home: &Channel| Ok::<_, Error>((out.publisher::<[u8]>()?, home.subscriber::<[u8]>()?));
    let first = (rank == 0).then(|| ends(&there, &back)).transpose()?;
    let second = (rank == partner).then(|| ends(&back, &there)).transpose()?;
    Ok(round_trips(asleep, move |step| {
        if let Some((publisher, _)) = &first {
            work_if(asleep);
            wait!(endpoint, publisher.send(payloads.get(0, step)));
        }
        if let Some((publisher, subscriber)) = &second {
            let sample = wait!(endpoint, subscriber.recv());
            check(payloads.matches(0, step, &sample), 0)?;
            work_if(asleep);
            wait!(endpoint, publisher.send(payloads.get(1, step)));
        }
        match &first {
            Some((_, subscriber)) => check(payloads.matches(1, step, &wait!(endpoint, subscriber.recv())), partner),
            None => Ok(()),
        }
    }))
}

/// Rank 0 calls, and rank 1 answers.
pub fn call(endpoint: &Endpoint, bytes: usize, asleep: bool) -> Result<Trial<'_>> {
    let (rank, partner, payloads) = (endpoint.rank(), 1 % endpoint.size(), Payloads::new(bytes));
    let service = channel(endpoint, bytes)?;
    let client = (rank == 0).then(|| service.client::<[u8], [u8]>()).transpose()?;
    let server = (rank == partner).then(|| service.server::<[u8], [u8]>()).transpose()?;
    Ok(round_trips(asleep, move |step| {
        let mut call = None;
        if let Some(client) = &client {
            work_if(asleep);
            call = Some(wait!(endpoint, client.send(payloads.get(0, step))));
        }
        if let Some(server) = &server {
            let request = wait!(endpoint, server.recv());
            check(payloads.matches(0, step, &request), 0)?;
            work_if(asleep);
            wait!(endpoint, request.send(payloads.get(1, step)));
            request.finish();
        }
        match &mut call {
            Some(call) => check(payloads.matches(1, step, &wait!(endpoint, call.recv())), partner),
            None => Ok(()),
        }
    }))
}

/// Rank 0 publishes to the others. Only a sample's first and last words are written and read.
pub fn fanout(endpoint: &Endpoint, bytes: usize) -> Result<Trial<'_>> {
    let (rank, topic, word) = (endpoint.rank(), channel(endpoint, bytes)?.capacity(BACKLOG), bytes.min(8));
    let is_subscriber = endpoint.size() == 1 || (1..=subscribers(endpoint.size())).contains(&rank);
    let publisher = (rank == 0).then(|| topic.publisher::<[u8]>()).transpose()?;
    let subscriber = is_subscriber.then(|| topic.subscriber::<[u8]>()).transpose()?;
    // Under two words they would overlap, and the first has to do.
    let starts = [0, if bytes < 2 * word { 0 } else { bytes - word }];
    Ok(Trial::each_step(move |step| {
        let stamp = &step.to_le_bytes()[..word];
        if let Some(publisher) = &publisher {
            let mut sample = wait!(endpoint, publisher.loan_slice(bytes));
            starts.iter().for_each(|&at| sample[at..][..word].copy_from_slice(stamp));
            publisher.publish(sample)?;
        }
        let Some(subscriber) = &subscriber else { return Ok(()) };
        let sample = wait!(endpoint, subscriber.recv());
        check(sample.len() == bytes && starts.iter().all(|&at| sample[at..][..word] == *stamp), 0)
    }))
}
