//! The limits of `docs/limits.md`: at each one all works, and one past it gives a clear error and loses nothing.
//!
//! A limit that is not here is tried beside its feature, as most of the channels' are in `tests/channels/limits.rs`.

#[path = "../common/mod.rs"]
mod common;

mod channels;
mod gpus;
mod jobs;
mod stores;

use std::fmt::Debug;
use std::time::Duration;

use common::Job;
use nix::sys::resource::{Resource, setrlimit};
use pshm::store::Stored;
use pshm::{Deadline, Store};

const NOW: Deadline = Deadline::NOW;
const GIB: u64 = 1 << 30;

/// Runs `body` in each of `ranks` processes, which may map `memory` bytes in all, shared ones included.
#[track_caller]
fn capped(ranks: usize, memory: u64, body: impl FnOnce()) {
    // glibc would reserve 64 MiB for each thread.
    Job::new(ranks).env("MALLOC_ARENA_MAX", "1").time_limit(Duration::from_secs(60)).run_unjoined(|| {
        setrlimit(Resource::RLIMIT_AS, memory, memory).unwrap();
        body();
    });
}

#[track_caller]
fn alone(body: impl FnOnce()) {
    capped(1, GIB, body);
}

/// Its file is gone already.
fn scratch_store() -> Store {
    Store::create(tempfile::tempdir().unwrap().path().join("store"), 1 << 20).unwrap()
}

/// The error must name the limit.
#[track_caller]
fn assert_refused<T: Debug>(result: pshm::Result<T>, limit: &str) {
    let error = result.unwrap_err().to_string();
    assert!(error.contains(limit), "{error:?} lacks {limit:?}");
}

/// A type whose name has `LEN` bytes.
#[derive(Debug, Clone, Copy, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
struct NameOf<const LEN: usize>(u8);

impl<const LEN: usize> Stored for NameOf<LEN> {
    const NAME: &str = match str::from_utf8(&[b'x'; LEN]) {
        Ok(name) => name,
        Err(_) => unreachable!(),
    };
}
