//! The endpoint's own calls among tagged and started ones.

use std::sync::Arc;

use pshm::{Deadline, Endpoint, Error, Peers, Tags};

use crate::common::{Job, check, fill, hear, payload, say};
use crate::{BRIEFLY, LENGTHS, LONG, assert_fails, join, retry, reversed, start, start_send, start_until_full};

/// Receives message `number` with each of the endpoint's calls in turn.
fn receive(endpoint: &Endpoint, number: usize, len: usize) {
    let mut buffer = vec![0; len];
    match number % 7 {
        0 => check(number, len, &endpoint.recv().unwrap()),
        1 => check(number, len, &retry(|| endpoint.recv_from_by(0, Deadline::NOW))),
        2 => {
            assert_eq!(endpoint.recv_into(0, &mut buffer), Ok(len));
            check(number, len, &buffer);
        }
        3 => {
            assert_eq!(retry(|| endpoint.recv_into_by(0, &mut buffer, Deadline::NOW)), len);
            check(number, len, &buffer);
        }
        4 => {
            let each = |message: &pshm::Message<'_>| {
                check(number, len, message);
                Ok(())
            };
            assert_eq!(endpoint.recv_each(Peers::All, 1, each), Ok(1));
        }
        5 => retry(|| endpoint.discard(0)?.then_some(()).ok_or(Error::WouldBlock)),
        _ => check(number, len, &endpoint.world().recv(0, Tags::ANY).unwrap()),
    }
}

#[test]
fn all_ways_to_send_and_receive_keep_one_order_and_take_nothing_of_others() {
    const CLAIMED: u64 = 1 << 50;
    const COUNT: usize = 5 * 7 * LENGTHS.len();
    for (job, is_contested) in [(Job::new(2), false), (Job::new(2), true), (Job::cramped(2), true)] {
        job.run(|endpoint| {
            let (world, team) = (endpoint.world(), reversed(endpoint));
            let contested = (0..COUNT).filter(|number| is_contested && number % 11 == 10);
            let len_of = |number: usize| LENGTHS[number % LENGTHS.len()];
            if endpoint.rank() == 1 {
                let claims = Vec::from_iter(contested.clone().map(|_| world.start_recv(0, CLAIMED)));
                (0..COUNT).for_each(|number| receive(endpoint, number, len_of(number)));
                for (number, claim) in contested.zip(claims) {
                    check(CLAIMED, len_of(number), &claim.wait().unwrap());
                    check(0_u64, len_of(number), &team.recv(1, 0).unwrap());
                }
                return;
            }
            for (number, len) in (0..COUNT).map(|number| (number, len_of(number))) {
                if contested.clone().any(|other| other == number) {
                    drop([start_send(&world, 1, CLAIMED, len), start_send(&team, 0, 0, len)]);
                }
                let bytes = payload(number, len);
                match number % 5 {
                    0 => world.send(1, number as u64, &bytes).unwrap(),
                    1 => drop(world.start_send(1, number as u64, bytes)),
                    2 if len <= pshm::MAX_PAYLOAD => endpoint.enqueue(1, &bytes, Result::unwrap).unwrap(),
                    3 if len != 0 => {
                        let mut buffer = endpoint.create_buffer(len).unwrap();
                        fill(number, &mut buffer);
                        endpoint.send_buffer(1, buffer).unwrap();
                    }
                    _ => endpoint.send(1, &bytes).unwrap(),
                }
            }
        });
    }
}

#[test]
fn a_shared_buffer_stays_one_while_it_is_unmatched() {
    Job::new(1).run(|endpoint| {
        let world = endpoint.world();
        (0..2).for_each(|_| endpoint.send_buffer(0, endpoint.create_buffer(4096).unwrap()).unwrap());
        world.send(0, 1, b"behind").unwrap();
        world.recv(0, 1).unwrap();
        assert_eq!(endpoint.recv().unwrap().into_buffer().unwrap().len(), 4096);
        assert_eq!(world.recv(0, 0).unwrap().into_buffer().unwrap().len(), 4096);
    });
}

#[test]
fn ranks_that_start_a_send_and_then_only_try_to_receive_finish() {
    Job::new(2).run(|endpoint| {
        let (world, peer, mut buffer) = (endpoint.world(), 1 - endpoint.rank(), vec![0; LONG]);
        let send = start_send(&world, peer, 1, LONG);
        check(1_u64, LONG, &retry(|| endpoint.recv_by(Deadline::NOW)));
        send.wait().unwrap();
        let send = start_send(&world, peer, 2, LONG);
        retry(|| endpoint.recv_into_by(peer, &mut buffer, Deadline::NOW));
        check(2_u64, LONG, &buffer);
        send.wait().unwrap();
    });
}

#[test]
fn a_flush_waits_for_a_queued_send_and_a_purge_ends_it() {
    Job::cramped(1).run(|endpoint| {
        let world = endpoint.world();
        let (queued, count) = start_until_full(&world, 0, 8);
        assert_fails!(endpoint.flush_by(0, BRIEFLY), Error::TimedOut);
        std::thread::scope(|scope| {
            scope.spawn(|| assert_fails!(queued.complete_by(Deadline::NEVER), Error::Purged));
            std::thread::sleep(BRIEFLY);
            assert_eq!(endpoint.purge(0), Ok(1));
        });
        (0..count).for_each(|tag| check(tag, 8, &endpoint.recv().unwrap()));
        assert_fails!(endpoint.recv_by(Deadline::NOW), Error::WouldBlock);
        endpoint.flush(0).unwrap();
    });
}

#[test]
fn a_flush_waits_for_a_long_send_whose_handle_was_dropped() {
    Job::new(2).run(|endpoint| {
        let world = endpoint.world();
        if endpoint.rank() == 0 {
            drop(start_send(&world, 1, 1, LONG));
            world.send(1, 2, &[0_u8]).unwrap();
            world.recv(1, 3).unwrap();
            assert_fails!(endpoint.flush_by(1, BRIEFLY), Error::TimedOut);
            world.barrier().unwrap();
            endpoint.flush(1).unwrap();
        } else {
            // This takes the long message's offer off the ring, and leaves its bytes with their sender.
            world.recv(0, 2).unwrap();
            world.send(0, 3, &[0_u8]).unwrap();
            world.barrier().unwrap();
            check(1_u64, LONG, &world.recv(0, 1).unwrap());
        }
    });
}

#[test]
fn a_sleeping_progress_thread_takes_up_what_is_started() {
    let program = Job::new(2).program(|| {
        let endpoint = Arc::new(join());
        let world = endpoint.world();
        if endpoint.rank() == 0 {
            world.send(1, 1, &payload(1, LONG)).unwrap();
            say("sent");
            check(2_u64, LONG, &world.recv(1, 2).unwrap());
            say("received");
        } else {
            let _progress = endpoint.start_progress().unwrap();
            say("ready");
            hear();
            let receive = world.start_recv(0, 1);
            hear();
            let send = start_send(&world, 0, 2, LONG);
            hear();
            check(1, LONG, &receive.wait().unwrap());
            send.wait().unwrap();
        }
    });
    let [mut peer, mut idler] = start(&program);
    idler.expect_line("ready");
    for done in ["sent", "received"] {
        peer.await_sleep();
        idler.await_sleep();
        idler.tell("start");
        peer.expect_line(done);
    }
    idler.tell("end");
    crate::Process::expect_success([peer, idler]);
}
