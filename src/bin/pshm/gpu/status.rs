//! `pshm gpu status`: who holds a pool's tokens, and who waits.

use std::time::{Duration, Instant};

use pshm::Deadline;
use pshm::gpu::{Partition, RequestState, RequestStatus};
use serde_json::json;

use super::error::Error;
use super::options::Status;
use crate::output::{self, harmless};
use crate::run::cannot;

/// A process may be stopped while it holds one of the pool's locks.
const PATIENCE: Duration = Duration::from_secs(5);

pub fn print(options: &Status) -> Result<(), Error> {
    let lines = lines(options, (Instant::now() + PATIENCE).into()).map_err(|error| match error.into() {
        Error::TimedOut => Error::Locked,
        other => other,
    })?;
    Ok(output::print(&String::from_iter(lines.into_iter().map(|line| line + "\n")))
        .map_err(cannot("write the status"))?)
}

fn lines(options: &Status, deadline: Deadline) -> pshm::Result<Vec<String>> {
    match options.pool.find(deadline)? {
        Some(partition) if options.json => objects(&partition, deadline),
        Some(partition) => table(&partition, deadline),
        None if options.json => Ok(Vec::new()),
        None => Ok(vec![format!("pool {} is not in use", harmless(&options.pool.name))]),
    }
}

fn objects(partition: &Partition, deadline: Deadline) -> pshm::Result<Vec<String>> {
    let object = |request: &RequestStatus| {
        let (state, gpu) = describe(partition, request);
        json!({ "state": state, "gpu": gpu, "pid": request.pid, "command": harmless(&request.label) }).to_string()
    };
    Ok(partition.requests_by(deadline)?.iter().map(object).collect())
}

fn table(partition: &Partition, deadline: Deadline) -> pshm::Result<Vec<String>> {
    let width = partition.gpus().iter().map(String::len).fold("GPU".len(), usize::max);
    let row =
        |state: &str, gpu: &str, pid: &str, command: &str| format!("{state:7}  {gpu:width$}  {pid:>7}  {command}");
    let mut lines = vec![
        format!("GPUs: {}; tokens for each: {}", harmless(&partition.gpus().join(",")), partition.tokens_per_gpu()),
        row("STATE", "GPU", "PID", "COMMAND"),
    ];
    for request in partition.requests_by(deadline)? {
        let (state, gpu) = describe(partition, &request);
        lines.push(row(state, gpu.as_deref().unwrap_or("-"), &request.pid.to_string(), &harmless(&request.label)));
    }
    Ok(lines)
}

fn describe(partition: &Partition, request: &RequestStatus) -> (&'static str, Option<String>) {
    match request.state {
        RequestState::Holding { gpu, .. } | RequestState::Leasing { gpu, .. } => {
            ("holding", Some(harmless(&partition.gpus()[gpu])))
        }
        _ => ("waiting", None),
    }
}
