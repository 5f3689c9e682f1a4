//! The `pshm` command.

mod bench;
mod gpu;
mod gpuspin;
mod rm;
mod run;

use std::env::{self, VarError};
use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use tracing_subscriber::EnvFilter;

/// The status that clap gives to a bad command line.
const BAD_USAGE: u8 = 2;

/// Shared-memory messaging between the processes of one Linux machine
#[derive(Parser)]
#[command(name = "pshm", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Start the ranks of a job and wait for them
    Run(run::Options),
    /// Measure latency, message rate and bandwidth
    Bench(bench::Options),
    /// Run a periodic task that shares GPUs with others
    Gpuspin(Box<gpuspin::Options>),
    /// Remove stores
    Rm(rm::Options),
    /// Share GPUs between commands
    #[command(subcommand)]
    Gpu(gpu::Command),
}

fn main() -> ExitCode {
    let cli = Cli::parse_from(run::accept_np(env::args_os().collect()));
    if let Err(cause) = start_logging() {
        let remedy = "use a filter such as `debug` or `warn,pshm=trace`";
        return fail(format_args!("pshm: cannot read PSHM_LOG: {cause}; {remedy}"), BAD_USAGE);
    }
    match cli.command {
        Command::Run(options) => {
            run::launch(&options).unwrap_or_else(|error| fail(format_args!("pshm run: {error}"), error.status()))
        }
        Command::Bench(options) => bench::run(&options),
        Command::Gpuspin(options) => gpuspin::run(&options),
        Command::Rm(options) => rm::run(&options),
        Command::Gpu(command) => gpu::run(&command),
    }
}

fn start_logging() -> Result<(), Box<dyn std::error::Error>> {
    let filter = match env::var("PSHM_LOG") {
        Ok(filter) if !filter.is_empty() => EnvFilter::try_new(filter)?,
        Ok(_) | Err(VarError::NotPresent) => EnvFilter::new("warn"),
        Err(error) => return Err(error.into()),
    };
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        .log_internal_errors(false)
        .init();
    Ok(())
}

fn fail(message: impl Display, status: u8) -> ExitCode {
    // `eprintln!` would panic on a closed pipe, and hide the status.
    let _ = writeln!(io::stderr(), "{message}");
    ExitCode::from(status)
}
