//! One thread that waits for many channels and a job, directly or through a descriptor.

use std::os::fd::AsFd;
use std::time::Instant;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use pshm::Endpoint;
use pshm::channel::{Notifier, Receiver, Sender, Source, wait_any, wait_any_by};

use crate::common::seccomp::deny;
use crate::*;

/// Runs `body` in a process as it is, and in one for each system call that a sandbox may deny.
#[track_caller]
pub fn in_each_sandbox(body: impl FnOnce()) {
    let program = program(|| {
        variable("DENIED").into_iter().for_each(|call| deny(call, libc::ENOSYS));
        body();
    });
    Site::plain().spawn(&program).expect_exit(0);
    for call in [libc::SYS_futex_waitv, libc::SYS_membarrier, libc::SYS_fallocate] {
        Site::plain().launch(&program).env("DENIED", call.to_string()).spawn().expect_exit(0);
    }
}

fn is_readable(notifier: &Notifier, timeout: PollTimeout) -> bool {
    poll(&mut [PollFd::new(notifier.as_fd(), PollFlags::POLLIN)], timeout) == Ok(1)
}

pub fn poll_for(notifier: &Notifier, sources: &[&dyn Source]) -> usize {
    loop {
        match notifier.watch(sources).unwrap() {
            Some(index) => return index,
            None => assert!(is_readable(notifier, PollTimeout::NONE)),
        }
    }
}

type Wait<'a> = &'a dyn Fn(&[&dyn Source]) -> usize;

/// With `epoll`, each wait after the first starts by waiting for the descriptor, as an event loop does.
fn in_each_way(mut body: impl FnMut(Wait<'_>)) {
    body(&|sources| wait_any(sources).unwrap());
    let notifier = Notifier::new().unwrap();
    body(&|sources| poll_for(&notifier, sources));
    for trigger in [EpollFlags::empty(), EpollFlags::EPOLLET] {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC).unwrap();
        epoll.add(&notifier, EpollEvent::new(EpollFlags::EPOLLIN | trigger, 0)).unwrap();
        body(&|sources| {
            loop {
                assert_eq!(epoll.wait(&mut [EpollEvent::empty()], PollTimeout::NONE), Ok(1));
                if let Some(index) = notifier.watch(sources).unwrap() {
                    return index;
                }
            }
        });
    }
}

fn queues(count: usize) -> (Vec<Sender<usize>>, Vec<Receiver<usize>>) {
    (0..count).map(|number| (numbered(number).producer().unwrap(), numbered(number).worker().unwrap())).unzip()
}

fn as_sources(workers: &[Receiver<usize>]) -> Vec<&dyn Source> {
    workers.iter().map(|worker| worker as &dyn Source).collect()
}

#[test]
fn a_sample_in_any_of_few_or_many_channels_ends_the_wait() {
    in_each_sandbox(|| {
        let (producers, workers) = queues(260);
        for count in [1, 3, 128, 129, 260] {
            let sources = as_sources(&workers[..count]);
            assert_eq!(wait_any_by(&sources, Duration::from_millis(1)), Err(Error::TimedOut));
            in_each_way(|wait| {
                for index in [0, count / 2, count - 1] {
                    assert_eq!(once_asleep(|| producers[index].send(&index).now(), || wait(&sources)), index);
                    assert_eq!(*workers[index].recv().now(), index);
                }
            });
        }
    });
}

#[test]
fn a_sample_wakes_a_thread_that_is_just_falling_asleep() {
    in_each_sandbox(|| {
        let subscribers = [0, 1, 2].map(|number| numbered(number).subscriber::<usize>().unwrap());
        let publishers = [0, 1, 2].map(|number| numbered(number).publisher::<usize>().unwrap());
        let (back, echo) = (channel().producer::<usize>().unwrap(), channel().worker::<usize>().unwrap());
        let race = || {
            for round in 0..200 {
                let until = Instant::now() + Duration::from_nanos(draw(round, 120_000) as u64);
                while Instant::now() < until {}
                publishers[round % 3].send(&round).now();
                assert_eq!(*echo.recv().wait().unwrap(), round);
            }
        };
        in_each_way(|wait| {
            std::thread::scope(|scope| {
                scope.spawn(race);
                for _ in 0..200 {
                    back.send(&subscribers[wait(&as_sources(&subscribers))].recv().now()).now();
                }
            });
        });
    });
}

