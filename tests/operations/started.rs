//! Testing, waiting for, cancelling and dropping operations.

use std::sync::Arc;

use pshm::{Deadline, Endpoint, Error, MAX_PAYLOAD, Peers, Tags};

use crate::common::{Job, check, payload};
use crate::{BRIEFLY, LENGTHS, LONG, assert_fails, start_send, start_until_full};

#[test]
fn ranks_that_all_send_before_they_receive_finish() {
    for job in [Job::new(1), Job::new(2), Job::cramped(3)] {
        job.run(|endpoint| {
            let (world, rank, size) = (endpoint.world(), endpoint.rank(), endpoint.size());
            let (next, last) = ((rank + 1) % size, (rank + size - 1) % size);
            for len in LENGTHS.into_iter().chain([4 << 20]) {
                let (mine, mut buffer) = (payload(rank, len), vec![0_u8; len]);
                let send = world.start_send(next, 1, mine.clone());
                check(last, len, &world.recv(last, 1).unwrap());
                let send = world.start_send(next, 2, send.wait().unwrap());
                check(last, len, &endpoint.recv_from(last).unwrap());
                send.wait().unwrap();
                assert_eq!(world.send_recv((next, 3, &mine), (last, 3, &mut buffer)).unwrap().len, len);
                check(last, len, &buffer);
            }
        });
    }
}

#[test]
fn send_recv_with_too_small_a_buffer_fails_and_still_sends() {
    Job::new(2).run(|endpoint| {
        let (world, peer) = (endpoint.world(), 1 - endpoint.rank());
        for len in [100, LONG] {
            let exchanged = world.send_recv((peer, 1, &payload(peer, len)), (peer, 1, &mut [0_u8; 8]));
            assert_fails!(exchanged, Error::TooLong { len: told, .. } if told == len);
            check(endpoint.rank(), len, &world.recv(peer, 1).unwrap());
        }
    });
}

#[test]
fn a_time_out_abandons_nothing() {
    Job::new(2).run(|endpoint| {
        let world = endpoint.world();
        let (send, receive) = (start_send(&world, 1 - endpoint.rank(), 1, LONG), world.start_recv(endpoint.rank(), 2));
        for operation in [&*send, &*receive, &*send, &*receive] {
            assert_eq!(operation.test(), Ok(false));
            assert_fails!(operation.complete_by(Deadline::NOW), Error::WouldBlock);
            assert_fails!(operation.complete_by(BRIEFLY), Error::TimedOut);
        }
        assert_fails!(endpoint.wait_any_by(&[&*send, &*receive], BRIEFLY), Error::TimedOut);
        world.send(endpoint.rank(), 2, b"own").unwrap();
        assert_eq!(endpoint.wait_any(&[&*send, &*receive]), Ok(1));
        assert_fails!(endpoint.wait_all_by(&[&*send, &*receive], BRIEFLY), Error::TimedOut);
        endpoint.barrier().unwrap();
        check(1_u64, LONG, &world.recv(1 - endpoint.rank(), 1).unwrap());
        (0..2).for_each(|_| endpoint.wait_all(&[&*send, &*receive]).unwrap());
        assert_eq!(*receive.wait().unwrap(), *b"own");
    });
}

#[test]
fn no_part_of_a_cancelled_send_arrives() {
    Job::cramped(1).run(|endpoint| {
        let world = endpoint.world();
        let (long, receive) = (start_send(&world, 0, 1, 8 * LONG), world.start_recv(0, Tags::ANY));
        assert_eq!(receive.test(), Ok(false));
        assert!(long.cancel() && long.cancel());
        assert_eq!(long.test(), Err(Error::Cancelled));
        check(1_u64, 8 * LONG, &long.into_output().unwrap());
        let short = start_send(&world, 0, 2, 8);
        assert!(!short.cancel());
        assert_eq!(receive.wait().unwrap().tag(), 2);

        let (queued, count) = start_until_full(&world, 0, 8);
        let behind = start_send(&world, 0, count + 1, 8);
        assert!(queued.cancel());
        (0..count).chain([count + 1]).for_each(|tag| check(tag, 8, &world.recv(0, Tags::ANY).unwrap()));
        behind.wait().unwrap();
    });
}

#[test]
fn a_cancelled_or_dropped_receive_leaves_its_message_in_its_place() {
    Job::new(1).run(|endpoint| {
        let world = endpoint.world();
        for (len, steps) in [8, MAX_PAYLOAD, 3 * LONG].into_iter().flat_map(|len| [0, 1, 2, 50].map(|n| (len, n))) {
            let _sends = [start_send(&world, 0, 1, len), start_send(&world, 0, 2, 8)];
            let into_heap = world.start_recv(0, Tags::ANY);
            (0..steps).for_each(|_| _ = endpoint.poll().unwrap());
            drop(into_heap);
            let into_buffer = world.start_recv_into(Peers::All, Tags::ANY, vec![0_u8; len]);
            (0..steps).for_each(|_| _ = endpoint.poll().unwrap());
            drop(into_buffer);
            let last = world.start_recv_into(0, Tags::ANY, vec![0_u8; len]);
            (0..steps).for_each(|_| _ = endpoint.poll().unwrap());
            let bytes = if last.cancel() { world.recv(0, Tags::ANY).unwrap().to_vec() } else { last.wait().unwrap().0 };
            check(1_u64, len, &bytes);
            check(2_u64, 8, &world.recv(0, Tags::ANY).unwrap());
        }
    });
}

