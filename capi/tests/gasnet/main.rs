//! The GASNet headers, through C programs.

#[path = "../common/mod.rs"]
mod common;

mod building;
mod endings;
mod ex;

use std::path::Path;
use std::process::Command;

use common::{Installed, Process};

/// `GASNET_PSHM_NODES=NODES PROGRAM`
fn forked(nodes: usize, program: &Path) -> Command {
    let mut command = Command::new(program);
    command.env("GASNET_PSHM_NODES", nodes.to_string());
    command
}

/// Returns once no process has its output open.
#[track_caller]
fn output_of(command: Command, status: i32) -> Vec<String> {
    let mut process = Process::spawn(format!("{command:?}"), command);
    process.expect_exit(status);
    process.output().to_vec()
}

#[track_caller]
fn expect_passes(command: Command, nodes: usize) -> Vec<String> {
    let output = output_of(command, 0);
    let mut passed: Vec<_> = output.iter().filter(|line| line.ends_with("passed")).cloned().collect();
    passed.sort();
    assert_eq!(passed, (0..nodes).map(|node| format!("node {node} of {nodes} passed")).collect::<Vec<_>>());
    output
}

#[track_caller]
fn expect_mention(output: &[String], words: &str) {
    assert!(output.iter().any(|line| line.contains(words)), "{words:?} is not in {output:#?}");
}

#[track_caller]
fn expect_abort(program: &Path, mistake: &str, words: &str) {
    let mut command = forked(2, Path::new("sh"));
    command.args(["-c", "ulimit -c 0 && exec \"$0\" \"$1\""]).arg(program).arg(mistake);
    command.env("GASNET_EXITTIMEOUT", "0.1");
    expect_mention(&output_of(command, 128 + libc::SIGABRT), words);
}

#[test]
fn active_messages_carry_every_number_of_arguments() {
    let installed = Installed::new();
    let program = installed.compile("tests/gasnet/messages.c");
    expect_passes(Command::new(&program), 1);
    expect_passes(forked(2, &program), 2);
    let mut cramped = installed.ranks(4, &program);
    // The launcher's number of nodes wins.
    cramped.env("GASNET_PSHM_NODES", "3").env("GASNET_PSHMNET_QUEUE_DEPTH", "4");
    expect_mention(&expect_passes(cramped, 4), "GASNET_PSHM_NODES is 3, but a launcher has started 4");
}

#[test]
fn a_shell_of_srun_is_no_launcher_and_a_launch_on_two_machines_is_refused() {
    let installed = Installed::new();
    let program = installed.compile("tests/gasnet/messages.c");
    let with = |variables: &str| {
        let mut command = forked(2, &program);
        command.envs(variables.split(' ').map(|pair| pair.split_once('=').unwrap()));
        command
    };
    expect_passes(with("SLURM_STEP_ID=0 SLURM_STEP_TASKS_PER_NODE=1 SLURM_STEP_NUM_TASKS=1 SLURM_LOCALID=0"), 2);
    for launch in [
        "TORCHELASTIC_RUN_ID=none LOCAL_RANK=0 LOCAL_WORLD_SIZE=1 WORLD_SIZE=2",
        "MPI_LOCALNRANKS=1 MPI_LOCALRANKID=0 PMI_ID=1",
    ] {
        expect_mention(&output_of(with(launch), 1), "several machines");
    }
}

#[test]
fn every_node_attaches_the_largest_segment_and_transfers_in_every_form() {
    let installed = Installed::new();
    let program = installed.compile("tests/gasnet/transfers.c");
    expect_passes(forked(4, &program), 4);
    let mut chosen = forked(2, &program);
    chosen.env("GASNET_MAX_SEGSIZE", "1.5 MB").arg((3 << 19).to_string());
    expect_passes(chosen, 2);
    let mut limited = forked(2, Path::new("sh"));
    limited.args(["-c", "ulimit -v 2097152 && exec \"$0\" 536870912"]).arg(&program);
    expect_passes(limited, 2);
}

#[test]
fn barriers_match_names_and_broadcasts_arrive() {
    let installed = Installed::new();
    let program = installed.compile("tests/gasnet/barriers.c");
    expect_passes(forked(3, &program), 3);
    for place in [installed.path("lib"), installed.path("socket")] {
        let mut by_path = Command::new(installed.path("bin/pshm"));
        by_path.args(["run", "-n", "3", "--job"]).arg(place).arg(&program);
        expect_passes(by_path, 3);
    }
}

#[test]
fn the_tools_work() {
    let installed = Installed::new();
    expect_passes(forked(1, &installed.compile("tests/gasnet/tools.c")), 1);
}

#[test]
fn mistakes_are_explained() {
    let installed = Installed::new();
    let program = installed.compile("tests/gasnet/mistakes.c");
    expect_mention(&expect_passes(forked(2, &program), 2), "gasnet: node 1: handler index 127 is reserved");

    let fatal = [
        ("early", "node 0: fatal: call gasnet_attach before"),
        ("handler", "node 1: fatal: node 0 sent a request to handler 222"),
        ("poll", "a handler may not"),
        ("range", "lie outside node 1's segment"),
        ("node", "no rank 1024 in a job of 2"),
        ("notify", "a barrier is still open"),
        ("wait", "no barrier is open"),
        ("lock", "cannot destroy a lock"),
        ("size", "cannot read \"2 apples\""),
        ("own", "fatal: 100%s went wrong"),
    ];
    fatal.into_iter().for_each(|(mistake, words)| expect_abort(&program, mistake, words));

    let settings = [("GASNET_PSHM_NODES", "0"), ("GASNET_PSHM_NODES", "four"), ("GASNET_MAX_SEGSIZE", "-1")];
    for (name, value) in settings.into_iter().chain([("GASNET_PSHM_NODES", "1025"), ("GASNET_EXITTIMEOUT", "soon")]) {
        let mut command = Command::new(&program);
        command.env(name, value);
        expect_mention(&output_of(command, 1), &format!("cannot start: {name} is \"{value}\"; expected"));
    }
    let mut spread = Command::new(&program);
    spread.envs([("OMPI_COMM_WORLD_LOCAL_RANK", "0"), ("OMPI_COMM_WORLD_LOCAL_SIZE", "1")]);
    spread.env("OMPI_COMM_WORLD_SIZE", "2");
    expect_mention(&output_of(spread, 1), "several machines");
}
