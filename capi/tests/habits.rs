//! The habits of C programs: ending threads, exit handlers, plug-ins and checkers. The programs are in `habits/`.

mod common;

use std::path::{Path, PathBuf};
use std::process::Command;

use common::{Installed, Process, needs, source};
use nix::sys::signal::SIGTERM;

/// Builds a file under `capi/` with more arguments, which name the library if it is to have it.
fn build(installed: &Installed, file: &str, arguments: &[&str]) -> PathBuf {
    let program = installed.path(&format!("{file}{}", arguments.concat()).replace(['/', '.', ',', ':', '='], "-"));
    let mut command = installed.compiler(file.ends_with(".cpp"));
    command.arg("-g").arg(source(file)).arg("-o").arg(&program).arg("-L").arg(installed.path("lib")).args(arguments);
    command.args(["-Xlinker", "-rpath", "-Xlinker"]).arg(installed.path("lib"));
    Process::spawn(file, command).expect_exit(0);
    program
}

#[test]
fn a_process_ends_with_its_last_own_thread_and_works_until_then() {
    let installed = Installed::new();
    let program = installed.compile("tests/habits/main_exits.c");
    for is_terminated in [false, true] {
        let (folder, mut command) = (tempfile::tempdir().unwrap(), Command::new(&program));
        command.arg(folder.path());
        let mut process = Process::spawn("the program", command);
        process.expect_line("working");
        let listing = Command::new(installed.path("bin/pshm")).arg("inspect").arg(folder.path()).output().unwrap();
        assert!(listing.status.success(), "{listing:?}");
        process.tell("end");
        if is_terminated {
            let pid = process.pid();
            let is_ours = |thread: &PathBuf| common::inspect::field(thread, "Name").starts_with("pshm-");
            process.await_that("only pshm's threads run", || {
                common::inspect::threads(pid).iter().filter(|thread| !is_ours(thread)).count() <= 1
            });
            _ = nix::sys::signal::kill(pid, SIGTERM);
            process.wait();
        } else {
            process.expect_line("exiting");
            process.expect_exit(0);
        }
    }
}

#[test]
fn an_exit_handler_gets_the_message_of_its_failure() {
    let installed = Installed::new();
    let mut process =
        Process::spawn("the program", Command::new(installed.compile("tests/habits/last_error_at_exit.c")));
    assert!(process.line().contains("no rank 7"));
    process.expect_exit(0);
}

#[test]
fn a_plug_in_can_be_loaded_any_number_of_times() {
    let installed = Installed::new();
    let host = build(&installed, "tests/habits/plugin_host.c", &["-ldl"]);
    for library in [&["-lpshm"][..], &["-l:libpshm.a", "-Wl,--gc-sections", "-lm", "-ldl"]] {
        let mut command = Command::new(&host);
        command.arg(build(&installed, "tests/habits/plugin.c", &[&["-shared", "-fPIC"], library].concat()));
        Process::spawn("the host", command).expect_exit(0);
    }
}

/// Runs two ranks under `prefix`, and returns what they printed if they failed.
fn findings(installed: &Installed, prefix: &[&str], program: &Path, more: &[&str]) -> Option<String> {
    let (folder, mut command) = (tempfile::tempdir().unwrap(), installed.ranks(2, prefix[0].as_ref()));
    command.args(&prefix[1..]).arg(program).arg(folder.path()).args(more);
    let mut ranks = Process::spawn("the ranks", command);
    (!ranks.wait().success()).then(|| ranks.output().join("\n"))
}

/// The sanitizers fail at random where addresses are randomized over many bits.
const FIXED_ADDRESSES: [&str; 2] = ["setarch", "-R"];

fn need_sanitizer(library: &str) {
    let found = Command::new("c++").arg(format!("-print-file-name={library}")).output();
    assert!(found.is_ok_and(|found| found.stdout.starts_with(b"/")), "this test needs `c++` with {library}");
    needs::prefix(&FIXED_ADDRESSES);
}

#[test]
#[ignore = "needs c++ with ThreadSanitizer, and setarch -R"]
fn thread_sanitizer_finds_only_the_programs_own_race() {
    need_sanitizer("libtsan.so");
    let installed = Installed::new();
    let program = build(&installed, "tests/habits/checked.cpp", &["-fsanitize=thread", "-lpshm"]);
    assert_eq!(findings(&installed, &FIXED_ADDRESSES, &program, &[]), None);
    assert!(findings(&installed, &FIXED_ADDRESSES, &program, &["race"]).unwrap().contains("raced"));
    // gcc warns that the sanitizer does not follow the header's fences.
    let nodes = build(&installed, "tests/gasnet/messages.c", &["-fsanitize=thread", "-w", "-lpshm"]);
    assert_eq!(findings(&installed, &FIXED_ADDRESSES, &nodes, &[]), None);
}

#[test]
#[ignore = "needs c++ with AddressSanitizer, and setarch -R"]
fn address_sanitizer_finds_nothing() {
    need_sanitizer("libasan.so");
    let installed = Installed::new();
    let program = build(&installed, "tests/habits/checked.cpp", &["-fsanitize=address", "-lpshm"]);
    assert_eq!(findings(&installed, &FIXED_ADDRESSES, &program, &[]), None);
}

#[test]
#[ignore = "needs c++ and valgrind"]
fn valgrind_finds_no_leak() {
    needs::tools(&["valgrind"]);
    let (installed, valgrind) = (Installed::new(), ["valgrind", "-q", "--leak-check=full", "--error-exitcode=1"]);
    assert_eq!(findings(&installed, &valgrind, &installed.compile("tests/habits/checked.cpp"), &[]), None);
}