#[test]
fn servers_calls_senders_and_clients_are_ready_as_stated() {
    in_each_sandbox(|| {
        let (topic, service) = (numbered(0).capacity(1), numbered(1).capacity(1));
        let (publisher, subscriber) = (topic.publisher::<u64>().unwrap(), topic.subscriber::<u64>().unwrap());
        let (client, server) = (service.client::<u64, u64>().unwrap(), service.server::<u64, u64>().unwrap());
        let is_ready = |source: &dyn Source| wait_any_by(&[source], Deadline::NOW).is_ok();
        in_each_way(|wait| {
            let mut call = None;
            assert_eq!(once_asleep(|| call = Some(client.send(&1).now()), || wait(&[&subscriber, &server])), 1);
            let mut call = call.unwrap();
            publisher.send(&1).now();
            assert!(is_ready(&publisher) && is_ready(&client));
            assert!(publisher.loan().would_block() && client.loan().would_block());
            assert!(!is_ready(&publisher) && !is_ready(&client) && !is_ready(&call));

            assert_eq!(once_asleep(|| drop(subscriber.recv().now()), || wait(&[&call, &client, &publisher])), 2);
            let mut request = None;
            assert_eq!(once_asleep(|| request = Some(server.recv().now()), || wait(&[&call, &client])), 1);
            let request = request.unwrap();
            assert_eq!(once_asleep(|| request.send(&2).now(), || wait(&[&server, &call])), 1);
            assert_eq!(*call.recv().now(), 2);
            assert_eq!(once_asleep(|| request.finish(), || wait(&[&server, &call])), 1);
            assert!(call.next_part().now().is_none() && is_ready(&call));
        });
    });
}

#[test]
fn a_death_ends_a_wait_for_many() {
    let waiter = program(|| {
        let (client, idle) = (channel().client::<u64, u64>().unwrap(), numbered(0).subscriber::<u8>().unwrap());
        in_each_way(|wait| {
            let mut call = client.send(&6).now();
            say(*call.recv().wait().unwrap());
            assert_eq!(wait(&[&idle, &call]), 1);
            assert_fails!(call.recv().try_now(), Error::Unanswered { server_died: true, .. });
        });
    });
    let (server, site) = (puppet(channel), Site::plain());
    let mut waiter = site.spawn(&waiter);
    for _ in 0..4 {
        let mut server = site.start(&server, "server, serve");
        waiter.expect_line("7");
        server.kill();
    }
    waiter.expect_exit(0);
}

#[test]
fn sources_that_stay_ready_take_turns_even_beside_another_list() {
    alone(|| {
        let (producers, workers) = queues(4);
        producers.iter().for_each(|producer| producer.send(&0).now());
        let (sources, notifier) = (as_sources(&workers), Notifier::new().unwrap());
        let (list, other) = sources.split_at(3);
        let mut found = [(); 6].map(|()| wait_any_by(list, Deadline::NOW).unwrap());
        found.sort();
        assert_eq!(found, [0, 0, 1, 1, 2, 2]);
        let mut counts = [0; 3];
        for _ in 0..300 {
            counts[notifier.watch(list).unwrap().unwrap()] += 1;
            assert_eq!(wait_any_by(other, Deadline::NOW), Ok(0));
        }
        assert!(counts.iter().all(|&count| count > 50), "{counts:?}");
        assert_fails!(wait_any(&[]), Error::Misuse(_));
    });
}

