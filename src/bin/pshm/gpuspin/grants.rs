//! A task's GPUs: joining their partition, and getting one for a job.

use std::time::{Duration, Instant};

use pshm::Store;
use pshm::gpu::{self, Devices, Partition, Priority};

use super::error::{Result, blame};
use super::log::{Activity, Log, Resource};
use super::options::Options;
use super::partition;
use super::stop::Stop;
use super::work::Work;

pub struct Gpus {
    partition: Partition,
    requester: gpu::Task,
    /// The GPU that the pool is asked for first.
    preferred: usize,
    pub work: Work,
}

impl Gpus {
    pub fn set_up(
        store: &Store,
        number: usize,
        options: &Options,
        kernel_time: Duration,
        name: &str,
        stop: &Stop,
    ) -> Result<Self> {
        let devices = match options.simulate {
            Some(count) => Devices::simulated(count).map_err(blame("--simulate"))?,
            None => Devices::cuda().map_err(blame("-g"))?,
        };
        let (partition, has_one_copy_engine) = partition::open(store, &devices, number, options)?;
        stop.watch(&partition);
        let work = Work::set_up(store, &devices, &partition, has_one_copy_engine, options, kernel_time)?;
        Ok(Self { requester: partition.task(&format!("gpuspin {name}")), partition, preferred: 0, work })
    }

    /// Returns false if it was asked to stop.
    pub fn run_job(&mut self, options: &Options, stop: &Stop, log: Log, deadline: Instant) -> Result<bool> {
        if options.is_pool_only() {
            let lease = self.partition.lease(self.preferred)?;
            let granted = Instant::now();
            self.preferred = lease.gpu();
            self.work.run(lease.gpu(), None, log)?;
            log.since(self.work.hold(lease.gpu(), Resource::Lease), granted);
            return Ok(true);
        }
        let level = options.priority.map(|rank| Priority::Level(-(rank as i32)));
        self.requester.set_priority(level.unwrap_or(Priority::Deadline(deadline)));
        let asked = Instant::now();
        let Some(mut token) = stop.acquire(&mut self.requester)? else { return Ok(false) };
        let granted = log.since(Activity::TokenWait { last_holder_died: token.last_holder_died() }, asked);
        self.work.run(token.gpu(), Some(&mut token), log)?;
        log.since(self.work.hold(token.gpu(), Resource::Token(token.index())), granted);
        Ok(true)
    }
}
