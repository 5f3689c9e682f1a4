//! Channels, used by real processes that know only a name: how they are opened, kept and waited for.

#[path = "../common/mod.rs"]
mod common;

mod costs;
mod deadlines;
mod forks;
mod futures;
mod kinds;
mod limits;
mod opening;
mod paths;
mod programs;
mod puppet;
mod refusals;
mod sources;
mod stores;
mod users;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use common::inspect::{descriptors, field, threads};
use common::kills::{await_that, draw, variable};
use common::{Job, Launch, Process, Program, hear, say};
use pshm::channel::{Attempt, Waiting};
use pshm::{Channel, Deadline, Error};
use puppet::{Puppet, puppet};
use tempfile::TempDir;

const BRIEF: Duration = Duration::from_millis(20);
const MEMORY_FILE: &str = "memfd:pshm-channel:";

/// A name and a folder, which the processes that it starts find at [`name`] and [`folder`].
struct Site {
    name: String,
    folder: TempDir,
}

impl Site {
    fn plain() -> Self {
        Self { name: Job::new(1).name(), folder: tempfile::tempdir_in("/tmp").unwrap() }
    }

    fn at(path: &str) -> Self {
        let site = Self::plain();
        Self { name: site.folder.path().join(path).display().to_string(), ..site }
    }

    fn both() -> [Self; 2] {
        [Self::plain(), Self::at("channel")]
    }

    fn files(&self) -> usize {
        fs::read_dir(&self.folder).unwrap().count()
    }

    fn launch(&self, program: &Program) -> Launch {
        program.rank(0).env("TEST_NAME", &self.name).env("TEST_FOLDER", self.folder.path())
    }

    fn spawn(&self, program: &Program) -> Process {
        self.launch(program).spawn()
    }

    /// Starts a [`puppet`], and gives it orders.
    #[track_caller]
    fn start(&self, program: &Program, orders: &str) -> Process {
        self.spawn(program).after(orders)
    }

    /// Starts processes, and lets them go on from [`halt`] together, each with its number.
    fn race(&self, program: &Program, count: usize) -> Vec<Process> {
        let mut all = Vec::from_iter((0..count).map(|_| self.spawn(program)));
        all.iter_mut().for_each(|process| process.expect_line(READY));
        all.iter_mut().enumerate().for_each(|(number, process)| process.tell(number));
        all
    }
}

const READY: &str = "ready";

/// Waits to be killed, or told to go on.
fn halt() -> String {
    say(READY);
    hear()
}

fn program(body: impl FnOnce()) -> Program {
    Job::new(1).program(body)
}

/// Runs `body` in a process, and so under a time limit.
#[track_caller]
fn alone(body: impl FnOnce()) {
    let program = program(body);
    Site::plain().spawn(&program).expect_exit(0);
}

fn name() -> String {
    variable("TEST_NAME").unwrap()
}

fn folder() -> PathBuf {
    variable("TEST_FOLDER").unwrap()
}

fn channel() -> Channel {
    Channel::named(name())
}

fn numbered(number: usize) -> Channel {
    Channel::named(format!("{}-{number}", name()))
}

trait Now<T> {
    fn try_now(self) -> pshm::Result<T>;
    /// For a call that need not wait.
    fn now(self) -> T;
    fn would_block(self) -> bool;
}

impl<A: Attempt> Now<A::Output> for Waiting<'_, A> {
    fn try_now(self) -> pshm::Result<A::Output> {
        self.wait_by(Deadline::NOW)
    }

    #[track_caller]
    fn now(self) -> A::Output {
        self.try_now().unwrap()
    }

    fn would_block(self) -> bool {
        self.try_now().err() == Some(Error::WouldBlock)
    }
}

/// Shows that a new topic carries a sample.
#[track_caller]
fn work(topic: &Channel) {
    let (publisher, subscriber) = (topic.publisher::<u64>().unwrap(), topic.subscriber::<u64>().unwrap());
    publisher.send(&7).now();
    assert_eq!(*subscriber.recv().now(), 7);
}

#[track_caller]
fn assert_says<T>(result: pshm::Result<T>, parts: &[&str]) {
    let message = result.err().expect("it should have failed").to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{message:?} lacks one of {parts:?}");
}

fn count_descriptors() -> usize {
    descriptors("thread-self").len()
}

fn count_threads() -> usize {
    threads("self").len()
}

fn is_mapped(label: &str) -> bool {
    fs::read_to_string("/proc/thread-self/maps").unwrap().contains(label)
}

/// Whether this process keeps any channel's memory.
fn has_memory() -> bool {
    is_mapped(MEMORY_FILE) || descriptors("thread-self").iter().any(|(_, target)| target.contains(MEMORY_FILE))
}

/// The bytes allocated to this process's one channel.
fn allocated() -> usize {
    let status = |(path, target): (PathBuf, String)| fs::metadata(path).ok().filter(|_| target.contains(MEMORY_FILE));
    descriptors("self").into_iter().filter_map(status).map(|status| status.blocks() as usize * 512).max().unwrap()
}

/// Runs `wait`, and `act` on another thread once this one sleeps.
fn once_asleep<T>(act: impl FnOnce() + Send, wait: impl FnOnce() -> T) -> T {
    let waiter = PathBuf::from("/proc").join(fs::read_link("/proc/thread-self").unwrap());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            await_that("it sleeps", || common::inspect::is_asleep(&waiter));
            act();
        });
        wait()
    })
}
