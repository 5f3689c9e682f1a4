//! Kills what one rank left running. An orphan has no trace of its parent but the variables that it inherited.

use std::time::{Duration, Instant};
use std::{fs, thread};

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};

use super::children::Children;

/// A process shows no environment in the middle of `exec` or `exit`. After this long, it is taken to have none.
const PATIENCE: Duration = Duration::from_millis(250);

/// Kills and reaps the orphans that were started with all of `variables`. Each round orphans the next generation.
pub fn kill_marked(children: &Children, variables: &[(&str, String)]) {
    let marks = Vec::from_iter(variables.iter().map(|(name, value)| format!("{name}={value}")));
    let start = Instant::now();
    loop {
        let (mut any_killed, mut any_unknown) = (false, false);
        for pid in children.orphans() {
            let environment = fs::read(format!("/proc/{pid}/environ"));
            any_unknown |= environment.as_ref().is_ok_and(|entries| !entries.ends_with(&[0]));
            let is_marked = environment.is_ok_and(|entries| {
                marks.iter().all(|mark| entries.split(|&byte| byte == 0).any(|entry| entry == mark.as_bytes()))
            });
            let is_killed = is_marked && kill(pid, Signal::SIGKILL).is_ok();
            any_killed |= is_killed;
            // One that has ended by itself may have left orphans too.
            any_unknown |= waitpid(pid, (!is_killed).then_some(WaitPidFlag::WNOHANG)) != Ok(WaitStatus::StillAlive);
        }
        if !any_killed {
            if !any_unknown || start.elapsed() > PATIENCE {
                return;
            }
            thread::sleep(Duration::from_millis(1));
        }
    }
}
