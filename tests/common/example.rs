//! Building an example.

use std::process::Command;

use serde_json::Value;

use super::Process;

/// Returns the example's executable. `cargo test --test examples` would leave it missing or stale.
pub fn build_example(example: &str) -> String {
    let profile = if cfg!(debug_assertions) { "dev" } else { "release" };
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(env!("CARGO_MANIFEST_DIR"));
    cargo.args(["build", "--offline", "--message-format=json-render-diagnostics", "--profile", profile]);
    cargo.args(["--workspace", "--example", example]);
    let mut cargo = Process::spawn(format!("building {example}"), cargo);
    cargo.expect_exit(0);
    let mut reports = cargo.output().iter().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    reports.find_map(|report| Some(report["executable"].as_str()?.to_owned())).expect("cargo named no executable")
}
