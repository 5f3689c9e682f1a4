//! `pshm info`: what this machine allows, and the settings in force. The manual is docs/running/command.md.

mod machine;
mod settings;

use std::process::ExitCode;

use serde_json::{Map, json};

use crate::{fail, output};

#[derive(Debug, clap::Args)]
pub struct Options {
    /// Print one JSON object instead of tables
    #[arg(long)]
    json: bool,

    /// Only try to read the parent's memory
    #[arg(long, hide = true)]
    probe: bool,
}

pub fn run(options: &Options) -> ExitCode {
    if options.probe {
        return machine::probe();
    }
    let (facts, settings) = (machine::facts(), settings::in_force());
    let version = env!("CARGO_PKG_VERSION");
    let report = if options.json {
        let machine = Map::from_iter(facts.into_iter().map(|fact| (fact.name.into(), fact.json)));
        let settings = Map::from_iter(settings.iter().map(|setting| (setting.name.into(), settings::json(setting))));
        format!("{}\n", json!({ "version": version, "machine": machine, "settings": settings }))
    } else {
        let facts = String::from_iter(facts.iter().map(|fact| row(fact.name, &fact.text)));
        let settings = String::from_iter(settings.iter().map(|setting| row(setting.name, &settings::text(setting))));
        format!("pshm {version}\n\nMachine\n{facts}\nSettings\n{settings}")
    };
    if let Err(cause) = output::print(&report) {
        return fail(format_args!("pshm info: cannot write the report: {cause}"), 1);
    }
    if settings.iter().all(|setting| setting.value.is_ok()) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn row(name: &str, text: &str) -> String {
    format!("  {name:28}{}\n", output::harmless(text))
}
