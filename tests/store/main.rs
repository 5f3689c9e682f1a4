//! The store, used by real processes that know only its name.

#[path = "../common/mod.rs"]
mod common;

mod barrier;
mod blocks;
mod condvar;
mod containers;
mod copies;
mod costs;
mod embedded;
mod forks;
mod growth;
mod heap;
mod holders;
mod kills;
mod message_queue;
mod mutex;
mod objects;
mod opening;
mod queue;
mod read_only;
mod rwlock;
mod semaphore;
mod temporary;
mod users;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use common::{Job, Launch, Process, Program, hear, say};
use pshm::store::{LockError, Mutex, MutexGuard, Named};
use pshm::{Deadline, Error, Store};
use tempfile::TempDir;

const SIZE: usize = 1 << 20;
/// For waits of the test's own process, which has no other time limit.
const PATIENCE: Duration = Duration::from_secs(60);

/// A folder for one store, which the processes that it starts find at [`path`].
struct Site(TempDir);

impl Site {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn with_store() -> (Self, Store) {
        let site = Self::new();
        let store = Store::create(site.path(), SIZE).unwrap();
        (site, store)
    }

    fn path(&self) -> PathBuf {
        self.0.path().join("store")
    }

    fn files(&self) -> usize {
        std::fs::read_dir(&self.0).unwrap().count()
    }

    fn launch(&self, program: &Program, number: usize) -> Launch {
        program.rank(number).env("TEST_STORE", self.path())
    }

    fn spawn(&self, program: &Program) -> Process {
        self.launch(program, 0).spawn()
    }

    /// Starts a process, and returns once it sleeps in the call that follows its [`halt`] or [`announce`].
    fn start(&self, program: &Program) -> Process {
        asleep(self.spawn(program))
    }

    /// Starts processes, and lets them go on from [`halt`] together.
    fn race(&self, program: &Program, count: usize) -> Vec<Process> {
        let mut all = Vec::from_iter((0..count).map(|number| self.launch(program, number).spawn()));
        all.iter_mut().for_each(|process| process.expect_line(READY));
        all.iter_mut().for_each(|process| process.tell("go"));
        all
    }
}

const READY: &str = "ready";

fn announce() {
    say(READY);
}

/// Waits to be killed, or told to go on.
fn halt() {
    announce();
    hear();
}

#[track_caller]
fn asleep(mut process: Process) -> Process {
    process.expect_line(READY);
    process.await_sleep();
    process
}

#[track_caller]
fn finish(mut process: Process) {
    process.tell("go on");
    process.expect_exit(0);
}

fn program(body: impl FnOnce()) -> Program {
    Job::new(1).program(body)
}

/// A program that opens its site's store.
fn user(body: impl FnOnce(Store)) -> Program {
    program(|| body(Store::open(path()).unwrap()))
}

/// Runs `body` in a process, and so under a time limit, with a site that has no store yet.
#[track_caller]
fn at_empty_site(body: impl FnOnce()) {
    let program = program(body);
    Site::new().spawn(&program).expect_exit(0);
}

#[track_caller]
fn with_new_store(body: impl FnOnce(Store)) {
    at_empty_site(|| body(Store::create(path(), SIZE).unwrap()));
}

fn path() -> PathBuf {
    std::env::var_os("TEST_STORE").unwrap().into()
}

/// This process's number among those started together.
fn number() -> usize {
    std::env::var("PSHM_RANK").unwrap().parse().unwrap()
}

#[track_caller]
fn find<H: Named>(store: &Store, name: &str) -> H {
    store.find(name).unwrap().expect(name)
}

fn counter(store: &Store) -> Mutex<u64> {
    store.mutex("counter", || 0).unwrap()
}

/// Sets the [`counter`] to 1, and halts with its lock held.
fn hold_counter(store: Store) {
    let mutex = counter(&store);
    let mut guard = mutex.lock().unwrap();
    *guard = 1;
    halt();
    *guard = 2;
}

#[track_caller]
fn inherit(mutex: &Mutex<u64>) -> MutexGuard<'_, u64> {
    match mutex.lock_by(PATIENCE) {
        Err(LockError::OwnerDied(guard)) => guard,
        other => panic!("expected OwnerDied, got {other:?}"),
    }
}

/// Checks the try and deadline forms of a call that cannot succeed now.
#[track_caller]
fn assert_gives_up<T>(mut call: impl FnMut(Deadline) -> pshm::Result<T>) {
    const BRIEF: Duration = Duration::from_millis(20);
    assert_eq!(call(Deadline::NOW).err(), Some(Error::WouldBlock));
    for is_instant in [false, true] {
        let began = Instant::now();
        assert_eq!(call(if is_instant { (began + BRIEF).into() } else { BRIEF.into() }).err(), Some(Error::TimedOut));
        assert!(began.elapsed() >= BRIEF, "it gave up early");
    }
}

#[track_caller]
fn assert_locked(mutex: &Mutex<u64>) {
    assert_gives_up(|deadline| Ok(*mutex.lock_by(deadline)?));
}

fn on_threads(count: usize, body: impl Fn(usize) + Sync) {
    let body = &body;
    std::thread::scope(|scope| (0..count).for_each(|index| _ = scope.spawn(move || body(index))));
}

/// Unwinds as a panic does, without the hook that would end the process.
fn unwind() -> ! {
    std::panic::resume_unwind(Box::new(()))
}

#[track_caller]
fn assert_unwinds<T>(body: impl FnOnce() -> T) {
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(body)).is_err());
}
