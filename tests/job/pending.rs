//! Sends that are queued when there is no room.

use std::sync::{Arc, mpsc};

use pshm::{Deadline, Endpoint, Error, MAX_PAYLOAD, Request};

use crate::common::{Job, check, payload};
use crate::{BRIEFLY, Counter, PING, PONG, assert_fails, await_note, mixed_len, until_full};

fn fill_queue(endpoint: &Endpoint, to: usize) -> usize {
    until_full(|_, now| endpoint.send_by(to, b"filler", now))
}

#[test]
fn queued_messages_complete_once_and_are_not_overtaken() {
    static DONE: Counter = Counter::new();
    const QUEUED: usize = 300;
    Job::cramped(2).run(|endpoint| {
        let message = |number| payload(number, mixed_len(number));
        if endpoint.rank() == 1 {
            endpoint.barrier().unwrap();
            return (0..2 * QUEUED).for_each(|number| check(number, mixed_len(number), &endpoint.recv().unwrap()));
        }
        for number in 0..QUEUED {
            let done = move |result| assert_eq!((result, DONE.next()), (Ok(()), number));
            endpoint.enqueue(1, &message(number), done).unwrap();
        }
        assert!(DONE.get() < QUEUED);
        assert_eq!(endpoint.counters(1).unwrap().pending as usize, QUEUED - DONE.get());
        assert_fails!(endpoint.send_by(1, &[], Deadline::NOW), Error::WouldBlock);
        endpoint.barrier().unwrap();
        (QUEUED..2 * QUEUED).for_each(|number| endpoint.send(1, &message(number)).unwrap());
        endpoint.flush(1).unwrap();
        assert_eq!(DONE.get(), QUEUED);
    });
}

#[test]
fn a_queue_that_never_empties_does_not_starve_a_send() {
    static SENT: Counter = Counter::new();
    const QUEUED: usize = 50;
    fn keep_one_queued(endpoint: Arc<Endpoint>) {
        let again = endpoint.clone();
        let done = move |_| {
            if SENT.get() == 0 {
                keep_one_queued(again);
            }
        };
        endpoint.enqueue(1, b"queued", done).unwrap();
    }
    Job::cramped(2).run_unjoined(|| {
        let endpoint = Arc::new(Endpoint::join().unwrap());
        if endpoint.rank() == 1 {
            endpoint.barrier().unwrap();
            let messages = std::iter::repeat_with(|| endpoint.recv().unwrap().to_vec());
            let earlier = messages.take_while(|message| message != b"sent").filter(|message| message == b"queued");
            assert!(earlier.count() >= QUEUED);
            while !endpoint.recv().unwrap().is_empty() {}
            return;
        }
        fill_queue(&endpoint, 1);
        (0..QUEUED).for_each(|_| keep_one_queued(endpoint.clone()));
        endpoint.barrier().unwrap();
        endpoint.send(1, b"sent").unwrap();
        SENT.add();
        endpoint.send(1, &[]).unwrap();
    });
}

#[test]
fn a_long_send_leaves_the_last_pages_to_the_messages_queued_before_it() {
    const QUEUED: usize = 100;
    const LONG: usize = 1 << 20;
    Job::cramped(3).run(|endpoint| {
        if endpoint.rank() == 0 {
            // Rank 1 never reads these, which leaves rank 2 one block at a time.
            until_full(|_, now| endpoint.send_by(1, &[0; MAX_PAYLOAD], now));
            (0..QUEUED).for_each(|number| endpoint.enqueue(2, &payload(number, MAX_PAYLOAD), Result::unwrap).unwrap());
        }
        endpoint.barrier().unwrap();
        if endpoint.rank() == 0 {
            endpoint.send(2, &payload(QUEUED, LONG)).unwrap();
        } else if endpoint.rank() == 2 {
            (0..QUEUED).for_each(|number| check(number, MAX_PAYLOAD, &endpoint.recv().unwrap()));
            check(QUEUED, LONG, &endpoint.recv().unwrap());
        }
        endpoint.barrier().unwrap();
    });
}

