//! The command's parent, which outlives a killed wrapper for long enough to kill what the command started.

use std::process::Command;

use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::unistd::{Pid, getppid, setpgid};
use pshm::store::LockError;

use super::error::Error;
use super::options::Guard;
use super::supervise::Supervisor;
use crate::run::{self, Signals, cannot};

const THIS_PROCESS: Pid = Pid::from_raw(0);

/// Returns the command's status.
pub fn run(options: &Guard) -> Result<u8, Error> {
    // Until the signal is changed below, the wrapper's death kills this process.
    let wrapper = getppid();
    // `killall pshm` must not match.
    prctl::set_name(c"gpu-guard").map_err(cannot("name the guard"))?;

    // A killed wrapper's token is passed on at once, but its guard keeps this until the GPU is really free.
    let store = options.pool.open_or_create(options.timeout.into())?;
    let mutex = store.mutex_by(&format!("token {}", options.token), options.timeout, || ())?;
    let _in_use = match mutex.lock_by(options.timeout) {
        Err(LockError::OwnerDied(held)) => held,
        other => other.map_err(pshm::Error::from)?,
    };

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
