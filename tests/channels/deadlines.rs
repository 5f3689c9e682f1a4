//! Every wait can only try, or end at a deadline with a message that says what it waited for.

use std::time::Instant;

use pshm::channel::wait_any_by;

use crate::*;

#[track_caller]
fn assert_gives_up<T>(awaited: &str, mut call: impl FnMut(Deadline) -> pshm::Result<T>) {
    assert_eq!(call(Deadline::NOW).err(), Some(Error::WouldBlock));
    assert_eq!(call(Duration::ZERO.into()).err(), Some(Error::TimedOut));
    assert_eq!(call(Instant::now().into()).err(), Some(Error::TimedOut));
    for is_instant in [false, true] {
        let began = Instant::now();
        let result = call(if is_instant { (began + BRIEF).into() } else { BRIEF.into() });
        assert!(began.elapsed() >= BRIEF, "it gave up early");
        assert_says(result, &["the deadline passed", awaited]);
    }
}

#[test]
fn a_topics_waits_give_up() {
    alone(|| {
        let topic = channel().capacity(1).memory(4096);
        let (publisher, subscriber) = (topic.publisher::<[u8]>().unwrap(), topic.subscriber::<[u8]>().unwrap());
        assert_gives_up(&format!("the topic {:?} waited for a sample", name()), |by| subscriber.recv().wait_by(by));
        assert_gives_up("any of 1 sources", |by| wait_any_by(&[&subscriber], by));
        assert_gives_up("more than its 1 receiver", |by| publisher.wait_for_receivers(2).wait_by(by));
        publisher.send(&[7; 4096]).now();
        let slowest = format!("process {}, its slowest subscriber", std::process::id());
        assert_gives_up(&slowest, |by| publisher.send(&[]).wait_by(by));
        assert_gives_up(&slowest, |by| publisher.loan_slice(1).wait_by(by));
        let held = subscriber.recv().wait_by(Duration::ZERO).unwrap();
        assert_gives_up("waited for memory", |by| publisher.loan_slice(1).wait_by(by));
        _ = once_asleep(|| drop(held), || publisher.loan_slice(4096).wait_by(Duration::MAX).unwrap());
        assert!(subscriber.recv().would_block());
    });
}

#[test]
fn a_work_queues_waits_give_up() {
    alone(|| {
        let producer = channel().capacity(1).producer::<u64>().unwrap();
        producer.send(&1).now();
        assert_gives_up("it has no receiver", |by| producer.loan().wait_by(by));
        let worker = channel().worker::<u64>().unwrap();
        assert_gives_up("from its full backlog", |by| producer.send(&2).wait_by(by));
        assert_eq!(*worker.recv().now(), 1);
        assert_gives_up(&format!("the work queue {:?} waited for a sample", name()), |by| worker.recv().wait_by(by));
    });
}

#[test]
fn a_services_waits_give_up() {
    alone(|| {
        let client = channel().memory(64 << 10).client::<u64, [u8]>().unwrap();
        assert_gives_up("more than its 0 receivers", |by| client.wait_for_receivers(1).wait_by(by));
        assert_gives_up("an answer; it has 0 servers", |by| client.call(&1).wait_by(by));
        // Those calls were abandoned.
        let server = channel().server::<u64, [u8]>().unwrap();
        assert_gives_up("waited for a call", |by| server.recv().wait_by(by));
        assert_gives_up("waited for a call", |by| server.recv_batch(9).wait_by(by));
        let (mut call, request) = (client.send(&2).now(), server.recv().now());
        assert_gives_up("an answer; it has 1 server", |by| call.recv().wait_by(by));
        assert_gives_up("an answer", |by| call.next_part().wait_by(by));
        request.send(&[7; 16 << 10]).now();
        assert_gives_up("a client to take its earlier answers", |by| request.send(&[]).wait_by(by));
        assert_gives_up("a client to take its earlier answers", |by| request.loan_slice(1).wait_by(by));
        assert_eq!(call.recv().now().len(), 16 << 10);
    });
}

#[test]
fn a_call_that_is_not_waited_for_does_nothing() {
    alone(|| {
        let (producer, worker) = (channel().producer::<u64>().unwrap(), channel().worker::<u64>().unwrap());
        drop(producer.send(&1));
        producer.send(&2).now();
        drop(worker.recv());
        assert_eq!(*worker.recv().now(), 2);
    });
}
