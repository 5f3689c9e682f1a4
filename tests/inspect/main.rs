//! `pshm ls` and `pshm inspect`, on real jobs, stores and channels.

#![cfg(feature = "cli")]

mod channels;
#[path = "../common/mod.rs"]
mod common;
mod finding;
mod jobs;
mod stores;

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use common::Process;
use serde_json::Value;

const PSHM: &str = env!("CARGO_BIN_EXE_pshm");

struct Ran {
    status: i32,
    out: String,
    errors: String,
}

fn command(words: &[impl AsRef<OsStr>]) -> Command {
    let mut command = Command::new("timeout");
    command.args(["60", PSHM]).args(words);
    command
}

fn finish(command: &mut Command) -> Ran {
    let output = command.output().unwrap();
    let [out, errors] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Ran { status: output.status.code().unwrap(), out, errors }
}

fn pshm(words: &[&str]) -> Ran {
    finish(&mut command(words))
}

fn objects(words: &[&str]) -> Vec<Value> {
    pshm(words).out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The report, with single spaces between its columns.
#[track_caller]
fn text(name: &str) -> String {
    let Ran { status, out, errors } = pshm(&["inspect", name]);
    assert_eq!((status, errors.as_str()), (0, ""));
    println!("{out}");
    out.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ") + "\n").collect()
}

/// The first report of which `holds` is true.
#[track_caller]
fn report_once(name: &str, holds: impl Fn(&Value) -> bool) -> Value {
    let start = Instant::now();
    loop {
        match objects(&["inspect", "--json", name]).pop() {
            Some(report) if holds(&report) => return report,
            other => assert!(start.elapsed() < Duration::from_secs(20), "it stays at {}", other.unwrap_or_default()),
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// One key of each element.
fn column(rows: &Value, key: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[key].clone()).collect()
}

fn pid(process: &Process) -> i32 {
    process.pid().as_raw()
}

fn segment_of(process: &Process) -> PathBuf {
    let mut descriptors = common::inspect::descriptors(process.pid()).into_iter();
    descriptors.find(|(_, target)| target.contains("memfd:pshm:")).unwrap().0
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}

#[track_caller]
fn assert_refused(ran: Ran, cause: &str) {
    assert_has(&ran.errors, cause);
    assert_eq!((ran.status, ran.out.as_str()), (1, ""));
}
