//! A forked child is no member.
#![allow(unsafe_code)]

use std::process::exit;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use pshm::Store;
use pshm::channel::{Notifier, wait_any};

use crate::common::is_child;
use crate::futures::block_on;
use crate::*;

#[test]
fn a_childs_calls_fail_and_its_drops_release_nothing() {
    let parent = program(|| {
        let (queue, topic, service) = (numbered(0), numbered(1).memory(4096), numbered(2));
        let (producer, worker) = (queue.producer::<u64>().unwrap(), queue.worker::<u64>().unwrap());
        let (publisher, subscriber) = (topic.publisher::<[u8]>().unwrap(), topic.subscriber::<[u8]>().unwrap());
        let (client, server) = (service.client::<u64, u64>().unwrap(), service.server::<u64, u64>().unwrap());
        (1..=2).for_each(|value| producer.send(&value).now());
        publisher.send(&[7; 4096]).now();
        let (job, frame, loan) = (worker.recv().now(), subscriber.recv().now(), producer.loan().now());
        let (mut call, request, notifier) = (client.send(&3).now(), server.recv().now(), Notifier::new().unwrap());
        assert_eq!(notifier.watch(&[&subscriber]), Ok(None));
        if is_child() {
            assert_eq!((*job, frame[4095], *request), (1, 7, 3));
            let results = [
                producer.send(&0).wait(),
                producer.loan().try_now().map(drop),
                producer.publish(loan),
                producer.receivers().map(drop),
                producer.wait_for_receivers(1).wait(),
                worker.recv().wait().map(drop),
                worker.lost().map(drop),
                block_on(subscriber.recv()).map(drop),
                client.call(&0).wait().map(drop),
                call.recv().wait().map(drop),
                server.recv_batch(1).wait().map(drop),
                request.send(&0).wait(),
                notifier.watch(&[]).map(drop),
            ];
            assert!(results.iter().all(|result| *result == Err(Error::Forked)), "{results:?}");
            for source in [&producer as &dyn pshm::channel::Source, &worker, &subscriber, &client, &server, &call] {
                assert_eq!(wait_any(&[source]), Err(Error::Forked));
            }
            request.finish();
            drop((job, frame, call, notifier, producer, worker, publisher, subscriber, client, server));
            exit(0);
        }
        assert!(publisher.loan_slice(1).would_block() && call.recv().would_block() && !request.is_abandoned());
        assert_eq!([producer.receivers(), publisher.receivers(), client.receivers()], [Ok(1), Ok(1), Ok(1)]);
        assert_eq!(*queue.worker::<u64>().unwrap().recv().now(), 2);
        drop((frame, loan));
        once_asleep(|| publisher.send(&[8]).now(), || assert_eq!(sources::poll_for(&notifier, &[&subscriber]), 0));
    });
    Site::both().iter().for_each(|site| site.spawn(&parent).expect_exit(0));
}

#[test]
fn a_child_keeps_no_descriptor_and_lets_the_memory_go_with_its_handles() {
    alone(|| {
        let before = count_descriptors();
        let (producer, worker) = (channel().producer::<u64>().unwrap(), channel().worker::<u64>().unwrap());
        producer.send(&7).now();
        let sample = worker.recv().now();
        if is_child() {
            drop((producer, worker));
            assert_eq!((count_descriptors(), *sample), (before, 7));
            drop(sample);
            assert!(!has_memory());
            exit(0);
        }
    });
}

#[test]
fn a_child_hides_no_death_and_keeps_no_name() {
    let open = || match variable::<bool>("IN_STORE").unwrap() {
        true => {
            Channel::in_store(&Store::open_or_create(folder().join("store"), 2 << 20).unwrap(), "queue").memory(4096)
        }
        false => channel(),
    };
    let parent = program(|| {
        let (worker, _alone) = (open().worker::<u64>().unwrap(), numbered(0).publisher::<u8>().unwrap());
        let _held = worker.recv().wait().unwrap();
        // SAFETY: the child uses no lock of another thread's.
        if unsafe { libc::fork() } == 0 {
            say(READY);
            // It ends when the test closes its input.
            std::io::stdin().lines().count();
            exit(0);
        }
        loop {
            std::thread::park();
        }
    });
    let (member, successor) = (puppet(open), program(|| work(&numbered(0))));
    for (site, in_store) in [(Site::plain(), "false"), (Site::at("channel"), "false"), (Site::plain(), "true")] {
        let spawn = |program| site.launch(program).env("IN_STORE", in_store).spawn();
        let (mut heir, mut parent) = (spawn(&member).after("producer, send 7, worker"), spawn(&parent));
        parent.expect_line(READY);
        parent.kill();
        heir.must("hold 1");
        spawn(&successor).expect_exit(0);
    }
}

#[test]
fn a_child_opens_for_itself_whatever_other_threads_were_doing() {
    let parent = program(|| {
        let (worker, is_done) = (channel().worker::<u64>().unwrap(), AtomicBool::new(false));
        let keep_busy = || {
            while !is_done.load(Relaxed) {
                let (subscriber, notifier) = (numbered(0).subscriber::<u8>().unwrap(), Notifier::new().unwrap());
                notifier.watch(&[&subscriber, &worker]).unwrap();
            }
        };
        std::thread::scope(|scope| {
            (0..2).for_each(|_| _ = scope.spawn(keep_busy));
            for round in 0..40 {
                if is_child() {
                    let (producer, idle) =
                        (channel().producer::<u64>().unwrap(), numbered(0).subscriber::<u8>().unwrap());
                    assert_eq!(Notifier::new().unwrap().watch(&[&idle]), Ok(None));
                    producer.send(&round).now();
                    drop((producer, idle));
                    exit(0);
                }
                assert_eq!(*worker.recv().now(), round);
            }
            is_done.store(true, Relaxed);
        });
    });
    Site::both().iter().for_each(|site| site.spawn(&parent).expect_exit(0));
}
