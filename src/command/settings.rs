//! The settings that a rank started here would get, and where each comes from.
//!
//! Every value comes from the code that joining uses. That stops at the first error, so it is asked once for each
//! setting, with the others' variables hidden.

use std::ffi::OsString;
use std::time::Duration;

use crate::job::environment::Environment;
use crate::job::launcher::Launcher;
use crate::job::settings::{Choices, Settings};
use crate::os;

pub const DEFAULT: &str = "default";

#[derive(Debug)]
pub struct Setting {
    /// As the builder calls it.
    pub name: &'static str,
    pub value: Result<Value, String>,
    /// A variable, a launcher, or `default`.
    pub source: &'static str,
}

#[derive(Debug)]
pub enum Value {
    Text(Option<OsString>),
    Count(usize),
    /// `usize::MAX` is endless.
    Bytes(usize),
    /// `Duration::MAX` is endless.
    Time(Duration),
    Switch(bool),
}

type Pick = fn(Settings) -> Value;

/// All but the job, the rank and the size. Of two variables, the first wins.
const TUNABLE: [(&str, &[&str], Pick); 8] = [
    ("queue_depth", &["PSHM_QUEUE_DEPTH", "GASNET_PSHM_NETWORK_DEPTH", "GASNET_PSHMNET_QUEUE_DEPTH"], |all| {
        Value::Count(all.shape.queue_depth)
    }),
    ("queue_memory", &["PSHM_QUEUE_MEMORY", "GASNET_PSHMNET_QUEUE_MEMORY"], |all| Value::Bytes(all.shape.queue_memory)),
    ("pending_limit", &["PSHM_PENDING_LIMIT"], |all| Value::Count(all.tuning.pending_limit)),
    ("receive_limit", &["PSHM_RECEIVE_LIMIT"], |all| Value::Bytes(all.tuning.receive_limit)),
    ("unmatched_limit", &["PSHM_UNMATCHED_LIMIT"], |all| Value::Bytes(all.tuning.unmatched_limit)),
    ("direct_threshold", &["PSHM_DIRECT_THRESHOLD"], |all| Value::Bytes(all.tuning.direct_threshold)),
    ("huge_pages", &["PSHM_HUGE_PAGES"], |all| Value::Switch(all.shape.huge_pages)),
    ("join_timeout", &["PSHM_JOIN_TIMEOUT"], |all| Value::Time(all.join_timeout)),
];

pub fn in_force() -> Vec<Setting> {
    let environment = Environment(|name: &str| std::env::var_os(name));
    let first_set =
        |variables: &[&'static str]| variables.iter().copied().find(|name| environment.text(name).is_some());
    let resolve = |choices: Choices, shown: &[&str]| {
        let is_hidden = |name: &str| is_tunable(name) && !shown.contains(&name);
        let lookup = |name: &str| std::env::var_os(name).filter(|_| !is_hidden(name));
        choices.resolve(os::page_size(), lookup).map_err(|error| error.to_string())
    };
    let named = || Choices { job: Some("any".into()), ..Choices::default() };
    let placed = |size, choices| Choices { rank: Some(0), size: Some(size), ..choices };

    let launcher = Launcher::detect(&environment).filter(|_| first_set(&["PSHM_RANK", "PSHM_SIZE"]).is_none());
    let source = |variable| first_set(&[variable]).or(launcher.map(Launcher::label)).unwrap_or(DEFAULT);
    let place = resolve(named(), &[]).map(|all| (all.rank, all.shape.ranks));
    let size = place.as_ref().map_or(1, |&(_, size)| size);
    // A name that is given can be judged even if the rank cannot.
    let for_job = if first_set(&["PSHM_JOB"]).is_some() { placed(2, Choices::default()) } else { Choices::default() };
    let job = resolve(for_job, &[]).map(|all| all.job);
    let job_source = if job == Ok(None) { DEFAULT } else { source("PSHM_JOB") };

    let mut settings = vec![
        Setting { name: "job", value: job.map(Value::Text), source: job_source },
        Setting { name: "rank", value: place.clone().map(|(rank, _)| Value::Count(rank)), source: source("PSHM_RANK") },
        Setting { name: "size", value: place.map(|(_, size)| Value::Count(size)), source: source("PSHM_SIZE") },
    ];
    settings.extend(TUNABLE.map(|(name, variables, pick)| Setting {
        name,
        value: resolve(placed(size, named()), variables).map(pick),
        source: first_set(variables).unwrap_or(DEFAULT),
    }));
    settings
}

fn is_tunable(variable: &str) -> bool {
    TUNABLE.iter().any(|(_, variables, _)| variables.contains(&variable))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_variable_that_joining_reads_is_reported() {
        let lookup = |name: &str| {
            let is_place = ["PSHM_JOB", "PSHM_RANK", "PSHM_SIZE"].contains(&name);
            assert!(is_place || is_tunable(name), "add {name} to TUNABLE");
            None
        };
        Choices { size: Some(1), ..Choices::default() }.resolve(4096, lookup).unwrap();
    }
}
