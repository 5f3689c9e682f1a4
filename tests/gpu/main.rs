//! A partition's leases, tokens and engine locks, used by real processes. No GPU is needed.

#[path = "../common/mod.rs"]
mod common;

mod agent;
mod engines;
mod kills;
mod options;
mod pool;
mod several;
mod tokens;

use std::path::PathBuf;
use std::time::Duration;

use common::kills::await_that;
use common::{Job, Launch, Program};
use pshm::gpu::{Partition, PartitionOptions};
use pshm::{Deadline, Error, Store};
use tempfile::TempDir;

const NAME: &str = "partition";
/// For waits of the test's own process, which has no other time limit.
const PATIENCE: Duration = Duration::from_secs(60);

/// A store with one partition, which the processes that it starts find through [`open`].
struct Site {
    partition: Partition,
    store: Store,
    _folder: TempDir,
}

impl Site {
    fn new(options: PartitionOptions) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::create(folder.path().join("store"), 1 << 20).unwrap();
        Self { partition: options.open(&store, NAME).unwrap(), store, _folder: folder }
    }

    fn launch(&self, program: &Program, number: usize) -> Launch {
        program.rank(number).env("TEST_STORE", self.store.path())
    }
}

fn gpus(count: usize, tokens: usize) -> PartitionOptions {
    Partition::options().gpus((0..count).map(|gpu| gpu.to_string())).tokens_per_gpu(tokens)
}

fn program(body: impl FnOnce()) -> Program {
    Job::new(1).time_limit(PATIENCE).program(body)
}

fn open() -> (Store, Partition) {
    let store = Store::open(PathBuf::from(std::env::var_os("TEST_STORE").unwrap())).unwrap();
    let partition = Partition::options().open(&store, NAME).unwrap();
    (store, partition)
}

/// Checks the try and deadline forms of a call that cannot succeed now.
#[track_caller]
fn assert_gives_up(mut call: impl FnMut(Deadline) -> Option<Error>) {
    assert_eq!(call(Deadline::NOW), Some(Error::WouldBlock));
    assert_eq!(call(Duration::from_millis(20).into()), Some(Error::TimedOut));
}
