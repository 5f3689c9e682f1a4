//! What goes wrong around a job: deaths, stops, forks, signals, limits, containers and other users.

#[path = "../common/mod.rs"]
mod common;

mod containers;
mod costs;
mod damage;
mod deaths;
mod descriptors;
mod forks;
mod kills;
mod leftovers;
mod limits;
mod machines;
mod owners;
mod sandboxes;
mod signals;
mod sleeping;
mod starting;
mod stops;
mod store_kills;
mod store_work;
mod traffic;
mod transfers;
mod users;

use std::fs::File;

use common::inspect::descriptors;
use common::kills::{await_that, draw, variable};
use common::{Process, Program, check, hear, payload, say};
use pshm::{Deadline, Endpoint, Error, MAX_PAYLOAD};

const PING: u16 = 1;
const PONG: u16 = 2;

/// Shows that messages and collectives work.
fn work(endpoint: &Endpoint) {
    let (rank, size) = (endpoint.rank(), endpoint.size());
    let previous = (rank + size - 1) % size;
    for len in [8, MAX_PAYLOAD] {
        endpoint.send((rank + 1) % size, &payload(rank, len)).unwrap();
        check(previous, len, &endpoint.recv_from(previous).unwrap());
    }
    assert_eq!(endpoint.exchange(&rank).unwrap(), Vec::from_iter(0..size));
    endpoint.barrier().unwrap();
}

fn join_and_work() {
    work(&Endpoint::join().unwrap());
}

/// Shows that two ranks still reach each other.
fn converse(endpoint: &Endpoint, peer: usize) {
    for len in [8, MAX_PAYLOAD].repeat(50) {
        endpoint.send(peer, &payload(peer, len)).unwrap();
        check(endpoint.rank(), len, &endpoint.recv_from(peer).unwrap());
    }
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

/// Tells the test how far this rank has got, and waits to be killed or told to go on.
fn halt(place: &str) {
    say(place);
    hear();
}

/// How many messages of this length a rank can send itself. They are then received.
fn capacity(endpoint: &Endpoint, len: usize) -> usize {
    let sent = send_until_full(endpoint, endpoint.rank(), len);
    (0..sent).for_each(|number| check(number, len, &endpoint.recv_from_by(endpoint.rank(), Deadline::NOW).unwrap()));
    sent
}

fn send_until_full(endpoint: &Endpoint, to: usize, len: usize) -> usize {
    let refusal = |number| Some((number, endpoint.send_by(to, &payload(number, len), Deadline::NOW).err()?));
    let (sent, error) = (0..).find_map(refusal).unwrap();
    assert_eq!(error, Error::WouldBlock);
    sent
}

/// Opens the segment that a process holds. A member that closes it loses its lock.
fn open_segment(pid: impl std::fmt::Display) -> File {
    let (path, _) = descriptors(pid).into_iter().find(|(_, target)| target.contains("memfd:pshm:")).unwrap();
    File::options().read(true).write(true).open(path).unwrap()
}
