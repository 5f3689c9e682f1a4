//! `pshm completions`: a shell's script that completes the command line.

use std::process::ExitCode;
use std::sync::LazyLock;

use clap::{Command, CommandFactory};
use clap_complete::Shell;

use crate::{Cli, fail, output};

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The shell that will read it
    shell: Shell,
}

pub fn run(options: &Options) -> ExitCode {
    static WHOLE: LazyLock<Command> = LazyLock::new(Cli::command);
    // The generator panics if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(options.shell, &mut without_hidden(&WHOLE), "pshm", &mut script);
    match output::print(&String::from_utf8_lossy(&script)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(cause) => fail(format_args!("pshm completions: cannot write the script: {cause}"), 1),
    }
}

/// The generator would offer the subcommands and flags that only pshm itself uses.
fn without_hidden(command: &'static Command) -> Command {
    let mut shown = Command::new(command.get_name())
        .args(command.get_arguments().filter(|argument| !argument.is_hide_set()))
        .subcommands(command.get_subcommands().filter(|inner| !inner.is_hide_set()).map(without_hidden));
    if let Some(about) = command.get_about() {
        shown = shown.about(about.clone());
    }
    if let Some(version) = command.get_version() {
        shown = shown.version(version);
    }
    shown
}
