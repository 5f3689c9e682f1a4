//! A rank that has gone ends the waits that need it.

use std::env;

use nix::sys::signal::Signal::SIGKILL;
use pshm::{Endpoint, Error, MAX_PAYLOAD, Status};

use crate::common::{Job, check, hear, payload, say};
use crate::{PING, assert_fails, mixed_len};

/// Calls that wait for ever on a rank 1 that does nothing.
const WAITS: [fn(&Endpoint) -> pshm::Result<()>; 7] = [
    |endpoint| endpoint.recv().map(drop),
    |endpoint| endpoint.wait_until(|| false),
    |endpoint| (0..).try_for_each(|_| endpoint.send(1, &[0; MAX_PAYLOAD])),
    |endpoint| (0..).try_for_each(|_| endpoint.request(1, PING).send()),
    |endpoint| endpoint.barrier(),
    |endpoint| endpoint.broadcast(1, &mut [0]),
    |endpoint| endpoint.exchange(&0).map(drop),
];

#[test]
fn a_death_or_a_departure_ends_every_kind_of_wait() {
    let program = Job::new(2).program(|| {
        let endpoint = Endpoint::join().unwrap();
        say("joined");
        if endpoint.rank() == 0 {
            let wait = WAITS[env::var("WAIT").unwrap().parse::<usize>().unwrap()];
            say(format!("{:?}, {:?}", wait(&endpoint).unwrap_err(), endpoint.status(1).unwrap()));
        } else {
            hear();
        }
    });
    for wait in 0..WAITS.len() {
        for status in [Status::Died, Status::Left] {
            let [mut waiter, mut peer] = [0, 1].map(|rank| program.rank(rank).env("WAIT", wait.to_string()).spawn());
            assert_eq!([waiter.line(), peer.line()], ["joined"; 2]);
            if status == Status::Died {
                peer.signal(SIGKILL);
                peer.expect_signal(SIGKILL);
            } else {
                peer.tell("leave");
                peer.expect_exit(0);
            }
            assert_eq!(waiter.line(), format!("{status:?} {{ rank: 1 }}, {status:?}"), "wait {wait}");
            waiter.expect_exit(0);
        }
    }
}

#[test]
fn a_dead_ranks_messages_arrive_and_the_rest_carry_on() {
    Job::new(3).run_unjoined(|| {
        let endpoint = Endpoint::join().unwrap();
        if endpoint.rank() == 2 {
            for number in 0..20 {
                (0..2).for_each(|to| endpoint.send(to, &payload(number, mixed_len(number))).unwrap());
            }
            std::process::exit(0);
        }
        assert_fails!(endpoint.barrier(), Error::Died { rank: 2 });
        (0..20).for_each(|number| check(number, mixed_len(number), &endpoint.recv_from(2).unwrap()));
        assert_fails!(endpoint.recv_from(2), Error::Died { rank: 2 });
        let peer = 1 - endpoint.rank();
        endpoint.send(peer, b"still here").unwrap();
        assert_eq!(&*endpoint.recv_from(peer).unwrap(), b"still here");
    });
}

#[test]
fn a_root_does_not_wait_for_a_reader_that_left_from_a_barrier() {
    Job::new(2).run_unjoined(|| {
        let endpoint = Endpoint::join().unwrap();
        match endpoint.rank() {
            0 => assert_fails!(endpoint.broadcast(0, &mut vec![0_u8; 16 << 20]), Error::Left { rank: 1 }),
            _ => endpoint.barrier_notify(None).unwrap(),
        }
    });
}

#[test]
fn the_last_rank_still_gets_its_own_messages_and_the_cause_of_failures() {
    static PINGS: crate::Counter = crate::Counter::new();
    Job::new(2).run_unjoined(|| {
        let endpoint = Endpoint::builder().on_request(PING, |_| PINGS.add()).join().unwrap();
        if endpoint.rank() == 0 {
            assert_fails!(endpoint.barrier(), Error::Left { rank: 1 });
            assert_fails!(endpoint.exchange(&0), Error::Left { rank: 1 });
            endpoint.request(0, PING).send().unwrap();
            PINGS.await_count(&endpoint, 1);
        }
    });
}
