//! A member forks, or calls `exec`.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use pshm::{Deadline, Error, MAX_PAYLOAD, Status};

use crate::common::inspect::descriptors;
use crate::common::{Job, Process, check, fill, is_child, payload, say};
use crate::leftovers::{assert_holds_nothing, assert_name_is_free};
use crate::{PING, assert_fails, halt, join, join_and_work, start, work};

#[test]
fn a_childs_calls_fail() {
    Job::new(2).run(|endpoint| {
        let (peer, window) = (1 - endpoint.rank(), endpoint.create_window(8).unwrap());
        work(endpoint);
        if is_child() {
            let results = [
                ("send", endpoint.send(peer, b"short")),
                ("long send", endpoint.send(peer, &[0; MAX_PAYLOAD])),
                ("reserve", endpoint.reserve(peer, 8).map(drop)),
                ("request", endpoint.request(peer, PING).send()),
                ("long request", endpoint.request(peer, PING).long(0, b"x").send()),
                ("recv", endpoint.recv().map(drop)),
                ("recv now", endpoint.recv_from_by(peer, Deadline::NOW).map(drop)),
                ("poll", endpoint.poll().map(drop)),
                ("wait", endpoint.wait_until_by(Duration::from_secs(60), || false)),
                ("barrier", endpoint.barrier()),
                ("broadcast", endpoint.broadcast(0, &mut [0])),
                ("exchange", endpoint.exchange(&0).map(drop)),
                ("status", endpoint.status(peer).map(drop)),
                ("create_window", endpoint.create_window(8).map(drop)),
                ("window", endpoint.window(peer).map(drop)),
                ("put", window.put(0, b"x")),
                ("atomic", window.atomic64(0).map(drop)),
                ("common", endpoint.common().map(drop)),
            ];
            let wrong = Vec::from_iter(results.iter().filter(|(_, result)| *result != Err(Error::Forked)));
            assert!(wrong.is_empty(), "{wrong:?}");
            std::process::exit(0);
        }
        work(endpoint);
    });
}

#[test]
fn a_child_that_uses_and_drops_its_handles_harms_nothing() {
    let program = Job::new(2).program(|| {
        let endpoint = join();
        let peer = 1 - endpoint.rank();
        for len in [8, MAX_PAYLOAD] {
            endpoint.send(peer, &payload("held", len)).unwrap();
            let (held, mut buffer) = (endpoint.recv_from(peer).unwrap(), endpoint.reserve(peer, len).unwrap());
            fill("parent", &mut buffer);
            if is_child() {
                fill("child", &mut buffer);
                buffer.commit();
                drop(held);
                drop(endpoint);
                assert_holds_nothing();
                std::process::exit(0);
            }
            check("held", len, &held);
            buffer.commit();
            check("parent", len, &endpoint.recv_from(peer).unwrap());
        }
        assert_eq!(endpoint.status(peer), Ok(Status::Alive));
        work(&endpoint);
    });
    Process::expect_success(start::<2>(&program));
}

#[test]
fn a_death_is_seen_and_the_name_is_free_while_a_child_lives() {
    let job = Job::new(2);
    let name = job.name();
    let first = job.clone().program(|| {
        let endpoint = join();
        if endpoint.rank() == 1 {
            assert_fails!(endpoint.recv(), Error::Died { rank: 0 });
        } else if is_child() {
            assert_holds_nothing();
            halt("forked");
            say("still here");
            std::process::exit(0);
        }
    });
    let second = job.program(join_and_work);
    let mut parent = first.rank(0).spawn();
    parent.await_arrival();
    let mut peer = first.rank(1).spawn();
    parent.expect_line("joined");
    parent.expect_line("forked");
    parent.kill();
    peer.expect_exit(0);
    assert_name_is_free(&name);
    Process::expect_success(second.spawn_all());
    parent.tell("end");
    parent.expect_line("still here");
    parent.output();
}

#[test]
fn exec_is_a_death_and_passes_nothing_on() {
    let job = Job::new(2);
    let name = job.name();
    let program = job.program(|| {
        let endpoint = join();
        if endpoint.rank() == 0 {
            panic!("{}", Command::new("cat").exec());
        }
        assert_fails!(endpoint.recv(), Error::Died { rank: 0 });
    });
    let [mut cat, mut peer] = start(&program);
    peer.expect_exit(0);
    cat.tell("said: echo");
    cat.expect_line("echo");
    assert!(!descriptors(cat.pid()).iter().any(|(_, target)| target.contains("memfd:")));
    assert_name_is_free(&name);
}

#[test]
fn a_child_drops_a_message_whose_queue_another_thread_was_reading() {
    Job::new(1).run(|endpoint| {
        (0..2).for_each(|_| endpoint.send(0, b"held").unwrap());
        let (held, stop) = (endpoint.recv().unwrap(), AtomicBool::new(false));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !stop.load(Relaxed) {
                    assert_fails!(endpoint.recv_into(0, &mut []), Error::TooLong { .. });
                }
            });
            for _ in 0..50 {
                if is_child() {
                    drop(held);
                    std::process::exit(0);
                }
            }
            stop.store(true, Relaxed);
        });
    });
}
