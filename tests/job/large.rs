//! Plain messages past `MAX_PAYLOAD`, in chunks and directly.

use std::thread;

use pshm::{Deadline, Endpoint, Error, MAX_PAYLOAD, Peers};

use crate::common::inspect::segment_memory;
use crate::common::{Job, check, payload};
use crate::{BRIEFLY, assert_fails};

const LENGTHS: [usize; 9] =
    [MAX_PAYLOAD + 1, 0, 2 * MAX_PAYLOAD, 7, MAX_PAYLOAD, 1_000_003, 300_001, 100, (9 << 20) + 5];
const LONG: usize = 1_000_003;

fn both_ways(job: Job, body: impl Fn(&Endpoint)) {
    for threshold in ["1024GiB", "0"] {
        job.clone().env("PSHM_DIRECT_THRESHOLD", threshold).run(&body);
    }
}

fn without_waiting<T>(mut attempt: impl FnMut() -> pshm::Result<T>) -> T {
    loop {
        match attempt() {
            Err(Error::WouldBlock) => thread::yield_now(),
            result => return result.unwrap(),
        }
    }
}

#[test]
fn long_messages_keep_their_place_however_they_are_received() {
    both_ways(Job::cramped(2), |endpoint| {
        let mut buffer = vec![0; 10 << 20];
        for (call, len) in (0..4).flat_map(|call| LENGTHS.map(|len| (call, len))) {
            if endpoint.rank() == 0 {
                endpoint.send(1, &payload(call, len)).unwrap();
                continue;
            }
            let received = match call {
                0 => &endpoint.recv().unwrap()[..],
                1 => &without_waiting(|| endpoint.recv_from_by(0, Deadline::NOW)).keep()[..],
                2 => endpoint.recv_into(0, &mut buffer).map(|len| &buffer[..len]).unwrap(),
                _ => {
                    let len = without_waiting(|| endpoint.recv_into_by(0, &mut buffer, Deadline::NOW));
                    &buffer[..len]
                }
            };
            check(call, len, received);
        }
    });
}

#[test]
fn a_message_that_is_too_long_stays_queued() {
    both_ways(Job::new(2).env("PSHM_RECEIVE_LIMIT", "100000"), |endpoint| {
        for len in [9, MAX_PAYLOAD, LONG] {
            if endpoint.rank() == 0 {
                endpoint.send(1, &payload(0, len)).unwrap();
                continue;
            }
            let mut buffer = vec![0; len];
            let refused = endpoint.recv_into(0, &mut buffer[1..]);
            assert_fails!(refused, Error::TooLong { rank: 0, len: its, limit, .. } if (its, limit) == (len, len - 1));
            if len == LONG {
                assert_fails!(endpoint.recv(), Error::TooLong { rank: 0, len: LONG, limit: 100_000, .. });
                assert_eq!(endpoint.counters(0).unwrap().received, 2);
            }
            assert_eq!(endpoint.recv_into(0, &mut buffer), Ok(len));
            check(0, len, &buffer);
        }
    });
}

#[test]
fn a_send_that_timed_out_has_sent_nothing() {
    both_ways(Job::new(2), |endpoint| {
        if endpoint.rank() == 0 {
            for _ in 0..2 {
                assert_fails!(endpoint.send_by(1, &payload("lost", LONG), BRIEFLY), Error::TimedOut);
            }
            endpoint.send(1, b"next").unwrap();
            endpoint.barrier().unwrap();
            endpoint.send(1, &payload("sent", LONG)).unwrap();
        } else {
            endpoint.barrier().unwrap();
            assert_eq!(&*endpoint.recv_from_by(0, Deadline::NOW).unwrap(), b"next");
            check("sent", LONG, &endpoint.recv().unwrap());
        }
    });
}

#[test]
fn time_outs_at_any_point_lose_and_repeat_nothing() {
    /// Tries with ever longer deadlines.
    fn impatiently<T>(mut attempt: impl FnMut(std::time::Duration) -> pshm::Result<T>) -> T {
        let results = (0..).map(|tries| attempt(std::time::Duration::from_micros(1 + tries * tries * 10)));
        { results }.find(|result| !matches!(result, Err(Error::TimedOut))).unwrap().unwrap()
    }
    both_ways(Job::cramped(2), |endpoint| {
        let mut buffer = vec![0; 5 * LONG];
        for number in 0..20 {
            if endpoint.rank() == 0 {
                let bytes = payload(number, 5 * LONG);
                impatiently(|patience| endpoint.send_by(1, &bytes, patience));
            } else if number % 2 == 0 {
                check(number, 5 * LONG, &impatiently(|patience| endpoint.recv_from_by(0, patience)));
            } else {
                impatiently(|patience| endpoint.recv_into_by(0, &mut buffer, patience));
                check(number, 5 * LONG, &buffer);
            }
        }
    });
}

#[test]
fn a_rank_can_send_itself_long_messages() {
    Job::new(1).run(|endpoint| {
        (0..2).for_each(|number| endpoint.send(0, &payload(number, LONG)).unwrap());
        check(0, LONG, &endpoint.recv().unwrap());
        let mut buffer = vec![0; LONG];
        assert_eq!(endpoint.recv_into(0, &mut buffer), Ok(LONG));
        check(1, LONG, &buffer);
    });
}

