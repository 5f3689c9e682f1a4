//! `pshm info`, `pub` and `sub`, and what all subcommands share.

#![cfg(feature = "cli")]

#[path = "../common/mod.rs"]
mod common;
mod info;
mod manners;
mod topics;

use std::process::Command;

const PSHM: &str = env!("CARGO_BIN_EXE_pshm");

/// With a time limit, and no variable but `PATH`.
fn program(words: &[&str]) -> Command {
    let mut command = Command::new("timeout");
    command.arg("60").args(words).env_clear().env("PATH", std::env::var_os("PATH").unwrap());
    command
}

fn pshm(line: &str) -> Command {
    let mut command = program(&[PSHM]);
    command.args(line.split_whitespace());
    command
}

/// Its reader has been dropped by the time that this returns.
fn closed_pipe() -> std::io::PipeWriter {
    std::io::pipe().unwrap().1
}

/// Returns stdout and stderr.
#[track_caller]
fn expect(command: &mut Command, status: i32) -> (String, String) {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(status), "{command:?}: {output:?}");
    (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
}
