//! Every example, under `pshm run`. Each checks its own results.

#![cfg(feature = "cli")]

mod common;

use std::fs;
use std::path::Path;
use std::process::Command;

use common::{Process, build_example};

#[test]
fn every_example_passes_at_every_size() {
    let files = Vec::from_iter(fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("examples")).unwrap());
    assert!(!files.is_empty());
    for file in files {
        let path = file.unwrap().path();
        let example = path.file_stem().unwrap().to_str().unwrap();
        let executable = build_example(example);
        for ranks in ["1", "2", "3", "8"] {
            let mut command = Command::new(env!("CARGO_BIN_EXE_pshm"));
            command.args(["run", "-n", ranks, &executable]);
            if example == "frames" {
                command.args(["--simulate", "2"]);
            }
            let mut job = Process::spawn(format!("{example} with {ranks} ranks"), command);
            job.expect_exit(0);
            assert!(!job.output().is_empty(), "{example} printed no result");
        }
    }
}

#[test]
fn frames_simulates_only_when_asked() {
    let mut command = Command::new("sh");
    command.args(["-c", "exec \"$0\" 2>&1", &build_example("frames")]).env("CUDA_VISIBLE_DEVICES", "-1");
    let mut frames = Process::spawn("frames", command);
    frames.expect_exit(1);
    let complaint = frames.output().concat();
    assert!(complaint.contains("no GPU") && complaint.contains("--simulate"), "{complaint}");
}
