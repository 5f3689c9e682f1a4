//! `pshm inspect` and `pshm ls`: what jobs, stores and channels are doing. The manual is docs/running/inspect.md.

mod channel;
mod job;
pub mod ls;
mod store;

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;

use pshm::command::inspect::{Census, Channel, Hidden, Sighting, Sort, Trouble};
use serde_json::{Value, json};

use crate::words::{list, shown};
use crate::{fail, output};

/// What to look at.
#[derive(Debug, clap::Args)]
pub struct Options {
    /// The name or path of a job, a store or a channel
    name: OsString,

    /// Print one JSON object a line, for each that has the name
    #[arg(long)]
    json: bool,
}

/// One job, store or channel, for people and for scripts.
struct Report {
    text: String,
    json: Value,
    /// Why parts of it are missing.
    troubles: Vec<String>,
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
            Some(hidden) => complain(&format_args!("found no such job or store, nor a channel, but {hidden}")),
            None => complain(&"there is no such job or store, nor a channel; `pshm ls` lists them"),
        };
    }
    let (mut status, mut parts) = (ExitCode::SUCCESS, Vec::new());
    for sighting in sightings {
        let troubles = match report(sighting) {
            Ok(Report { text, json, troubles }) => {
                parts.push(if options.json { format!("{}\n", identified(sighting, json)) } else { text });
                troubles
            }
            Err(trouble) => vec![trouble.to_string()],
        };
        for trouble in troubles {
            status = complain(&format_args!("{}: {trouble}", sort(sighting)));
        }
    }
    let printed = output::print(&parts.join(if options.json { "" } else { "\n" }));
    printed.map_or_else(|cause| complain(&format_args!("cannot write: {cause}")), |()| status)
}

fn report(sighting: &Sighting) -> Result<Report, Trouble> {
    match sighting.sort {
        Sort::Job => job::report(sighting),
        Sort::Store => store::report(sighting),
        Sort::Channel => Ok(channel::report(&Channel::read(sighting)?, &sighting.name, Some(sighting.memory))),
    }
}

fn sort(sighting: &Sighting) -> &'static str {
    match sighting.sort {
        Sort::Job => "job",
        Sort::Store => "store",
        Sort::Channel => "channel",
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
