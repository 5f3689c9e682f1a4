//! Waiting until earlier messages have been dealt with.

use pshm::{Deadline, Endpoint, Error, Peers, Request};

use crate::common::Job;
use crate::{BRIEFLY, Counter, PING, assert_fails};

#[test]
fn a_flush_returns_once_the_handlers_have_run() {
    static HANDLED: Counter = Counter::new();
    Job::cramped(3).run(|endpoint| {
        endpoint.create_window(8).unwrap();
        let count = |request: Request<'_>| {
            let endpoint = request.endpoint();
            endpoint.window(endpoint.rank())?.put(0, &(HANDLED.next() + 1).to_ne_bytes())
        };
        endpoint.handlers().on_request(PING, count).unwrap();
        endpoint.barrier().unwrap();
        let handled_by = |rank| {
            let mut bytes = [0; 8];
            endpoint.window(rank).unwrap().get(0, &mut bytes).unwrap();
            usize::from_ne_bytes(bytes)
        };
        let mut sent = 0;
        for burst in (0..100).filter(|_| endpoint.rank() == 0) {
            (0..3 * burst).for_each(|number| endpoint.request(number % 3, PING).enqueue(Result::unwrap).unwrap());
            sent += burst;
            endpoint.flush(burst % 3).unwrap();
            assert_eq!(handled_by(burst % 3), sent);
            endpoint.flush(Peers::All).unwrap();
            assert_eq!([0, 1, 2].map(handled_by), [sent; 3]);
        }
    });
}

#[test]
fn a_flush_waits_for_the_last_drop_in_any_order() {
    Job::new(2).run(|endpoint| {
        if endpoint.rank() == 0 {
            endpoint.flush_by(Peers::All, Deadline::NOW).unwrap();
            assert_fails!(endpoint.flush(2), Error::NoSuchRank { .. });
        }
        for last in 0..3 {
            if endpoint.rank() == 0 {
                (0..3).for_each(|_| endpoint.send(1, b"held").unwrap());
                endpoint.barrier().unwrap();
                assert_fails!(endpoint.flush_by(1, Deadline::NOW), Error::WouldBlock);
                assert_fails!(endpoint.flush_by(1, BRIEFLY), Error::TimedOut);
                endpoint.barrier().unwrap();
                endpoint.flush(1).unwrap();
            } else {
                let held = Vec::from_iter((0..3).map(|_| endpoint.recv().unwrap())).remove(last);
                (0..2).for_each(|_| endpoint.barrier().unwrap());
                drop(held);
            }
        }
    });
}

#[test]
fn a_peer_may_leave_once_it_has_dealt_with_everything() {
    Job::new(3).run_unjoined(|| {
        let endpoint = Endpoint::join().unwrap();
        if endpoint.rank() == 0 {
            [1, 2].into_iter().for_each(|to| endpoint.send(to, b"only rank 1 reads this").unwrap());
        }
        endpoint.barrier().unwrap();
        if endpoint.rank() == 1 {
            endpoint.recv_from(0).unwrap();
        } else if endpoint.rank() == 0 {
            assert_fails!(endpoint.recv_from(1), Error::Left { rank: 1 });
            endpoint.flush(1).unwrap();
            assert_fails!(endpoint.flush(Peers::All), Error::Left { rank: 2 });
        }
    });
}
