//! Jobs in C and C++. The programs are in `job/`.

mod common;

use std::fs;
use std::process::Command;

use common::{Installed, Job, Process, has_tool, source};

/// The library prints nothing, and nor do these programs unless a check fails.
fn passes_silently(command: Command) {
    let mut process = Process::spawn("the ranks", command);
    process.expect_exit(0);
    assert_eq!(process.output(), [""; 0]);
}

fn passes_at(sizes: &[usize], file: &str) {
    let installed = Installed::new();
    let program = installed.compile(file);
    sizes.iter().for_each(|&ranks| passes_silently(installed.ranks(ranks, &program)));
}

#[test]
fn plain_messages_buffers_and_events() {
    passes_at(&[2, 5], "tests/job/plain.c");
}

#[test]
fn active_messages_and_their_misuse() {
    passes_at(&[1, 2, 5], "tests/job/active.c");
}

#[test]
fn collectives_and_windows() {
    passes_at(&[3], "tests/job/together.c");
}

#[test]
fn strided_copies_and_float_sums() {
    passes_at(&[1, 3], "tests/job/strided.c");
}

#[test]
#[cfg(target_env = "gnu")]
fn small_messages_allocate_nothing() {
    passes_at(&[1], "tests/job/thin.c");
}

#[test]
fn cpp_owns_handles_and_carries_exceptions() {
    if has_tool("c++") {
        passes_at(&[3], "tests/job/owners.cpp");
    }
}

#[test]
fn bad_arguments_are_refused() {
    let installed = Installed::new();
    let mut command = Command::new(installed.compile("tests/job/refusals.c"));
    command.arg(Job::new(2).name());
    passes_silently(command);
}

#[test]
fn survivors_learn_of_a_kill_and_carry_on() {
    let (installed, job) = (Installed::new(), Job::new(3).name());
    let program = installed.compile("tests/job/death.c");
    let mut ranks = ["0", "1", "2"].map(|rank| {
        let mut command = Command::new(&program);
        command.envs([("PSHM_JOB", &*job), ("PSHM_RANK", rank), ("PSHM_SIZE", "3")]);
        Process::spawn(format!("rank {rank}"), command)
    });
    ranks.iter_mut().for_each(|rank| rank.expect_line("ready"));
    let [first, second, mut victim] = ranks;
    let mut survivors = [first, second];
    victim.kill();
    survivors.iter_mut().for_each(|rank| rank.expect_line("bereaved"));
    survivors.iter_mut().for_each(|rank| rank.tell("go on"));
    Process::expect_success(survivors);
}

#[test]
fn the_example_runs_and_logs_only_when_asked() {
    let installed = Installed::new();
    let program = installed.compile("examples/ping.c");
    let mut ranks = Process::spawn("ping", installed.ranks(2, &program));
    ranks.expect_exit(0);
    let mut lines = ranks.output().to_vec();
    lines.sort();
    assert_eq!(lines, ["rank 0 doubled 21 to 42", "rank 1 doubled 20 to 40"]);

    let mut command = Command::new(program);
    command.env("PSHM_LOG", "info");
    let mut logged = Process::spawn("ping with a log", command);
    logged.expect_exit(0);
    assert!(logged.output().iter().any(|line| line.contains("INFO") && line.contains("joined")));
}

#[test]
fn the_manuals_program_runs() {
    if !has_tool("c++") {
        return;
    }
    let (installed, manual) = (Installed::new(), fs::read_to_string(source("../docs/c.md")).unwrap());
    let (code, _) = manual.split_once("```cpp\n").and_then(|(_, rest)| rest.split_once("```")).unwrap();
    let file = installed.path("manual.cpp");
    fs::write(&file, code).unwrap();
    passes_silently(installed.ranks(2, &installed.compile(file.to_str().unwrap())));
}
