//! What each kind of channel does with its samples.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use pshm::channel::Receiver;

use crate::common::{check, fill};
use crate::*;

fn drain(receiver: &Receiver<u64>) -> Vec<u64> {
    std::iter::from_fn(|| receiver.recv().try_now().ok().map(|sample| *sample)).collect()
}

#[test]
fn all_subscribers_get_all_samples_in_one_order() {
    let member = program(|| {
        let (me, topic): (u64, _) = (halt().parse().unwrap(), channel().capacity(8));
        let (publisher, subscriber) = (topic.publisher::<[u64; 2]>().unwrap(), topic.subscriber::<[u64; 2]>().unwrap());
        publisher.wait_for_receivers(3).wait().unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| (0..500).for_each(|number| publisher.send(&[me, number]).wait().unwrap()));
            let all = Vec::from_iter((0..1500).map(|_| *subscriber.recv().wait().unwrap()));
            assert!((0..3).all(|from| all.iter().filter(|it| it[0] == from).map(|it| it[1]).eq(0..500)));
            say(draw(all, usize::MAX));
        });
    });
    let mut members = Site::plain().race(&member, 3);
    let orders = Vec::from_iter(members.iter_mut().map(Process::line));
    assert!(orders.iter().all(|order| *order == orders[0]));
    Process::expect_success(members);
}

#[test]
fn samples_of_any_length_are_aligned_and_not_copied() {
    alone(|| {
        for align in [1, 128, 4096] {
            let topic = channel().align(align);
            let (publisher, subscriber) = (topic.publisher::<[u8]>().unwrap(), topic.subscriber::<[u8]>().unwrap());
            for len in [0, 1, 63, 65, 5000, 3 << 20, 0, 7] {
                let mut loan = publisher.loan_slice(len + 9).now();
                loan.truncate(len);
                loan.truncate(len + 1);
                fill(align, &mut loan);
                let address = loan.as_ptr();
                publisher.publish(loan).unwrap();
                drop(publisher.loan_slice(len).now());
                let sample = subscriber.recv().now();
                check(align, len, &sample);
                assert!(sample.as_ptr() == address && address.addr() % align.max(64) == 0);
                assert!(subscriber.recv().would_block());
            }
        }
        let (producer, worker) = (channel().producer::<()>().unwrap(), channel().worker::<()>().unwrap());
        producer.send(&()).now();
        worker.recv().now();
    });
}

#[test]
fn a_late_subscriber_gets_only_the_history_which_gives_way_for_memory() {
    alone(|| {
        for (history, expected) in [(0, &[][..]), (3, &[7, 8, 9])] {
            let topic = channel().history(history);
            let (publisher, early) = (topic.publisher::<u64>().unwrap(), topic.subscriber().unwrap());
            (0..10).for_each(|value| publisher.send(&value).now());
            drop(publisher);
            assert_eq!(drain(&early), Vec::from_iter(0..10));
            assert_eq!(drain(&topic.subscriber().unwrap()), expected);
        }
        let publisher = channel().history(100).memory(16 << 10).publisher::<[u8]>().unwrap();
        (0..20).for_each(|value| publisher.send(&[value; 4096]).now());
        let subscriber = channel().subscriber::<[u8]>().unwrap();
        let kept = Vec::from_iter(std::iter::from_fn(|| subscriber.recv().try_now().ok().map(|sample| sample[0])));
        assert!(kept.len() <= 4 && kept.ends_with(&[19]) && subscriber.lost() == Ok(0), "{kept:?}");
    });
}

#[test]
fn a_slow_subscriber_holds_up_the_publisher_until_it_reads_leaves_or_dies() {
    let (member, site) = (puppet(|| channel().capacity(1)), Site::plain());
    let mut publisher = site.start(&member, "publisher");
    for way in ["recv", "leave", "die"] {
        let mut subscriber = site.start(&member, "subscriber");
        publisher.must("send 1");
        publisher.tell("send 2");
        publisher.await_sleep();
        if way == "die" {
            subscriber.kill()
        } else {
            drop(subscriber.ask(way))
        }
        publisher.expect_line("ok");
    }
}

#[test]
fn a_topic_that_drops_says_how_many() {
    alone(|| {
        let topic = channel().capacity(3).drop_oldest(true);
        let (publisher, subscriber) = (topic.publisher::<u64>().unwrap(), topic.subscriber::<u64>().unwrap());
        for round in 1..=2 {
            (0..10).for_each(|value| publisher.send(&value).now());
            assert_eq!(subscriber.lost(), Ok(7 * round));
            let samples = [(); 3].map(|()| subscriber.recv().now());
            assert_eq!(samples.map(|sample| (*sample, sample.lost_before())), [(7, 7), (8, 0), (9, 0)]);
        }
    });
}

#[test]
fn a_stopped_subscriber_of_a_topic_that_drops_holds_up_nobody() {
    let (member, site) = (puppet(|| channel().capacity(2).drop_oldest(true)), Site::plain());
    let (mut publisher, mut subscriber) = (site.start(&member, "publisher"), site.start(&member, "subscriber"));
    publisher.must("send 0");
    subscriber.must("hold 0");
    subscriber.stop();
    (1..=50).for_each(|value| publisher.must(&format!("send {value}")));
    subscriber.signal(nix::sys::signal::SIGCONT);
    assert_eq!([subscriber.ask("recv"), subscriber.ask("lost")], ["49", "48"]);
}

