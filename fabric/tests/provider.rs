//! The installed provider under libfabric's own library, and under Open MPI and MPICH. The programs are in `programs/`.

#[path = "../../capi/tests/common/mod.rs"]
mod common;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use common::{Installed, Process, needs};
use nix::sys::signal::SIGKILL;

/// Builds a program against the system's libfabric.
fn build(installed: &Installed, name: &str) -> PathBuf {
    needs::succeeds(&["pkg-config", "--print-errors", "--exists", "libfabric"]);
    let flags = ["-Wl,--no-as-needed", "-lfabric"].map(OsStr::new);
    installed.compile_with(&format!("../fabric/tests/programs/{name}.c"), &flags)
}

fn run_case(installed: &Installed, program: &Path, case: &str) {
    let folder = tempfile::tempdir().unwrap();
    let [first, mut second] = ["0", "1"].map(|rank| {
        let mut command = Command::new(program);
        command.arg(case).arg(folder.path()).env("FI_PROVIDER_PATH", installed.path("lib/libfabric"));
        command.env_remove("FI_PROVIDER").env("PSHM_JOB", folder.path()).env("PSHM_RANK", rank).env("PSHM_SIZE", "2");
        Process::spawn(format!("rank {rank} of {case}"), command)
    });
    if case == "death" {
        second.expect_signal(SIGKILL);
        return Process::expect_success([first]);
    }
    Process::expect_success([first, second]);
}

fn run_cases(name: &str, cases: &[&str]) {
    let installed = Installed::new();
    let program = build(&installed, name);
    cases.iter().for_each(|case| run_case(&installed, &program, case));
}

#[test]
#[ignore = "needs libfabric's headers and pkg-config"]
fn messages_arrive_in_every_way() {
    run_cases(
        "messages",
        &["lengths", "matching", "claiming", "sharing", "completing", "flooding", "cancelling", "parting", "threads"],
    );
}

#[test]
#[ignore = "needs libfabric's headers and pkg-config"]
fn wrong_calls_are_refused_and_a_peer_that_goes_gives_errors() {
    run_cases("failures", &["offers", "misuse", "addresses", "death", "closing", "reopening", "limits"]);
}

/// Runs our MPI program on three ranks, in a network that leads nowhere, with an empty `/dev/shm` that must stay so.
fn run_mpi(variable: &str, settings: &[(&str, &str)]) {
    const CONTAINED: [&str; 5] = ["unshare", "--pid", "--kill-child", "--mount-proc", "--net"];
    const SCRIPT: &str = "ip link set lo up; mount -t tmpfs none /dev/shm; \"$@\"; ls /dev/shm | sed 's/^/left /'";
    let prefix = needs::path_in(variable, "the prefix of that MPI");
    needs::prefix(&CONTAINED);
    let (installed, folder, [include, lib]) =
        (Installed::new(), tempfile::tempdir().unwrap(), ["include", "lib"].map(|it| prefix.join(it)));
    let mut flags =
        ["-isystem", "", "-L", "", "-Xlinker", "-rpath", "-Xlinker", "", "-Wl,--no-as-needed", "-lmpi"].map(OsStr::new);
    (flags[1], flags[3], flags[7]) = (include.as_os_str(), lib.as_os_str(), lib.as_os_str());
    let program = installed.compile_with("../fabric/tests/programs/mpi.c", &flags);

    let mut command = Command::new(CONTAINED[0]);
    command
        .args(&CONTAINED[1..])
        .args(["sh", "-ec", SCRIPT, "sh"])
        .arg(prefix.join("bin/mpirun"))
        .args(["-n", "3"])
        .arg(program);
    command
        .env("FI_PROVIDER_PATH", installed.path("lib/libfabric"))
        .env("FI_PROVIDER", "pshm")
        .envs(settings.iter().copied());
    command.env("TMPDIR", folder.path()).env("PSHM_LOG", "pshm_fi=info");
    let mut launcher = Process::spawn(variable, command);
    launcher.expect_exit(0);
    let lines = launcher.output();
    let sent = Vec::from_iter(lines.iter().filter_map(|line| line.split_once(" sent=")?.1.parse::<u64>().ok()));
    assert!(sent.len() == 3 && sent.iter().all(|&count| count > 1000), "{lines:#?}");
    assert_eq!(lines.iter().filter(|line| line.ends_with(" is right")).count(), 3, "{lines:#?}");
    assert!(!lines.iter().any(|line| line.starts_with("left ")), "{lines:#?}");
}

#[test]
#[ignore = "needs root, ip, and Open MPI in TEST_OPEN_MPI"]
fn open_mpi_runs_over_it() {
    let as_root = [("OMPI_ALLOW_RUN_AS_ROOT", "1"), ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")];
    let crowded = [("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe")];
    run_mpi("TEST_OPEN_MPI", &[&as_root[..], &crowded, &[("OMPI_MCA_pml", "cm"), ("OMPI_MCA_mtl", "ofi")]].concat());
}

#[test]
#[ignore = "needs root, ip, and MPICH in TEST_MPICH"]
fn mpich_runs_over_it() {
    run_mpi("TEST_MPICH", &[("MPIR_CVAR_CH4_NETMOD", "ofi"), ("MPIR_CVAR_NOLOCAL", "1")]);
}
