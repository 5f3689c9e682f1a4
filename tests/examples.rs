//! Every example, under `pshm run`. Each checks its own results.

#![cfg(feature = "cli")]

mod common;

use std::fs;
use std::path::Path;
use std::process::Command;

use common::Process;
use serde_json::Value;

/// Returns the example's executable. `cargo test --test examples` would leave it missing or stale.
fn build(example: &str) -> String {
    let profile = if cfg!(debug_assertions) { "dev" } else { "release" };
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(env!("CARGO_MANIFEST_DIR"));
    cargo.args(["build", "--offline", "--message-format=json-render-diagnostics", "--profile", profile]);
    cargo.args(["--example", example]);
    let mut cargo = Process::spawn(format!("building {example}"), cargo);
    cargo.expect_exit(0);
    let mut reports = cargo.output().iter().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    reports.find_map(|report| Some(report["executable"].as_str()?.to_owned())).expect("cargo named no executable")
}

#[test]
fn every_example_passes_at_every_size() {
    let files = Vec::from_iter(fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("examples")).unwrap());
    assert!(!files.is_empty());
    for file in files {
        let path = file.unwrap().path();
        let example = path.file_stem().unwrap().to_str().unwrap();
        let executable = build(example);
        for ranks in ["1", "2", "3", "8"] {
            let mut command = Command::new(env!("CARGO_BIN_EXE_pshm"));
            command.args(["run", "-n", ranks, &executable]);
            let mut job = Process::spawn(format!("{example} with {ranks} ranks"), command);
            job.expect_exit(0);
            assert!(!job.output().is_empty(), "{example} printed no result");
        }
    }
}
