//! The library's jobs, with real processes as the ranks.

#[path = "../common/mod.rs"]
mod common;

mod active;
mod batches;
mod buffers;
mod collectives;
mod damage;
mod departures;
mod errors;
mod event_loops;
mod events;
mod flush;
mod heap;
mod huge_pages;
mod joining;
mod kept;
mod large;
mod pending;
mod plain;
mod progress;
mod queries;
mod refusals;
mod settings;
mod threads;
mod waiter;
mod windows;

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use pshm::{Deadline, Endpoint, Error, MAX_PAYLOAD};

const PING: u16 = 1;
const PONG: u16 = 2;

/// For waits that can only time out.
const BRIEFLY: Duration = Duration::from_millis(20);

/// A different length for each message: mostly short, and now and then up to the largest.
fn mixed_len(number: usize) -> usize {
    match number % 16 {
        5 => MAX_PAYLOAD,
        10 | 11 => number * 7919 % MAX_PAYLOAD,
        _ => number * 31 % 200,
    }
}

/// Sends message `number` for 0, 1, … until there is no room, and returns how many went.
fn until_full(mut send: impl FnMut(usize, Deadline) -> pshm::Result<()>) -> usize {
    let refused = (0..).find_map(|number| Some((number, send(number, Deadline::NOW).err()?)));
    let (sent, error) = refused.unwrap();
    assert_eq!(error, Error::WouldBlock);
    sent
}

/// Waits for a plain message and drops it, without running any handler.
fn await_note(endpoint: &Endpoint, from: usize) {
    while let Err(error) = endpoint.recv_from_by(from, Deadline::NOW) {
        assert_eq!(error, Error::WouldBlock);
        std::thread::yield_now();
    }
}

/// Counts a handler's runs. Each rank is a process, so it can be a `static`.
struct Counter(AtomicUsize);

impl Counter {
    const fn new() -> Self {
        Self(AtomicUsize::new(0))
    }

    /// Returns the count before this one.
    fn next(&self) -> usize {
        self.0.fetch_add(1, SeqCst)
    }

    fn add(&self) {
        self.next();
    }

    fn get(&self) -> usize {
        self.0.load(SeqCst)
    }

    #[track_caller]
    fn await_count(&self, endpoint: &Endpoint, count: usize) {
        endpoint.wait_until(|| self.get() >= count).unwrap();
    }
}
