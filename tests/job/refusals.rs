//! Bad input gets an error, and nothing is sent.

use pshm::{Deadline, Endpoint, Error, MAX_ARGS, MAX_HANDLERS, MAX_PAYLOAD, Outgoing, Request};

use crate::common::Job;
use crate::{Counter, PING, PONG, assert_fails};

const WINDOW: usize = 100;
const BAD_MESSAGES: usize = 6;

/// Makes a request or a reply bad in one of several ways, and expects its refusal.
fn spoil(way: usize, outgoing: Outgoing<'_>) {
    let (many, large) = ([0; MAX_ARGS + 1], vec![1; MAX_PAYLOAD + 1]);
    match way {
        0 => assert_fails!(outgoing.args(&many).send(), Error::TooLarge { limit: MAX_ARGS, .. }),
        1 => assert_fails!(outgoing.args(&many).long(0, &[1]).send(), Error::TooLarge { limit: MAX_ARGS, .. }),
        2 => assert_fails!(outgoing.payload(&large).send(), Error::TooLarge { limit: MAX_PAYLOAD, .. }),
        3 => assert_fails!(outgoing.long(1, &[1; WINDOW]).send(), Error::OutOfRange { size: WINDOW, .. }),
        4 => assert_fails!(outgoing.long(WINDOW + 1, &[]).send(), Error::OutOfRange { .. }),
        _ => assert_fails!(outgoing.long(usize::MAX, &[1; 2]).send(), Error::OutOfRange { .. }),
    }
}

#[test]
fn bad_requests_and_replies_send_nothing() {
    static REQUESTS: Counter = Counter::new();
    static REPLIES: Counter = Counter::new();
    Job::new(2).run(|endpoint| {
        let peer = 1 - endpoint.rank();
        // Good messages come first and last: the first opens the fast path, and the last shows that
        // no other was on its way.
        let on_ping = |request: Request<'_>| {
            assert_eq!(request.args(), [REQUESTS.get() as u32]);
            match REQUESTS.next() {
                number @ 1..=BAD_MESSAGES => spoil(number - 1, request.reply(PONG)),
                _ => request.reply(PONG).args(&[7]).send().unwrap(),
            }
        };
        let on_pong = |reply: pshm::ActiveMessage<'_>| {
            assert_eq!(reply.args(), [7]);
            REPLIES.add();
        };
        endpoint.handlers().on_request(PING, on_ping).unwrap();
        endpoint.handlers().on_reply(PONG, on_pong).unwrap();
        assert_fails!(endpoint.request(peer, PING).long(0, &[1]).send(), Error::NoWindow { rank } if rank == peer);
        endpoint.barrier().unwrap();
        let window = endpoint.create_window(WINDOW).unwrap();
        assert_fails!(endpoint.create_window(WINDOW), Error::Misuse(_));
        endpoint.barrier().unwrap();

        for number in 0..BAD_MESSAGES as u32 + 2 {
            (0..BAD_MESSAGES).for_each(|way| spoil(way, endpoint.request(peer, PING)));
            assert_fails!(endpoint.request(2, PING).send(), Error::NoSuchRank { rank: 2, size: 2, .. });
            assert_fails!(endpoint.request(2, PING).long(0, &[1]).send(), Error::NoSuchRank { .. });
            assert_fails!(endpoint.request(peer, MAX_HANDLERS as u16).send(), Error::TooLarge { .. });
            endpoint.request(peer, PING).args(&[number]).send().unwrap();
        }
        REPLIES.await_count(endpoint, 2);
        endpoint.barrier().unwrap();
        let mut bytes = [1; WINDOW];
        window.get(0, &mut bytes).unwrap();
        assert_eq!((REQUESTS.get(), REPLIES.get(), bytes), (BAD_MESSAGES + 2, 2, [0; WINDOW]));
    });
}

#[test]
fn bad_plain_messages_send_nothing() {
    Job::new(2).run(|endpoint| {
        let peer = 1 - endpoint.rank();
        assert_fails!(endpoint.send(2, b"lost"), Error::NoSuchRank { rank: 2, size: 2, .. });
        assert_fails!(endpoint.reserve(usize::MAX, 8), Error::NoSuchRank { .. });
        assert_fails!(endpoint.recv_from(&[0, 2]), Error::NoSuchRank { rank: 2, .. });
        let long = vec![0; MAX_PAYLOAD + 1];
        assert_fails!(endpoint.send_by(peer, &long, Deadline::NOW), Error::TooLarge { limit: MAX_PAYLOAD, .. });
        assert_fails!(endpoint.enqueue(peer, &long, |_| panic!()), Error::TooLarge { limit: MAX_PAYLOAD, .. });
        assert_fails!(endpoint.send(2, &long), Error::NoSuchRank { .. });
        assert_fails!(endpoint.reserve(peer, usize::MAX), Error::TooLarge { .. });
        let reserved = endpoint.reserve(peer, 8).unwrap();
        assert_fails!(endpoint.send(peer, b"would wait for itself"), Error::Misuse(_));
        drop(reserved);
        endpoint.barrier().unwrap();
        assert_fails!(endpoint.recv_by(Deadline::NOW), Error::WouldBlock);
    });
}

#[test]
fn a_handler_id_is_given_once() {
    Job::new(1).run(|endpoint| {
        let twice = Endpoint::builder().on_reply(PONG, |_| ()).on_reply(PONG, |_| ());
        assert_fails!(twice.join(), Error::HandlerTaken { id: PONG });

        let handlers = endpoint.handlers();
        handlers.on_request(PING, |_| ()).unwrap();
        assert_fails!(handlers.on_request(PING, |_| Err(Error::TimedOut)), Error::HandlerTaken { id: PING });
        assert_fails!(handlers.on_request(MAX_HANDLERS as u16, |_| ()), Error::TooLarge { .. });
        assert_eq!(handlers.on_reply(PING, |_| ()), Ok(PING));
        assert_eq!(std::iter::from_fn(|| handlers.on_request(None, |_| ()).ok()).count(), MAX_HANDLERS - 1);
        endpoint.request(0, PING).send().unwrap();
        assert_eq!(endpoint.poll(), Ok(1));
    });
}

#[test]
fn collectives_go_on_after_all_ranks_had_one_refused() {
    Job::new(2).run(|endpoint| {
        assert_fails!(endpoint.broadcast(2, &mut [0]), Error::NoSuchRank { rank: 2, size: 2, .. });
        assert_fails!(endpoint.exchange_into(&[0], &mut [0; 3]), Error::Misuse(_));
        assert_fails!(endpoint.barrier_wait(), Error::Misuse(_));
        endpoint.barrier_notify(None).unwrap();
        assert_fails!(endpoint.barrier_notify(None), Error::Misuse(_));
        assert_fails!(endpoint.exchange(&0), Error::Misuse(_));
        endpoint.barrier_wait().unwrap();
        assert_eq!(endpoint.exchange(&endpoint.rank()).unwrap(), [0, 1]);
    });
}

#[test]
fn a_rank_whose_collective_was_refused_does_not_fall_behind() {
    Job::new(2).run(|endpoint| {
        let mut data = [1 - endpoint.rank()];
        let first = endpoint.broadcast(9 * endpoint.rank(), &mut data);
        assert_eq!(first.is_ok(), endpoint.rank() == 0);
        data[0] *= 2;
        endpoint.broadcast(0, &mut data).unwrap();
        assert_eq!(data, [2]);
        assert_fails!(endpoint.barrier(), Error::Mismatch(_));
        assert_fails!(endpoint.broadcast_by(0, &mut data, pshm::Deadline::NOW), Error::Misuse(_));
    });
}
