//! Leaving and forking with operations under way.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use pshm::{Deadline, Endpoint, Error, Peers, Status, Tags};

use crate::common::inspect::{descriptors, thread_named};
use crate::common::kills::await_that;
use crate::common::{Job, check, is_child};
use crate::futures::poll_once;
use crate::{LONG, assert_fails, reversed, start_send, start_until_full};

#[test]
fn a_receive_fails_only_once_nothing_is_left_for_it() {
    Job::new(3).run_unjoined(|| {
        let endpoint = Endpoint::join().unwrap();
        let world = endpoint.world();
        match endpoint.rank() {
            0 => {
                await_that("rank 2 has died", || endpoint.status(2) == Ok(Status::Died));
                assert_fails!(endpoint.barrier(), Error::Died { rank: 2 });
                // Rank 1's messages are still in their ring, and then rank 2's are unmatched.
                assert_fails!(world.recv(2, 9), Error::Died { rank: 2 });
                assert_eq!(world.recv(Peers::All, 2).unwrap().source(), 1);
                assert_eq!(endpoint.recv_from(&[1, 2]).unwrap().tag(), 1);
                assert_eq!(world.recv(Peers::All, Tags::ANY).unwrap().tag(), 1);
                assert_eq!(endpoint.recv().unwrap().tag(), 3);
                assert_fails!(world.recv(Peers::All, Tags::ANY), Error::Died { rank: 2 });
                assert_fails!(endpoint.recv(), Error::Died { rank: 2 });
                world.send(1, 0, b"leave").unwrap();
                assert_fails!(world.recv(1, Tags::ANY), Error::Left { rank: 1 });
            }
            1 => {
                (1..=3).for_each(|tag| world.send(0, tag, b"from the living").unwrap());
                world.send(2, 0, b"die").unwrap();
                world.recv(0, 0).unwrap();
            }
            _ => {
                world.recv(1, 0).unwrap();
                world.send(0, 1, b"last words").unwrap();
                std::process::exit(0);
            }
        }
    });
}

#[test]
fn leaving_ends_operations_that_were_dropped_or_forgotten() {
    Job::cramped(2).run_unjoined(|| {
        let endpoint = Endpoint::join().unwrap();
        let (world, buffer) = (endpoint.world(), Arc::<[u8]>::from(vec![0; LONG]));
        if endpoint.rank() == 1 {
            let send = start_send(&world, 0, 1, 100 * LONG);
            endpoint.barrier_by(Deadline::NEVER).unwrap();
            await_that("rank 0 has left", || endpoint.status(0) == Ok(Status::Left));
            assert_fails!(send.wait(), Error::Left { rank: 0 });
            return assert_fails!(world.recv(0, 1), Error::Left { rank: 0 });
        }
        std::mem::forget(world.start_send(1, 1, buffer.clone()));
        (0..40).for_each(|_| drop(world.start_send(1, 1, buffer.clone())));
        let mut awaited = world.start_recv(0, 2);
        assert!(poll_once(&mut awaited).is_pending());
        std::mem::forget(awaited);
        endpoint.barrier().unwrap();
        drop(world);
        drop(endpoint);
        assert_eq!(Arc::strong_count(&buffer), 1);
        assert!(descriptors("self").iter().all(|(_, target)| !target.contains("memfd:pshm:")));
        await_that("the thread has ended", || thread_named("self", "pshm-futures").is_none());
    });
}

#[test]
fn a_forked_childs_calls_fail_and_its_drops_are_harmless() {
    Job::cramped(1).run_unjoined(|| {
        let endpoint = Endpoint::join().unwrap();
        let (world, team) = (endpoint.world(), reversed(&endpoint));
        let (long, mut receive) = (start_send(&team, 0, 1, LONG), team.start_recv(0, 2));
        let (ended, unmatched) = (team.start_recv(0, 3), start_send(&team, 0, 4, 20_000));
        team.send(0, 3, b"unseen").unwrap();
        assert!(poll_once(&mut receive).is_pending());
        if is_child() {
            let results = [
                world.send(0, 0, b"x"),
                start_send(&world, 0, 0, LONG).wait().map(drop),
                world.recv(0, 0).map(drop),
                world.recv_into(0, 0, &mut [0_u8]).map(drop),
                team.probe_by(0, 0, Deadline::NOW).map(drop),
                team.send_recv((0, 0, b"x"), (0, 0, &mut [0_u8])).map(drop),
                receive.test().map(drop),
                receive.complete_by(Deadline::NEVER),
                endpoint.wait_any(&[&*long, &*ended]).map(drop),
                endpoint.wait_all(&[&*long, &*ended]),
                endpoint.recv_by(Deadline::NOW).map(drop),
                endpoint.discard(0).map(drop),
            ];
            assert!(results.iter().all(|result| *result == Err(Error::Forked)), "{results:?}");
            assert!(matches!(poll_once(&mut receive), std::task::Poll::Ready(Err(Error::Forked))));
            assert!(!receive.cancel());
            drop((long, receive, ended, unmatched, world, team));
            drop(endpoint);
            std::process::exit(0);
        }
        team.send(0, 2, b"later").unwrap();
        assert_eq!(*receive.wait().unwrap(), *b"later");
        assert_eq!(*ended.wait().unwrap(), *b"unseen");
        check(4_u64, 20_000, &team.recv(0, 4).unwrap());
        check(1_u64, LONG, &team.recv(0, 1).unwrap());
        let (_queued, _) = start_until_full(&world, 0, 8);
        if is_child() {
            drop((long, unmatched, _queued, world, team));
            drop(endpoint);
            std::process::exit(0);
        }
        check(0_u64, 8, &world.recv(0, 0).unwrap());
    });
}

#[test]
fn a_forked_child_takes_no_lock_that_another_thread_has_left_held() {
    static IS_HELD: AtomicBool = AtomicBool::new(false);
    static MAY_END: AtomicBool = AtomicBool::new(false);
    /// A receive looks at its buffer under the lock that all receives take.
    struct Slow([u8; 1]);
    impl AsMut<[u8]> for Slow {
        fn as_mut(&mut self) -> &mut [u8] {
            IS_HELD.store(true, Relaxed);
            await_that("the child has ended", || MAY_END.load(Relaxed));
            &mut self.0
        }
    }
    Job::new(1).run(|endpoint| {
        let (idle, slow) = (endpoint.world().start_recv(0, 1), endpoint.world().start_recv_into(0, 0, Slow([0])));
        endpoint.send(0, b"x").unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| slow.wait().unwrap());
            await_that("the lock is held", || IS_HELD.load(Relaxed));
            if is_child() {
                assert_fails!(endpoint.recv(), Error::Forked);
                assert_fails!(endpoint.recv_each_by(Peers::All, 1, Deadline::NOW, |_| Ok(())), Error::Forked);
                assert_fails!(endpoint.recv_into(0, &mut []), Error::Forked);
                assert_fails!(idle.wait(), Error::Forked);
                std::process::exit(0);
            }
            MAY_END.store(true, Relaxed);
        });
    });
}
