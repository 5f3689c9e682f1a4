//! `pshm bench`: measures the library through its public API. The manual is docs/running/bench.md.

mod bulk;
mod channels;
mod collectives;
mod error;
mod frames;
mod fresh;
mod link;
mod measure;
mod memory;
mod messages;
mod options;
mod payloads;
mod put;
mod report;
mod store;
mod tagged;
mod token;
mod usage;
mod work;

use std::env;
use std::process::ExitCode;
use std::sync::Arc;

use pshm::Endpoint;

pub use options::Options;

use crate::{fail, run};
use error::{Error, Result, cannot};
use options::OtherThread;
use report::{Report, Row};

const DEFAULT_RANKS: usize = 2;

pub fn run(options: &Options) -> ExitCode {
    if !pshm::was_started_as_rank() {
        return start_ranks(options).unwrap_or_else(explain);
    }
    match Endpoint::join().map(Arc::new) {
        // Explain before leaving: that fails the other ranks, and the launcher then ends this one.
        Ok(endpoint) => take_part(&endpoint, options).map_or_else(explain, |()| ExitCode::SUCCESS),
        Err(error) => explain(error.into()),
    }
}

fn explain(error: Error) -> ExitCode {
    fail(format_args!("pshm bench: {error}"), error.status())
}

fn start_ranks(options: &Options) -> Result<ExitCode> {
    let ranks = options.ranks.unwrap_or(DEFAULT_RANKS);
    // Refuse bad input once, not in every rank.
    let cases = options.cases(ranks)?;
    let program = env::current_exe().map_err(cannot("find this program"))?;
    let command = [program.into()].into_iter().chain(env::args_os().skip(1)).collect();
    // On a GPU each rank has a second thread at work.
    let pin =
        !cases.iter().any(|case| case.work.needs_gpu()) && run::allowed_cpus().is_ok_and(|cpus| ranks <= cpus.len());
    Ok(run::launch(&run::Options { ranks, pin, command, ..Default::default() })?)
}

fn take_part(endpoint: &Arc<Endpoint>, options: &Options) -> Result<()> {
    let ranks = endpoint.size();
    let cases = options.cases(ranks)?;
    let report = (endpoint.rank() == 0).then(|| Report::new(options.json, cases.len()));
    let _progress =
        (options.other_thread == Some(OtherThread::Progress)).then(|| endpoint.start_progress()).transpose()?;
    let mut has_reader = Ok(true);
    for case in cases {
        report.iter().for_each(|report| report.announce(case));
        if options.other_thread == Some(OtherThread::Used) {
            let warm_up = || measure::measure(endpoint, &mut case.prepare(endpoint)?, Some(10));
            std::thread::scope(|scope| scope.spawn(warm_up).join().expect("measuring does not panic"))?;
        }
        let timing = measure::measure(endpoint, &mut case.prepare(endpoint)?, options.count)?;
        let memory = memory::of_job(endpoint)?;
        let row = Row { case, ranks, timing, memory };
        has_reader = report.as_ref().map_or(Ok(true), |report| report.add(&row));
        if measure::as_rank_0_says(endpoint, matches!(has_reader, Ok(true)).into())? == 0 {
            break;
        }
    }
    // A failure to write waits until here, or every other rank would report that rank 0 has left.
    endpoint.barrier()?;
    has_reader.map(drop)
}
