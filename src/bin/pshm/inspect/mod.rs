//! `pshm inspect` and `pshm ls`: what jobs and stores are doing. The manual is docs/inspect.md.

mod job;
pub mod ls;
mod store;
mod words;

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;

use pshm::command::inspect::{Census, Hidden, Sighting, Sort, Trouble};
use serde_json::{Value, json};
use words::{list, shown};

use crate::{fail, output};

/// What to look at.
#[derive(Debug, clap::Args)]
pub struct Options {
    /// A job's or a store's name, or its path
    name: OsString,

    /// Print one JSON object a line, for each job or store of that name
    #[arg(long)]
    json: bool,
}

/// One job or store, for people and for scripts.
struct Report {
    text: String,
    json: Value,
}

pub fn run(options: &Options) -> ExitCode {
    let name = shown(options.name.as_bytes());
    let complain = |problem: &dyn std::fmt::Display| fail(format_args!("pshm inspect: \"{name}\": {problem}"), 1);
    let mut census = match Census::take() {
        Ok(census) => census,
        Err(error) => return complain(&error),
    };
    let sightings = match census.named(&options.name, |theirs| shown(theirs) == name) {
        Ok(sightings) => sightings,
        Err(trouble) => return complain(&trouble),
    };
    if sightings.is_empty() {
        return match not_allowed(census.hidden.iter()) {
            Some(hidden) => complain(&format_args!("found no such job or store, but {hidden}")),
            None => complain(&"there is no such job or store; `pshm ls` lists them"),
        };
    }
    let (mut status, mut parts) = (ExitCode::SUCCESS, Vec::new());
    for sighting in sightings {
        match report(sighting) {
            Ok(report) if options.json => parts.push(format!("{}\n", identified(sighting, report.json))),
            Ok(report) => parts.push(report.text),
            Err(trouble) => status = complain(&format_args!("{}: {trouble}", sort(sighting))),
        }
    }
    let printed = output::print(&parts.join(if options.json { "" } else { "\n" }));
    printed.map_or_else(|cause| complain(&format_args!("cannot write: {cause}")), |()| status)
}

fn report(sighting: &Sighting) -> Result<Report, Trouble> {
    match sighting.sort {
        Sort::Job => job::report(sighting),
        Sort::Store => store::report(sighting),
    }
}

fn sort(sighting: &Sighting) -> &'static str {
    match sighting.sort {
        Sort::Job => "job",
        Sort::Store => "store",
    }
}

/// Adds the keys that every object of both commands has.
fn identified(sighting: &Sighting, mut object: Value) -> Value {
    object["kind"] = json!(sort(sighting));
    object["name"] = json!(shown(&sighting.name));
    object["user"] = json!(sighting.owner);
    object["memory"] = json!(sighting.memory);
    object
}

fn not_allowed<'a>(hidden: impl Iterator<Item = &'a Hidden>) -> Option<String> {
    let processes: Vec<_> = hidden.map(|process| format!("{} (user {})", process.pid, process.user)).collect();
    let remedy = "run this as their user or as root";
    (!processes.is_empty())
        .then(|| format!("not allowed to look at these processes that use pshm: {}; {remedy}", list(processes)))
}
