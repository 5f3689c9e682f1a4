//! Barrier, broadcast and exchange.

use pshm::{Deadline, Endpoint, Error};

use crate::common::{Job, check, payload};
use crate::{BRIEFLY, Counter, PING, PONG, assert_fails, mixed_len};

/// 96 bytes are the most that need no chunk, a chunk has 32 KiB, and a rank has 1 MiB of them.
const LENGTHS: [usize; 11] = [0, 1, 7, 95, 96, 97, 4099, 32 << 10, (32 << 10) + 1, 1 << 20, (1 << 20) + 13];

#[derive(Debug, Clone, Copy)]
enum Call {
    Barrier(Option<u32>),
    Broadcast { root: usize, len: usize },
    Exchange(usize),
}
use Call::*;

impl Call {
    /// If the call succeeds, its data must be right.
    fn make(self, endpoint: &Endpoint, number: usize) -> pshm::Result<()> {
        let mine = |len| payload((number, endpoint.rank()), len);
        match self {
            Barrier(id) => endpoint.barrier_notify(id).and_then(|()| endpoint.barrier_wait()).map(drop),
            Broadcast { root, len } => {
                let mut data = mine(len);
                endpoint.broadcast(root, &mut data).map(|()| check((number, root), len, &data))
            }
            Exchange(len) => {
                let mut all = vec![0; len * endpoint.size()];
                endpoint.exchange_into(&mine(len), &mut all)?;
                (0..endpoint.size()).for_each(|rank| check((number, rank), len, &all[rank * len..][..len]));
                Ok(())
            }
        }
    }
}

fn make_all(endpoint: &Endpoint, calls: impl IntoIterator<Item = Call>) {
    for (number, call) in calls.into_iter().enumerate() {
        assert_eq!(call.make(endpoint, number), Ok(()), "call {number}, {call:?}");
    }
}

#[test]
fn nobody_leaves_a_barrier_before_all_have_come() {
    for size in [1, 2, 3, 8] {
        Job::new(size).run(|endpoint| {
            for round in 0..1000 {
                (0..size).for_each(|to| endpoint.send(to, &payload(round, 8)).unwrap());
                endpoint.barrier().unwrap();
                (0..size).for_each(|from| check(round, 8, &endpoint.recv_from_by(from, Deadline::NOW).unwrap()));
            }
        });
    }
}

#[test]
fn a_split_barrier_lets_ranks_work_and_carries_an_id() {
    Job::new(3).run(|endpoint| {
        let rank = endpoint.rank();
        for ids in [[None; 3], [Some(0); 3], [None, Some(u32::MAX), None], [Some(7), None, Some(7)]] {
            // Each rank notifies only after the one before it has returned from doing so.
            if rank > 0 {
                endpoint.recv_from(rank - 1).unwrap();
            }
            endpoint.barrier_notify(ids[rank]).unwrap();
            if rank < 2 {
                assert_fails!(endpoint.barrier_wait_by(Deadline::NOW), Error::WouldBlock);
                endpoint.send(rank + 1, b"your turn").unwrap();
            }
            assert_eq!(endpoint.barrier_wait().unwrap(), ids.into_iter().flatten().next());
        }
    });
}

#[test]
fn a_barrier_that_timed_out_can_be_resumed() {
    Job::new(2).run(|endpoint| {
        if endpoint.rank() == 0 {
            assert_fails!(endpoint.barrier_by(BRIEFLY), Error::TimedOut);
            assert_fails!(endpoint.barrier_by(BRIEFLY), Error::TimedOut);
            assert_fails!(endpoint.barrier_wait_by(BRIEFLY), Error::TimedOut);
            endpoint.send(1, b"come").unwrap();
        } else {
            endpoint.recv().unwrap();
        }
        endpoint.barrier().unwrap();
        make_all(endpoint, [Exchange(8)]);
    });
}

#[test]
fn every_length_works_from_every_root() {
    for size in [1, 2, 3, 8] {
        Job::new(size).run(|endpoint| {
            let calls = |len| (0..size).map(move |root| Broadcast { root, len }).chain([Exchange(len)]);
            make_all(endpoint, LENGTHS.into_iter().flat_map(calls));
        });
    }
}

#[test]
fn data_may_be_far_larger_than_the_payload_memory() {
    let calls = [Broadcast { root: 1, len: (50 << 20) + 1 }, Exchange((20 << 20) + 3)];
    Job::cramped(3).run(|endpoint| make_all(endpoint, calls));
}

#[test]
fn thousands_work_in_a_row() {
    for size in [2, 5] {
        Job::new(size).run(|endpoint| {
            let mixed = (0..3000).map(|number| match number % 7 {
                0 => Barrier(Some(number as u32)),
                1 | 4 => Exchange(mixed_len(number)),
                _ => Broadcast { root: number % size, len: mixed_len(number) },
            });
            // Nothing but the lack of room holds this root back.
            let one_root = (0..3000).map(|number| Broadcast { root: 1, len: mixed_len(number) });
            make_all(endpoint, mixed.chain(one_root));
        });
    }
}

