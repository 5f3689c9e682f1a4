//! Operations and tags under the descriptor for event loops.

use std::os::fd::AsFd;
use std::sync::Arc;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use pshm::{Deadline, Endpoint, Error, Events, Peers};

use crate::common::{Job, Process, check, hear, payload, say};
use crate::{BRIEFLY, LONG, assert_fails, join, reversed, start, start_send};

fn is_readable(events: &Events, within: impl Into<PollTimeout>) -> bool {
    poll(&mut [PollFd::new(events.as_fd(), PollFlags::POLLIN)], within).unwrap() == 1
}

/// Makes rounds until the descriptor stays quiet, which must take only so many.
#[track_caller]
fn settle(events: &Events, mut round: impl FnMut()) {
    let is_quiet_after_round = |_| {
        events.clear().unwrap();
        round();
        !is_readable(events, BRIEFLY.as_millis() as u16)
    };
    assert!((0..200).any(is_quiet_after_round), "the descriptor stays readable");
}

/// Makes a round each time that the descriptor is readable, so that a lost wake-up is a hang.
fn run_until(endpoint: &Endpoint, events: &Events, mut is_done: impl FnMut() -> bool) {
    while is_readable(events, PollTimeout::NONE) {
        events.clear().unwrap();
        endpoint.poll().unwrap();
        if is_done() {
            return;
        }
    }
}

#[test]
fn rounds_that_find_nothing_leave_it_quiet() {
    Job::new(1).run_unjoined(|| {
        let endpoint = Arc::new(Endpoint::join().unwrap());
        let (world, team, events) = (endpoint.world(), reversed(&endpoint), endpoint.events().unwrap());
        let round = || {
            endpoint.poll().unwrap();
            assert_fails!(endpoint.recv_by(Deadline::NOW), Error::WouldBlock);
            assert_fails!(endpoint.recv_into_by(0, &mut [], Deadline::NOW), Error::WouldBlock);
            assert_fails!(world.probe_by(Peers::All, 2, Deadline::NOW), Error::WouldBlock);
            assert_eq!(endpoint.discard(0), Ok(false));
        };
        let _waiting = world.start_recv(0, 1);
        settle(&events, round);
        team.send(0, 2, b"for another part of the program").unwrap();
        settle(&events, round);

        world.send(0, 3, b"unmatched").unwrap();
        (0..2).for_each(|_| _ = endpoint.poll().unwrap());
        events.clear().unwrap();
        assert!(is_readable(&events, 0_u8), "the message is still there");
        endpoint.recv().unwrap();
        settle(&events, round);
    });
}

#[test]
fn it_is_quiet_while_a_long_message_waits_for_its_sender() {
    let program = Job::new(2).program(|| {
        let endpoint = Arc::new(join());
        let world = endpoint.world();
        if endpoint.rank() == 0 {
            let send = start_send(&world, 1, 1, LONG);
            say("started");
            hear();
            send.wait().unwrap();
        } else {
            let (events, _waiting) = (endpoint.events().unwrap(), world.start_recv(1, 9));
            hear();
            settle(&events, || assert_fails!(endpoint.recv_from_by(0, Deadline::NOW), Error::WouldBlock));
            say("quiet");
            let is_received = || endpoint.recv_by(Deadline::NOW).map(|message| check(1_u64, LONG, &message)).is_ok();
            run_until(&endpoint, &events, is_received);
        }
        endpoint.barrier().unwrap();
    });
    let [mut sender, mut receiver] = start(&program);
    sender.expect_line("started");
    receiver.tell("receive");
    receiver.expect_line("quiet");
    sender.tell("go on");
    Process::expect_success([sender, receiver]);
}

#[test]
fn a_loop_carries_operations_to_their_ends() {
    Job::cramped(2).run_unjoined(|| {
        let endpoint = Arc::new(Endpoint::join().unwrap());
        let (team, events) = (reversed(&endpoint), endpoint.events().unwrap());
        let peer = 1 - team.rank();
        for (tag, len) in (0..).zip([8, LONG, 5000, LONG].repeat(5)) {
            let send = team.start_send(peer, tag, payload(tag, len));
            // Every other message has left its ring before its receive starts.
            if tag % 4 < 2 {
                team.probe(peer, tag).unwrap();
            }
            events.clear().unwrap();
            let receive = team.start_recv(peer, tag);
            run_until(&endpoint, &events, || receive.test().unwrap() && send.test().unwrap());
            check(tag, len, &receive.wait().unwrap());
        }
        endpoint.barrier().unwrap();
    });
}