#[test]
fn threads_send_and_receive_long_messages_at_once() {
    both_ways(Job::cramped(2), |endpoint| {
        let (peer, lengths) = (1 - endpoint.rank(), LENGTHS[..8].repeat(5));
        let received = thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| lengths.iter().for_each(|&len| endpoint.send(peer, &payload(0, len)).unwrap()));
            }
            let receive = |in_place| {
                let mut buffer = vec![0; LONG];
                let one = |_| {
                    let bytes = match in_place {
                        true => endpoint.recv_into(peer, &mut buffer).map(|len| &buffer[..len]).unwrap(),
                        false => &endpoint.recv_from(Peers::All).unwrap()[..],
                    };
                    check(0, bytes.len(), bytes);
                    bytes.len()
                };
                (0..lengths.len()).map(one).sum::<usize>()
            };
            let receivers = [true, false, false].map(|in_place| scope.spawn(move || receive(in_place)));
            receivers.map(|receiver| receiver.join().unwrap())
        });
        assert_eq!(received.iter().sum::<usize>(), 3 * lengths.iter().sum::<usize>());
    });
}

#[test]
fn a_message_past_4_gib_goes_each_way_in_bounded_memory() {
    const LEN: usize = (4 << 30) + 12_345;
    // Untouched zeros cost the sender nothing, so only some places are marked.
    let marks = || (0..LEN).step_by(50_000_017).chain([(4 << 30) - 1, 4 << 30, LEN - 1]);
    let mark = |bytes: &mut [u8]| marks().for_each(|at| bytes[at] = (at % 251) as u8 + 1);
    let is_marked = |bytes: &[u8]| bytes.len() == LEN && marks().all(|at| bytes[at] == (at % 251) as u8 + 1);
    Job::new(2).run_unjoined(|| {
        let join = |name: &str, threshold| {
            let job = std::env::var("PSHM_JOB").unwrap() + name;
            Endpoint::builder().job(job).direct_threshold(threshold).join().unwrap()
        };
        // Touching the receiver's pages takes most of the time, so both jobs use the same ones.
        let mut bytes = memmap2::MmapMut::map_anon(LEN).unwrap();
        _ = bytes.advise(memmap2::Advice::HugePage);
        for (name, threshold) in [("chunks", usize::MAX), ("direct", 0)] {
            let endpoint = join(name, threshold);
            if endpoint.rank() == 0 {
                mark(&mut bytes);
                endpoint.send(1, &bytes).unwrap();
            } else {
                marks().for_each(|at| bytes[at] = 0);
                assert_eq!(endpoint.recv_into(0, &mut bytes), Ok(LEN));
                assert!(is_marked(&bytes));
                assert!(segment_memory() < 12 << 20);
            }
            endpoint.barrier().unwrap();
        }
        drop(bytes);
        let endpoint = join("buffer", 0);
        if endpoint.rank() == 0 {
            let mut buffer = endpoint.create_buffer(LEN).unwrap();
            mark(&mut buffer);
            endpoint.send_buffer(1, buffer).unwrap();
        } else {
            assert!(is_marked(&endpoint.recv().unwrap()));
        }
        endpoint.barrier().unwrap();
    });
}

#[test]
fn an_unwanted_message_can_be_discarded_and_a_withdrawn_one_holds_up_no_flush() {
    Job::new(2).env("PSHM_RECEIVE_LIMIT", "100k").run(|endpoint| {
        let long = vec![1; 1 << 20];
        if endpoint.rank() == 0 {
            assert_eq!(endpoint.send_by(1, &long, crate::BRIEFLY), Err(Error::TimedOut));
            endpoint.flush(1).unwrap();
            endpoint.barrier().unwrap();
            [&long[..], b"unwanted", b"wanted"].into_iter().for_each(|bytes| endpoint.send(1, bytes).unwrap());
        } else {
            endpoint.barrier().unwrap();
            assert_fails!(endpoint.recv(), Error::TooLong { rank: 0, len: 1_048_576, limit: 102_400, .. });
            assert_eq!(endpoint.discard(0), Ok(true));
            endpoint.wait_until(|| endpoint.discard(0).unwrap()).unwrap();
            assert_eq!(&*endpoint.recv().unwrap(), b"wanted");
            assert_eq!(endpoint.discard(0), Ok(false));
        }
    });
}

#[test]
fn more_threads_than_the_table_has_entries_send_and_time_out_at_once() {
    const THREADS: usize = 20;
    Job::new(2).env("PSHM_QUEUE_MEMORY", "64M").run(|endpoint| {
        let send_all = |deadline: Option<std::time::Duration>| {
            let send = |len| match deadline {
                Some(time) => assert_fails!(endpoint.send_by(1, &payload("lost", len), time), Error::TimedOut),
                None => endpoint.send(1, &payload("sent", len)).unwrap(),
            };
            thread::scope(|scope| (0..THREADS).for_each(|index| _ = scope.spawn(move || send(LONG + index))));
        };
        if endpoint.rank() == 0 {
            send_all(Some(BRIEFLY));
            assert_eq!(endpoint.flush_by(1, Deadline::NOW), Ok(()));
            endpoint.barrier().unwrap();
            return send_all(None);
        }
        endpoint.barrier().unwrap();
        let receive = |_| endpoint.recv().inspect(|message| check("sent", message.len(), message)).unwrap().len();
        let mut lengths = Vec::from_iter((0..THREADS).map(receive));
        lengths.sort();
        assert_eq!(lengths, Vec::from_iter(LONG..LONG + THREADS));
    });
}
