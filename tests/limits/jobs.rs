//! The limits of a job.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use pshm::{Deadline, Endpoint, Error, MAX_PAYLOAD, Way};

use crate::common::kills::await_that;
use crate::common::{check, fill, payload};
use crate::{GIB, NOW, alone, assert_fails, assert_refused, capped};

/// For waits that can only time out.
const BRIEFLY: Duration = Duration::from_millis(100);

#[test]
fn the_queue_depth_is_from_4_to_65536_and_that_many_messages_fit() {
    alone(|| {
        for (asked, depth) in [(3, 4), (4, 4), (65_536, 65_536), (65_537, 65_536)] {
            let endpoint = Endpoint::builder().queue_depth(asked).join().unwrap();
            assert_eq!(endpoint.limits().queue_depth, depth);
            let refusal = |number: usize| Some((number, endpoint.send_by(0, &payload(number, 56), NOW).err()?));
            let (sent, error) = (0..).find_map(refusal).unwrap();
            assert!(sent >= depth && error == Error::WouldBlock, "{error} after {sent} of {depth}");
            (0..sent).for_each(|number| check(number, 56, &endpoint.recv_by(NOW).unwrap()));
            assert_fails!(endpoint.recv_by(NOW), Error::WouldBlock);
        }
    });
}

#[test]
fn the_queue_memory_is_from_1_mib_to_1_gib() {
    const LEAST: usize = 1 << 20;
    const MOST: usize = 1 << 30;
    capped(1, 3 * GIB, || {
        for (asked, memory) in [(LEAST - 1, LEAST), (LEAST, LEAST), (MOST, MOST), (MOST + 1, MOST)] {
            let endpoint = Endpoint::builder().queue_memory(asked).join().unwrap();
            assert_eq!(endpoint.limits().queue_memory, memory);
            endpoint.send_by(0, &payload(asked, MAX_PAYLOAD), NOW).unwrap();
            check(asked, MAX_PAYLOAD, &endpoint.recv_by(NOW).unwrap());
        }
    });
}

#[test]
fn a_send_that_does_not_wait_for_its_receiver_has_64_kib() {
    alone(|| {
        let (endpoint, longest) = (Endpoint::join().unwrap(), payload(0, MAX_PAYLOAD));
        let ways = [MAX_PAYLOAD, MAX_PAYLOAD + 1].map(|len| endpoint.way_from(0, len).unwrap());
        assert_eq!(ways, [Way::Pages, Way::Chunks]);
        let too_long = vec![0; MAX_PAYLOAD + 1];
        assert_refused(endpoint.send_by(0, &too_long, NOW), "at most 65536");
        assert_refused(endpoint.enqueue(0, &too_long, Result::unwrap), "at most 65536");
        assert_refused(endpoint.reserve(0, MAX_PAYLOAD + 1), "at most 65536");

        endpoint.send_by(0, &longest, NOW).unwrap();
        endpoint.enqueue(0, &longest, Result::unwrap).unwrap();
        let mut reserved = endpoint.reserve(0, MAX_PAYLOAD).unwrap();
        fill(0, &mut reserved);
        reserved.commit();
        (0..3).for_each(|_| check(0, MAX_PAYLOAD, &endpoint.recv_by(NOW).unwrap()));
        assert_fails!(endpoint.recv_by(NOW), Error::WouldBlock);
    });
}

#[test]
fn enqueue_holds_1024_messages() {
    alone(|| {
        let endpoint = Endpoint::builder().queue_depth(4).join().unwrap();
        let refusal = |number: usize| Some((number, endpoint.enqueue(0, &payload(number, 8), Result::unwrap).err()?));
        let (accepted, error) = (0..).find_map(refusal).unwrap();
        assert_eq!((endpoint.counters(0).unwrap().pending, error), (1024, Error::WouldBlock));
        (0..accepted).for_each(|number| check(number, 8, &endpoint.recv().unwrap()));
        assert_fails!(endpoint.recv_by(NOW), Error::WouldBlock);
    });
}

