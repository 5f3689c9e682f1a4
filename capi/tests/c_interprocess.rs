//! What replaces Boost.Interprocess, from C and C++ processes. The programs are in `interprocess/`.

mod common;

use std::fs;
use std::process::Command;
use std::time::Duration;

use common::{Installed, Process, Site, needs, run_each_alone, source};
use pshm::store::{Array, MessageQueue, Opaque, RwLock, Semaphore, embedded};
use pshm::{Deadline, Error};

const PATIENCE: Duration = Duration::from_secs(60);

#[test]
fn c_shares_embedded_and_named_locks_and_a_message_queue_with_rust() {
    let installed = Installed::new();
    let program = installed.compile("tests/interprocess/embedded.c");
    run_each_alone(&program, &["pointers", "refusals"]);
    Site::new(&program).bereave("holder", "heir");

    let site = Site::new(&program);
    let (mut waiter, store) = (site.start("waiter"), site.store());
    let bank: Array<Opaque> =
        store.of_type("bank", 208, 8).unwrap().values_by("bank", Deadline::NEVER).unwrap().unwrap();
    let guard = embedded::Mutex::at(bank.bytes(), 0).unwrap().lock_by(PATIENCE).unwrap();
    bank.bytes().put(200, &[1]).unwrap();
    embedded::Condvar::at(bank.bytes(), 56).unwrap().notify().unwrap();
    embedded::Semaphore::at(bank.bytes(), 192).unwrap().post(3).unwrap();
    drop(guard);
    waiter.expect_exit(0);

    let mut named = site.start("named");
    let (level, mail): (RwLock<u32>, MessageQueue) =
        (store.wait_for("level").unwrap(), store.wait_for("mail").unwrap());
    assert_eq!(level.write_by(Deadline::NOW).err().map(Error::from), Some(Error::WouldBlock));
    store.wait_for::<Semaphore>("go").unwrap().post(1).unwrap();
    *level.write_by(PATIENCE).unwrap() += 1;
    mail.send(b"rust", 3).unwrap();
    named.expect_exit(0);
    assert_eq!(mail.recv_by(&mut [0], Deadline::NOW).map(|received| received.priority), Ok(5));
}

#[test]
#[ignore = "needs c++"]
fn cpp_constructs_any_type_and_shares_standard_containers() {
    let installed = Installed::new();
    let program = installed.compile("tests/interprocess/objects.cpp");
    run_each_alone(&program, &["constructing", "refusing", "pointing", "regions"]);
    let site = Site::new(&program);
    ["maker", "finder"].into_iter().for_each(|role| site.run(role));
}

#[test]
#[ignore = "needs c++"]
fn cpp_locks_take_the_standards_guards_and_clocks() {
    let installed = Installed::new();
    run_each_alone(&installed.compile("tests/interprocess/locks.cpp"), &["counting", "timing", "naming"]);
}

#[test]
#[ignore = "needs c++"]
fn types_with_local_addresses_do_not_compile() {
    let installed = Installed::new();
    let mut command = installed.compiler(true);
    command.arg("-fsyntax-only").arg(source("tests/interprocess/local.cpp"));
    let mut compiler = Process::spawn("c++", command);
    compiler.expect_exit(1);
    let lines = fs::read_to_string(source("tests/interprocess/local.cpp")).unwrap();
    let (body, output) =
        (lines.lines().zip(1..).skip_while(|(line, _)| !line.starts_with("void")), compiler.output().join("\n"));
    for (line, number) in body.filter(|(line, _)| line.ends_with(';')) {
        let after = output.split_once(&format!("local.cpp:{number}:")).expect(line).1;
        let error = after.lines().find(|line| line.contains("error:")).expect(line);
        assert!(error.contains("of one process"), "{line}: {error}");
    }
}

#[test]
#[ignore = "needs c++, and Boost in TEST_BOOST"]
fn boosts_containers_work_at_other_addresses() {
    let boost = needs::path_in("TEST_BOOST", "the folder of Boost's headers").into_os_string();
    let installed = Installed::new();
    // Offset pointers are at their weakest against an optimizer.
    let program =
        installed.compile_with("tests/interprocess/containers.cpp", &["-O2".as_ref(), "-isystem".as_ref(), &boost]);
    let site = Site::new(&program);
    ["maker", "finder"].into_iter().for_each(|role| site.run(role));
}

#[test]
#[ignore = "needs cmake, make and c++"]
fn cmake_finds_a_moved_prefix_and_the_example_outlives_each_holder() {
    needs::tools(&["cmake", "make", "c++"]);
    let (installed, folder) = (Installed::new(), tempfile::tempdir().unwrap());
    let (prefix, build) = (folder.path().join("moved prefix"), folder.path().join("build"));
    fs::rename(installed.path(""), &prefix).unwrap();
    let run = |command: &mut Command| {
        let mut process = Process::spawn(format!("{command:?}"), std::mem::replace(command, Command::new("")));
        process.expect_exit(0);
        process.output().join("\n")
    };
    let mut configure = Command::new("cmake");
    configure.arg("-S").arg(source("examples/cmake")).arg("-B").arg(&build).env("CMAKE_PREFIX_PATH", &prefix);
    // The targets must raise the standard.
    run(configure.args(["-DCMAKE_CXX_STANDARD=11", "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Werror", "-Werror=dev"]));
    run(Command::new("cmake").arg("--build").arg(&build));
    let expected = "mutex: its holder died\nentries: 3\nrecursive mutex: its holder died\nafter a writer: its holder died\n\
        after a reader: free\nslots: 1\nafter a waiter: free";
    assert_eq!(run(&mut Command::new(build.join("survivor"))), expected);

    fs::write(folder.path().join("CMakeLists.txt"), ONLY_C).unwrap();
    fs::copy(source("examples/ping.c"), folder.path().join("ping.c")).unwrap();
    run(Command::new("cmake").args(["-S.", "-Bc"]).current_dir(&folder).env("CMAKE_PREFIX_PATH", &prefix));
    run(Command::new("cmake").args(["--build", "c"]).current_dir(&folder));
    fs::remove_dir_all(&prefix).unwrap();
    assert_eq!(run(&mut Command::new(build.join("survivor-static"))), expected);
}

const ONLY_C: &str = "cmake_minimum_required(VERSION 3.17)
project(ping C)
find_package(pshm 99 QUIET)
if(pshm_FOUND)
  message(FATAL_ERROR \"a later release was asked for\")
endif()
find_package(pshm REQUIRED)
add_executable(ping ping.c)
target_link_libraries(ping pshm::pshm)
";
