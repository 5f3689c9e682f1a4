//! The installed headers and library agree, and what programs were compiled against stays as it is.

mod common;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use common::{Installed, Process, source};

/// Each has the number of its place, from 1. A new one goes at the end.
const ERRORS: &str = "NULL ARGUMENT PANIC OTHER DIED LEFT TIMED_OUT WOULD_BLOCK JOIN_TIMED_OUT RANK_TAKEN DIFFERS \
    PEER_FAILED ALL_GATHER SETTING DENIED NO_SUCH_RANK TOO_LARGE TOO_LONG PURGED NO_WINDOW OUT_OF_RANGE MISALIGNED \
    HANDLER_TAKEN NO_HANDLER HANDLER IN_HANDLER MISUSE MISMATCH ABANDONED EXISTS NOT_FOUND NOT_A_STORE STORE_VERSION \
    WRONG_TYPE STALE OWNER_DIED PARTY_DIED CONFLICT NO_GPU GPU NO_MEMORY DAMAGED FORKED OS REVOKED CANCELLED \
    UNANSWERED IN_USE";

fn output_of(command: Command) -> Vec<String> {
    let mut process = Process::spawn(command.get_program().to_string_lossy().into_owned(), command);
    process.expect_exit(0);
    process.output().to_vec()
}

/// The names that a bracket follows, outside line comments.
fn functions_in(header: &Path) -> BTreeSet<String> {
    let text = fs::read_to_string(header).unwrap();
    let code = text.lines().filter_map(|line| line.split("//").next());
    let before_brackets = code.flat_map(|line| line.split_inclusive('(')).filter_map(|part| part.strip_suffix('('));
    let names = before_brackets.filter_map(|part| part.rsplit(|c: char| !c.is_alphanumeric() && c != '_').next());
    names.filter(|name| name.starts_with("pshm_")).map(str::to_owned).collect()
}

#[test]
fn error_numbers_never_change() {
    let header = fs::read_to_string(source("include/pshm.h")).unwrap();
    let defined: Vec<_> = header.lines().filter_map(|line| line.strip_prefix("#define PSHM_ERR_")).collect();
    let pinned: Vec<_> = ERRORS.split(' ').zip(1..).map(|(name, number)| format!("{name} {number}")).collect();
    assert_eq!(defined, pinned);
}

#[test]
fn each_error_number_has_its_own_meaning() {
    let (installed, count) = (Installed::new(), ERRORS.split(' ').count());
    let mut command = Command::new(installed.compile("tests/job/meanings.c"));
    command.arg(count.to_string());
    let meanings = output_of(command);
    // Success and an unknown number are among them.
    assert_eq!(meanings.iter().collect::<BTreeSet<_>>().len(), count + 2, "{meanings:?}");
}

#[test]
fn the_structs_of_channels_never_change() {
    let installed = Installed::new();
    assert!(output_of(Command::new(installed.compile("tests/channel/layouts.c"))).is_empty());
}

fn header_compiles(installed: &Installed, is_cpp: bool, header: &str) {
    let mut command = installed.compiler(is_cpp);
    command.args(["-fsyntax-only", "-Wshadow", "-include", header, "-x", if is_cpp { "c++" } else { "c" }]);
    command.arg("/dev/null");
    output_of(command);
}

#[test]
fn the_header_is_c99() {
    header_compiles(&Installed::new(), false, "pshm.h");
}

#[test]
#[ignore = "needs c++"]
fn the_headers_are_cpp17() {
    let installed = Installed::new();
    for header in ["pshm.h", "pshm.hpp", "pshm/interprocess.hpp"] {
        header_compiles(&installed, true, header);
    }
}

#[test]
fn the_library_exports_what_the_header_declares() {
    let installed = Installed::new();
    let mut nm = Command::new("nm");
    nm.args(["--dynamic", "--defined-only"]).arg(installed.path("lib/libpshm.so"));
    let symbols = output_of(nm);
    let names = symbols.iter().filter_map(|line| line.rsplit(' ').next());
    let exported: BTreeSet<_> = names.filter(|name| !name.contains("gasnet")).map(str::to_owned).collect();
    assert!(exported.contains("pshm_join"));
    assert_eq!(exported, functions_in(&installed.path("include/pshm.h")));
}