#[test]
fn handlers_run_while_a_collective_waits() {
    static REPLIES: Counter = Counter::new();
    Job::new(2).run(|endpoint| {
        endpoint.handlers().on_request(PING, |request| request.reply(PONG).send()).unwrap();
        endpoint.handlers().on_reply(PONG, |_| REPLIES.add()).unwrap();
        let calls = [Barrier(None), Broadcast { root: 1, len: 8 }, Broadcast { root: 0, len: 3 << 20 }, Exchange(500)];
        for (number, call) in calls.into_iter().enumerate() {
            // Rank 1 comes only when rank 0 has answered from inside the call.
            if endpoint.rank() == 1 {
                endpoint.recv().unwrap();
                endpoint.request(0, PING).send().unwrap();
                REPLIES.await_count(endpoint, number + 1);
            } else {
                endpoint.send(1, b"entering").unwrap();
            }
            call.make(endpoint, number).unwrap();
        }
    });
}

/// Makes one call on each rank. All must be told by the next barrier, and be in step after it.
fn disagree(endpoint: &Endpoint, number: usize, calls: [Call; 3]) {
    let results = [calls[endpoint.rank()].make(endpoint, number), endpoint.barrier()];
    let errors = Vec::from_iter(results.into_iter().filter_map(Result::err));
    let told = !errors.is_empty() && errors.iter().all(|error| matches!(error, Error::Mismatch(_)));
    assert!(told, "{calls:?} gave {errors:?}");
    make_all(endpoint, [Broadcast { root: number % 3, len: 40_000 }, Exchange(200), Barrier(None)]);
}

#[test]
fn any_disagreement_is_an_error_and_later_collectives_work() {
    let with_len = |len| [Broadcast { root: 0, len }, Broadcast { root: 1, len }, Exchange(len)];
    let mut calls = [0, 8, 97, 1_100_000].map(with_len).concat();
    calls.extend([Barrier(Some(1)), Barrier(Some(2))]);
    Job::new(3).run(|endpoint| {
        let mut numbers = 100..;
        for (index, &usual) in calls.iter().enumerate() {
            for &other in calls[..index].iter().chain(&calls[index + 1..]) {
                for trio in [[other, usual, usual], [usual, other, usual], [usual, usual, other]] {
                    disagree(endpoint, numbers.next().unwrap(), trio);
                }
            }
        }
        for len in [8, 1_100_000] {
            for roots in [[0, 1, 2], [1, 2, 0]] {
                disagree(endpoint, numbers.next().unwrap(), roots.map(|root| Broadcast { root, len }));
            }
        }
    });
}

#[test]
fn an_exchange_of_one_value_keeps_its_deadline() {
    Job::new(2).run_unjoined(|| {
        let endpoint = Endpoint::join().unwrap();
        assert_eq!(endpoint.exchange_by(&endpoint.rank(), Deadline::NEVER), Ok(vec![0, 1]));
        if endpoint.rank() == 0 {
            assert_fails!(endpoint.exchange_by(&0, BRIEFLY), Error::TimedOut);
            endpoint.send(1, b"gave up").unwrap();
        } else {
            endpoint.recv().unwrap();
        }
    });
}

#[test]
fn giving_up_on_a_transfer_ends_collectives_but_not_messages() {
    Job::new(2).run_unjoined(|| {
        let endpoint = Endpoint::join().unwrap();
        let peer = 1 - endpoint.rank();
        if endpoint.rank() == 0 {
            assert_fails!(endpoint.broadcast_by(1, &mut [0], BRIEFLY), Error::TimedOut);
            endpoint.send(peer, b"gave up").unwrap();
        } else {
            endpoint.recv().unwrap();
            assert_fails!(endpoint.broadcast(1, &mut [0]), Error::Abandoned { rank: 0 });
        }
        assert_fails!(endpoint.barrier(), Error::Abandoned { rank: 0 });
        endpoint.send(peer, b"still here").unwrap();
        assert_eq!(&*endpoint.recv().unwrap(), b"still here");
    });
}

#[test]
fn a_handlers_error_during_a_transfer_is_kept_for_the_next_poll() {
    Job::new(2).run(|endpoint| {
        let answer_then_fail = |request: pshm::Request<'_>| {
            request.endpoint().send_by(0, &[], pshm::Deadline::NOW)?;
            Err(Error::TimedOut)
        };
        endpoint.handlers().on_request(crate::PING, answer_then_fail).unwrap();
        if endpoint.rank() == 0 {
            endpoint.request(1, crate::PING).send().unwrap();
            endpoint.recv().unwrap();
        }
        assert_eq!(endpoint.exchange(&endpoint.rank()).unwrap(), [0, 1]);
        let expected = [Ok(0), Err(Error::Handler(Error::TimedOut.into()))];
        assert_eq!(endpoint.poll(), expected[endpoint.rank()]);
    });
}
