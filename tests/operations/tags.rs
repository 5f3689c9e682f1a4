//! Choosing messages by source and tag, and the memory of those that nobody has chosen.

use pshm::{Deadline, Error, MAX_PAYLOAD, Peers, Tags};

use crate::common::{Job, check, payload};
use crate::{BRIEFLY, LENGTHS, LONG, assert_fails, start_send};

#[test]
fn every_bit_of_a_tag_arrives_at_any_length() {
    Job::new(2).run(|endpoint| {
        let world = endpoint.world();
        for (tag, len) in [0, 1, 1 << 32, u64::MAX].into_iter().flat_map(|tag| LENGTHS.map(|len| (tag, len))) {
            if endpoint.rank() == 0 {
                (0..2).for_each(|_| world.send(1, tag, &payload(tag, len)).unwrap());
                continue;
            }
            let (message, mut buffer) = (world.recv(Peers::All, Tags::ANY).unwrap(), vec![7_u8; len + 1]);
            assert_eq!((message.source(), message.tag()), (0, tag));
            check(tag, len, &message);
            let receipt = world.recv_into(0, tag, &mut buffer).unwrap();
            assert_eq!((receipt.source, receipt.tag, receipt.len, buffer[len]), (0, tag, len, 7));
            check(tag, len, &buffer[..len]);
        }
    });
}

#[test]
fn a_receive_takes_the_first_message_of_its_sources_and_tags() {
    Job::new(3).run(|endpoint| {
        let world = endpoint.world();
        if endpoint.rank() != 0 {
            [0x10, 0x21, 0x11, 0x22].into_iter().for_each(|tag| world.send::<u8>(0, tag, &[]).unwrap());
            return;
        }
        let take = |from: Peers<'_>, tags: Tags| world.recv(from, tags).map(|got| (got.source(), got.tag())).unwrap();
        assert_eq!(take(2.into(), 0x22.into()), (2, 0x22));
        assert_eq!(take((&[0, 1]).into(), Tags::masked(0x2f, 0xf0)), (1, 0x21));
        assert_eq!(take(Peers::All, 0x22.into()), (1, 0x22));
        assert_eq!(take(2.into(), Tags::masked(1, 0xf)), (2, 0x21));
        for source in [1, 2] {
            assert_eq!([(); 2].map(|()| take(source.into(), Tags::ANY).1), [0x10, 0x11]);
        }
        assert_fails!(world.probe_by(Peers::All, Tags::ANY, BRIEFLY), Error::TimedOut);
        assert_fails!(world.recv(3, 0), Error::NoSuchRank { rank: 3, .. });
        assert_fails!(world.send(3, 0, b"x"), Error::NoSuchRank { rank: 3, .. });
    });
}

#[test]
fn a_probe_or_a_small_buffer_gives_the_length_and_leaves_the_message() {
    Job::new(2).run(|endpoint| {
        let world = endpoint.world();
        for &len in &LENGTHS[1..] {
            if endpoint.rank() == 0 {
                world.send(1, 5, &payload(5, len)).unwrap();
                continue;
            }
            let small = world.start_recv_into(0, 5, vec![0_u8; len - 1]);
            assert_fails!(small.complete_by(Deadline::NEVER), Error::TooLong { rank: 0, len: told, .. } if told == len);
            assert_eq!(small.into_output().map(|(buffer, receipt)| (buffer.len(), receipt.len)), Some((len - 1, len)));
            assert_fails!(world.recv_into::<u8>(0, 5, &mut []), Error::TooLong { len: told, .. } if told == len);
            let receipt = world.probe_by(Peers::All, Tags::ANY, Deadline::NOW).unwrap();
            assert_eq!((receipt.source, receipt.tag, receipt.len), (0, 5, len));
            check(5, len, &world.recv(0, 5).unwrap());
        }
    });
}

#[test]
fn dozens_of_long_messages_can_be_received_in_reverse() {
    for job in [Job::new(2), Job::cramped(2), Job::new(2).env("PSHM_DIRECT_THRESHOLD", "0")] {
        job.run(|endpoint| {
            let (world, tags) = (endpoint.world(), 0..40);
            if endpoint.rank() == 0 {
                let sends = Vec::from_iter(tags.clone().map(|tag| start_send(&world, 1, tag, LONG)));
                endpoint.wait_all(&sends).unwrap();
                tags.for_each(|tag| world.send(1, tag, &payload(tag, LONG)).unwrap());
            } else {
                tags.clone().chain(tags).rev().for_each(|tag| check(tag, LONG, &world.recv(0, tag).unwrap()));
            }
        });
    }
}

#[test]
fn a_sender_is_pushed_back_once_its_unmatched_messages_fill_the_limit() {
    const LIMIT: usize = 4 << 20;
    const LAST: u64 = u64::MAX;
    Job::cramped(3).env("PSHM_UNMATCHED_LIMIT", LIMIT.to_string()).run(|endpoint| {
        let world = endpoint.world();
        for len in [1000, MAX_PAYLOAD, 2 * MAX_PAYLOAD] {
            let (fitting, all) = ((LIMIT / 2 / len) as u64, (2 * LIMIT / len) as u64);
            if endpoint.rank() == 1 {
                let sends = Vec::from_iter((0..all).map(|tag| start_send(&world, 0, tag, len)));
                world.send(0, LAST, b"last").unwrap();
                endpoint.wait_all(&sends).unwrap();
            } else if endpoint.rank() == 2 {
                world.recv(0, 0).unwrap();
                [1, 2].into_iter().for_each(|tag| world.send(0, tag, &payload(tag, LONG)).unwrap());
            } else {
                assert_eq!(world.probe(1, fitting).unwrap().len, len);
                let last = world.start_recv(1, LAST);
                assert_fails!(last.complete_by(5 * BRIEFLY), Error::TimedOut);
                // Another sender has a limit of its own.
                world.send(2, 0, b"go").unwrap();
                [2, 1].into_iter().for_each(|tag: u64| check(tag, LONG, &world.recv(2, tag).unwrap()));
                assert_eq!(last.test(), Ok(false));
                (0..all).for_each(|tag| check(tag, len, &world.recv(1, Tags::ANY).unwrap()));
                assert_eq!(*last.wait().unwrap(), *b"last");
            }
            endpoint.barrier().unwrap();
        }
    });
}

#[test]
fn a_long_message_past_the_limit_stays_with_its_sender_and_lets_others_by() {
    Job::new(2).env("PSHM_UNMATCHED_LIMIT", "4096").env("PSHM_RECEIVE_LIMIT", "100000").run(|endpoint| {
        let world = endpoint.world();
        if endpoint.rank() == 0 {
            let long = start_send(&world, 1, 1, LONG);
            world.send(1, 2, &payload(2, MAX_PAYLOAD + 1)).unwrap();
            assert_eq!(long.test(), Ok(false));
            world.send(1, 3, b"go").unwrap();
            long.wait().unwrap();
        } else {
            check(2, MAX_PAYLOAD + 1, &world.recv(0, 2).unwrap());
            world.recv(0, 3).unwrap();
            assert_fails!(world.recv(0, 1), Error::TooLong { len: LONG, limit: 100_000, .. });
            check(1_u64, LONG, &world.start_recv_into(0, 1, vec![0_u8; LONG]).wait().unwrap().0);
        }
    });
}
