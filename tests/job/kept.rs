//! Active messages without extra copies, and messages that are kept.

use std::sync::Mutex;

use pshm::{ActiveMessage, Endpoint, Error, Kept, MAX_PAYLOAD, Outgoing, Request};

use crate::common::{Job, check, fill, payload};
use crate::{Counter, PING, PONG, assert_fails, mixed_len};

static KEPT: Mutex<Vec<Kept>> = Mutex::new(Vec::new());

/// Gathers even messages, and builds odd ones in place.
fn send_numbered(outgoing: Outgoing<'_>, number: usize) -> pshm::Result<()> {
    let (args, len) = ([number as u32], mixed_len(number / 2));
    if number % 2 == 1 {
        return outgoing.args(&args).send_with(len, |bytes| fill(number, bytes));
    }
    let bytes = payload(number, len);
    outgoing.args(&args).gather(&[&bytes[..len / 3], &[], &bytes[len / 3..]]).send()
}

fn check_numbered(args: &[u32], bytes: &[u8], number: usize) {
    assert_eq!(args, [number as u32]);
    check(number, mixed_len(number / 2), bytes);
}

#[test]
fn requests_and_replies_are_gathered_or_built_in_place() {
    static REQUESTS: Counter = Counter::new();
    static REPLIES: Counter = Counter::new();
    Job::cramped(2).run_unjoined(|| {
        let builder = Endpoint::builder().on_request(PING, |request| {
            let number = REQUESTS.next();
            check_numbered(request.args(), request.payload(), number);
            send_numbered(request.reply(PONG), number)
        });
        let endpoint = builder
            .on_reply(PONG, |reply| check_numbered(reply.args(), reply.payload(), REPLIES.next()))
            .join()
            .unwrap();
        let request = || endpoint.request(1 - endpoint.rank(), PING);
        assert_fails!(request().gather(&[&[0; MAX_PAYLOAD], &[0]]).send(), Error::TooLarge { .. });
        assert_fails!(request().send_with(MAX_PAYLOAD + 1, |_| panic!()), Error::TooLarge { .. });
        (0..400).for_each(|number| send_numbered(request(), number).unwrap());
        REPLIES.await_count(&endpoint, 400);
        endpoint.barrier().unwrap();
    });
}

#[test]
fn a_paged_payload_is_kept_in_place_and_outlives_the_endpoint() {
    static HANDLED: Counter = Counter::new();
    Job::new(2).run_unjoined(|| {
        let keep = |request: Request<'_>| {
            let kept = request.keep();
            assert_eq!(kept.as_ptr() == request.payload().as_ptr(), kept.len() == MAX_PAYLOAD);
            KEPT.lock().unwrap().push(kept);
            HANDLED.add();
        };
        let endpoint = Endpoint::builder().on_request(PING, keep).join().unwrap();
        let peer = 1 - endpoint.rank();
        for (number, len) in [9, MAX_PAYLOAD].into_iter().enumerate() {
            endpoint.request(peer, PING).payload(&payload(len, len)).send().unwrap();
            HANDLED.await_count(&endpoint, number + 1);
            endpoint.send(peer, &payload(len, len)).unwrap();
            let message = endpoint.recv().unwrap();
            let (address, kept) = (message.as_ptr(), message.keep());
            assert_eq!(kept.as_ptr() == address, len == MAX_PAYLOAD);
            KEPT.lock().unwrap().push(kept);
            // Else `recv` could handle the next request before it returns this round's message.
            endpoint.barrier().unwrap();
        }
        endpoint.flush(peer).unwrap();
        endpoint.barrier().unwrap();
        if endpoint.rank() == 0 {
            // The sender must not reuse the pages of a rank that has left but still holds them.
            assert_fails!(endpoint.recv_from(1), Error::Left { rank: 1 });
            crate::until_full(|_, now| endpoint.send_by(0, &[0; MAX_PAYLOAD], now));
        }
        drop(endpoint);
        let kept = std::mem::take(&mut *KEPT.lock().unwrap());
        for (kept, len) in kept.iter().zip([9, 9, MAX_PAYLOAD, MAX_PAYLOAD]) {
            assert_eq!((kept.source(), kept.as_ptr().addr() % 8), (peer, 0));
            check(len, len, kept);
        }
    });
}

#[test]
fn keeping_thousands_never_blocks_a_queue() {
    static REPLIES: Counter = Counter::new();
    const COUNT: usize = 2000;
    for job in [Job::new(2), Job::cramped(2)] {
        job.run(|endpoint| {
            let on_ping = |request: Request<'_>| {
                KEPT.lock().unwrap().push(request.keep());
                let number = request.args()[0] as usize;
                send_numbered(request.reply(PONG), number)
            };
            let on_pong = |reply: ActiveMessage<'_>| {
                KEPT.lock().unwrap().push(reply.keep());
                REPLIES.add();
            };
            endpoint.handlers().on_request(PING, on_ping).unwrap();
            endpoint.handlers().on_reply(PONG, on_pong).unwrap();
            endpoint.barrier().unwrap();
            let mut plain = Vec::new();
            for number in 0..COUNT {
                if endpoint.rank() == 0 {
                    send_numbered(endpoint.request(1, PING), number).unwrap();
                    endpoint.send(1, &payload(number, mixed_len(number))).unwrap();
                } else {
                    plain.push(endpoint.recv().unwrap().keep());
                }
            }
            if endpoint.rank() == 0 {
                REPLIES.await_count(endpoint, COUNT);
            }
            endpoint.barrier().unwrap();
            let kept = KEPT.lock().unwrap();
            assert_eq!(kept.len(), COUNT);
            kept.iter().enumerate().for_each(|(number, kept)| check_numbered(kept.args(), kept, number));
            plain.iter().enumerate().for_each(|(number, kept)| check(number, mixed_len(number), kept));
        });
    }
}

#[test]
fn a_handler_may_drop_what_it_kept_and_read_on() {
    static HANDLED: Counter = Counter::new();
    Job::new(1).run(|endpoint| {
        let capacity = |endpoint: &Endpoint| {
            let sent = crate::until_full(|_, now| endpoint.send_by(0, &[0; MAX_PAYLOAD], now));
            (0..sent).for_each(|_| drop(endpoint.recv_from_by(0, pshm::Deadline::NOW).unwrap()));
            sent
        };
        let on_ping = move |request: Request<'_>| {
            drop([request.keep(), request.keep()]);
            // This would overwrite pages that had gone back.
            capacity(request.endpoint());
            check(HANDLED.next(), MAX_PAYLOAD, request.payload());
        };
        endpoint.handlers().on_request(PING, on_ping).unwrap();
        let before = capacity(endpoint);
        for number in 0..10 {
            endpoint.request(0, PING).payload(&payload(number, MAX_PAYLOAD)).send().unwrap();
            HANDLED.await_count(endpoint, number + 1);
        }
        assert_eq!(capacity(endpoint), before);
    });
}
