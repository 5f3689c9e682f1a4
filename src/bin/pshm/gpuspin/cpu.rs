//! Where and how the task's thread runs, and its spin loop.

#![allow(unsafe_code)]

use std::hint::black_box;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::mman::{MlockAllFlags, mlockall};
use nix::unistd::Pid;
use serde_json::json;

use super::clock::{cpu_time, in_milliseconds};
use super::error::{Error, Result, blame};
use super::options::Options;
use super::stop::Stop;

const THIS_THREAD: Pid = Pid::from_raw(0);

/// Applies `-p`, `-z` and `-I` to the calling thread.
pub fn place(options: &Options) -> Result<()> {
    if let Some(cluster) = options.cluster {
        let size = options.cluster_size.unwrap_or(1);
        pin(cluster, size).ok_or_else(|| {
            Error::Usage(format!("-p is {cluster}, but no such cluster of {size} CPUs (-z) is open to this process"))
        })?;
    }
    if options.sched_fifo { use_sched_fifo(options.priority.unwrap_or(1)) } else { Ok(()) }
}

fn pin(cluster: usize, size: usize) -> Option<()> {
    let (first, mut cpus) = (cluster.checked_mul(size)?, CpuSet::new());
    (first..first.checked_add(size)?).try_for_each(|cpu| cpus.set(cpu)).ok()?;
    sched_setaffinity(THIS_THREAD, &cpus).ok()?;
    // The kernel silently leaves out the CPUs that it cannot give.
    (sched_getaffinity(THIS_THREAD).ok()? == cpus).then_some(())
}

fn use_sched_fifo(priority: usize) -> Result<()> {
    if priority > 99 {
        return Err(Error::Usage(format!("-q is {priority}; with -I, give 1 to 99")));
    }
    // SAFETY: it holds only integers. Which ones depends on the C library.
    let mut parameters: libc::sched_param = unsafe { std::mem::zeroed() };
    parameters.sched_priority = priority as i32;
    // SAFETY: the thread is this one, and the parameters outlive the call.
    match unsafe { libc::pthread_setschedparam(libc::pthread_self(), libc::SCHED_FIFO, &parameters) } {
        0 => Ok(()),
        errno => {
            let cause = Errno::from_raw(errno).desc();
            Err(blame("-I")(format_args!("cannot use SCHED_FIFO: {cause}; raise `ulimit -r`, or use -N")))
        }
    }
}

/// Locks only what is mapped by now: `MCL_FUTURE` would make later allocations fail at the limit.
pub fn try_to_lock_memory() {
    if let Err(cause) = mlockall(MlockAllFlags::MCL_CURRENT) {
        tracing::warn!("memory is not locked ({cause}), so jobs may meet page faults; raise `ulimit -l`");
    }
}

/// Spins until the thread's CPU time reaches `target`. Returns false if it was asked to stop.
pub fn spin_until(target: Duration, stop: &Stop) -> bool {
    while cpu_time() < target {
        if stop.is_asked() {
            return false;
        }
        // Reading this clock is a system call, so most of the time is spent between readings.
        (0..2000).for_each(|step| _ = black_box(step));
    }
    true
}

/// `-l`: a line for each of several spins, with the time that it took.
pub fn calibrate(as_json: bool) -> String {
    let measure = |micros| {
        let (asked, began, cpu_before) = (Duration::from_micros(micros), Instant::now(), cpu_time());
        spin_until(cpu_before + asked, &Stop::default());
        let [asked, cpu, wall] = [asked, cpu_time() - cpu_before, began.elapsed()].map(in_milliseconds);
        if as_json {
            json!({ "asked_ms": asked, "cpu_ms": cpu, "wall_ms": wall }).to_string()
        } else {
            format!("a spin of {asked:7.3} ms took {cpu:7.3} ms of CPU time and {wall:7.3} ms in all")
        }
    };
    [100, 1_000, 10_000, 100_000].map(measure).join("\n")
}
