//! A rank is killed at a chosen point.

use std::sync::{Arc, Mutex};

use pshm::{Endpoint, Error, MAX_PAYLOAD, Status};

use crate::common::{Job, Process, check, fill, hear, payload, say};
use crate::{PING, PONG, assert_fails, capacity, converse, halt, join, send_until_full, start, variable};

#[test]
fn a_kill_while_joining_fails_the_join_by_name() {
    let program = Job::new(3).program(|| say(Endpoint::join().unwrap_err()));
    for victim in [0, 1] {
        let mut ranks = [0, 1].map(|rank| {
            let mut process = program.rank(rank).spawn();
            process.await_arrival();
            process
        });
        ranks[victim].kill();
        ranks[1 - victim].expect_line(&format!("rank {victim} died; carry on without it or restart the job"));
        ranks[1 - victim].expect_exit(0);
    }
}

#[test]
fn a_kill_while_sending_loses_only_the_unfinished_message() {
    let program = Job::new(3).program(|| {
        let endpoint = join();
        if let Some(&len) = [8, MAX_PAYLOAD].get(endpoint.rank()) {
            (0..3).for_each(|number| check(number, len, &endpoint.recv_from(2).unwrap()));
            assert_fails!(endpoint.recv_from(2), Error::Died { rank: 2 });
            assert_fails!(endpoint.send(2, b"late"), Error::Died { rank: 2 });
            converse(&endpoint, 1 - endpoint.rank());
        }
        if endpoint.rank() == 2 {
            let _unfinished = [(0, 8), (1, MAX_PAYLOAD)].map(|(to, len)| {
                (0..3).for_each(|number| endpoint.send(to, &payload(number, len)).unwrap());
                let mut buffer = endpoint.reserve(to, len).unwrap();
                fill(3, &mut buffer);
                buffer
            });
            halt("reserved");
        }
    });
    let [first, second, mut victim] = start(&program);
    victim.expect_line("reserved");
    victim.kill();
    Process::expect_success([first, second]);
}

#[test]
fn a_kill_in_a_handler_ends_the_wait_for_its_reply() {
    let program = Job::new(3).program(|| {
        let endpoint = join();
        if endpoint.rank() == 2 {
            endpoint.handlers().on_request(PING, |_| halt("handling")).unwrap();
            endpoint.send(0, b"ready").unwrap();
            endpoint.wait_until(|| false).unwrap();
        } else if endpoint.rank() == 0 {
            endpoint.recv_from(2).unwrap();
            endpoint.request(2, PING).payload(&[0; MAX_PAYLOAD]).send().unwrap();
        }
        assert_fails!(endpoint.wait_on(2, || false), Error::Died { rank: 2 });
        converse(&endpoint, 1 - endpoint.rank());
    });
    let [first, second, mut victim] = start(&program);
    victim.expect_line("handling");
    victim.kill();
    Process::expect_success([first, second]);
}

#[test]
fn a_kill_in_a_collective_ends_collectives_but_not_messages() {
    /// More than a root's chunks hold on any machine.
    const LEN: usize = 9 << 20;
    const CALLS: [fn(&Endpoint) -> pshm::Result<()>; 4] = [
        |endpoint| endpoint.barrier().and_then(|()| endpoint.barrier()),
        |endpoint| endpoint.broadcast(2, &mut vec![0_u8; LEN]),
        |endpoint| endpoint.broadcast(0, &mut vec![0_u8; LEN]),
        |endpoint| endpoint.exchange_into(&vec![0_u8; LEN], &mut vec![0; 3 * LEN]),
    ];
    let program = Job::new(3).program(|| {
        let endpoint = join();
        let call = CALLS[hear().parse::<usize>().unwrap()];
        say("calling");
        assert_fails!(call(&endpoint), Error::Died { rank: 2 });
        assert_fails!(endpoint.barrier(), Error::Died { rank: 2 });
        converse(&endpoint, 1 - endpoint.rank());
    });
    for call in 0..CALLS.len() {
        let [mut first, mut second, mut victim] = start(&program);
        for rank in [&mut victim, &mut first] {
            rank.tell(call);
            rank.expect_line("calling");
            rank.await_sleep();
        }
        victim.kill();
        second.tell(call);
        Process::expect_success([first, second]);
    }
}

