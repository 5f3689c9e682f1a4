//! What the library tells `tracing`.

use std::io::{Read, Seek};
use std::sync::Arc;

use pshm::Endpoint;
use tracing::Level;

use crate::common::Job;
use crate::{BRIEFLY, PING, PONG, until_full};

/// The result of `body`, and a line for each event of at least this level that it caused.
pub fn record<T>(level: Level, body: impl FnOnce() -> T) -> (T, String) {
    let mut file = Arc::new(tempfile::tempfile().unwrap());
    let subscriber = tracing_subscriber::fmt().with_max_level(level).with_ansi(false).with_writer(file.clone());
    let result = tracing::subscriber::with_default(subscriber.finish(), body);
    let mut events = String::new();
    file.rewind().and_then(|()| file.read_to_string(&mut events)).unwrap();
    (result, events)
}

#[track_caller]
fn expect_events<T>(level: Level, expected: &[(usize, &str)], body: impl FnOnce() -> T) -> T {
    let (result, events) = record(level, body);
    for &(count, text) in expected {
        assert_eq!(events.matches(text).count(), count, "{text:?} in:\n{events}");
    }
    result
}

#[test]
fn joining_and_leaving_are_reported() {
    Job::new(2).run_unjoined(|| {
        let endpoint = expect_events(Level::INFO, &[(1, "joined"), (1, "size=2")], || Endpoint::join().unwrap());
        let leaving = format!("leaving rank={}", endpoint.rank());
        expect_events(Level::INFO, &[(1, &leaving)], || drop(endpoint));
    });
}

#[test]
fn each_message_is_reported_at_the_trace_level_only() {
    Job::new(1).run(|endpoint| {
        endpoint.handlers().on_request(PING, |request| request.reply(PONG).send()).unwrap();
        endpoint.handlers().on_reply(PONG, |_| ()).unwrap();
        for (level, count) in [(Level::TRACE, 4), (Level::DEBUG, 0)] {
            expect_events(level, &[(count, "sent a message to=0"), (count, "received a message from=0")], || {
                for len in [8, 50_000] {
                    endpoint.send(0, &vec![0; len]).unwrap();
                    endpoint.recv().unwrap();
                }
                endpoint.request(0, PING).send().unwrap();
                while endpoint.poll().unwrap() != 0 {}
            });
        }
    });
}

#[test]
fn back_pressure_and_errors_are_reported() {
    Job::cramped(1).run(|endpoint| {
        until_full(|_, now| endpoint.send_by(0, b"filler", now));
        expect_events(Level::DEBUG, &[(1, "waits for room"), (1, "the deadline passed")], || {
            endpoint.send_by(0, b"filler", BRIEFLY).unwrap_err()
        });
        endpoint.request(0, PING).send().unwrap();
        expect_events(Level::WARN, &[(1, "not registered")], || endpoint.poll().unwrap_err());
        expect_events(Level::DEBUG, &[(1, "joining failed")], || Endpoint::join().unwrap_err());
    });
}
