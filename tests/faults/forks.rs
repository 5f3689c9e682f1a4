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
                check("held", len, &held);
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

#[test]
fn what_was_lent_stays_shared_in_children_and_grandchildren() {
    Job::new(1).run(|endpoint| {
        endpoint.send(0, &payload("kept", MAX_PAYLOAD)).unwrap();
        let kept = endpoint.recv().unwrap().keep();
        let count = endpoint.create_window(8).unwrap().atomic64(0).unwrap();
        let mut buffer = endpoint.create_buffer(4096).unwrap();
        fill("parent", &mut buffer);
        if is_child() {
            is_child().then(|| check("parent", 4096, &buffer)).inspect(|()| fill("grandchild", &mut buffer));
            check("kept", MAX_PAYLOAD, &kept);
            count.fetch_add(1);
            drop((kept, buffer));
            std::process::exit(0);
        }
        assert_eq!(count.load(), 2);
        check("grandchild", 4096, &buffer);
        (0..300).for_each(|_| work(endpoint));
        check("kept", MAX_PAYLOAD, &kept);
    });
}

#[test]
fn a_child_keeps_no_buffer_that_was_dropped_and_takes_no_message() {
    Job::new(1).run(|endpoint| {
        work(endpoint);
        (0..3).for_each(|_| drop(endpoint.create_buffer(4096).unwrap()));
        if is_child() {
            assert_holds_nothing();
            std::process::exit(0);
        }
        endpoint.send(0, b"unread").unwrap();
        if is_child() {
            assert_fails!(endpoint.recv(), Error::Forked);
            assert_fails!(endpoint.waiter().step(None), Error::Forked);
            std::process::exit(0);
        }
        assert_eq!(&*endpoint.recv().unwrap(), b"unread");
    });
}

#[test]
fn a_child_joins_and_opens_for_itself_whatever_other_threads_were_doing() {
    let program = Job::new(1).env("PSHM_JOB", "").program(|| {
        let (stop, path) = (AtomicBool::new(false), std::env::var("STORE").unwrap());
        let come_and_go = || drop((pshm::Endpoint::join().unwrap(), pshm::Store::open(&path).unwrap()));
        std::thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| (0..).take_while(|_| !stop.load(Relaxed)).for_each(|_: u64| come_and_go()));
            }
            for _ in 0..500 {
                if is_child() {
                    nix::sys::prctl::set_pdeathsig(nix::sys::signal::SIGKILL).unwrap();
                    come_and_go();
                    std::process::exit(0);
                }
            }
            stop.store(true, Relaxed);
        });
    });
    let folder = tempfile::tempdir().unwrap();
    let store = pshm::Store::create(folder.path().join("store"), 4096).unwrap();
    program.rank(0).env("STORE", store.path()).spawn().expect_exit(0);
}

#[test]
fn a_child_that_returns_from_a_batch_leaves_the_rest_to_its_parent() {
    Job::new(1).run(|endpoint| {
        (0..3).for_each(|number| endpoint.send(0, &[number]).unwrap());
        let (mut is_the_child, mut seen) = (false, Vec::new());
        let count = endpoint.recv_each_by(0, 3, Deadline::NOW, |message| {
            is_the_child |= seen.is_empty() && is_child();
            seen.push(message[0]);
            Ok(())
        });
        if is_the_child {
            std::process::exit((seen != [0]).into());
        }
        assert_eq!((count, seen), (Ok(3), vec![0, 1, 2]));
    });
}
