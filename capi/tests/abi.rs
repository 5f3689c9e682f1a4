//! The installed headers and library agree, and what programs were compiled against stays as it is.

mod common;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use common::{Installed, Process};

const HEADER: &str = include_str!("../include/pshm.h");
const RELEASED: &str = include_str!("released.c");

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

fn exported_symbols(installed: &Installed) -> BTreeSet<String> {
    let mut nm = Command::new("nm");
    nm.args(["--dynamic", "--defined-only"]).arg(installed.path("lib/libpshm.so"));
    output_of(nm).iter().filter_map(|line| line.rsplit(' ').next()).map(str::to_owned).collect()
}

#[test]
fn released_numbers_structures_and_functions_never_change() {
    let installed = Installed::new();
    let program = installed.compile_with("tests/released.c", &["-std=c11".as_ref()]);
    assert!(output_of(Command::new(program)).is_empty());

    let recorded: BTreeSet<_> = RELEASED.split(['(', ')', ',', ' ']).collect();
    let constants = HEADER.lines().filter_map(|line| Some(line.strip_prefix("#define ")?.split_once(' ')?.0));
    let structures = HEADER.lines().filter_map(|line| line.strip_prefix("typedef struct ")?.strip_suffix(" {"));
    let symbols = exported_symbols(&installed);
    let names = constants.chain(structures).chain(symbols.iter().map(String::as_str));
    assert_eq!(Vec::from_iter(names.filter(|name| !recorded.contains(name))), [""; 0], "add these to released.c");
}

#[test]
fn each_error_number_has_its_own_meaning() {
    let (installed, count) = (Installed::new(), HEADER.matches("#define PSHM_ERR_").count());
    let mut command = Command::new(installed.compile("tests/job/meanings.c"));
    command.arg(count.to_string());
    let meanings = output_of(command);
    // Success and an unknown number are among them.
    assert_eq!(meanings.iter().collect::<BTreeSet<_>>().len(), count + 2, "{meanings:?}");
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
    let mut exported = exported_symbols(&installed);
    exported.retain(|name| !name.contains("gasnet"));
    assert!(exported.contains("pshm_join"));
    assert_eq!(exported, functions_in(&installed.path("include/pshm.h")));
}
