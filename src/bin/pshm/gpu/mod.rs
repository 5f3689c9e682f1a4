//! `pshm gpu`: commands that take turns on a pool of GPUs. The manual is docs/gpu-run.md.
//!
//! A command has two ancestors, so that one is left to end its processes when the other is killed. The wrapper
//! holds the token. Its child, the guard, holds that token's mutex, which the next holder's guard must take too.

mod error;
mod guard;
mod options;
mod pool;
mod status;
mod supervise;
mod wrapper;

use std::process::ExitCode;

use crate::{fail, help};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Wait for a GPU, and run a command on it
    #[command(after_help = help::GPU_RUN)]
    Run(options::Run),
    /// List who holds a GPU and who waits
    #[command(after_help = help::GPU_STATUS)]
    Status(options::Status),
    #[command(hide = true)]
    Guard(options::Guard),
}

pub fn run(command: &Command) -> ExitCode {
    let (name, outcome) = match command {
        Command::Run(options) => ("run", wrapper::run(options)),
        Command::Guard(options) => ("run", guard::run(options)),
        Command::Status(options) => ("status", status::print(options).map(|()| 0)),
    };
    outcome.map_or_else(|error| fail(format_args!("pshm gpu {name}: {error}"), error.status()), ExitCode::from)
}