#[test]
fn a_stalled_peer_fills_only_its_own_queue_which_can_be_purged() {
    static PURGED: Counter = Counter::new();
    const LIMIT: usize = 50;
    Job::cramped(3).env("PSHM_PENDING_LIMIT", LIMIT.to_string()).run(|endpoint| {
        if endpoint.rank() == 0 {
            let sent = fill_queue(endpoint, 1);
            let done = |result| {
                assert_eq!(result, Err(Error::Purged));
                PURGED.add();
            };
            assert_eq!(until_full(|_, _| endpoint.enqueue(1, b"purged", done)), LIMIT);
            assert_fails!(endpoint.request(1, PING).args(&[0; 17]).enqueue(done), Error::TooLarge { .. });
            (0..LIMIT).for_each(|number| endpoint.enqueue(2, &payload(number, MAX_PAYLOAD), Result::unwrap).unwrap());
            endpoint.flush(2).unwrap();
            assert_eq!((endpoint.purge(1), endpoint.purge(1), PURGED.get()), (Ok(LIMIT), Ok(0), LIMIT));
            assert_fails!(endpoint.purge(3), Error::NoSuchRank { .. });
            endpoint.barrier().unwrap();
            return endpoint.send(1, &sent.to_ne_bytes()).unwrap();
        }
        if endpoint.rank() == 2 {
            (0..LIMIT).for_each(|number| check(number, MAX_PAYLOAD, &endpoint.recv().unwrap()));
            return endpoint.barrier().unwrap();
        }
        endpoint.barrier().unwrap();
        let is_other = |(_, message): &(usize, pshm::Message<'_>)| **message != *b"filler";
        let (fillers, last) = (0..).map(|number| (number, endpoint.recv().unwrap())).find(is_other).unwrap();
        assert_eq!(*last, fillers.to_ne_bytes());
    });
}

#[test]
fn dropping_the_endpoint_completes_what_is_queued() {
    Job::cramped(1).run_unjoined(|| {
        let (endpoint, (sender, results)) = (Endpoint::join().unwrap(), mpsc::channel());
        fill_queue(&endpoint, 0);
        until_full(|_, now| endpoint.request(0, PING).send_by(now));
        let done = move |result| sender.send(result).unwrap();
        endpoint.enqueue(0, b"plain", done.clone()).unwrap();
        endpoint.request(0, PING).enqueue(done).unwrap();
        drop(endpoint);
        assert_eq!(Vec::from_iter(results), [Err(Error::Purged), Err(Error::Purged)]);
    });
}

#[test]
fn a_handler_can_queue_more_than_fits() {
    static HANDLED: Counter = Counter::new();
    const BURST: usize = 200;
    Job::cramped(2).run(|endpoint| {
        let burst = |request: Request<'_>| {
            (0..BURST).try_for_each(|number| {
                let (args, bytes) = ([number as u32], payload(number, mixed_len(number)));
                let parts = <[_; 2]>::from(bytes.split_at(bytes.len() / 3));
                request.endpoint().request(request.source(), PONG).args(&args).gather(&parts).enqueue(Result::unwrap)
            })
        };
        let accept = |request: Request<'_>| {
            let number = HANDLED.next();
            assert_eq!(request.args(), [number as u32]);
            check(number, mixed_len(number), request.payload());
        };
        endpoint.handlers().on_request(PING, burst).unwrap();
        endpoint.handlers().on_request(PONG, accept).unwrap();
        endpoint.barrier().unwrap();
        endpoint.request(1 - endpoint.rank(), PING).send().unwrap();
        HANDLED.await_count(endpoint, BURST);
    });
}

#[test]
fn a_queued_long_request_lands_when_it_is_sent() {
    static HANDLED: Counter = Counter::new();
    const COUNT: usize = 200;
    const LEN: usize = 1001;
    Job::cramped(2).run(|endpoint| {
        endpoint.create_window(COUNT * LEN).unwrap();
        let accept = |request: Request<'_>| {
            let (number, mut bytes) = (HANDLED.next(), [0; LEN]);
            assert_eq!(request.landed(), Some(number * LEN..(number + 1) * LEN));
            request.endpoint().window(1).unwrap().get(number * LEN, &mut bytes).unwrap();
            check(number, LEN, &bytes);
        };
        endpoint.handlers().on_request(PING, accept).unwrap();
        endpoint.barrier().unwrap();
        if endpoint.rank() == 1 {
            endpoint.send(0, b"not polling").unwrap();
            await_note(endpoint, 0);
            return HANDLED.await_count(endpoint, COUNT);
        }
        await_note(endpoint, 1);
        let enqueue =
            |number| endpoint.request(1, PING).long(number * LEN, &payload(number, LEN)).enqueue(Result::unwrap);
        (0..COUNT).try_for_each(enqueue).unwrap();
        assert_fails!(enqueue(COUNT), Error::OutOfRange { .. });
        assert_fails!(endpoint.flush_by(1, BRIEFLY), Error::TimedOut);
        let mut last = [1; LEN];
        endpoint.window(1).unwrap().get((COUNT - 1) * LEN, &mut last).unwrap();
        assert_eq!(last, [0; LEN]);
        endpoint.send(1, b"poll").unwrap();
        endpoint.flush(1).unwrap();
    });
}

#[test]
fn completions_that_enqueue_do_not_recurse() {
    const MESSAGES: usize = 200_000;
    static ENDPOINT: std::sync::OnceLock<pshm::Endpoint> = std::sync::OnceLock::new();
    static HANDLED: crate::Counter = crate::Counter::new();
    fn send_next(left: usize) {
        let again =
            move |sent: pshm::Result<()>| sent.map(|()| (left > 1).then(|| send_next(left - 1))).map(drop).unwrap();
        ENDPOINT.wait().request(1, crate::PING).enqueue(again).unwrap();
    }
    Job::new(2).env("PSHM_QUEUE_DEPTH", "64k").run_unjoined(|| {
        let builder = pshm::Endpoint::builder().on_request(crate::PING, |_| HANDLED.add());
        let endpoint = ENDPOINT.get_or_init(|| builder.join().unwrap());
        if endpoint.rank() == 0 {
            send_next(MESSAGES)
        } else {
            HANDLED.await_count(endpoint, MESSAGES)
        }
        endpoint.barrier().unwrap();
        assert_eq!(endpoint.counters(1).unwrap().sent, [MESSAGES as u64, 0][endpoint.rank()]);
    });
}
