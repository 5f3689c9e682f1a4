//! Jobs in C and C++. The programs are in `job/`.

mod common;

use std::process::Command;

use common::{Installed, Job, Process};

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

/// They have no launcher, which would end the others when one dies.
fn three_ready_ranks(installed: &Installed, file: &str) -> [Process; 3] {
    let (program, job) = (installed.compile(file), Job::new(3).name());
    let mut ranks = ["0", "1", "2"].map(|rank| {
        let mut command = Command::new(&program);
        command.envs([("PSHM_JOB", &*job), ("PSHM_RANK", rank), ("PSHM_SIZE", "3")]);
        Process::spawn(format!("rank {rank}"), command)
    });
    ranks.iter_mut().for_each(|rank| rank.expect_line("ready"));
    ranks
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
fn tagged_messages_and_operations() {
    passes_at(&[2, 3], "tests/job/tagged.c");
}

#[test]
fn teams_and_their_collectives() {
    passes_at(&[1, 2, 3, 4], "tests/job/teams.c");
}

#[test]
fn reductions_of_every_type() {
    passes_at(&[1, 2, 3], "tests/job/reductions.c");
}

#[test]
fn refused_collectives_count() {
    passes_at(&[2], "tests/job/team_refusals.c");
}

#[test]
fn survivors_of_a_kill_shrink_their_team() {
    let installed = Installed::new();
    let [first, mut victim, third] = three_ready_ranks(&installed, "tests/job/shrinking.c");
    victim.kill();
    Process::expect_success([first, third]);
}

#[test]
fn survivors_rejoin_with_a_restarted_rank() {
    let installed = Installed::new();
    let mut command = Command::new(installed.path("bin/pshm"));
    command.args(["run", "-n", "3", "--restart", "1"]).arg(installed.compile("tests/job/rejoining.c"));
    let mut ranks = Process::spawn("the ranks", command);
    ranks.expect_exit(0);
    assert_eq!(ranks.output().iter().filter(|line| *line == "whole again").count(), 3);
}

#[test]
#[cfg(target_env = "gnu")]
fn small_messages_allocate_nothing() {
    passes_at(&[1], "tests/job/thin.c");
}

#[test]
#[ignore = "needs c++"]
fn cpp_owns_handles_and_carries_exceptions() {
    passes_at(&[3], "tests/job/owners.cpp");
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
    let installed = Installed::new();
    let [first, second, mut victim] = three_ready_ranks(&installed, "tests/job/death.c");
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