#[test]
fn a_message_past_the_receive_limit_stays_queued() {
    const LIMIT: usize = 1_000_000;
    capped(2, GIB, || {
        let endpoint = Endpoint::builder().receive_limit(LIMIT).join().unwrap();
        if endpoint.rank() == 0 {
            return [LIMIT, LIMIT + 1].into_iter().for_each(|len| endpoint.send(1, &payload(0, len)).unwrap());
        }
        check(0, LIMIT, &endpoint.recv().unwrap());
        assert_fails!(endpoint.recv(), Error::TooLong { len, limit: LIMIT, .. } if len == LIMIT + 1);
        let mut buffer = vec![0; LIMIT + 1];
        assert_eq!(endpoint.recv_into(0, &mut buffer), Ok(LIMIT + 1));
        check(0, LIMIT + 1, &buffer);
    });
}

#[test]
fn unmatched_messages_at_their_limit_hold_up_the_next_until_one_is_received() {
    const LEN: usize = 1000;
    const COUNT: u64 = 10;
    alone(|| {
        // One byte of room lets one more message move out of the way of the last.
        for (room, is_held_up) in [(1, false), (0, true)] {
            let endpoint = Endpoint::builder().unmatched_limit(COUNT as usize * (LEN + 256) + room).join().unwrap();
            let world = endpoint.world();
            (0..=COUNT + 1).for_each(|tag| world.send(0, tag, &payload(tag, LEN)).unwrap());
            let last = world.start_recv(0, COUNT + 1);
            match is_held_up {
                true => assert_fails!(last.complete_by(BRIEFLY), Error::TimedOut),
                false => last.complete_by(Deadline::NEVER).unwrap(),
            }
            (0..=COUNT).for_each(|tag| check(tag, LEN, &world.recv(0, tag).unwrap()));
            check(COUNT + 1, LEN, &last.wait().unwrap());
        }
    });
}

#[test]
fn a_message_passes_16_long_ones_that_nobody_receives_but_not_17() {
    const LEN: usize = MAX_PAYLOAD + 1;
    alone(|| {
        let endpoint = Endpoint::builder().unmatched_limit(MAX_PAYLOAD / 2).queue_memory(64 << 20).join().unwrap();
        let world = endpoint.world();
        for count in [16, 17] {
            let mut sends = Vec::from_iter((0..count).map(|tag| world.start_send(0, tag, payload(tag, LEN))));
            sends.push(world.start_send(0, count, payload(count, 8)));
            let short = world.start_recv(0, count);
            match count {
                16 => short.complete_by(Deadline::NEVER).unwrap(),
                _ => assert_fails!(short.complete_by(BRIEFLY), Error::TimedOut),
            }
            (0..count).for_each(|tag| check(tag, LEN, &world.recv(0, tag).unwrap()));
            check(count, 8, &short.wait().unwrap());
            endpoint.wait_all(&sends).unwrap();
        }
    });
}

#[test]
fn a_reductions_value_has_512_bytes() {
    capped(2, GIB, || {
        let endpoint = Endpoint::join().unwrap();
        let (world, own) = (endpoint.world(), 1 + endpoint.rank() as u8);
        assert_refused(world.all_reduce(&mut [[[own; 27]; 19]], |first, _| first), "is 513, but at most 512");
        let mut values = [[own; 512]; 3];
        world.all_reduce(&mut values, |a: [u8; 512], b: [u8; 512]| std::array::from_fn(|at| a[at] + b[at])).unwrap();
        assert_eq!(values, [[3; 512]; 3]);
    });
}

#[test]
fn the_progress_thread_keeps_its_first_1024_failures() {
    const FAILS: u16 = 0;
    const ENDS: u16 = 1;
    static HAS_ENDED: AtomicBool = AtomicBool::new(false);
    alone(|| {
        let builder = Endpoint::builder().on_request(ENDS, |_| HAS_ENDED.store(true, SeqCst));
        let fail = |request: pshm::Request<'_>| request.endpoint().status(request.args()[0] as usize).map(drop);
        let endpoint = Arc::new(builder.on_request(FAILS, fail).join().unwrap());
        (1..=1025).for_each(|rank| endpoint.request(0, FAILS).args(&[rank]).send_by(NOW).unwrap());
        endpoint.request(0, ENDS).send_by(NOW).unwrap();
        let progress = endpoint.start_progress().unwrap();
        await_that("all handlers have run", || HAS_ENDED.load(SeqCst));
        (1..=1024).for_each(|rank| assert_refused(progress.check(), &format!("no rank {rank} ")));
        assert_eq!(progress.check(), Ok(()));
    });
}
