//! The `pshm` command. The manual is docs/running/command.md.

mod bench;
mod completions;
mod gpu;
mod gpuspin;
mod help;
mod info;
mod inspect;
mod logging;
mod output;
mod rm;
mod run;
mod topic;
mod values;
mod words;

use std::env;
use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// The status that clap gives to a bad command line.
const BAD_USAGE: u8 = 2;
/// As from timeout(1).
const TIMED_OUT: u8 = 124;

/// Shared-memory messaging between the processes of one Linux machine
#[derive(Parser)]
#[command(name = "pshm", version, after_help = help::PSHM)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Start the ranks of a job and wait for them
    #[command(after_help = help::RUN)]
    Run(run::Options),
    /// Measure latency, message rate and bandwidth
    #[command(after_help = help::BENCH)]
    Bench(bench::Options),
    /// Run a periodic task that shares GPUs with others
    #[command(after_help = help::GPUSPIN)]
    Gpuspin(Box<gpuspin::Options>),
    /// List this user's jobs, stores and channels
    #[command(after_help = help::LS)]
    Ls(inspect::ls::Options),
    /// Show what the members of a job, a store or a channel are doing
    #[command(after_help = help::INSPECT)]
    Inspect(inspect::Options),
    /// Send lines or files to a topic
    #[command(after_help = help::PUB)]
    Pub(topic::Pub),
    /// Print a topic's samples, or write them to files
    #[command(after_help = help::SUB)]
    Sub(topic::Sub),
    /// Remove stores
    #[command(after_help = help::RM)]
    Rm(rm::Options),
    /// Share GPUs between commands
    #[command(subcommand, after_help = help::GPU)]
    Gpu(gpu::Command),
    /// Show what this machine allows, and the settings in force
    #[command(after_help = help::INFO)]
    Info(info::Options),
    /// Print a script that completes these commands in a shell
    #[command(after_help = help::COMPLETIONS)]
    Completions(completions::Options),
}

fn main() -> ExitCode {
    let cli = match Cli::try_parse_from(run::accept_np(env::args_os().collect())) {
        Ok(cli) => cli,
        Err(answer) => return help::print(&answer),
    };
    // `info` reports a bad filter among the other settings.
    if let Err(error) = logging::start()
        && !matches!(cli.command, Command::Info(_))
    {
        return fail(format_args!("pshm: {error}"), BAD_USAGE);
    }
    match cli.command {
        Command::Run(options) => {
            run::launch(&options).unwrap_or_else(|error| fail(format_args!("pshm run: {error}"), error.status()))
        }
        Command::Bench(options) => bench::run(&options),
        Command::Gpuspin(options) => gpuspin::run(&options),
        Command::Ls(options) => inspect::ls::run(&options),
        Command::Inspect(options) => inspect::run(&options),
        Command::Pub(options) => topic::publish(&options),
        Command::Sub(options) => topic::subscribe(&options),
        Command::Rm(options) => rm::run(&options),
        Command::Gpu(command) => gpu::run(&command),
        Command::Info(options) => info::run(&options),
        Command::Completions(options) => completions::run(&options),
    }
}

fn fail(message: impl Display, status: u8) -> ExitCode {
    // `eprintln!` would panic on a closed pipe, and hide the status.
    let _ = writeln!(io::stderr(), "{message}");
    ExitCode::from(status)
}
