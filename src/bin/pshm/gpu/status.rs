//! `pshm gpu status`: who holds a pool's tokens, and who waits.

use std::io::{self, ErrorKind, Write};

use pshm::gpu::{Partition, RequestState, RequestStatus};
use serde_json::json;

use super::error::Error;
use super::options::Status;
use crate::run::cannot;

/// A process may be stopped inside the pool's mutex.
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(5);

pub fn print(options: &Status) -> Result<(), Error> {
    let lines = match options.pool.find()? {
        Some(partition) if options.json => objects(&partition)?,
        Some(partition) => table(&partition)?,
        None if options.json => Vec::new(),
        None => vec![format!("pool {} is not in use", harmless(&options.pool.name))],
    };
    match lines.iter().try_for_each(|line| writeln!(io::stdout(), "{line}")) {
        Err(cause) if cause.kind() != ErrorKind::BrokenPipe => Err(cannot("write the status")(cause).into()),
        _ => Ok(()),
    }
}

fn objects(partition: &Partition) -> pshm::Result<Vec<String>> {
    let object = |request: &RequestStatus| {
        let (state, gpu) = describe(partition, request);
        json!({ "state": state, "gpu": gpu, "pid": request.pid, "command": harmless(&request.label) }).to_string()
    };
    Ok(partition.requests_by(PATIENCE)?.iter().map(object).collect())
}

fn table(partition: &Partition) -> pshm::Result<Vec<String>> {
    let width = partition.gpus().iter().map(String::len).fold("GPU".len(), usize::max);
    let row =
        |state: &str, gpu: &str, pid: &str, command: &str| format!("{state:7}  {gpu:width$}  {pid:>7}  {command}");
    let mut lines = vec![
        format!("GPUs: {}; tokens for each: {}", harmless(&partition.gpus().join(",")), partition.tokens_per_gpu()),
        row("STATE", "GPU", "PID", "COMMAND"),
    ];
    for request in partition.requests_by(PATIENCE)? {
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

/// Escapes what a terminal would act on: control characters, and those that reorder or hide text.
fn harmless(text: &str) -> String {
    text.chars().map(|c| if "'\"\\".contains(c) { c.to_string() } else { c.escape_debug().to_string() }).collect()
}
