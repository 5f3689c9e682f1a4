//! `gasnetex.h` and its companions.

use std::fs;
use std::path::Path;
use std::process::Command;

use nix::unistd::{SysconfVar, sysconf};

use crate::common::{Installed, source};
use crate::{expect_abort, expect_mention, expect_passes, forked, output_of};

const HEADERS: [&str; 7] =
    ["gasnet_fwd.h", "gasnetex.h", "gasnet_vis.h", "gasnet_ratomic.h", "gasnet_coll.h", "gasnet_mk.h", "gasnet.h"];

fn expect_passes_at_1_2_and_5_ranks(name: &str) {
    let installed = Installed::new();
    let program = installed.compile(&format!("tests/gasnet/ex/{name}.c"));
    expect_passes(Command::new(&program), 1);
    expect_passes(forked(2, &program), 2);
    expect_passes(installed.ranks(5, &program), 5);
}

#[test]
fn messages_arrive_in_every_form() {
    expect_passes_at_1_2_and_5_ranks("messages");
}

#[test]
fn transfers_copy_in_every_form() {
    expect_passes_at_1_2_and_5_ranks("transfers");
}

#[test]
fn atomic_operations_apply_to_every_type() {
    expect_passes_at_1_2_and_5_ranks("atomics");
}

#[test]
fn teams_are_made_and_run_collectives() {
    expect_passes_at_1_2_and_5_ranks("teams");
}

#[test]
fn segments_are_attached_or_created_up_to_the_chosen_size() {
    let installed = Installed::new();
    let program = installed.compile("tests/gasnet/ex/segments.c");
    let mut created = forked(3, &program);
    created.arg("created");
    expect_passes(created, 3);

    let [pages, page] = [SysconfVar::_PHYS_PAGES, SysconfVar::PAGE_SIZE].map(|name| sysconf(name).unwrap().unwrap());
    let sizes = [("8MB", 8 << 20), ("8M/P", 8 << 20), ("8 mb / h", 4 << 20), ("0.5/H", pages / 4 * page)];
    for (setting, bytes) in sizes {
        let mut command = forked(2, &program);
        command.env("GASNET_MAX_SEGSIZE", setting);
        expect_mention(&expect_passes(command, 2), &format!("the largest segment has {bytes} bytes"));
    }
}

#[test]
fn mistakes_are_explained() {
    let installed = Installed::new();
    let program = installed.compile("tests/gasnet/ex/mistakes.c");
    expect_mention(&expect_passes(forked(2, &program), 2), "only one endpoint");
    let fatal = [
        ("rank", "no rank 2 among 2"),
        ("kind", "node 0 sent a request to handler 200"),
        ("unheard", "node 0 sent a request to handler 222"),
        ("medium", "an active message was refused"),
        ("twice", "has prepared a message already"),
        ("commit", "cannot commit 9 bytes"),
        ("vector", "differ in length"),
        ("stride", "reaches outside node 1's segment"),
        ("levels", "at most 32 levels"),
        ("notice", "at most GEX_VIS_MAX_PEERCOMPLETION bytes"),
        ("operation", "must be one of its domain's"),
        ("misaligned", "must be aligned"),
        ("domain", "operations that apply to it"),
        ("size", "that type's size"),
        ("pair", "not GEX_TM_INVALID or a pair"),
        ("world", "cannot be destroyed"),
        ("event", "GEX_EVENT_NO_OP cannot be"),
        ("mismatch", "broadcast"),
    ];
    fatal.into_iter().for_each(|(mistake, words)| expect_abort(&program, mistake, words));
}

#[test]
fn constants_and_layouts_are_gasnets() {
    let installed = Installed::new();
    let printed = output_of(Command::new(installed.compile("tests/gasnet/ex/layouts.c")), 0);
    assert_eq!(printed, Vec::from_iter(include_str!("ex/layouts.txt").lines()));

    let parts = fs::read_dir(source("include/pshm/gasnet/ex")).unwrap().map(|entry| entry.unwrap().path());
    for header in parts.chain(HEADERS.map(|name| source("include").join(name))) {
        let text = fs::read_to_string(header).unwrap();
        let defined = text.lines().filter_map(|line| line.strip_prefix("#define GEX_")?.split(' ').next());
        for constant in defined.filter(|name| !name.contains('(') && *name != "HSL_INITIALIZER") {
            expect_mention(&printed, &format!("GEX_{constant} = "));
        }
    }
}

fn check_syntax(installed: &Installed, language: &str, mode: &str, file: &Path) {
    let mut compiler = installed.compiler(language == "c++");
    compiler.args(["-fsyntax-only", "-x", language, mode]).arg(file);
    output_of(compiler, 0);
}

#[test]
fn each_header_stands_alone() {
    let installed = Installed::new();
    let only_includes = installed.path("includes");
    for header in HEADERS {
        fs::write(&only_includes, format!("#include <{header}>\ngex_Rank_t rank;\n")).unwrap();
        check_syntax(&installed, "c", "-DGASNET_SEQ", &only_includes);
    }
}

#[test]
#[ignore = "needs c++"]
fn the_calls_are_cpp_too() {
    let installed = Installed::new();
    for name in ["messages", "transfers", "atomics", "teams", "segments"] {
        check_syntax(&installed, "c++", "-DGASNET_PAR", &source(&format!("tests/gasnet/ex/{name}.c")));
    }
}
