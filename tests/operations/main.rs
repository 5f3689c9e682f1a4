//! Tagged messages and operations that are started, with real processes as the ranks.

#[path = "../common/mod.rs"]
mod common;

mod departures;
mod event_loops;
mod faults;
mod futures;
mod mixed;
mod model;
mod started;
mod tags;
mod teams;
mod threads;

use std::time::Duration;

use pshm::{Endpoint, Error, MAX_PAYLOAD, Operation, Team};

use common::{Process, Program, payload, say};

/// For waits that can only time out.
const BRIEFLY: Duration = Duration::from_millis(20);
/// More than a sender copies without being asked, so that both ends have to take steps.
const LONG: usize = 12 * MAX_PAYLOAD + 5;
/// Lengths that travel in the ring, in pages and as transfers.
const LENGTHS: [usize; 8] = [0, 1, 64, 65, 20_000, MAX_PAYLOAD, MAX_PAYLOAD + 1, LONG];

/// Starts sending `payload(tag, len)`.
fn start_send<'a>(team: &Team<'a>, to: usize, tag: u64, len: usize) -> Operation<'a, Vec<u8>> {
    team.start_send(to, tag, payload(tag, len))
}

/// Starts sends with tags from 0 on, and returns the first that cannot finish at once, with its tag.
fn start_until_full<'a>(team: &Team<'a>, to: usize, len: usize) -> (Operation<'a, Vec<u8>>, u64) {
    (0..).map(|tag| (start_send(team, to, tag, len), tag)).find(|(send, _)| !send.test().unwrap()).unwrap()
}

/// Repeats a call until it no longer would block.
fn retry<T>(mut call: impl FnMut() -> pshm::Result<T>) -> T {
    loop {
        match call() {
            Err(Error::WouldBlock) => std::thread::yield_now(),
            result => return result.unwrap(),
        }
    }
}

/// A team of all ranks, the last first.
fn reversed(endpoint: &Endpoint) -> Team<'_> {
    endpoint.team_of(&Vec::from_iter((0..endpoint.size()).rev()), 0).unwrap()
}

/// Joins, and tells [`start`] so.
fn join() -> Endpoint {
    let endpoint = Endpoint::join().unwrap();
    say("joined");
    endpoint
}

/// Returns the ranks once all have joined.
fn start<const SIZE: usize>(program: &Program) -> [Process; SIZE] {
    let mut ranks = std::array::from_fn(|rank| program.rank(rank).spawn());
    ranks.iter_mut().for_each(|rank| rank.expect_line("joined"));
    ranks
}
