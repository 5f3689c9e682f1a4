//! Jobs that are one node's part of something larger.

#[path = "../common/mod.rs"]
mod common;
mod gather;
#[cfg(feature = "cli")]
mod mpi;
mod variables;

use common::Job;

/// A job whose ranks get none of pshm's own variables, if started with [`unranked`].
fn unnamed() -> Job {
    Job::new(1).env("PSHM_JOB", "").env("PSHM_SIZE", "")
}

fn unranked(program: &common::Program) -> common::Launch {
    program.rank(0).env("PSHM_RANK", "")
}
