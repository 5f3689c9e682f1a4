//! The command's parent, which outlives a killed wrapper for long enough to kill what the command started.

use std::ffi::CStr;
use std::process::Command;

use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::unistd::{Pid, getppid, setpgid};
use pshm::store::LockError;

use super::error::Error;
use super::options::Guard;
use super::supervise::Supervisor;
use crate::run::{self, Signals, cannot};

/// `killall pshm` must not match.
pub const NAME: &CStr = c"gpu-guard";
const THIS_PROCESS: Pid = Pid::from_raw(0);

/// Returns the command's status.
pub fn run(options: &Guard) -> Result<u8, Error> {
    // Until the signal is changed below, the wrapper's death kills this process.
    let wrapper = getppid();
    prctl::set_name(NAME).map_err(cannot("name the guard"))?;

    // A killed wrapper's tokens are passed on at once, but its guard keeps these until the GPUs are really free.
    let store = options.pool.open_or_create(options.timeout.into())?;
    let find = |token| store.mutex_by(&format!("token {token}"), options.timeout, || ());
    let mutexes = options.tokens.iter().map(find).collect::<pshm::Result<Vec<_>>>()?;
    // All guards lock in the order of the GPUs.
    let held = mutexes.iter().map(|mutex| match mutex.lock_by(options.timeout) {
        Err(LockError::OwnerDied(held)) => Ok(held),
        other => other.map_err(pshm::Error::from),
    });
    let _in_use = held.collect::<pshm::Result<Vec<_>>>()?;

    let mut signals = Signals::take_over()?;
    // It ends a sleep, and is not forwarded.
    prctl::set_pdeathsig(Signal::SIGCHLD).map_err(cannot("watch the wrapper"))?;
    let (program, arguments) = options.command.split_first().ok_or(run::Error::NoCommand)?;
    let mut command = Command::new(program);
    command.args(arguments);
    let supervisor = Supervisor::start(command, &mut signals)?;
    // The command stays in the wrapper's group, with the terminal. A SIGKILL for that group must spare the guard.
    setpgid(THIS_PROCESS, THIS_PROCESS).map_err(cannot("leave the process group"))?;
    supervisor.finish(|| getppid() != wrapper)
}