#[test]
fn pages_lent_to_the_dead_come_back() {
    let program = Job::cramped(4).program(|| {
        let endpoint = join();
        if endpoint.rank() != 0 {
            let _held = endpoint.recv().unwrap();
            return halt("holding");
        }
        let fresh = capacity(&endpoint, MAX_PAYLOAD);
        (1..4).for_each(|to| assert_ne!(send_until_full(&endpoint, to, MAX_PAYLOAD), 0));
        assert!(capacity(&endpoint, MAX_PAYLOAD) < fresh);
        say("lent");
        (0..fresh).for_each(|_| endpoint.send(0, &[0; MAX_PAYLOAD]).unwrap());
    });
    let [mut lender, victims @ ..] = start::<4>(&program);
    lender.expect_line("lent");
    for mut victim in victims {
        victim.expect_line("holding");
        victim.kill();
    }
    lender.expect_exit(0);
}

#[test]
fn pages_of_replies_to_the_dead_come_back() {
    // The pool holds four such replies, and each asker dies with one unread.
    let program = Job::cramped(9).program(|| {
        let endpoint = join();
        if endpoint.rank() != 0 {
            hear();
            endpoint.request(0, PING).send().unwrap();
            return drop(hear());
        }
        let answer = |request: pshm::Request<'_>| {
            request.reply(PONG).payload(&[0; MAX_PAYLOAD]).send().map(|()| say("answered"))
        };
        endpoint.handlers().on_request(PING, answer).unwrap();
        assert_fails!(endpoint.wait_on(8, || false), Error::Died { rank: 8 });
    });
    let [mut server, askers @ ..] = start::<9>(&program);
    for mut asker in askers {
        asker.tell("ask");
        server.expect_line("answered");
        asker.kill();
    }
    server.expect_exit(0);
}

#[test]
fn a_departure_is_told_once_after_the_last_message_while_waiting_for_another() {
    const REQUESTS: usize = 200;
    let program = Job::new(3).program(|| {
        let endpoint = join();
        match endpoint.rank() {
            0 => {
                let log = Arc::new(Mutex::new(Vec::new()));
                let (requests, departures) = (log.clone(), log.clone());
                endpoint.handlers().on_request(PING, move |_| requests.lock().unwrap().push(None)).unwrap();
                let note = move |rank, status| {
                    departures.lock().unwrap().push(Some(rank));
                    say(format!("{rank} {status:?}"));
                };
                endpoint.handlers().on_departure(note).unwrap();
                if variable("LATE").unwrap() {
                    hear();
                }
                endpoint.recv_from(1).unwrap();
                (0..10).for_each(|_| assert_eq!(endpoint.poll(), Ok(0)));
                assert_eq!(*log.lock().unwrap(), [vec![None; REQUESTS], vec![Some(2)]].concat());
                assert_eq!([endpoint.status(0), endpoint.status(1)], [Ok(Status::Alive), Ok(Status::Alive)]);
                say(format!("{:?}", endpoint.status(2).unwrap()));
            }
            1 => {
                hear();
                endpoint.send(0, b"at last").unwrap();
                assert_fails!(endpoint.recv_from(0), Error::Left { rank: 0 });
            }
            _ => {
                (0..REQUESTS).for_each(|_| endpoint.request(0, PING).send().unwrap());
                halt("sent");
            }
        }
    });
    // A late watcher finds the departure and all the requests at once.
    for (status, late) in [("Died", false), ("Died", true), ("Left", false), ("Left", true)] {
        let [mut watcher, mut awaited, mut going] =
            [0, 1, 2].map(|rank| program.rank(rank).env("LATE", late.to_string()).spawn());
        [&mut watcher, &mut awaited, &mut going].into_iter().for_each(|rank| rank.expect_line("joined"));
        going.expect_line("sent");
        watcher.await_sleep();
        if status == "Died" {
            going.kill();
        } else {
            going.tell("leave");
            going.expect_exit(0);
        }
        watcher.tell("look");
        watcher.expect_line(&format!("2 {status}"));
        awaited.tell("send");
        watcher.expect_line(status);
        Process::expect_success([watcher, awaited]);
    }
}

#[test]
fn a_late_handler_is_told_of_earlier_departures() {
    Job::new(2).run_unjoined(|| {
        let endpoint = Endpoint::join().unwrap();
        if endpoint.rank() == 0 {
            assert_fails!(endpoint.recv(), Error::Left { rank: 1 });
            endpoint.handlers().on_departure(|rank, status| assert_eq!((rank, status), (1, Status::Left))).unwrap();
            assert_eq!([endpoint.poll(), endpoint.poll()], [Ok(1), Ok(0)]);
        }
    });
}
