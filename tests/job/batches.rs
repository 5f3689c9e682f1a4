//! Receiving plain messages in batches.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::thread;

use pshm::{Deadline, Endpoint, Error, MAX_PAYLOAD, Message, Peers};

use crate::common::{Job, check, payload};
use crate::{BRIEFLY, Counter, assert_fails, mixed_len};

fn send_to_self(endpoint: &Endpoint, count: u8) {
    (0..count).for_each(|number| endpoint.send(0, &[number]).unwrap());
}

/// The first byte of each message of one batch.
fn batch(endpoint: &Endpoint, most: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    let count = endpoint.recv_each_by(Peers::All, most, Deadline::NOW, |message| {
        bytes.push(message[0]);
        Ok(())
    });
    assert_eq!(count, Ok(bytes.len()));
    bytes
}

#[test]
fn messages_of_every_length_arrive_once_and_in_order() {
    const COUNT: usize = 3000;
    let len = |number: usize| if number % 500 == 7 { 3 * MAX_PAYLOAD + 1 } else { mixed_len(number) };
    for job in [Job::new(3), Job::cramped(3)] {
        job.run(|endpoint| {
            if endpoint.rank() != 0 {
                let send = |number| endpoint.send(0, &payload((endpoint.rank(), number), len(number))).unwrap();
                return (0..COUNT).for_each(send);
            }
            let (mut next, mut total) = ([0; 3], 0);
            while total < 2 * COUNT {
                let mut source = None;
                let each = |message: &Message<'_>| {
                    let from = *source.get_or_insert(message.source());
                    check((from, next[from]), len(next[from]), message);
                    next[from] += 1;
                    Ok(())
                };
                total += endpoint.recv_each(Peers::All, usize::MAX, each).unwrap();
            }
            assert_eq!(next, [0, COUNT, COUNT]);
        });
    }
}

#[test]
fn a_batch_keeps_to_its_limit_and_its_deadline() {
    Job::new(1).run(|endpoint| {
        send_to_self(endpoint, 6);
        assert_fails!(endpoint.recv_each_by(0, 0, Deadline::NOW, |_| unreachable!()), Error::Misuse(_));
        assert_fails!(endpoint.recv_each_by(1, 1, Deadline::NOW, |_| unreachable!()), Error::NoSuchRank { .. });
        assert_eq!([1, 3, 9].map(|most| batch(endpoint, most)), [&[0][..], &[1, 2, 3], &[4, 5]]);
        assert_eq!(endpoint.recv_each_by(0, 1, Deadline::NOW, |_| unreachable!()), Err(Error::WouldBlock));
        assert_eq!(endpoint.recv_each_by(0, 1, BRIEFLY, |_| unreachable!()), Err(Error::TimedOut));
    });
}

#[test]
fn a_failure_or_a_panic_leaves_the_rest_of_the_batch_queued() {
    Job::new(1).run(|endpoint| {
        send_to_self(endpoint, 6);
        let each = |message: &Message<'_>| match message[0] {
            1 => Err(Error::TimedOut),
            3 => resume_unwind(Box::new(())),
            _ => Ok(()),
        };
        assert_eq!(endpoint.recv_each_by(0, 9, Deadline::NOW, each), Err(Error::TimedOut));
        assert!(catch_unwind(AssertUnwindSafe(|| endpoint.recv_each_by(0, 9, Deadline::NOW, each))).is_err());
        assert_eq!(batch(endpoint, 9), [4, 5]);
    });
}

#[test]
fn a_message_that_is_held_stays_whole_while_batches_pass_it() {
    Job::new(1).run(|endpoint| {
        send_to_self(endpoint, 4);
        let mut held = Some(endpoint.recv().unwrap());
        assert_eq!(batch(endpoint, 9)[0], 1);
        assert_eq!(held.as_deref(), Some(&[0][..]));
        let let_go = |_: &Message<'_>| held.take().map(drop).ok_or(Error::TimedOut);
        assert_eq!(endpoint.recv_each_by(0, 1, Deadline::NOW, let_go), Ok(1));
        assert_eq!(batch(endpoint, 9), [3]);
        assert_eq!(endpoint.flush_by(0, Deadline::NOW), Ok(()));
    });
}

#[test]
fn the_function_may_answer() {
    Job::cramped(2).run(|endpoint| {
        let mut served = 0;
        while endpoint.rank() == 0 && served < 100 {
            served += endpoint.recv_each(1, 9, |message| endpoint.send(1, message)).unwrap();
        }
        for number in (0..100).filter(|_| endpoint.rank() == 1) {
            endpoint.send(0, &[number]).unwrap();
            assert_eq!(*endpoint.recv().unwrap(), [number]);
        }
    });
}

#[test]
fn receiving_inside_a_batch_is_refused_and_loses_nothing() {
    Job::new(1).run(|endpoint| {
        endpoint.send(0, &[0; 2 * MAX_PAYLOAD]).unwrap();
        send_to_self(endpoint, 3);
        let each = |_: &Message<'_>| {
            assert_fails!(endpoint.recv(), Error::Misuse(_));
            assert_fails!(endpoint.recv_into(0, &mut [0]), Error::Misuse(_));
            assert_fails!(endpoint.discard(0), Error::Misuse(_));
            Ok(())
        };
        assert_eq!([(); 2].map(|()| endpoint.recv_each_by(0, 2, Deadline::NOW, each)), [Ok(1), Ok(2)]);
        assert_eq!(batch(endpoint, 9), [2]);
    });
}

#[test]
fn another_thread_is_told_to_discard_later() {
    Job::new(1).run(|endpoint| {
        send_to_self(endpoint, 2);
        let each =
            |_: &Message<'_>| thread::scope(|scope| scope.spawn(|| endpoint.discard(0)).join().unwrap().map(drop));
        assert_eq!(endpoint.recv_each_by(0, 1, Deadline::NOW, each), Err(Error::WouldBlock));
        assert_eq!(batch(endpoint, 9), [1]);
    });
}

#[test]
fn threads_share_a_stream_in_batches_and_singly() {
    const COUNT: usize = 200_000;
    static SEEN: [Counter; COUNT] = [const { Counter::new() }; COUNT];
    Job::new(2).run_unjoined(|| {
        let endpoint = Endpoint::join().unwrap();
        if endpoint.rank() == 0 {
            return (0..COUNT).for_each(|number| endpoint.send(1, &number.to_ne_bytes()).unwrap());
        }
        let note = |message: &Message<'_>| {
            SEEN[*bytemuck::from_bytes::<usize>(message)].add();
            Ok(())
        };
        let receive = |in_batches: bool| match in_batches {
            true => endpoint.recv_each(0, 9, note).err(),
            false => endpoint.recv_from(0).and_then(|message| note(&message)).err(),
        };
        thread::scope(|scope| {
            for in_batches in [true, true, false] {
                scope.spawn(move || assert_eq!((0..).find_map(|_| receive(in_batches)), Some(Error::Left { rank: 0 })));
            }
        });
        assert!(SEEN.iter().all(|count| count.get() == 1));
    });
}
