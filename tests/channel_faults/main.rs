//! The protocol of channels, under kills, stops, tight memory and random use.
//!
//! `KILLS` is how many rounds of chaos each kind gets, and `KILL_SEED` the first one's seed. `SEEDS` and `SEED` are the same
//! for the tests against a model.

#[path = "../common/mod.rs"]
mod common;

mod chaos;
mod costs;
mod damage;
mod ledger;
#[path = "../common/mapped.rs"]
mod mapped;
mod memory;
mod queues;
mod services;
mod stops;
mod threads;
mod topics;

use std::fs::File;
use std::hash::Hash;
use std::os::unix::fs::FileExt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Duration;

use common::inspect::descriptors;
use common::kills::{await_that, draw, variable};
use common::{Job, check, fill};
use pshm::{Channel, Deadline, Error, Result};

/// For what must come about.
const PATIENCE: Duration = Duration::from_secs(30);
const NOW: Deadline = Deadline::NOW;
/// Of each pool, up to a capacity of half as many.
const RECORDS: usize = 4096;
const UNIT: usize = 64;

/// Runs `body` in a process of its own, which has a time limit.
#[track_caller]
fn alone(body: impl FnOnce()) {
    Job::new(1).time_limit(Duration::from_secs(120 + variable("SEEDS").unwrap_or(0))).run_unjoined(body);
}

/// In a rank: the channel that has its job's name.
fn channel() -> Channel {
    Channel::named(variable::<String>("PSHM_JOB").unwrap())
}

fn for_each_seed(default: usize, body: impl Fn(Dice)) {
    let first = variable("SEED").unwrap_or(0);
    for seed in first..first + variable("SEEDS").unwrap_or(default) {
        println!("replay this with SEEDS=1 SEED={seed}");
        body(Dice::new(seed));
    }
}

struct Dice(usize, usize);

impl Dice {
    fn new(seed: impl Hash) -> Self {
        Self(draw(seed, usize::MAX), 0)
    }

    fn below(&mut self, limit: usize) -> usize {
        self.1 += 1;
        draw((self.0, self.1), limit)
    }

    fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    fn of<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    fn take<T>(&mut self, from: &mut Vec<T>) -> Option<T> {
        (!from.is_empty()).then(|| from.remove(self.below(from.len())))
    }

    /// Each power of two is about as likely as another.
    fn length(&mut self, most: usize) -> usize {
        let scale = most >> self.below(most.ilog2() as usize);
        if self.one_in(8) { scale } else { self.below(scale + 1) }
    }
}

/// Fills a sample of 8 bytes or more, so that `number_of` can check it.
fn stamp(number: usize, bytes: &mut [u8]) {
    let (head, rest) = bytes.split_at_mut(8);
    head.copy_from_slice(&number.to_ne_bytes());
    fill(number, rest);
}

#[track_caller]
fn number_of(bytes: &[u8]) -> usize {
    let (head, rest) = bytes.split_first_chunk().unwrap();
    let number = usize::from_ne_bytes(*head);
    check(number, rest.len(), rest);
    number
}

/// `None` if the call would have had to wait, or to wait longer.
#[track_caller]
fn tried<T>(result: Result<T>) -> Option<T> {
    match result {
        Err(Error::WouldBlock | Error::TimedOut) => None,
        result => Some(result.unwrap()),
    }
}

fn panic_with<T>(held: T) {
    // This skips the hook, which would end a rank.
    let unwind = AssertUnwindSafe(move || {
        let _held = held;
        resume_unwind(Box::new(()))
    });
    assert!(catch_unwind(unwind).is_err());
}

/// The memory of this process's one channel.
fn channel_file() -> File {
    let (path, _) = descriptors("self").into_iter().find(|(_, target)| target.contains("memfd:pshm-channel:")).unwrap();
    File::options().read(true).write(true).open(path).unwrap()
}

/// Offsets in version 1 of the layout.
mod offset {
    pub const GIVEN_UP: u64 = 104;
    pub const GIVING_UP: u64 = 112;
    pub const LAYOUT: u64 = 384;
    pub const RECORDS_USED: u64 = 400;
    pub const PLACES: u64 = 1280;
    pub const SLOTS: u64 = 69632;
    pub const EXTENTS: u64 = SLOTS + 8 * super::RECORDS as u64;
    pub const RECORDS: u64 = EXTENTS + 8 * super::RECORDS as u64;
    pub const ARENA: u64 = RECORDS + 128 * super::RECORDS as u64;
}

fn word_at(file: &File, offset: u64) -> u64 {
    let mut bytes = [0; 8];
    file.read_exact_at(&mut bytes, offset).unwrap();
    u64::from_ne_bytes(bytes)
}

/// Where a sample lies, by its address and length.
type Span = (usize, usize);

fn span(bytes: &[u8]) -> Span {
    (bytes.as_ptr().addr(), bytes.len())
}

/// Whether `len` bytes surely fit into `arena` beside the `live`, each of which may take twice its length.
fn surely_fits(len: usize, arena: Span, live: impl IntoIterator<Item = Span>) -> bool {
    let mut live = Vec::from_iter(live.into_iter().filter(|&(_, len)| len != 0));
    live.sort_unstable();
    let mut free = arena.0;
    live.into_iter().chain([(arena.0 + arena.1, UNIT)]).any(|(start, taken)| {
        let fits = free + len <= start;
        free = free.max(start + 2 * taken.next_multiple_of(UNIT) - UNIT);
        fits
    })
}
