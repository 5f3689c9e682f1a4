//! The descriptor for event loops.

use std::os::fd::AsFd;
use std::sync::Arc;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use pshm::{Deadline, Endpoint, Error, Events, MAX_PAYLOAD, Status};

use crate::common::inspect::{descriptors, is_asleep, thread_named};
use crate::common::{Job, Process, check, hear, payload, say};
use crate::{BRIEFLY, Counter, PING, PONG, mixed_len, until_full};

pub fn join() -> Arc<Endpoint> {
    Arc::new(Endpoint::join().unwrap())
}

fn is_readable(events: &Events, within: impl Into<PollTimeout>) -> bool {
    poll(&mut [PollFd::new(events.as_fd(), PollFlags::POLLIN)], within).unwrap() == 1
}

fn await_readable(events: &Events) {
    assert!(is_readable(events, PollTimeout::NONE));
}

/// Makes rounds until the descriptor stays quiet, which must take only a few.
#[track_caller]
fn settle(events: &Events, mut round: impl FnMut()) {
    let is_quiet_after_round = |_| {
        events.clear().unwrap();
        round();
        !is_readable(events, BRIEFLY.as_millis() as u16)
    };
    assert!((0..16).any(is_quiet_after_round), "the descriptor stays readable");
}

#[test]
fn it_is_readable_for_messages_and_wake_and_otherwise_quiet() {
    Job::new(1).run_unjoined(|| {
        let endpoint = join();
        endpoint.handlers().on_request(PING, |_| ()).unwrap();
        let (before, events) = (descriptors("self").len(), endpoint.events().unwrap());
        assert_eq!(descriptors("self").len(), before + 1);
        assert!(!is_readable(&events, 20u8));

        endpoint.send(0, b"plain").unwrap();
        await_readable(&events);
        assert!(is_readable(&endpoint.events().unwrap(), 0u8), "a later descriptor missed the message");
        events.clear().unwrap();
        assert!(is_readable(&events, 0u8), "the message is still there");
        endpoint.recv().unwrap();
        settle(&events, || ());

        endpoint.request(0, PING).send().unwrap();
        await_readable(&events);
        assert_eq!(endpoint.poll(), Ok(1));
        settle(&events, || ());

        endpoint.wake();
        await_readable(&events);
        settle(&events, || ());
        drop(events);
        assert_eq!(descriptors("self").len(), before);
    });
}

#[test]
fn a_death_is_signalled_and_then_quiet() {
    let program = Job::new(2).program(|| {
        let endpoint = join();
        let events = endpoint.events().unwrap();
        say("watching");
        await_readable(&events);
        assert_eq!(endpoint.status(1), Ok(Status::Died));
        settle(&events, || assert_eq!(endpoint.poll(), Ok(0)));
        assert!(is_readable(&endpoint.events().unwrap(), 0u8), "a later descriptor missed the death");
    });
    let mut ranks = program.spawn_all();
    ranks.iter_mut().for_each(|rank| rank.expect_line("watching"));
    ranks[1].kill();
    ranks[0].expect_exit(0);
}

#[test]
fn a_refused_send_gets_another_round_and_then_waits_for_room() {
    Job::cramped(2).run_unjoined(|| {
        let endpoint = join();
        if endpoint.rank() == 0 {
            let events = endpoint.events().unwrap();
            while !thread_named("self", "pshm-events").is_some_and(|thread| is_asleep(&thread)) {
                std::thread::yield_now();
            }
            // Room that came just before it was asked for would wake nobody.
            until_full(|_, now| endpoint.send_by(1, b"filler", now));
            await_readable(&events);
            settle(&events, || assert_eq!(endpoint.send_by(1, b"filler", Deadline::NOW), Err(Error::WouldBlock)));
            endpoint.request(1, PING).send().unwrap();
            while endpoint.send_by(1, b"last", Deadline::NOW) == Err(Error::WouldBlock) {
                await_readable(&events);
                events.clear().unwrap();
            }
        } else {
            static TOLD: Counter = Counter::new();
            endpoint.handlers().on_request(PING, |_| TOLD.add()).unwrap();
            TOLD.await_count(&endpoint, 1);
            while *endpoint.recv().unwrap() != *b"last" {}
        }
        endpoint.barrier().unwrap();
    });
}

#[test]
fn requests_without_room_for_replies_are_no_work_until_it_comes() {
    static SERVED: Counter = Counter::new();
    static ANSWERS: Counter = Counter::new();
    const REQUESTS: usize = 6;
    // Enough requesters to use up the pages for replies, besides their own shares.
    const RANKS: usize = 8;
    let program = Job::cramped(RANKS).program(|| {
        let endpoint = join();
        let answer = |request: pshm::Request<'_>| {
            SERVED.add();
            request.reply(PONG).payload(&[0; MAX_PAYLOAD]).send()
        };
        endpoint.handlers().on_request(PING, answer).unwrap();
        endpoint.handlers().on_reply(PONG, |_| ANSWERS.add()).unwrap();
        if endpoint.rank() == 0 {
            let events = endpoint.events().unwrap();
            hear();
            settle(&events, || _ = endpoint.poll().unwrap());
            assert!(SERVED.get() < REQUESTS * (RANKS - 1));
            say("quiet");
            while SERVED.get() < REQUESTS * (RANKS - 1) {
                await_readable(&events);
                events.clear().unwrap();
                endpoint.poll().unwrap();
            }
        } else {
            (0..REQUESTS).for_each(|_| endpoint.request(0, PING).send_by(Deadline::NOW).unwrap());
            say("asked");
            hear();
            ANSWERS.await_count(&endpoint, REQUESTS);
        }
        endpoint.barrier().unwrap();
    });
    let mut ranks = program.spawn_all();
    ranks[1..].iter_mut().for_each(|rank| rank.expect_line("asked"));
    ranks[0].tell("serve");
    ranks[0].expect_line("quiet");
    ranks[1..].iter_mut().for_each(|rank| rank.tell("poll"));
    Process::expect_success(ranks);
}

#[test]
fn edge_triggered_loops_miss_nothing() {
    const MESSAGES: usize = 20_000;
    for job in [Job::cramped(3), Job::new(2)] {
        job.run_unjoined(|| {
            let endpoint = join();
            let (events, epoll) = (endpoint.events().unwrap(), Epoll::new(EpollCreateFlags::empty()).unwrap());
            epoll.add(&events, EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, 0)).unwrap();
            let (next, mut sent, mut received) = ((endpoint.rank() + 1) % endpoint.size(), 0, 0);
            loop {
                // Only one, so that rounds leave work behind.
                if let Ok(message) = endpoint.recv_by(Deadline::NOW) {
                    check(received, mixed_len(received), &message);
                    received += 1;
                }
                while sent < MESSAGES && endpoint.send_by(next, &payload(sent, mixed_len(sent)), Deadline::NOW).is_ok()
                {
                    sent += 1;
                }
                if (sent, received) == (MESSAGES, MESSAGES) {
                    break endpoint.barrier().unwrap();
                }
                assert_eq!(epoll.wait(&mut [EpollEvent::empty()], PollTimeout::NONE), Ok(1));
                events.clear().unwrap();
            }
        });
    }
}
