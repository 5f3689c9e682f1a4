//! Plain messages.

use pshm::{Deadline, Endpoint, Error, MAX_PAYLOAD};

use crate::common::{Job, check, fill, payload};
use crate::{BRIEFLY, assert_fails, mixed_len, until_full};

/// Every short length, and those around each multiple of 1 KiB.
fn all_size_classes() -> impl Iterator<Item = usize> {
    let edges = (1024..=MAX_PAYLOAD).step_by(1024).flat_map(|edge| [edge - 65, edge - 64, edge - 1, edge, edge + 1]);
    (0..600).chain(edges).filter(|&len| len <= MAX_PAYLOAD)
}

fn assert_nothing_arrived(endpoint: &Endpoint) {
    assert_fails!(endpoint.recv_by(Deadline::NOW), Error::WouldBlock);
}

#[test]
fn every_size_arrives_whole_aligned_and_in_order() {
    for job in [Job::new(2), Job::cramped(2)] {
        job.run(|endpoint| {
            for len in all_size_classes() {
                if endpoint.rank() == 0 {
                    endpoint.send(1, &payload("copied", len)).unwrap();
                    let mut buffer = endpoint.reserve(1, len).unwrap();
                    assert_eq!(buffer.as_ptr().addr() % 8, 0);
                    fill("in place", &mut buffer);
                    buffer.commit();
                } else {
                    for key in ["copied", "in place"] {
                        let message = endpoint.recv().unwrap();
                        assert_eq!((message.source(), message.as_ptr().addr() % 8), (0, 0));
                        check(key, len, &message);
                    }
                }
            }
        });
    }
}

#[test]
fn every_rank_reaches_every_rank_and_itself() {
    Job::new(5).run(|endpoint| {
        let (rank, size) = (endpoint.rank(), endpoint.size());
        for number in 0..300 {
            let len = mixed_len(number);
            (0..size).for_each(|to| endpoint.send(to, &payload((rank, to, number), len)).unwrap());
            (0..size).for_each(|from| check((from, rank, number), len, &endpoint.recv_from(from).unwrap()));
        }
    });
}

#[test]
fn a_dropped_buffer_sends_nothing_and_frees_its_room() {
    Job::cramped(2).run(|endpoint| {
        for number in 0..1000 {
            if endpoint.rank() == 0 {
                fill(number, &mut endpoint.reserve(1, mixed_len(number + 3)).unwrap());
                endpoint.send(1, &payload(number, mixed_len(number))).unwrap();
            } else {
                check(number, mixed_len(number), &endpoint.recv().unwrap());
            }
        }
        endpoint.barrier().unwrap();
        assert_nothing_arrived(endpoint);
    });
}

#[test]
fn held_messages_stay_intact_and_drop_in_any_order() {
    Job::cramped(2).run(|endpoint| {
        let len = |number: usize| [8, 5000, 56, MAX_PAYLOAD, 0][number % 5];
        for round in 0..400 {
            let numbers = 4 * round..4 * round + 4;
            if endpoint.rank() == 0 {
                numbers.for_each(|number| endpoint.send(1, &payload(number, len(number))).unwrap());
                continue;
            }
            let mut held = Vec::from_iter(numbers.map(|number| (number, endpoint.recv().unwrap())));
            while !held.is_empty() {
                held.iter().for_each(|(number, message)| check(number, len(*number), message));
                held.remove(round / 5 % held.len());
            }
        }
    });
}

#[test]
fn a_full_queue_pushes_back_and_a_refused_send_sends_nothing() {
    for len in [0, 8, 1000, MAX_PAYLOAD] {
        Job::cramped(2).run(|endpoint| {
            let mut sent = [0];
            if endpoint.rank() == 0 {
                sent = [until_full(|number, now| endpoint.send_by(1, &payload(number, len), now))];
                assert_fails!(endpoint.send_by(1, &payload("late", len), BRIEFLY), Error::TimedOut);
                assert_fails!(endpoint.reserve_by(1, len, Deadline::NOW), Error::WouldBlock);
                assert_fails!(endpoint.reserve_by(1, len, std::time::Instant::now() + BRIEFLY), Error::TimedOut);
            }
            endpoint.broadcast(0, &mut sent).unwrap();
            assert_ne!(sent, [0]);
            if endpoint.rank() == 0 {
                endpoint.send(1, b"last").unwrap();
            } else {
                (0..sent[0]).for_each(|number| check(number, len, &endpoint.recv().unwrap()));
                assert_eq!(&*endpoint.recv().unwrap(), b"last");
            }
            assert_fails!(endpoint.recv_from_by(0, BRIEFLY), Error::TimedOut);
        });
    }
}

#[test]
fn the_queue_depth_holds_wherever_the_ring_wraps() {
    for depth in [4, 5, 33, 1000] {
        Job::new(1).env("PSHM_QUEUE_DEPTH", depth.to_string()).run(|endpoint| {
            for round in 0..200 {
                let len = |number: usize| if round % 2 == 0 { 56 } else { (round + number * 13) % 57 };
                for number in 0..depth {
                    endpoint.send_by(0, &payload((round, number), len(number)), Deadline::NOW).unwrap();
                }
                (0..depth).for_each(|number| check((round, number), len(number), &endpoint.recv().unwrap()));
            }
        });
    }
}

#[test]
fn senders_are_taken_in_turn() {
    Job::new(4).run(|endpoint| {
        if endpoint.rank() != 0 {
            (0..50).for_each(|number| endpoint.send(0, &payload((endpoint.rank(), number), 24)).unwrap());
        }
        endpoint.barrier().unwrap();
        for number in (0..50).filter(|_| endpoint.rank() == 0) {
            let mut messages = [(); 3].map(|()| endpoint.recv().unwrap());
            messages.sort_by_key(pshm::Message::source);
            (1..4_usize).zip(messages).for_each(|(from, message)| check((from, number), 24, &message));
        }
    });
}

#[test]
fn a_stalled_receiver_does_not_hold_up_large_messages_to_others() {
    for stalled_len in [20_000, MAX_PAYLOAD] {
        Job::new(3).env("PSHM_QUEUE_MEMORY", "1MiB").run(|endpoint| {
            let mut stalled = [0];
            if endpoint.rank() == 0 {
                stalled = [until_full(|number, now| endpoint.send_by(1, &payload(number, stalled_len), now))];
                (0..200).for_each(|number| endpoint.send(2, &payload(number, MAX_PAYLOAD)).unwrap());
            } else if endpoint.rank() == 2 {
                (0..200).for_each(|number| check(number, MAX_PAYLOAD, &endpoint.recv().unwrap()));
            }
            endpoint.broadcast(0, &mut stalled).unwrap();
            if endpoint.rank() == 1 {
                (0..stalled[0]).for_each(|number| check(number, stalled_len, &endpoint.recv().unwrap()));
            }
            assert_nothing_arrived(endpoint);
        });
    }
}

#[test]
fn queue_memory_and_not_the_ring_limits_long_payloads_in_flight() {
    Job::new(2).env("PSHM_QUEUE_MEMORY", "256M").run(|endpoint| {
        let peer = 1 - endpoint.rank();
        // By the second round the pair counts as busy.
        for _ in 0..2 {
            (0..1000).for_each(|number| endpoint.send_by(peer, &payload(number, 32 << 10), Deadline::NOW).unwrap());
            (0..1000).for_each(|number| check(number, 32 << 10, &endpoint.recv().unwrap()));
            endpoint.barrier().unwrap();
        }
    });
}