#[test]
fn a_notifier_is_quiet_until_one_of_its_latest_sources_may_be_ready() {
    in_each_sandbox(|| {
        let [(publisher, old), (_, new)] = [0, 1]
            .map(|number| (numbered(number).publisher::<u8>().unwrap(), numbered(number).subscriber::<u8>().unwrap()));
        let notifier = Notifier::new().unwrap();
        assert!(!is_readable(&notifier, PollTimeout::ZERO));
        assert_eq!([notifier.watch(&[&old, &old]), notifier.watch(&[&new])], [Ok(None), Ok(None)]);
        publisher.send(&7).now();
        assert!(!is_readable(&notifier, 20_u8.into()));
        assert!(notifier.watch(&[&new, &old]) == Ok(Some(1)) && is_readable(&notifier, PollTimeout::ZERO));
        assert!(notifier.watch(&[]) == Ok(None) && !is_readable(&notifier, PollTimeout::ZERO));
    });
}

#[test]
fn a_notifier_keeps_no_memory_of_sources_that_have_gone() {
    in_each_sandbox(|| {
        let (notifier, endpoint) = (Notifier::new().unwrap(), Endpoint::join().unwrap());
        let (subscriber, client) = (numbered(0).subscriber::<u8>().unwrap(), numbered(1).client::<u8, u8>().unwrap());
        let (call, producer) = (client.send(&0).now(), numbered(2).capacity(1).producer::<u8>().unwrap());
        assert!(!producer.send(&0).would_block() && producer.send(&0).would_block());
        while notifier.watch(&[&subscriber, &call, &producer, &endpoint]).unwrap().is_some() {}
        drop((subscriber, call, client, producer, endpoint));
        await_that("their memory has gone", || !is_mapped("memfd:pshm"));
    });
}

#[test]
fn waits_for_many_keep_their_threads_and_take_no_descriptor() {
    alone(|| {
        let (_producers, workers) = queues(1);
        let (sources, before) = (as_sources(&workers).repeat(200), count_threads());
        assert_eq!(wait_any_by(&sources[..128], BRIEF), Err(Error::TimedOut));
        assert_eq!(count_threads(), before);
        let wait = || {
            await_that("it has slept", || wait_any_by(&sources, BRIEF).is_err() && count_threads() == before + 2);
            threads("self")
        };
        assert_eq!(wait(), wait());
    });
}

#[test]
fn an_endpoint_is_ready_for_a_message_a_wake_and_a_departure() {
    let program = Job::new(2).env("TEST_NAME", Job::new(1).name()).program(|| {
        let endpoint = Endpoint::join().unwrap();
        if endpoint.rank() == 1 {
            while !endpoint.recv().unwrap().is_empty() {
                std::thread::sleep(BRIEF / 4);
                endpoint.send(0, b"back").unwrap();
            }
            return;
        }
        let idle = channel().subscriber::<u8>().unwrap();
        let sources: [&dyn Source; 2] = [&idle, &endpoint];
        in_each_way(|wait| {
            endpoint.send(1, b"there").unwrap();
            while endpoint.recv_by(Deadline::NOW).is_err() {
                assert_eq!(wait(&sources), 1);
            }
            await_that("it is quiet", || wait_any_by(&sources, Deadline::NOW).is_err());
            assert_eq!(once_asleep(|| endpoint.wake(), || wait(&sources)), 1);
        });
        endpoint.send(1, &[]).unwrap();
        while endpoint.status(1) == Ok(pshm::Status::Alive) {
            assert_eq!(wait_any(&sources), Ok(1));
        }
        await_that("it is quiet", || wait_any_by(&sources, Deadline::NOW).is_err());
    });
    Process::expect_success(program.spawn_all());
}

#[test]
fn an_endpoint_misses_nothing_from_before_the_first_wait() {
    Job::cramped(1).run_unjoined(|| {
        let endpoint = Endpoint::join().unwrap();
        assert_eq!(wait_any_by(&[&endpoint], Deadline::NOW), Err(Error::WouldBlock));
        drop(endpoint);

        let endpoint = Endpoint::join().unwrap();
        endpoint.wake();
        assert_eq!(wait_any_by(&[&endpoint], Deadline::NOW), Ok(0));
        drop(endpoint);

        let endpoint = Endpoint::join().unwrap();
        while endpoint.send_by(0, b"fills it", Deadline::NOW).is_ok() {}
        while endpoint.recv_by(Deadline::NOW).is_ok() {}
        assert_eq!(wait_any_by(&[&endpoint], Deadline::NOW), Ok(0));
    });
}
