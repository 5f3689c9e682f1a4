//! Any values for the command's flags are taken, or refused with a message. No command is run.
#![no_main]
#![allow(dead_code, unused_imports, reason = "only the options are used")]

#[path = "../../src/bin/pshm"]
mod command {
    pub mod bench;
    pub mod gpu;
    pub mod gpuspin;
    pub mod help;
    pub mod output;
    pub mod run;
    pub mod topic;
    pub mod values;
    pub mod words;
}

#[allow(clippy::duplicate_mod, reason = "the command keeps it private")]
#[path = "../../src/bin/pshm/gpu/machine.rs"]
mod machine;

use arbitrary::Arbitrary;
use clap::{CommandFactory, Parser};
use command::*;

const BAD_USAGE: u8 = 2;
const TIMED_OUT: u8 = 124;

fn fail(message: impl std::fmt::Display, _status: u8) -> std::process::ExitCode {
    panic!("{message}")
}

/// The subcommands that have parsers of their own.
#[derive(Parser)]
enum Cli {
    Run(run::Options),
    Bench(bench::Options),
    Gpuspin(Box<gpuspin::Options>),
    Pub(topic::Pub),
    Sub(topic::Sub),
    #[command(subcommand)]
    Gpu(gpu::Command),
}

/// Subcommands and flags are chosen by number, so that new ones need no change here.
#[derive(Debug, Arbitrary)]
struct Input<'a> {
    subcommands: [u8; 2],
    flag: u8,
    has_operand: bool,
    value: &'a str,
}

libfuzzer_sys::fuzz_target!(|input: Input<'_>| {
    let cli = Cli::command();
    let (mut command, mut words) = (&cli, vec!["pshm".to_owned()]);
    for choice in input.subcommands {
        let count = command.get_subcommands().count().max(1);
        let Some(chosen) = command.get_subcommands().nth(usize::from(choice) % count) else { break };
        command = chosen;
        words.push(chosen.get_name().into());
    }
    // A group's name would be looked up outside this process.
    let flags = Vec::from_iter(command.get_arguments().filter_map(clap::Arg::get_long).filter(|&flag| flag != "group"));
    words.extend(
        flags.get(usize::from(input.flag) % flags.len().max(1)).map(|flag| format!("--{flag}={}", input.value)),
    );
    words.extend(input.has_operand.then(|| "operand".into()));
    if let Err(refusal) = Cli::try_parse_from(run::accept_np(words.into_iter().map(Into::into).collect())) {
        assert!(!refusal.to_string().is_empty());
    }
    input.value.split_once(',').into_iter().for_each(|(one, other)| check_gpu_names(one, other));
});

/// Two entries of `CUDA_VISIBLE_DEVICES`. To compare an ordinal with a UUID would take the driver.
fn check_gpu_names(one: &str, other: &str) {
    let machine = machine::Machine::default();
    assert_eq!(machine.is_same(one, one), Ok(true));
    if machine::ordinal(one).is_some() == machine::ordinal(other).is_some() {
        assert_eq!(machine.is_same(one, other), machine.is_same(other, one));
    }
}
