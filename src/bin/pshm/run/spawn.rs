//! Starts one rank, with its environment, streams, CPU and limits.

#![allow(unsafe_code)]

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use nix::errno::Errno;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::prctl;
use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{Pid, getpid, getppid};

use super::Options;
use super::error::{Error, cannot};

const THIS_THREAD: Pid = Pid::from_raw(0);

/// Descriptors for the launcher's own use, beside two pipes for each rank.
const SPARE_FILES: usize = 32;

pub struct Spawner<'a> {
    options: &'a Options,
    job: String,
    /// Empty unless the ranks are pinned.
    cpus: Vec<CpuSet>,
    /// Soft and hard, as the launcher found them.
    file_limits: (libc::rlim_t, libc::rlim_t),
}

impl<'a> Spawner<'a> {
    pub fn new(options: &'a Options) -> Result<Self, Error> {
        let job = options.job.clone().unwrap_or_else(unique_job_name);
        let cpus = if options.pin { allowed_cpus().map_err(cannot("list the allowed CPUs"))? } else { Vec::new() };
        let file_limits @ (_, limit) = getrlimit(RLIMIT_NOFILE).map_err(cannot("read the limit on open files"))?;
        if options.tag {
            let needed = (2 * options.ranks + SPARE_FILES) as libc::rlim_t;
            if limit < needed {
                return Err(Error::FileLimit { needed, limit });
            }
            setrlimit(RLIMIT_NOFILE, limit, limit).map_err(cannot("raise the limit on open files"))?;
        }
        Ok(Self { options, job, cpus, file_limits })
    }

    /// The variables that tell a rank, and the processes that it starts, from all others.
    pub fn marks(&self, rank: usize) -> [(&'static str, String); 2] {
        [("PSHM_JOB", self.job.clone()), ("PSHM_RANK", rank.to_string())]
    }

    /// The rank is tied to the calling thread, as by [`spawn_tied`]. `restart` is 0 for its first start.
    pub fn spawn(&self, rank: usize, restart: u32) -> Result<Child, Error> {
        let (program, arguments) = self.options.command.split_first().ok_or(Error::NoCommand)?;
        let mut command = Command::new(program);
        command
            .args(arguments)
            .envs(self.marks(rank))
            .env("PSHM_RESTART", restart.to_string())
            .env("PSHM_SIZE", self.options.ranks.to_string());
        if rank != 0 {
            command.stdin(Stdio::null());
        }
        if self.options.tag {
            command.stdout(Stdio::piped()).stderr(Stdio::piped());
        }

        let cpu = rank.checked_rem(self.cpus.len()).map(|index| self.cpus[index]);
        let (soft, hard) = self.file_limits;
        let prepare = move || -> io::Result<()> {
            if let Some(cpu) = &cpu {
                sched_setaffinity(THIS_THREAD, cpu)?;
            }
            Ok(setrlimit(RLIMIT_NOFILE, soft, hard)?)
        };
        // SAFETY: `prepare` only makes system calls. It neither allocates nor locks, so it may run after a fork.
        unsafe { command.pre_exec(prepare) };
        spawn_tied(command, &format!("rank {rank}"))
    }
}

/// Starts a process with no signal blocked. The kernel kills it when the calling *thread* ends, so that thread must
/// be the one that waits for it.
pub fn spawn_tied(mut command: Command, what: &str) -> Result<Child, Error> {
    let launcher = getpid();
    let prepare = move || -> io::Result<()> {
        prctl::set_pdeathsig(Signal::SIGKILL)?;
        // A launcher that died before that call sends no signal.
        if getppid() != launcher {
            return Err(Errno::ESRCH.into());
        }
        Ok(SigSet::empty().thread_set_mask()?)
    };
    // SAFETY: `prepare` only makes system calls. It neither allocates nor locks, so it may run after a fork.
    unsafe { command.pre_exec(prepare) };

    let program = command.get_program().to_owned();
    command.spawn().map_err(|cause| match cause.raw_os_error() {
        Some(libc::ENOENT) => Error::NotFound(program),
        Some(libc::EAGAIN | libc::ENOMEM | libc::EMFILE | libc::ENFILE) => {
            Error::Exhausted { what: what.into(), cause }
        }
        _ => Error::NotExecutable { program, cause },
    })
}

impl Drop for Spawner<'_> {
    fn drop(&mut self) {
        let (soft, hard) = self.file_limits;
        let _ = setrlimit(RLIMIT_NOFILE, soft, hard);
    }
}

fn unique_job_name() -> String {
    // Process ids repeat between containers; `RandomState` is seeded by the kernel.
    format!("run-{}-{:016x}", getpid(), RandomState::new().hash_one(()))
}

/// One set of a single CPU for each CPU that the launcher may use.
pub fn allowed_cpus() -> nix::Result<Vec<CpuSet>> {
    let allowed = sched_getaffinity(THIS_THREAD)?;
    (0..CpuSet::count())
        .filter(|&cpu| allowed.is_set(cpu) == Ok(true))
        .map(|cpu| {
            let mut only = CpuSet::new();
            only.set(cpu).map(|()| only)
        })
        .collect()
}