#[test]
fn threads_that_share_a_worker_get_each_sample_once_and_in_order() {
    alone(|| {
        let queue = channel().capacity(4);
        let (producer, worker) = (queue.producer::<u64>().unwrap(), queue.worker::<u64>().unwrap());
        let mut all = std::thread::scope(|scope| {
            let take = || Vec::from_iter((0..1000).map(|_| *worker.recv().wait().unwrap()));
            let takers = [(); 3].map(|()| scope.spawn(take));
            (0..3000).for_each(|value| producer.send(&value).wait().unwrap());
            takers.map(|taker| taker.join().unwrap())
        })
        .into_iter()
        .inspect(|taken| assert!(taken.is_sorted()))
        .flatten()
        .collect::<Vec<_>>();
        all.sort();
        assert_eq!(all, Vec::from_iter(0..3000));
    });
}

#[test]
fn a_sample_is_retried_ahead_of_the_rest_and_then_given_up() {
    let (member, site) = (puppet(|| channel().retries(2)), Site::plain());
    let mut anchor = site.start(&member, "worker");
    site.start(&member, "producer, send 1, send 2").kill();
    for retries in 0..=2 {
        site.start(&member, &format!("worker, hold {retries}")).kill();
    }
    await_that("it is given up", || anchor.ask("lost") == "1");
    assert_eq!([anchor.ask("try"), anchor.ask("try")], ["2", "none"]);
}

#[test]
fn a_worker_that_panics_or_fails_leaves_its_sample_to_another() {
    alone(|| {
        let worker = channel().worker::<u64>().unwrap();
        channel().producer::<u64>().unwrap().send(&7).now();
        let fail = || {
            let _sample = worker.recv().now();
            resume_unwind(Box::new(()))
        };
        assert!(catch_unwind::<_, ()>(AssertUnwindSafe(fail)).is_err());
        let second = worker.recv().now();
        assert_eq!(second.retries(), 1);
        second.fail();
        assert_eq!(worker.recv().now().retries(), 2);
        assert!(worker.recv().would_block());
    });
}

#[test]
fn calls_wait_for_a_server_and_are_answered_in_parts_in_any_order() {
    alone(|| {
        let client = channel().client::<u64, u64>().unwrap();
        let [mut first, abandoned, mut second, mut third] = [1, 2, 3, 4].map(|value| client.send(&value).now());
        drop(abandoned);
        assert_eq!(client.receivers(), Ok(0));
        let server = channel().server::<u64, u64>().unwrap();
        client.wait_for_receivers(1).now();
        assert_fails!(server.recv_batch(0).wait(), Error::Setting { .. });
        let [one, three] = server.recv_batch(2).now().try_into().unwrap();
        std::thread::scope(|scope| _ = scope.spawn(move || three.send(&(*three * 10)).now()));
        assert!(first.recv().would_block());
        assert_eq!(*second.recv().now(), 30);
        assert_fails!(second.next_part().wait(), Error::Unanswered { server_died: false, .. });

        let mut loan = one.loan().now();
        *loan = 11;
        one.send(&10).now();
        one.publish(loan).unwrap();
        one.finish();
        assert_eq!([(); 4].map(|()| first.next_part().now().map(|part| *part)), [Some(10), Some(11), None, None]);
        assert_fails!(first.recv().wait(), Error::Unanswered { server_died: false, .. });

        let [four] = server.recv_batch(9).now().try_into().unwrap();
        assert!(third.recv().would_block() && !four.is_abandoned());
        drop(third);
        assert!(four.is_abandoned());
        four.send(&40).now();
    });
}

#[test]
fn each_side_of_a_call_learns_of_the_others_death() {
    let (member, site) = (puppet(channel), Site::plain());
    let (mut client, mut server) = (site.start(&member, "client, call 6"), site.start(&member, "server, serve"));
    let mut second = site.start(&member, "server");
    server.kill();
    assert_eq!(client.ask("answer"), "7");
    client.refuses("answer", "server_died: true");
    client.must("call 8");
    second.must("serve");
    assert_eq!([client.ask("answer"), second.ask("abandoned")], ["9", "false"]);
    client.kill();
    await_that("the server sees it", || second.ask("abandoned") == "true");
}

#[test]
fn a_client_that_reads_no_answers_holds_up_only_its_own() {
    alone(|| {
        let [lazy, other] = [(); 2].map(|()| channel().client::<u64, u64>().unwrap());
        let server = channel().server::<u64, u64>().unwrap();
        let (mut unread, mut call) = (lazy.send(&0).now(), other.send(&0).now());
        let [first, second] = server.recv_batch(2).now().try_into().unwrap();
        let parts = (0..).take_while(|part| !first.send(part).would_block()).count();
        assert!((1000..=2048).contains(&parts), "{parts}");
        second.send(&7).now();
        assert_eq!(*call.recv().now(), 7);
        once_asleep(|| assert_eq!(*unread.recv().now(), 0), || first.send(&0).wait().unwrap());
    });
}
