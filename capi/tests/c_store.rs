//! The store and its GPU partitions, from C and C++ processes. The programs are in `store/`.

mod common;

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use common::{Installed, Process, Site, build_example, run_each_alone};
use pshm::gpu::{CopyEngines, EngineOrder, Mode, Partition};
use pshm::store::{Mutexes, Queue};
use pshm::{Deadline, Error};

const PATIENCE: Duration = Duration::from_secs(60);

#[test]
fn c_names_objects_and_shares_a_queue_with_rust() {
    let installed = Installed::new();
    let program = installed.compile("tests/store/objects.c");
    run_each_alone(&program, &["opening", "naming", "blocks", "nulls"]);
    Site::new(&program).bereave("constructor", "next_constructor");

    let site = Site::new(&program);
    let (mut doubler, store) = (site.start("doubler"), site.store());
    let (input, output): (_, Queue<u64>) = (store.queue("in", 10).unwrap(), store.find("out").unwrap().unwrap());
    (1..=10_u64).for_each(|value| input.send_by(value, PATIENCE).unwrap());
    (0..=10).for_each(|value| assert_eq!(output.recv_by(PATIENCE), Ok(2 * value)));
    doubler.expect_exit(0);
}

#[test]
fn c_locks_exclude_and_outlive_their_holders() {
    let installed = Installed::new();
    let program = installed.compile("tests/store/locks.c");
    run_each_alone(&program, &["misuse", "nulls"]);
    Site::new(&program).bereave("holder", "heir");
    Site::new(&program).bereave("party", "survivor");

    let site = Site::new(&program);
    Process::expect_success([site.start("watcher"), site.spawn("adder"), site.spawn("adder")]);

    let mut holder = site.start("arrays");
    let bare: Mutexes<()> = site.store().find("bare").unwrap().unwrap();
    let lock = |index, deadline| bare.get(index).unwrap().lock_by(deadline).map(drop).map_err(Error::from);
    assert_eq!([lock(0, Deadline::NOW), lock(2, Deadline::NOW)], [Ok(()), Err(Error::WouldBlock)]);
    holder.kill();
    assert_eq!(lock(2, PATIENCE.into()), Err(Error::OwnerDied));
}

#[test]
fn c_tasks_share_gpus_by_priority() {
    let installed = Installed::new();
    let program = installed.compile("tests/store/gpu.c");
    run_each_alone(&program, &["nulls", "leases", "engines", "several"]);

    let site = Site::new(&program);
    site.run("settings");
    let options = Partition::options().mode(Mode::Rgem).cpus(7).affinity(true).relaxed(false).group_locks(true);
    let options = options.copy_engines(CopyEngines::OneForMigration).engine_order(EngineOrder::Priority);
    assert_eq!(options.open(&site.store(), "all").unwrap().gpus(), ["left", "right"]);

    let site = Site::new(&program);
    let (mut holder, mut waiters) = (site.start("holder"), ["low", "high", "due"].map(|role| site.start(role)));
    let partition = Partition::options().open(&site.store(), "all").unwrap();
    let labels = || Vec::from_iter(partition.requests_by(PATIENCE).unwrap().into_iter().map(|request| request.label));
    waiters[2].await_that("all wait", || labels().len() == 4);
    assert_eq!(labels(), ["holder", "due", "high", "low"]);
    holder.kill();
    Process::expect_success(waiters);
}

#[test]
#[ignore = "needs c++"]
fn cpp_constructs_finds_and_locks() {
    let installed = Installed::new();
    let program = installed.compile("tests/store/owning.cpp");
    run_each_alone(&program, &["waiting", "gpus", "forking"]);
    let site = Site::new(&program);
    site.run("maker");
    site.run("finder");
    site.bereave("holder", "heir");
    site.run("repairer");

    let site = Site::new(&program);
    let mut watcher = site.start("watcher");
    site.start("holder").kill();
    watcher.expect_exit(0);
}

#[test]
#[ignore = "needs c++"]
fn the_cpp_example_shares_its_store_with_the_rust_one() {
    let installed = Installed::new();
    let (workers, store) = (installed.compile("examples/workers.cpp"), installed.path("store"));
    let spawn = |program: &Path, arguments: &[&str]| {
        let mut command = Command::new(program);
        command.arg(&store).args(arguments);
        Process::spawn(program.display(), command)
    };
    let mut tally = spawn(build_example("tally").as_ref(), &[]);
    Process::expect_success([(); 3].map(|()| spawn(&workers, &["3"])));
    tally.expect_exit(0);
    assert_eq!(tally.output(), ["3 workers did 300 jobs", "GPU 0: 200", "GPU 1: 100"]);
    assert!(!store.exists());
}
