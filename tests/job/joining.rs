//! How ranks find each other.

use std::path::Path;
use std::time::Duration;
use std::{env, fs, thread};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use pshm::{Endpoint, Error, MAX_RANKS};

use crate::assert_fails;
use crate::common::{Job, Process, check, hear, payload, say};

/// Shows that the ranks share a job, and that its messages belong to `key`.
fn greet(endpoint: &Endpoint, key: usize) {
    let (rank, size) = (endpoint.rank(), endpoint.size());
    let previous = (rank + size - 1) % size;
    endpoint.send((rank + 1) % size, &payload((key, rank), 40)).unwrap();
    check((key, previous), 40, &endpoint.recv().unwrap());
    assert_eq!(endpoint.exchange(&rank).unwrap(), Vec::from_iter(0..size));
    endpoint.barrier().unwrap();
}

fn join_and_greet() {
    greet(&Endpoint::join().unwrap(), 0);
}

fn job_name() -> String {
    env::var("PSHM_JOB").unwrap()
}

/// Waits until the rank holds its job's segment, which it does from its arrival on.
fn await_arrival(rank: &mut Process) {
    let maps = format!("/proc/{}/maps", rank.pid());
    rank.await_that("it has arrived", || fs::read_to_string(&maps).unwrap().contains("memfd:pshm:"));
}

#[test]
fn ranks_arrive_in_any_order() {
    let program = Job::new(3).program(join_and_greet);
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        let mut ranks = Vec::new();
        for rank in order {
            ranks.last_mut().map(await_arrival);
            ranks.push(program.rank(rank).spawn());
        }
        Process::expect_success(ranks);
    }
}

#[test]
fn variables_give_the_rank_and_size() {
    let program = Job::new(3).program(|| {
        let endpoint = Endpoint::join().unwrap();
        say(format!("{} of {}", endpoint.rank(), endpoint.size()));
    });
    let mut ranks = program.spawn_all();
    assert_eq!(Vec::from_iter(ranks.iter_mut().map(Process::line)), ["0 of 3", "1 of 3", "2 of 3"]);
    Process::expect_success(ranks);
}

#[test]
fn without_variables_a_process_is_a_job_of_one() {
    let program = Job::new(1).program(|| {
        let endpoints = [(); 2].map(|()| Endpoint::join().unwrap());
        for (key, endpoint) in endpoints.iter().enumerate() {
            assert_eq!((endpoint.rank(), endpoint.size()), (0, 1));
            greet(endpoint, key);
        }
    });
    program.rank(0).prefix(["env", "-u", "PSHM_JOB", "-u", "PSHM_RANK", "-u", "PSHM_SIZE"]).spawn().expect_exit(0);
}

#[test]
fn a_path_or_a_folder_names_a_job_and_is_left_clean() {
    let program = Job::new(3).program(join_and_greet);
    let root = tempfile::tempdir().unwrap();
    let too_long_for_a_socket = root.path().join("deep".repeat(30));
    for folder in [root.path().join("near"), too_long_for_a_socket] {
        fs::create_dir(&folder).unwrap();
        for name in [&folder, &folder.join("job")].map(Path::new) {
            Process::expect_success((0..3).map(|rank| program.rank(rank).env("PSHM_JOB", name).spawn()));
            assert_eq!(fs::read_dir(&folder).unwrap().count(), 0, "{name:?} left a file");
        }
    }
}

#[test]
fn a_process_can_be_in_two_jobs() {
    Job::new(3).run(|first| {
        let second = Endpoint::builder().job(job_name() + "-second").rank(2 - first.rank()).join().unwrap();
        first.send(first.rank(), b"first only").unwrap();
        greet(&second, 2);
        drop(second);
        assert_eq!(&*first.recv_from(first.rank()).unwrap(), b"first only");
        first.barrier().unwrap();
        greet(first, 1);
    });
}

#[test]
fn ranks_can_be_threads_of_one_process() {
    Job::new(1).run_unjoined(|| {
        thread::scope(|scope| {
            for rank in 0..5 {
                scope.spawn(move || greet(&Endpoint::builder().rank(rank).size(5).join().unwrap(), 0));
            }
        });
    });
}

#[test]
fn a_name_can_be_used_again_at_once() {
    Job::new(3).run_unjoined(|| (0..50).for_each(|round| greet(&Endpoint::join().unwrap(), round)));
}

#[test]
fn the_largest_job_works() {
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    assert!(most_files >= 3 * MAX_RANKS as u64, "this test needs `ulimit -Hn` to allow two pipes to each rank");
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files).unwrap();
    let job = Job::new(MAX_RANKS).time_limit(Duration::from_secs(300)).env("PSHM_JOIN_TIMEOUT", "300");
    job.run(|endpoint| greet(endpoint, 0));
}

#[test]
fn impossible_sizes_and_ranks_are_refused() {
    Job::new(1).run_unjoined(|| {
        for size in [0, MAX_RANKS + 1] {
            let error = Endpoint::builder().size(size).join().unwrap_err().to_string();
            assert!(error.contains(&format!("is {size};")) && error.contains("1 to 1024"), "{error}");
        }
        assert_fails!(Endpoint::builder().rank(2).size(2).join(), Error::NoSuchRank { rank: 2, size: 2, .. });
    });
}

#[test]
fn a_join_that_times_out_names_the_missing() {
    let program = Job::new(4).env("PSHM_JOIN_TIMEOUT", "20ms").program(|| {
        assert_fails!(Endpoint::join(), Error::JoinTimedOut { missing, .. } if missing == [0, 2, 3]);
    });
    program.rank(1).spawn().expect_exit(0);
}

#[test]
fn a_stranger_is_refused_and_the_job_goes_on() {
    let job = Job::new(2);
    let member = job.clone().program(|| {
        let endpoint = Endpoint::join().unwrap();
        say("joined");
        hear();
        greet(&endpoint, 0);
    });
    let stranger = job.program(|| {
        assert_fails!(Endpoint::join(), Error::RankTaken { rank: 1, .. });
        assert_fails!(Endpoint::builder().size(3).join(), Error::Differs { ours: 3, theirs: 2, .. });
        assert_fails!(Endpoint::builder().queue_depth(5).join(), Error::Differs { ours: 5, .. });
    });
    let mut members = member.spawn_all();
    members.iter_mut().for_each(|member| assert_eq!(member.line(), "joined"));
    stranger.rank(1).spawn().expect_exit(0);
    members.iter_mut().for_each(|member| member.tell("go on"));
    Process::expect_success(members);
}

#[test]
fn waiting_for_an_old_job_to_end_takes_no_descriptors() {
    Job::new(2).run_unjoined(|| {
        let endpoint = Endpoint::join().unwrap();
        if endpoint.rank() == 0 {
            assert_fails!(endpoint.recv(), Error::Left { rank: 1 });
            let descriptors = || std::fs::read_dir("/proc/self/fd").unwrap().count();
            let before = descriptors();
            let again = Endpoint::builder().rank(1).join_timeout(std::time::Duration::from_millis(200)).join();
            assert_fails!(again, Error::JoinTimedOut { .. });
            // The usher may still be greeting.
            assert!(descriptors() <= before + 1);
        }
    });
}
