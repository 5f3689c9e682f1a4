//! The manual's links lead somewhere, and its C, C++, CMake and shell run. Its Rust runs as doctests, and its Python
//! in `python/tests/test_manual.py`.

mod common;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use common::{Installed, Process, build_example, needs, source};

/// A fenced block, such as one that opens with "```c ranks=2".
struct Block {
    page: PathBuf,
    language: String,
    attribute: String,
    code: String,
}

fn pages_in(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path().canonicalize().unwrap());
    let paths = paths.flat_map(|path| if path.is_dir() { pages_in(&path) } else { vec![path] });
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "md")).collect()
}

fn pages() -> Vec<PathBuf> {
    [vec![source("../README.md").canonicalize().unwrap()], pages_in(&source("../docs"))].concat()
}

/// The page's prose and its blocks, in turns.
fn parts_of(page: &Path) -> Vec<String> {
    fs::read_to_string(page).unwrap().split("\n```").map(str::to_owned).collect()
}

fn blocks_of(page: PathBuf) -> impl Iterator<Item = Block> {
    parts_of(&page).into_iter().skip(1).step_by(2).map(move |part| {
        let (head, code) = part.split_once('\n').unwrap();
        let (language, attribute) = head.split_once(' ').unwrap_or((head, ""));
        Block { page: page.clone(), language: language.into(), attribute: attribute.into(), code: format!("{code}\n") }
    })
}

fn blocks_in(language: &str) -> Vec<Block> {
    let blocks = Vec::from_iter(pages().into_iter().flat_map(blocks_of).filter(|block| block.language == language));
    assert!(!blocks.is_empty());
    blocks
}

fn prose_of(page: &Path) -> String {
    parts_of(page).into_iter().step_by(2).collect()
}

fn has_anchor(page: &Path, anchor: &str) -> bool {
    let prose = prose_of(page).to_lowercase().replace(|c: char| !c.is_alphanumeric() && !" -_#\n".contains(c), "");
    let mut headings = prose.lines().filter(|line| line.starts_with('#'));
    headings.any(|heading| heading.trim_start_matches(['#', ' ']).replace(' ', "-") == anchor)
}

fn passes_in(folder: &Path, block: &Block, mut command: Command) {
    command.current_dir(folder);
    Process::spawn(format!("{}:\n{}", block.page.display(), block.code), command).expect_exit(0);
}

#[test]
fn every_link_leads_somewhere_and_the_readme_links_every_page() {
    let mut unlisted = pages_in(&source("../docs"));
    for page in pages() {
        for link in prose_of(&page).split("](").skip(1).map(|rest| rest.split_once(')').unwrap().0) {
            let (path, anchor) = link.split_once('#').unwrap_or((link, ""));
            if !link.contains("://") {
                let target = if path.is_empty() { Ok(page.clone()) } else { page.with_file_name(path).canonicalize() };
                let target = target.ok().filter(|target| anchor.is_empty() || has_anchor(target, anchor));
                let target = target.unwrap_or_else(|| panic!("{} has a broken link to {link}", page.display()));
                unlisted.retain(|other| *other != target || !page.ends_with("README.md"));
            }
        }
    }
    assert!(unlisted.is_empty(), "{unlisted:?}");
}

#[test]
fn every_block_is_of_a_kind_that_some_test_runs() {
    let (root, doctests) = (source("..").canonicalize().unwrap(), include_str!("../../src/lib.rs"));
    for Block { page, language, attribute, .. } in pages().into_iter().flat_map(blocks_of) {
        let is_run = match (language.as_str(), attribute.as_str()) {
            ("rust", "") => doctests.contains(&format!("\"../{}\"", page.strip_prefix(&root).unwrap().display())),
            ("text" | "c" | "cpp" | "cmake" | "python" | "sh", "") => true,
            ("sh", "no_run") | ("python", "torchrun") => true,
            ("c" | "cpp" | "python", ranks) => ranks.starts_with("ranks="),
            _ => false,
        };
        assert!(is_run, "no test runs the block `{language} {attribute}` of {}", page.display());
    }
}

fn programs_pass(language: &str) {
    let installed = Installed::new();
    for block in blocks_in(language) {
        let (file, folder) = (installed.path(&format!("manual.{language}")), tempfile::tempdir().unwrap());
        fs::write(&file, &block.code).unwrap();
        let program = installed.compile(file.to_str().unwrap());
        let ranks = block.attribute.strip_prefix("ranks=").map(|ranks| ranks.parse().unwrap());
        let command = ranks.map_or_else(|| Command::new(&program), |ranks| installed.ranks(ranks, &program));
        passes_in(folder.path(), &block, command);
    }
}

#[test]
fn the_c_runs() {
    programs_pass("c");
}

#[test]
#[ignore = "needs c++"]
fn the_cpp_runs() {
    needs::tools(&["c++"]);
    programs_pass("cpp");
}

#[test]
#[ignore = "needs c++, cmake and make"]
fn the_cmake_builds_its_pages_first_program() {
    needs::tools(&["c++", "cmake", "make"]);
    let installed = Installed::new();
    for block in blocks_in("cmake") {
        let folder = tempfile::tempdir().unwrap();
        let program = blocks_of(block.page.clone()).find(|block| block.language == "cpp").unwrap();
        fs::write(folder.path().join("main.cpp"), program.code).unwrap();
        fs::write(folder.path().join("CMakeLists.txt"), &block.code).unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", "cmake -B build && cmake --build build"]).env("CMAKE_PREFIX_PATH", installed.path(""));
        passes_in(folder.path(), &block, command);
    }
}

/// Commands that install, or that need other software, are marked `no_run` and only parsed.
#[test]
fn the_shell_runs() {
    let (installed, primes) = (Installed::new(), build_example("primes"));
    let path = format!("{}:{}", installed.path("bin").display(), std::env::var("PATH").unwrap());
    for block in blocks_in("sh") {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir_all(folder.path().join("target/debug")).unwrap();
        std::os::unix::fs::symlink(&primes, folder.path().join("target/debug/primes")).unwrap();
        let mut command = Command::new("bash");
        // After a failure, nothing that it has put in the background may stay.
        let code = format!("trap 'kill -9 $(jobs -p) 2>/dev/null || true' EXIT\n{}", block.code);
        command.args([if block.attribute == "no_run" { "-nc" } else { "-ec" }, &code]).env("PATH", &path);
        passes_in(folder.path(), &block, command);
    }
}
