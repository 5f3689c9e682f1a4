//! However one node ends, the job does, with the right status.

use std::path::Path;
use std::process::Command;
use std::thread;

use nix::sys::signal::Signal::{SIGKILL, SIGTERM};

use crate::common::inspect::field;
use crate::common::{Installed, Process, needs};
use crate::{expect_mention, forked, output_of};

const NODES: usize = 3;

fn count(output: &[String], line: &str) -> usize {
    output.iter().filter(|each| *each == line).count()
}

fn is_running(pid: &str) -> bool {
    !matches!(field(&Path::new("/proc").join(pid), "State").chars().next(), None | Some('Z'))
}

/// Runs the cases side by side, since they mostly sleep.
fn check_endings(start: impl Fn() -> Command + Sync, check: impl Fn(&[String]) + Sync) {
    // How the last node ends, what the others do, the job's status, and how many nodes flush and catch SIGQUIT.
    let cases = [
        ("exit", "catch", 3, 3, 2),
        ("exit", "ignore", 3, 1, 0),
        ("exit", "barrier", 3, 3, 0),
        ("exit", "send", 3, 3, 0),
        ("success", "catch", 0, 3, 2),
        ("success", "ignore", 0, 1, 0),
        ("success", "fail", 13, 3, 0),
        ("return", "catch", 8, 3, 2),
        ("unattached", "catch", 7, 0, 2),
        ("handler", "sleep", 11, 3, 0),
        ("thread", "barrier", 12, 3, 0),
        ("child", "sleep", 6, 3, 0),
        ("terminate", "sleep", 128 + libc::SIGTERM, 3, 0),
        ("terminate", "catch", 4, 3, 3),
        ("vanish", "barrier", 9, 2, 0),
        ("kill", "catch", 128 + libc::SIGKILL, 2, 2),
        ("kill", "ignore", 128 + libc::SIGKILL, 0, 0),
    ];
    let run = |(how, others, status, flushed, caught)| {
        let mut command = start();
        command.args([how, others]);
        let output = output_of(command, status);
        let pids: Vec<_> = output.iter().filter_map(|line| line.strip_prefix("said: ")).collect();
        assert!(pids.len() == NODES && !pids.into_iter().any(is_running), "{how} {others}: {output:#?}");
        let counts = (count(&output, "buffered"), count(&output, "caught 3"));
        assert_eq!(counts, (flushed, caught), "{how} {others}: {output:#?}");
        check(&output);
    };
    thread::scope(|scope| cases.into_iter().for_each(|case| _ = scope.spawn(move || run(case))));
}

#[test]
fn one_node_ends_the_job() {
    let installed = Installed::new();
    let program = installed.compile("tests/gasnet/endings.c");
    thread::scope(|scope| {
        scope.spawn(|| check_endings(|| forked(NODES, &program), |output| assert_eq!(count(output, "before"), 1)));
        check_endings(|| installed.ranks(NODES, &program), |output| assert_eq!(count(output, "before"), NODES));
    });
}

#[test]
fn exit_handlers_get_time_but_cannot_keep_a_node_for_ever() {
    let installed = Installed::new();
    let program = installed.compile("tests/gasnet/lingering.c");
    // The arguments, the period of grace, the job's status, and whether the handler finishes.
    // Sixty periods of 2 s would be more than the harness waits, so those cases need a stuck node to be noticed.
    let cases = [
        ("before barrier 0 exit", "2", 0, Some(false)),
        ("before join 0 exit", "2", 0, Some(false)),
        ("after barrier 0 exit", "2", 0, Some(false)),
        ("before hang 0 stay", "0.05", 0, Some(false)),
        ("before work 0 exit", "0.5", 0, Some(true)),
        ("after work 0 exit", "0.5", 0, Some(true)),
        ("before work 8 stay", "0.5", 8, None),
    ];
    let run = |(arguments, grace, status, finishes): (&str, &str, i32, Option<bool>)| {
        let mut command = forked(2, &program);
        command.args(arguments.split(' ')).env("GASNET_EXITTIMEOUT", grace);
        let output = output_of(command, status);
        if let Some(finishes) = finishes {
            expect_mention(&output, "began");
            expect_mention(&output, if finishes { "finished" } else { "raise GASNET_EXITTIMEOUT" });
            assert_eq!(count(&output, "finished"), usize::from(finishes), "{arguments}: {output:#?}");
        }
    };
    thread::scope(|scope| cases.into_iter().for_each(|case| _ = scope.spawn(move || run(case))));
}

#[test]
fn forked_nodes_end_with_the_process_that_was_started() {
    let installed = Installed::new();
    let program = installed.compile("tests/gasnet/endings.c");
    let start = |how, others| {
        let mut command = forked(NODES, &program);
        command.args([how, others]).env("GASNET_EXITTIMEOUT", "0.5");
        let mut job = Process::spawn("job", command);
        let pids: Vec<_> = (0..NODES).map(|_| job.line()).collect();
        (job, pids)
    };

    let (mut job, pids) = start("never", "catch");
    job.signal(SIGTERM);
    job.expect_exit(4);
    assert_eq!(count(job.output(), "caught 3"), NODES);
    assert!(!pids.iter().any(|pid| is_running(pid)));

    let (mut job, pids) = start("success", "stop");
    job.expect_exit(0);
    assert!(!pids.iter().any(|pid| is_running(pid)));

    let (mut job, pids) = start("never", "ignore");
    job.signal(SIGKILL);
    let mut clock = Command::new("sleep");
    clock.arg("20");
    Process::spawn("clock", clock).await_that("the nodes had gone", || !pids.iter().any(|pid| is_running(pid)));
}

fn mpirun_gives_the_nodes_and_gets_the_status(prefix: &Path) {
    let installed = Installed::new();
    let mut command = Command::new(prefix.join("bin/mpirun"));
    command.args(["-n", "2"]).arg(installed.compile("tests/gasnet/endings.c")).args(["exit", "catch"]);
    command.envs(["OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"].map(|name| (name, "1")));
    command.env("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe");
    expect_mention(&output_of(command, 3), "caught 3");
}

#[test]
#[ignore = "needs Open MPI in TEST_OPEN_MPI"]
fn open_mpi_gives_the_nodes_and_gets_the_status() {
    mpirun_gives_the_nodes_and_gets_the_status(&needs::path_in("TEST_OPEN_MPI", "the prefix of Open MPI"));
}

#[test]
#[ignore = "needs MPICH in TEST_MPICH"]
fn mpich_gives_the_nodes_and_gets_the_status() {
    mpirun_gives_the_nodes_and_gets_the_status(&needs::path_in("TEST_MPICH", "the prefix of MPICH"));
}
