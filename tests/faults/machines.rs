//! Other machines than the one at hand: other caches, older kernels, and busy neighbours.

use std::fs;
use std::path::Path;
use std::process::Command;

use pshm::Endpoint;

use crate::common::inspect::segment_memory;
use crate::common::{Job, Process, check, needs, payload, say};
use crate::{hear, work};

/// Makes every processor of a folder like `/sys/devices/system/cpu` report this level 2 cache.
fn describe_caches(folder: &Path, size: &str) {
    for cpu in fs::read_dir("/sys/devices/system/cpu").unwrap() {
        let cache = folder.join(cpu.unwrap().file_name()).join("cache/index0");
        fs::create_dir_all(&cache).unwrap();
        for (name, text) in [("level", "2"), ("type", "Unified"), ("size", size)] {
            fs::write(cache.join(name), text).unwrap();
        }
    }
}

#[test]
#[ignore = "needs two processors, and root for namespaces"]
fn ranks_that_see_different_caches_take_the_layout_of_the_first() {
    let program = Job::new(2).program(|| {
        let endpoint = Endpoint::join().unwrap();
        for number in 0..5000 {
            match endpoint.rank() {
                0 => endpoint.send(1, &payload(number, 5000)).unwrap(),
                _ => check(number, 5000, &endpoint.recv().unwrap()),
            }
        }
        endpoint.barrier().unwrap();
        let ring_mib = segment_memory() >> 20;
        let mut data = if endpoint.rank() == 0 { payload(0, 20 << 20) } else { vec![0; 20 << 20] };
        endpoint.barrier().and_then(|()| endpoint.broadcast(0, &mut data)).unwrap();
        check(0, 20 << 20, &data);
        work(&endpoint);
        assert!(!endpoint.is_crowded(), "this test needs two processors, since a ring does not grow on one");
        say(ring_mib);
    });
    needs::prefix(&["unshare", "--mount"]);
    for (sizes, ring_mib) in [(["256K", "2048K"], 1), (["2048K", "256K"], 8), (["", "256K"], 4)] {
        let folders =
            sizes.map(|size| tempfile::tempdir().inspect(|folder| describe_caches(folder.path(), size)).unwrap());
        let script = "mount --bind \"$CPUS\" /sys/devices/system/cpu && exec \"$@\"";
        let mut ranks = [0, 1].map(|rank| {
            let launch = program.rank(rank).env("CPUS", folders[rank].path());
            let mut process = launch.prefix(["unshare", "--mount", "sh", "-c", script, "sh"]).spawn();
            if rank == 0 {
                process.await_arrival();
            }
            process
        });
        assert_eq!(ranks[0].line(), ring_mib.to_string(), "{sizes:?}");
        Process::expect_success(ranks);
    }
}

#[test]
#[ignore = "needs strace"]
fn collectives_sleep_and_wake_where_futex_waitv_is_refused() {
    let program = Job::new(2).program(|| {
        let endpoint = Endpoint::join().unwrap();
        say("joined");
        if endpoint.rank() == 1 {
            hear();
        }
        endpoint.barrier().unwrap();
        work(&endpoint);
    });
    let log = tempfile::NamedTempFile::new().unwrap();
    let refusing = ["strace", "-f", "-e", "trace=futex_waitv", "-e", "inject=futex_waitv:error=ENOSYS", "-o"];
    let refusing = [&refusing[..], &[log.path().to_str().unwrap()]].concat();
    needs::prefix(&refusing);
    let mut ranks = [program.rank(0).prefix(refusing).spawn(), program.rank(1).spawn()];
    ranks.iter_mut().for_each(|rank| rank.expect_line("joined"));
    let refusals = || fs::read_to_string(log.path()).unwrap().matches("ENOSYS").count();
    ranks[0].await_that("try futex_waitv", || refusals() != 0);
    ranks[1].tell("go on");
    Process::expect_success(ranks);
    assert_eq!(refusals(), 1);
}

#[test]
fn ranks_that_share_a_processor_with_a_busy_loop_lose_no_wake_up() {
    let program = Job::new(4).program(|| {
        let endpoint = Endpoint::join().unwrap();
        (0..300).for_each(|_| work(&endpoint));
    });
    let cpu = nix::sched::sched_getcpu().unwrap().to_string();
    let pinned = ["taskset", "--cpu-list", &cpu];
    needs::prefix(&pinned);
    let mut busy = Command::new(pinned[0]);
    busy.args(&pinned[1..]).args(["sh", "-c", "while :; do :; done"]);
    let _busy = Process::spawn("a busy loop", busy);
    Process::expect_success([0, 1, 2, 3].map(|rank| program.rank(rank).prefix(pinned).spawn()));
}
