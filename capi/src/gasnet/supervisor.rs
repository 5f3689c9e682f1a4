//! `GASNET_PSHM_NODES`: the process that was started forks the nodes, and outlasts them.

use std::error::Error;
use std::ffi::{CStr, c_int};
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use libc::{SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, pid_t};

use super::exit::{self, CAUSE_UNKNOWN};
use super::failure::say;
use super::signals::{self, Blocked};

const AWAITED: [c_int; 7] = [SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];

/// Returns in each new process, with its rank. The caller's own process ends when they all have.
pub fn fork(count: usize, grace: Duration) -> Result<usize, Box<dyn Error>> {
    // Each node would print what is buffered again.
    exit::flush_everything();
    let blocked = Blocked::these(&AWAITED);
    // If it were ignored, the kernel would discard the nodes' statuses.
    let on_child = signals::replace_action(SIGCHLD, Some(signals::action(libc::SIG_DFL)));
    let (parent, mut nodes) = (std::process::id(), Nodes::default());
    for rank in 0..count {
        // SAFETY: `gasnet_init` comes first in a program, so no other thread holds a lock.
        match unsafe { libc::fork() } {
            0 => {
                signals::replace_action(SIGCHLD, Some(on_child));
                // SAFETY: it takes no pointers.
                unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, SIGKILL as libc::c_ulong) };
                if std::os::unix::process::parent_id() != parent {
                    exit::end(1);
                }
                return Ok(rank);
            }
            -1 => {
                let cause = io::Error::last_os_error();
                nodes.kill_all();
                return Err(format!("cannot fork node {rank}: {cause}; lower GASNET_PSHM_NODES").into());
            }
            pid => nodes.running.push((rank, pid)),
        }
    }
    exit::end(nodes.supervise(&blocked, grace))
}

#[derive(Default)]
struct Nodes {
    running: Vec<(usize, pid_t)>,
    status: c_int,
}

impl Nodes {
    fn supervise(mut self, blocked: &Blocked, grace: Duration) -> c_int {
        let mut failed_at = None;
        while !self.running.is_empty() {
            match blocked.take(grace) {
                // The terminal sends these to the nodes as well.
                Some(signal) if signal.si_code == libc::SI_KERNEL && matches!(signal.si_signo, SIGINT | SIGQUIT) => {}
                Some(signal) if signal.si_signo != SIGCHLD => self.signal(signal.si_signo),
                _ => {}
            }
            if self.reap(libc::WNOHANG) {
                // A stopped node could not end itself.
                self.signal(SIGCONT);
            }
            // Nodes end themselves sooner than this, unless they are still joining.
            if self.status != 0 && failed_at.get_or_insert_with(Instant::now).elapsed() >= 4 * grace {
                self.kill_all();
            }
        }
        self.status
    }

    fn signal(&self, signal: c_int) {
        for &(_, pid) in &self.running {
            // SAFETY: it takes no pointers. A child keeps its id until it is reaped.
            unsafe { libc::kill(pid, signal) };
        }
    }

    fn kill_all(&mut self) {
        self.status = self.status.max(1);
        self.signal(SIGKILL);
        self.reap(0);
    }

    /// Returns whether any has ended. The program's other children are left alone.
    fn reap(&mut self, flags: c_int) -> bool {
        let before = self.running.len();
        self.running.retain(|&(rank, pid)| {
            let mut raw = 0;
            // SAFETY: the call only fills in the status.
            let has_ended = unsafe { libc::waitpid(pid, &mut raw, flags) } != 0;
            if has_ended {
                self.status = verdict(self.status, rank, ExitStatus::from_raw(raw));
            }
            !has_ended
        });
        self.running.len() < before
    }
}

/// The first failure stands, unless it only says that another node had gone.
fn verdict(so_far: c_int, rank: usize, ending: ExitStatus) -> c_int {
    if ending.success() || !matches!(so_far, 0 | CAUSE_UNKNOWN) {
        return so_far;
    }
    let Some(signal) = ending.signal() else { return ending.code().unwrap_or(1) };
    // SAFETY: it gives a string for any number.
    let name = unsafe { CStr::from_ptr(libc::strsignal(signal)) };
    say(format_args!("node {rank} was killed by signal {signal} ({})", name.to_string_lossy()));
    128 + signal
}
