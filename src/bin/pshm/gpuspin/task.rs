//! The periodic task.

use std::hash::{BuildHasher, RandomState};
use std::sync::mpsc::SyncSender;
use std::time::Instant;

use nix::unistd::geteuid;
use pshm::Store;

use super::clock::cpu_time;
use super::error::{Result, blame};
use super::grants::Gpus;
use super::log::{Activity, Log, Span};
use super::options::{Options, Times};
use super::stop::Stop;
use super::{cpu, start};

const STORE_SIZE: usize = 4 << 20;

pub struct Task<'a> {
    pub options: &'a Options,
    pub times: Times,
    pub name: &'a str,
    pub stop: &'a Stop,
    pub spans: SyncSender<Span>,
}

impl Task<'_> {
    /// Returns the number of bytes that it verified.
    pub fn run(&self) -> Result<u64> {
        let options = self.options;
        cpu::place(options)?;
        let store = (options.partition.is_some() || options.start_together).then(|| self.open_store()).transpose()?;
        let set_up = |(store, number)| Gpus::set_up(store, number, options, self.times.gpu, self.name, self.stop);
        let mut gpus = store.as_ref().zip(options.partition).map(set_up).transpose()?;
        if options.is_pool_only() {
            cpu::try_to_lock_memory();
        }
        let first_release = match &store {
            Some(store) if options.start_together => start::wait_for_all(store, options, self.stop)?,
            _ => Some(Instant::now()),
        };
        if let Some(first_release) = first_release {
            self.run_jobs(first_release, &mut gpus)?;
        }
        gpus.map_or(Ok(0), |gpus| gpus.work.tear_down())
    }

    fn open_store(&self) -> Result<Store> {
        let name = self.options.store.clone().unwrap_or_else(|| format!("gpuspin-{}", geteuid()).into());
        Store::options().temporary(true).open_or_create(name, STORE_SIZE).map_err(blame("--store"))
    }

    /// Releases keep to their grid: the job after a late one starts at once, unless the task's time is up.
    fn run_jobs(&self, mut release: Instant, gpus: &mut Option<Gpus>) -> Result<()> {
        let end = release + self.times.duration;
        for job in 0.. {
            if !self.stop.sleep_until(release) || !self.run_job(Log { spans: &self.spans, job }, release, gpus)? {
                break;
            }
            release += self.times.period;
            if release.max(Instant::now()) >= end {
                break;
            }
        }
        Ok(())
    }

    /// Returns false if it was asked to stop. Making and checking the data counts towards the two spins.
    fn run_job(&self, log: Log, release: Instant, gpus: &mut Option<Gpus>) -> Result<bool> {
        let (began, cpu_before, deadline) = (Instant::now(), cpu_time(), release + self.times.period);
        let mut spin = self.times.cpu;
        let (mut spin_began, mut spin_cpu_before) = (began, cpu_before);
        if let Some(gpus) = gpus {
            let share = spin.mul_f64(f64::from(RandomState::new().hash_one(log.job) as u32) / f64::from(u32::MAX));
            gpus.work.data.prepare(log.job);
            cpu::spin_until(cpu_before + share, self.stop);
            log.since(Activity::Cpu, began);
            if self.stop.is_asked() || !gpus.run_job(self.options, self.stop, log, deadline)? {
                return Ok(false);
            }
            (spin, spin_began, spin_cpu_before) = (spin.saturating_sub(share), Instant::now(), cpu_time());
            gpus.work.data.check_output()?;
        }
        if !cpu::spin_until(spin_cpu_before + spin, self.stop) {
            return Ok(false);
        }
        log.since(Activity::Cpu, spin_began);
        let is_over_budget = self.options.budget.is_some_and(|budget| cpu_time() - cpu_before > budget);
        let ended = Instant::now();
        log.span(Activity::Job { release, is_late: ended > deadline, is_over_budget }, began, ended);
        Ok(true)
    }
}
