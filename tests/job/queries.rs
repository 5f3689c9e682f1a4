//! Limits, ways and counters.

use pshm::{Counters, Endpoint, Error, MAX_PAYLOAD, Way};

use crate::common::Job;
use crate::{PING, assert_fails, until_full};

#[test]
fn limits_and_ways_follow_the_settings() {
    Job::cramped(2).env("PSHM_PENDING_LIMIT", "7").env("PSHM_RECEIVE_LIMIT", "1k").run_unjoined(|| {
        let endpoint = Endpoint::builder().receive_limit(5 << 20).direct_threshold(1 << 20).join().unwrap();
        let (limits, peer) = (endpoint.limits(), 1 - endpoint.rank());
        assert_eq!((limits.queue_depth, limits.queue_memory, limits.pending_limit), (4, 1 << 20, 7));
        assert_eq!((limits.receive_limit, limits.direct_threshold), (5 << 20, 1 << 20));
        let lengths = [limits.longest_inline, limits.longest_inline + 1, MAX_PAYLOAD, MAX_PAYLOAD + 1, (1 << 20) - 1];
        let ways = lengths.map(|len| endpoint.way_from(peer, len).unwrap());
        assert_eq!(ways, [Way::Inline, Way::Pages, Way::Pages, Way::Chunks, Way::Chunks]);
        assert_fails!(endpoint.way_from(2, 0), Error::NoSuchRank { .. });
        endpoint.barrier().unwrap();
    });
}

#[test]
fn counters_follow_the_traffic_with_each_peer() {
    Job::cramped(3).run(|endpoint| {
        endpoint.handlers().on_request(PING, |_| ()).unwrap();
        let counts = |rank| endpoint.counters(rank).map(|it| [it.sent, it.in_flight, it.pending, it.received]).unwrap();
        let mut sent = [0];
        if endpoint.rank() == 0 {
            sent[0] = until_full(|_, now| endpoint.send_by(1, &[], now)) as u64;
            assert_eq!(endpoint.counters(1).unwrap().pushed_back, 1);
            endpoint.enqueue(1, &[], Result::unwrap).unwrap();
            assert_eq!(counts(1), [sent[0], sent[0], 1, 0]);
        }
        endpoint.barrier().unwrap();
        endpoint.broadcast(0, &mut sent).unwrap();
        let total = sent[0] + 3;
        if endpoint.rank() == 0 {
            endpoint.request(1, PING).send().unwrap();
            endpoint.send(1, &vec![0; 5 * MAX_PAYLOAD]).unwrap();
            endpoint.flush(1).unwrap();
            assert_eq!(counts(1), [total, 0, 0, 0]);
        } else if endpoint.rank() == 1 {
            (1..total).for_each(|_| drop(endpoint.recv().unwrap()));
        }
        endpoint.barrier().unwrap();
        if endpoint.rank() == 1 {
            assert_eq!(counts(0), [0, 0, 0, total]);
        }
        assert_eq!(endpoint.counters(2), Ok(Counters::default()));
        assert_fails!(endpoint.counters(3), Error::NoSuchRank { .. });
    });
}
