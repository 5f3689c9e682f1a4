//! Long messages whose ends are stopped, killed or kept apart.

use std::thread;
use std::time::Duration;

use nix::sys::signal::SIGCONT;
use pshm::{Deadline, Endpoint, Error, MAX_PAYLOAD, Way};

use crate::common::seccomp::deny;
use crate::common::{Job, Process, Program, check, hear, needs, payload, say};
use crate::{assert_fails, await_that, capacity, halt, join, start};

const CHUNKS: &str = "1024GiB";
const DIRECT: &str = "0";
const LEN: usize = (64 << 20) + 3;
const SHORTER: usize = 1_000_003;

fn job(size: usize, threshold: &str) -> Job {
    Job::cramped(size).env("PSHM_DIRECT_THRESHOLD", threshold)
}

fn send_long(endpoint: &Endpoint) -> pshm::Result<()> {
    let bytes = payload(0, LEN);
    say("sending");
    endpoint.send(1, &bytes)
}

fn receive_a_part(endpoint: &Endpoint) {
    hear();
    (0..3).for_each(|_| assert_fails!(endpoint.recv_from_by(0, Deadline::NOW), Error::WouldBlock));
    halt("half way");
}

/// Returns once rank 1 has a part of rank 0's message.
fn start_half_way<const SIZE: usize>(program: &Program) -> [Process; SIZE] {
    let mut ranks = start(program);
    ranks[0].expect_line("sending");
    ranks[0].await_sleep();
    ranks[1].tell("begin");
    ranks[1].expect_line("half way");
    ranks
}

#[test]
fn a_sender_stopped_half_way_holds_up_no_other() {
    let program = job(4, CHUNKS).program(|| {
        let endpoint = join();
        match endpoint.rank() {
            0 => send_long(&endpoint).unwrap(),
            1 => {
                receive_a_part(&endpoint);
                (0..10).for_each(|_| check(0, SHORTER, &endpoint.recv().unwrap()));
                assert_fails!(endpoint.recv_from_by(0, Duration::from_millis(20)), Error::TimedOut);
                say("served the others");
                let mut buffer = vec![0; LEN];
                assert_eq!(endpoint.recv_into(0, &mut buffer), Ok(LEN));
                check(0, LEN, &buffer);
            }
            _ => (0..5).for_each(|_| endpoint.send(1, &payload(0, SHORTER)).unwrap()),
        }
        endpoint.barrier().unwrap();
    });
    let mut ranks = start_half_way::<4>(&program);
    ranks[0].stop();
    ranks[1].tell("go on");
    ranks[1].expect_line("served the others");
    ranks[0].signal(SIGCONT);
    Process::expect_success(ranks);
}

#[test]
fn a_death_half_way_gives_an_error_and_frees_the_pages() {
    let body = || {
        let endpoint = join();
        if endpoint.rank() == 0 {
            let before = capacity(&endpoint, MAX_PAYLOAD);
            assert_fails!(send_long(&endpoint), Error::Died { rank: 1 });
            await_that("the pages are back", || capacity(&endpoint, MAX_PAYLOAD) == before);
        } else {
            receive_a_part(&endpoint);
            assert_fails!(endpoint.recv(), Error::Died { rank: 0 });
            assert_fails!(endpoint.recv_into(0, &mut []), Error::Died { rank: 0 });
        }
    };
    for program in [CHUNKS, DIRECT].map(|way| job(2, way).program(body)) {
        for victim in [0, 1] {
            let mut ranks = start_half_way::<2>(&program);
            ranks[victim].kill();
            if victim == 0 {
                ranks[1].tell("go on");
            }
            ranks[1 - victim].expect_exit(0);
        }
    }
}

#[test]
fn a_thread_that_gives_up_half_way_leaves_the_message_to_another() {
    let program = job(2, DIRECT).program(|| {
        let endpoint = join();
        for _ in 0..4 {
            if endpoint.rank() == 0 {
                send_long(&endpoint).unwrap();
            } else {
                let mut buffer = vec![0; LEN];
                assert_fails!(endpoint.recv_into(0, &mut []), Error::TooLong { .. });
                thread::scope(|scope| {
                    let patient = scope.spawn(|| {
                        // Either order must work, but coming second is the harder one.
                        thread::sleep(Duration::from_millis(2));
                        endpoint.recv_from(&[0, 1])
                    });
                    match endpoint.recv_into_by(0, &mut buffer, Duration::from_millis(15)) {
                        // It was quick enough after all, so the other thread needs a message too.
                        Ok(_) => endpoint.send(1, &buffer).unwrap(),
                        Err(error) => assert_eq!(error, Error::TimedOut),
                    }
                    check(0, LEN, &patient.join().unwrap().unwrap());
                });
            }
            endpoint.barrier().unwrap();
        }
    });
    Process::expect_success(start::<2>(&program));
}

fn exchange_long(endpoint: &Endpoint, way: Way) {
    assert_eq!(endpoint.way_from(1 - endpoint.rank(), SHORTER), Ok(way));
    for from in [0, 1] {
        match endpoint.rank() == from {
            true => endpoint.send(1 - from, &payload(from, SHORTER)).unwrap(),
            false => check(from, SHORTER, &endpoint.recv().unwrap()),
        }
    }
    endpoint.barrier().unwrap();
}

#[test]
#[ignore = "needs the right to read another process's memory, which Yama may deny"]
fn a_seccomp_filter_makes_direct_reads_fall_back() {
    let program = job(2, DIRECT).program(|| {
        let endpoint = Endpoint::join().unwrap();
        let way = endpoint.way_from(1 - endpoint.rank(), SHORTER).unwrap();
        say(format!("{way:?}"));
        exchange_long(&endpoint, way);
        deny(libc::SYS_process_vm_readv, libc::EPERM);
        exchange_long(&endpoint, Way::Chunks);
    });
    let mut ranks = program.spawn_all();
    assert_eq!(ranks[0].line(), "Direct", "this test needs the right to read another process's memory");
    Process::expect_success(ranks);
}

#[test]
#[ignore = "needs root, for namespaces"]
fn pid_namespaces_make_direct_reads_fall_back() {
    let program = job(2, DIRECT).program(|| exchange_long(&Endpoint::join().unwrap(), Way::Chunks));
    let apart = ["unshare", "--pid", "--kill-child"];
    needs::prefix(&apart);
    Process::expect_success([0, 1].map(|rank| program.rank(rank).prefix(apart).spawn()));
}
