//! Waits for the C++ programs of `workers.cpp`, and prints what they did: `tally STORE`.

use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use pshm::Store;
use pshm::store::{Barrier, Condvar, Mutex, Mutexes, Stored};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Totals {
    workers: u64,
    finished: u64,
    jobs: u64,
}

impl Stored for Totals {
    const NAME: &str = "Totals";
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let store = Store::options().wait_for(std::env::args_os().nth(1).ok_or("usage: tally STORE")?)?;
    let totals: Mutex<Totals> = store.wait_for("totals")?;
    let changed: Condvar = store.wait_for("changed")?;
    let start: Barrier = store.wait_for("start")?;
    start.wait()?;

    // A worker that is killed never finishes.
    let patience = Duration::from_secs(60);
    let totals = *changed.wait_until_by(totals.lock()?, patience, |totals| totals.finished == totals.workers)?;
    println!("{} workers did {} jobs", totals.workers, totals.jobs);
    let jobs_on: Mutexes<u64> = store.wait_for("jobs on each GPU")?;
    for (gpu, jobs) in (0..).map_while(|gpu| jobs_on.get(gpu)).enumerate() {
        println!("GPU {gpu}: {}", *jobs.lock()?);
    }
    Ok(())
}
