//! The job's processes: the ranks, and the orphans that they leave to the launcher.
//!
//! Only unreaped children are ever signalled, since only their ids cannot have been reused.

#![allow(unsafe_code)]

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus};

use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, waitid, waitpid};
use nix::unistd::{Pid, getpgid, getpgrp};
use pshm::command::processes;

use super::error::{Error, cannot};
use super::signals::{Received, TYPED};

/// How a rank ended.
#[derive(Clone, Copy)]
pub struct Exit {
    pub rank: usize,
    pub pid: Pid,
    pub status: ExitStatus,
}

pub struct Children {
    ranks: BTreeMap<Pid, usize>,
    /// Children from before the launch, such as the `tee` of `pshm run … > >(tee log)`. They are not ours to end.
    bystanders: BTreeSet<Pid>,
    asked_to_end: BTreeSet<Pid>,
    /// The process group that the ranks start in.
    group: Pid,
}

impl Children {
    pub fn adopt_orphans() -> Result<Self, Error> {
        prctl::set_child_subreaper(true).map_err(cannot("become a subreaper"))?;
        let bystanders = all_children().collect();
        Ok(Self { ranks: BTreeMap::new(), bystanders, asked_to_end: BTreeSet::new(), group: getpgrp() })
    }

    pub fn add_rank(&mut self, rank: usize, child: &Child) {
        self.ranks.insert(Pid::from_raw(child.id() as i32), rank);
    }

    pub fn ranks_left(&self) -> usize {
        self.ranks.len()
    }

    /// Reaps ended children until it meets a rank.
    pub fn reap(&mut self) -> Option<Exit> {
        loop {
            let mut status = 0;
            // nix's `waitpid` loses the status of a process that a real-time signal killed.
            // SAFETY: `status` is valid for a write.
            let pid = Pid::from_raw(unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) });
            if pid.as_raw() <= 0 {
                return None;
            }
            self.bystanders.remove(&pid);
            self.asked_to_end.remove(&pid);
            if let Some(rank) = self.ranks.remove(&pid) {
                return Some(Exit { rank, pid, status: ExitStatus::from_raw(status) });
            }
        }
    }

    /// The ranks that a signal has killed, but that have not been reaped yet.
    pub fn dying_ranks(&self) -> BTreeSet<usize> {
        self.ranks.iter().filter(|&(&pid, _)| is_dying(pid) == Some(true)).map(|(_, &rank)| rank).collect()
    }

    pub fn forward(&self, signal: &Received) {
        for (&pid, &rank) in &self.ranks {
            if rank >= signal.ranks_reached {
                // nix's `kill` cannot send real-time signals.
                // SAFETY: the call takes no pointers.
                unsafe { libc::kill(pid.as_raw(), signal.number) };
            } else if getpgid(Some(pid)) != Ok(self.group) {
                // SAFETY: the value is a number, which nobody follows as a pointer.
                unsafe { libc::sigqueue(pid.as_raw(), signal.number, libc::sigval { sival_ptr: TYPED as *mut _ }) };
            }
            if signal.asks_to_end() {
                let _ = kill(pid, Signal::SIGCONT);
            }
        }
    }

    /// Keeps `terminate` from interrupting ranks that are cleaning up after a forwarded signal.
    pub fn consider_ranks_asked(&mut self) {
        self.asked_to_end.extend(self.ranks.keys());
    }

    /// Asks each process to end, once. Returns whether there are any.
    pub fn terminate(&mut self) -> bool {
        let processes = self.in_job();
        for &pid in &processes {
            if self.asked_to_end.insert(pid) {
                let _ = kill(pid, Signal::SIGTERM);
                let _ = kill(pid, Signal::SIGCONT);
            }
        }
        !processes.is_empty()
    }

    /// Returns the processes that it killed. One that changed its user may be out of reach.
    pub fn kill(&self) -> Vec<Pid> {
        self.in_job().into_iter().filter(|&pid| kill(pid, Signal::SIGKILL).is_ok()).collect()
    }

    pub fn orphans(&self) -> impl Iterator<Item = Pid> {
        self.in_job().into_iter().filter(|pid| !self.ranks.contains_key(pid))
    }

    fn in_job(&self) -> BTreeSet<Pid> {
        all_children().filter(|pid| !self.bystanders.contains(pid)).chain(self.ranks.keys().copied()).collect()
    }
}

/// Leaves nothing behind after an error or a panic. Each round orphans the next generation.
impl Drop for Children {
    fn drop(&mut self) {
        loop {
            let killed = self.kill();
            if killed.is_empty() {
                return;
            }
            for pid in killed {
                let _ = waitpid(pid, None);
                self.ranks.remove(&pid);
            }
        }
    }
}

/// Tries every process, because not all kernels have /proc/PID/task/TID/children.
fn all_children() -> impl Iterator<Item = Pid> {
    let peek = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
    let has_children = waitid(Id::All, peek) != Err(Errno::ECHILD);
    let all = has_children.then(processes::all).into_iter().flatten().flatten();
    all.map(|pid| Pid::from_raw(pid.0 as i32)).filter(move |&pid| waitid(Id::Pid(pid), peek) != Err(Errno::ECHILD))
}

fn is_dying(pid: Pid) -> Option<bool> {
    // Field numbers from proc_pid_stat(5); the flag from the kernel's sched.h.
    const FIRST_AFTER_NAME: usize = 3;
    const FLAGS: usize = 9;
    const PENDING_SIGNALS: usize = 31;
    const PF_SIGNALED: u64 = 0x400;

    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let after_name = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    let field = |number: usize| after_name.split_whitespace().nth(number - FIRST_AFTER_NAME)?.parse::<u64>().ok();
    // Any fatal signal shows as a pending SIGKILL until the thread next runs.
    Some(field(FLAGS)? & PF_SIGNALED != 0 || field(PENDING_SIGNALS)? & (1 << (libc::SIGKILL - 1)) != 0)
}
