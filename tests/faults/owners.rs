//! What becomes of queued, reserved and kept messages, and of shared buffers, when a rank goes.

use std::sync::mpsc;
use std::thread;

use pshm::{Error, MAX_PAYLOAD};

use crate::common::inspect::segment_memory;
use crate::common::{Job, Process, Program, check, fill, hear, payload, say};
use crate::{assert_fails, await_that, capacity, halt, join, send_until_full, start};

/// Kills rank 1 once both ranks are ready.
fn kill_when_ready(program: &Program) {
    let mut ranks = start::<2>(program);
    ranks.iter_mut().for_each(|rank| rank.expect_line("ready"));
    ranks[0].await_sleep();
    ranks[1].kill();
    ranks[0].expect_exit(0);
}

#[test]
fn a_death_fails_a_flush_and_completes_what_is_queued() {
    kill_when_ready(&Job::cramped(2).program(|| {
        let (endpoint, (sender, results)) = (join(), mpsc::channel());
        if endpoint.rank() == 1 {
            return halt("ready");
        }
        send_until_full(&endpoint, 1, 8);
        let done = move |result| sender.send(result).unwrap();
        (0..200).for_each(|_| endpoint.enqueue(1, &[0; 8], done.clone()).unwrap());
        say("ready");
        assert_fails!(endpoint.flush(1), Error::Died { rank: 1 });
        while endpoint.poll().unwrap() > 0 {}
        assert_fails!(endpoint.flush(1), Error::Died { rank: 1 });
        assert_fails!(endpoint.enqueue(1, &[], done), Error::Died { rank: 1 });
        assert_eq!(Vec::from_iter(results.try_iter()), vec![Err(Error::Died { rank: 1 }); 200]);
    }));
}

#[test]
fn a_reserved_buffer_stays_its_own_when_its_receiver_dies() {
    kill_when_ready(&Job::new(2).program(|| {
        let endpoint = join();
        if endpoint.rank() == 1 {
            let _lost = endpoint.create_buffer(32 << 20).unwrap();
            return halt("ready");
        }
        let before = capacity(&endpoint, MAX_PAYLOAD);
        let mut reserved = endpoint.reserve(1, MAX_PAYLOAD).unwrap();
        fill("reserved", &mut reserved);
        say("ready");
        assert_fails!(endpoint.recv_from(1), Error::Died { rank: 1 });
        await_that("what the dead rank held is taken back", || segment_memory() < 32 << 20);
        thread::scope(|scope| drop(scope.spawn(|| (0..3).for_each(|_| _ = capacity(&endpoint, MAX_PAYLOAD)))));
        check("reserved", MAX_PAYLOAD, &reserved);
        reserved.commit();
        await_that("the pages are back", || capacity(&endpoint, MAX_PAYLOAD) == before);
    }));
}

#[test]
fn kept_pages_stay_while_their_holder_lives_even_if_it_has_left() {
    let program = Job::new(2).program(|| {
        let endpoint = join();
        if endpoint.rank() == 1 {
            let kept = endpoint.recv().unwrap().keep();
            drop(endpoint);
            hear();
            return check("kept", MAX_PAYLOAD, &kept);
        }
        let before = capacity(&endpoint, MAX_PAYLOAD);
        endpoint.send(1, &payload("kept", MAX_PAYLOAD)).unwrap();
        assert_fails!(endpoint.recv_from(1), Error::Left { rank: 1 });
        (0..3).for_each(|_| _ = capacity(&endpoint, MAX_PAYLOAD));
        say("reused");
        await_that("the pages are back", || capacity(&endpoint, MAX_PAYLOAD) == before);
    });
    let [mut sender, mut holder] = start(&program);
    sender.expect_line("reused");
    holder.tell("check");
    Process::expect_success([sender, holder]);
}

#[test]
fn buffers_are_freed_when_their_owner_or_addressee_goes() {
    const LEN: usize = 8 << 20;
    let program = Job::new(2).program(|| {
        let endpoint = join();
        let mut gift = endpoint.create_buffer(LEN).unwrap();
        fill("gift", &mut gift);
        endpoint.send_buffer(1 - endpoint.rank(), gift).unwrap();
        if endpoint.rank() == 1 {
            // It holds one of its own and one that it was given, and never receives a third.
            let _held = (endpoint.create_buffer(LEN).unwrap(), endpoint.recv().unwrap().into_buffer().unwrap());
            endpoint.barrier().unwrap();
            return halt("holding");
        }
        endpoint.send_buffer(1, endpoint.create_buffer(LEN).unwrap()).unwrap();
        endpoint.barrier().unwrap();
        assert!(segment_memory() >= 4 * LEN);
        say("measured");
        await_that("only the gift is left", || segment_memory() < 2 * LEN);
        check("gift", LEN, &endpoint.recv_from(1).unwrap());
        assert!(segment_memory() < LEN);
    });
    for is_killed in [true, false] {
        let [mut survivor, mut owner] = start(&program);
        owner.expect_line("holding");
        survivor.expect_line("measured");
        if is_killed {
            owner.kill()
        } else {
            owner.tell("leave")
        }
        survivor.expect_exit(0);
    }
}
