//! `pshm gpu status`: who holds a pool's tokens, and who waits.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use indicatif::FormattedDuration;
use nix::unistd::User;
use pshm::Deadline;
use pshm::gpu::{Partition, RequestDetails, RequestState, RequestStatus};
use serde_json::json;

use super::error::Error;
use super::options::Status;
use crate::output::{self, harmless};
use crate::run::cannot;
use crate::words::{self, or_dash};

/// A process may be stopped while it holds one of the pool's locks.
const PATIENCE: Duration = Duration::from_secs(5);

pub fn print(options: &Status) -> Result<(), Error> {
    options.pool.check_group()?;
    let lines = lines(options, (Instant::now() + PATIENCE).into()).map_err(|error| match error.into() {
        Error::TimedOut => Error::Locked,
        other => other,
    })?;
    Ok(output::print(&String::from_iter(lines.into_iter().map(|line| line + "\n")))
        .map_err(cannot("write the status"))?)
}

fn lines(options: &Status, deadline: Deadline) -> pshm::Result<Vec<String>> {
    match options.pool.find(deadline)? {
        Some(partition) if options.json => Ok(commands(&partition, deadline)?.iter().map(object).collect()),
        Some(partition) => Ok(table(&partition, &commands(&partition, deadline)?)),
        None if options.json => Ok(Vec::new()),
        None => Ok(vec![format!("pool {} is not in use", harmless(&options.pool.name))]),
    }
}

/// The requests of one `pshm gpu run`.
struct Command {
    status: RequestStatus,
    details: RequestDetails,
    gpus: Vec<String>,
    user: Option<String>,
}

impl Command {
    fn state(&self) -> &'static str {
        if self.gpus.is_empty() { "waiting" } else { "holding" }
    }

    fn count(&self) -> usize {
        self.gpus.len().max(self.details.gpus_wanted)
    }

    /// As in its `CUDA_VISIBLE_DEVICES`.
    fn held(&self) -> Option<String> {
        (!self.gpus.is_empty()).then(|| self.gpus.join(","))
    }

    fn time(&self) -> Option<Duration> {
        self.details.user_and_time.map(|(_, time)| time)
    }
}

fn commands(partition: &Partition, deadline: Deadline) -> pshm::Result<Vec<Command>> {
    let (mut commands, mut held) = (Vec::new(), BTreeMap::<u64, BTreeSet<usize>>::new());
    for (status, details) in partition.requests_in_detail(deadline)? {
        let is_first = !held.contains_key(&details.arrival);
        let gpus = held.entry(details.arrival).or_default();
        if let RequestState::Holding { gpu, .. } | RequestState::Leasing { gpu, .. } = status.state {
            gpus.insert(gpu);
        }
        commands.extend(is_first.then_some((status, details)));
    }
    let mut users = BTreeMap::new();
    let describe = |(status, details): (RequestStatus, RequestDetails)| Command {
        gpus: held[&details.arrival].iter().map(|&gpu| harmless(&partition.gpus()[gpu])).collect(),
        user: details.user_and_time.map(|(user, _)| users.entry(user).or_insert_with(|| name_of(user)).clone()),
        status,
        details,
    };
    Ok(commands.into_iter().map(describe).collect())
}

fn name_of(user: u32) -> String {
    User::from_uid(user.into()).ok().flatten().map_or_else(|| user.to_string(), |user| harmless(&user.name))
}

fn object(command: &Command) -> String {
    let object = json!({
        "state": command.state(),
        "gpu": command.held(),
        "gpus": command.gpus,
        "count": command.count(),
        "pid": command.status.pid,
        "user": command.user,
        "priority": command.details.level,
        "seconds": command.time().map(|time| time.as_secs_f64()),
        "command": harmless(&command.status.label),
    });
    object.to_string()
}

fn table(partition: &Partition, commands: &[Command]) -> Vec<String> {
    let row = |command: &Command| {
        [
            command.state().to_owned(),
            command.held().unwrap_or_else(|| format!("({})", command.count())),
            command.status.pid.to_string(),
            or_dash(command.user.as_ref()),
            or_dash(command.details.level),
            or_dash(command.time().map(FormattedDuration)),
            harmless(&command.status.label),
        ]
    };
    let rows = words::table(["STATE", "GPU", "PID", "USER", "PRIORITY", "TIME", "COMMAND"], commands.iter().map(row));
    let (gpus, tokens) = (harmless(&partition.gpus().join(",")), partition.tokens_per_gpu());
    let rows = rows.iter().flat_map(|rows| rows.lines()).map(String::from);
    std::iter::once(format!("GPUs: {gpus}; tokens for each: {tokens}")).chain(rows).collect()
}
