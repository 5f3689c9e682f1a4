//! `pshm gpu`: commands that take turns on a pool of GPUs. The manual is docs/gpu/sharing.md.
//!
//! A command has two ancestors, so that one is left to end its processes when the other is killed. The wrapper
//! holds the tokens. Its child, the guard, holds each token's mutex, which the next holder's guard must take too.

mod allotment;
mod error;
mod guard;
mod machine;
mod memory;
mod options;
mod pool;
mod status;
mod supervise;
mod wrapper;

use std::process::ExitCode;

use crate::{fail, help};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Wait for GPUs, and run a command on them
    #[command(after_help = help::GPU_RUN)]
    Run(options::Run),
    /// List who holds a GPU and who waits
    #[command(after_help = help::GPU_STATUS)]
    Status(options::Status),
    #[command(hide = true)]
    Guard(options::Guard),
    #[command(hide = true)]
    Names,
}

pub fn run(command: &Command) -> ExitCode {
    let (name, outcome) = match command {
        Command::Run(options) => ("run", wrapper::run(options)),
        Command::Guard(options) => ("run", guard::run(options)),
        Command::Names => return machine::print_names(),
        Command::Status(options) => ("status", status::print(options).map(|()| 0)),
    };
    outcome.map_or_else(|error| fail(format_args!("pshm gpu {name}: {error}"), error.status()), ExitCode::from)
}