#[test]
fn a_dropped_or_forgotten_send_goes_on() {
    Job::cramped(2).run(|endpoint| {
        let (world, buffer) = (endpoint.world(), Arc::<[u8]>::from(payload(0, LONG)));
        for _ in 0..20 {
            if endpoint.rank() == 0 {
                drop(world.start_send(1, 0, buffer.clone()));
                std::mem::forget(start_send(&world, 1, 1, 1000));
            } else {
                check(0, LONG, &world.recv(0, Tags::ANY).unwrap());
                check(1_u64, 1000, &world.recv(0, Tags::ANY).unwrap());
            }
        }
        endpoint.wait_until(|| Arc::strong_count(&buffer) == 1).unwrap();
    });
}

#[test]
fn thousands_can_be_waited_for_at_once() {
    const COUNT: u64 = 4000;
    Job::cramped(2).run(|endpoint| {
        let (world, peer) = (endpoint.world(), 1 - endpoint.rank());
        let mut receives = Vec::from_iter((0..COUNT).rev().map(|tag| world.start_recv_into(peer, tag, [0_u64])));
        let sends = Vec::from_iter((0..COUNT).map(|tag| world.start_send(peer, tag, [tag])));
        for _ in 0..100 {
            let index = endpoint.wait_any(&receives).unwrap();
            let ([value], receipt) = receives.swap_remove(index).into_output().unwrap();
            assert_eq!(value, receipt.tag);
        }
        endpoint.wait_all(&receives).unwrap();
        endpoint.wait_all(&sends).unwrap();
        assert!(receives.into_iter().map(|one| one.into_output().unwrap()).all(|([value], got)| value == got.tag));
    });
}

#[test]
fn wait_all_ends_at_any_failure_and_the_others_go_on() {
    Job::new(1).run(|endpoint| {
        let world = endpoint.world();
        let receives = [1, 2, 3].map(|tag| world.start_recv_into(0, tag, [0_u8; 4]));
        world.send(0, 3, b"too long").unwrap();
        assert_fails!(endpoint.wait_all(&receives), Error::TooLong { len: 8, .. });
        assert_eq!(endpoint.wait_any_by(&receives, Deadline::NOW), Ok(2));
        [2, 1].into_iter().for_each(|tag| world.send(0, tag, b"fits").unwrap());
        endpoint.wait_all(&receives[..2]).unwrap();

        assert_eq!(endpoint.wait_all_by(&receives[..0], Deadline::NOW), Ok(()));
        assert_fails!(endpoint.wait_any(&receives[..0]), Error::Misuse(_));
        let other = Endpoint::builder().job(std::env::var("PSHM_JOB").unwrap() + "-other").join().unwrap();
        assert_fails!(other.wait_all(&receives), Error::Misuse(_));
    });
}

#[test]
fn a_handler_may_start_and_test_but_not_wait() {
    Job::new(1).run(|endpoint| {
        let handler = |request: pshm::Request<'_>| {
            let world = request.endpoint().world();
            assert_fails!(world.send(0, 1, b"x"), Error::InHandler);
            assert_fails!(world.recv(0, 1), Error::InHandler);
            assert_fails!(world.recv_into(0, 1, &mut [0_u8; 8]), Error::InHandler);
            assert_fails!(world.send_recv((0, 1, b"x"), (0, 1, &mut [0_u8; 8])), Error::InHandler);
            assert_fails!(world.probe_by(0, 1, BRIEFLY), Error::InHandler);
            assert_eq!(world.probe_by(0, 1, Deadline::NOW).unwrap().len, 5);
            let (idle, ready) = (world.start_recv(0, 9), world.start_recv(0, 1));
            assert_fails!(idle.complete_by(BRIEFLY), Error::InHandler);
            assert_eq!((idle.test(), ready.test()), (Ok(false), Ok(true)));
            assert_eq!(*ready.into_output().unwrap(), *b"first");
            drop([start_send(&world, 0, 2, LONG), start_send(&world, 0, 3, 8)]);
        };
        endpoint.handlers().on_request(1, handler).unwrap();
        endpoint.world().send(0, 1, b"first").unwrap();
        endpoint.request(0, 1).send().unwrap();
        endpoint.poll().unwrap();
        check(2_u64, LONG, &endpoint.recv().unwrap());
        check(3_u64, 8, &endpoint.recv().unwrap());
    });
}
