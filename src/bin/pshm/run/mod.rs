//! `pshm run`: starts the ranks of a job and sees them to their end. The manual is docs/jobs/starting.md.
//!
//! The calling thread starts, signals and reaps processes. Other threads write the output, so a reader that
//! stalls cannot keep a signal or a failure from being handled.

mod children;
mod error;
mod leftovers;
mod options;
mod output;
mod relay;
mod restart;
mod signals;
mod spawn;
mod supervise;
mod verdict;

use std::process::ExitCode;

pub use children::Children;
pub use error::{Error, cannot};
pub use options::{Options, accept_np, parse_ranks};
pub use signals::{GRACE, Signals};
pub use spawn::{allowed_cpus, spawn_tied};

use output::Output;
use restart::Restarts;
use spawn::Spawner;

/// Runs a job, and returns the status to exit with once all of its processes have gone.
///
/// Call it while the process has one thread: it takes over signals and child processes until it returns.
pub fn launch(options: &Options) -> Result<ExitCode, Error> {
    let mut signals = Signals::take_over()?;
    let spawner = Spawner::new(options)?;
    let mut children = Children::adopt_orphans()?;
    let mut pipes = Vec::new();
    for rank in 0..options.ranks {
        signals.collect(rank)?;
        let child = spawner.spawn(rank, 0)?;
        children.add_rank(rank, &child);
        pipes.extend(child.stdout.zip(child.stderr));
    }

    let output = Output::start(pipes)?;
    let restarts = Restarts::new(options, &spawner);
    let status = supervise::until_all_have_gone(&mut children, &mut signals, &output, restarts, options.keep_going)?;
    let all_written = output.finish(&mut signals)?;
    Ok(if status == 0 && !all_written { ExitCode::FAILURE } else { ExitCode::from(status) })
}
