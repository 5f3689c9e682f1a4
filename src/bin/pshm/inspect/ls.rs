//! `pshm ls`: this user's jobs, stores and channels, one a line.

use std::process::ExitCode;

use indicatif::HumanBytes;
use pshm::command::inspect::{Census, Channel, Job, Sighting, Sort, Store, Trouble};
use serde_json::{Value, json};

use super::{channel, identified, not_allowed, sort};
use crate::words::{count, table, title};
use crate::{fail, output};

/// How to list.
#[derive(Debug, clap::Args)]
pub struct Options {
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

pub fn run(options: &Options) -> ExitCode {
    let census = match Census::take() {
        Ok(census) => census,
        Err(error) => return fail(format_args!("pshm ls: {error}"), 1),
    };
    let (mut rows, mut lines) = (Vec::new(), String::new());
    for sighting in census.all().into_iter().filter(|sighting| sighting.is_ours) {
        let (text, object) = match summary(sighting) {
            Ok(summary) => summary,
            Err(Trouble::Gone) => continue,
            Err(trouble) => (trouble.to_string(), json!({ "error": trouble.to_string() })),
        };
        rows.push([sort(sighting).into(), title(&sighting.name), HumanBytes(sighting.memory).to_string(), text]);
        lines += &format!("{}\n", identified(sighting, object));
    }
    let text = if options.json { lines } else { table(["KIND", "NAME", "MEMORY", "STATE"], rows).unwrap_or_default() };
    if let Err(cause) = output::print(&text) {
        return fail(format_args!("pshm ls: cannot write: {cause}"), 1);
    }
    let hidden = not_allowed(census.hidden.iter().filter(|process| process.is_ours));
    hidden.map_or(ExitCode::SUCCESS, |hidden| fail(format_args!("pshm ls: {hidden}"), 1))
}

fn summary(sighting: &Sighting) -> Result<(String, Value), Trouble> {
    Ok(match sighting.sort {
        Sort::Job => {
            let ranks = Job::read(sighting)?.ranks;
            let alive = ranks.iter().filter(|rank| rank.state.is_alive()).count();
            (format!("{alive} of {} alive", count(ranks.len(), "rank")), json!({ "size": ranks.len(), "alive": alive }))
        }
        Sort::Store => {
            let store = Store::read(sighting)?;
            let alive = store.users.iter().filter(|user| user.state.is_alive()).count();
            let text = format!("{}{}", count(alive, "user"), if store.is_temporary { ", temporary" } else { "" });
            (text, json!({ "size": store.size, "alive": alive, "temporary": store.is_temporary }))
        }
        Sort::Channel => channel::summary(&Channel::read(sighting)?),
    })
}
