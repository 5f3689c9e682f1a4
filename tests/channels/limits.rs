//! Each stated limit, just below and just above.

use std::os::unix::ffi::OsStrExt;

use nix::sys::resource::{Resource, setrlimit};
use pshm::channel::MAX_MEMBERS;

use crate::*;

#[test]
fn settings_reach_their_limits_and_no_further() {
    alone(|| {
        type With = fn(usize) -> Channel;
        let settings: [(usize, With); 5] = [
            (1 << 20, |value| channel().capacity(value)),
            (1 << 40, |value| channel().memory(value)),
            (1 << 20, |value| channel().history(value)),
            (5, |value| channel().capacity(5).history(value)),
            (4096, |value| channel().align(value.next_power_of_two())),
        ];
        for (most, with) in settings {
            work(&with(most));
            assert_fails!(with(most + 1).publisher::<u8>(), Error::TooLarge { limit, .. } if limit == most);
        }
        channel().retries(63).worker::<u8>().unwrap();
        assert_fails!(channel().retries(64).worker::<u8>(), Error::TooLarge { limit: 63, .. });
        work(&channel().capacity(1).memory(1).align(1).open_timeout(Duration::MAX));
        let longest = [format!("{:n<79}", name()).as_bytes(), b"\xff"].concat();
        work(&Channel::named(std::ffi::OsStr::from_bytes(&longest)));
    });
}

#[test]
fn the_largest_sample_passes_and_a_longer_one_is_refused_at_once() {
    const MEMORY: usize = 1 << 20;
    alone(|| {
        let [topic, dropping, queue, service] = [0, 1, 2, 3].map(|number| numbered(number).memory(MEMORY));
        for (sender, most) in [
            (topic.publisher::<[u8]>(), MEMORY),
            (dropping.drop_oldest(true).publisher(), MEMORY / 8),
            (queue.producer(), MEMORY),
        ] {
            let sender = sender.unwrap();
            assert_eq!(sender.largest(), most);
            sender.publish(sender.loan_slice(most).now()).unwrap();
            for len in [most + 1, usize::MAX] {
                assert_fails!(sender.loan_slice(len).wait(), Error::TooLarge { limit, .. } if limit == most);
            }
        }
        let (client, server) = (service.client::<[u8], [u8]>().unwrap(), service.server::<[u8], [u8]>().unwrap());
        assert_eq!([client.largest(), server.largest()], [MEMORY / 4; 2]);
        let bytes = vec![7; MEMORY / 4 + 1];
        assert_fails!(client.call(&bytes).wait(), Error::TooLarge { .. });
        let (mut call, request) = (client.send(&bytes[1..]).now(), server.recv().now());
        assert_fails!(request.send(&bytes).wait(), Error::TooLarge { .. });
        request.send(&request).now();
        assert!(*call.recv().now() == bytes[1..]);
    });
}

#[test]
fn the_backlog_takes_its_capacity_and_2048_more_can_be_held() {
    alone(|| {
        let queue = channel().capacity(2048);
        let (producer, worker) = (queue.producer::<usize>().unwrap(), queue.worker::<usize>().unwrap());
        let loans = Vec::from_iter((0..1024).map(|_| producer.loan().now()));
        let take = |value| {
            producer.send(&value).now();
            worker.recv().now()
        };
        let held = Vec::from_iter((0..1024).map(take));
        (0..2048).for_each(|value| producer.send(&value).now());
        assert!(producer.loan().would_block());
        // Publishing never waits.
        loans.into_iter().for_each(|loan| producer.publish(loan).unwrap());
        assert!(held.iter().map(|sample| **sample).eq(0..1024));
        assert_eq!(std::iter::from_fn(|| worker.recv().try_now().ok()).count(), 3072);
    });
}

#[test]
fn a_subscriber_of_a_topic_that_drops_may_hold_3_large_samples_or_127_small() {
    alone(|| {
        for (len, least) in [(1 << 17, 3), ((1 << 17) - 640, 3), (8, 127)] {
            let topic = channel().memory(1 << 20).drop_oldest(true);
            let (publisher, subscriber) = (topic.publisher::<[u8]>().unwrap(), topic.subscriber::<[u8]>().unwrap());
            let mut held = Vec::new();
            let refusal = loop {
                publisher.send(&vec![held.len() as u8; len]).now();
                match subscriber.recv().try_now() {
                    Ok(sample) => held.push(sample),
                    Err(error) => break error,
                }
            };
            let count = std::mem::take(&mut held).len();
            assert!(matches!(refusal, Error::Misuse(_)) && (least..=255).contains(&count), "{refusal} after {count}");
            assert_eq!(subscriber.recv().now()[0], count as u8);
        }
    });
}

#[test]
fn a_channel_takes_512_members_and_a_dead_ones_place_is_reused() {
    let crowd = program(|| {
        let all = Vec::from_iter((0..170).map(|_| channel().subscriber::<u64>().unwrap()));
        say(READY);
        assert!(all.iter().all(|subscriber| *subscriber.recv().wait().unwrap() == 7));
    });
    let (member, site) = (puppet(channel), Site::plain());
    let mut crowds = [(); 3].map(|()| site.spawn(&crowd));
    crowds.iter_mut().for_each(|crowd| crowd.expect_line(READY));
    let (mut publisher, mut last) =
        (site.start(&member, "publisher"), site.start(&member, "subscriber, patience 60000"));
    assert_eq!(publisher.ask("receivers"), (MAX_MEMBERS - 1).to_string());
    publisher.must("await 511");
    publisher.refuses("await 512", "at most 511");
    let mut late = site.spawn(&member);
    late.refuses("subscriber", "members is 513, but at most 512");
    last.kill();
    late.must("subscriber");
    publisher.must("send 7");
    assert_eq!(late.ask("recv"), "7");
    Process::expect_success(crowds);
}

#[test]
fn both_ends_of_200_channels_fit_under_1024_descriptors_with_one_thread() {
    let member = program(|| {
        setrlimit(Resource::RLIMIT_NOFILE, 1024, 1024).unwrap();
        let (descriptors, threads) = (count_descriptors(), count_threads());
        let open =
            |number| (numbered(number).producer::<usize>().unwrap(), numbered(number).worker::<usize>().unwrap());
        let all = Vec::from_iter((0..200).map(open));
        await_that("the last visitor has been seen out", || count_descriptors() == descriptors + 2 * 200 + 2);
        assert_eq!(count_threads(), threads + 1);
        all.iter().enumerate().for_each(|(number, (producer, _))| producer.send(&number).now());
        assert!(all.iter().map(|(_, worker)| *worker.recv().now()).eq(0..200));
        drop(all);
        assert_eq!(count_descriptors(), descriptors);
        await_that("the thread has gone", || count_threads() == threads);
    });
    for site in Site::both() {
        site.spawn(&member).expect_exit(0);
        assert_eq!(site.files(), 0);
    }
}

fn use_up_descriptors(spare: usize) -> Vec<fs::File> {
    setrlimit(Resource::RLIMIT_NOFILE, 64, 64).unwrap();
    let mut all = Vec::from_iter(std::iter::from_fn(|| fs::File::open("/").ok()));
    all.truncate(all.len() - spare);
    all
}

/// As the creator, as a visitor, and as a visitor of its own.
#[test]
fn too_few_descriptors_are_an_error_that_leaks_none() {
    let short = program(|| {
        let _own = (variable("FIRST") == Some("itself".to_owned())).then(|| channel().producer::<u64>().unwrap());
        // The keeper may have a visitor's descriptors for a moment.
        let before = count_descriptors();
        let open = |spare| {
            let taken = use_up_descriptors(spare);
            let opened = channel().worker::<u64>().map(drop);
            drop(taken);
            assert!(matches!(opened, Ok(()) | Err(Error::Os { errno: libc::EMFILE, .. })), "{opened:?} with {spare}");
            await_that("none has leaked", || count_descriptors() == before);
            opened.is_ok()
        };
        let opened = Vec::from_iter((0..10).map(open));
        assert!(!opened[0] && opened[9]);
    });
    let member = puppet(channel);
    for site in Site::both() {
        for first in ["nobody", "itself", "another"] {
            let _other = (first == "another").then(|| site.start(&member, "producer"));
            site.launch(&short).env("FIRST", first).spawn().expect_exit(0);
        }
    }
}

#[test]
fn a_member_that_is_out_of_descriptors_leaves_visitors_to_the_others() {
    let short = program(|| {
        let _member = channel().producer::<u64>().unwrap();
        loop {
            let _taken = use_up_descriptors(halt().parse().unwrap());
            halt();
        }
    });
    let (member, site) = (puppet(channel), Site::plain());
    let mut short = site.spawn(&short);
    short.expect_line(READY);
    let _other = site.start(&member, "producer");
    for spare in ["0", "1"] {
        assert_eq!(short.ask(spare), READY);
        site.start(&member, "worker");
        assert_eq!(short.ask("release"), READY);
    }
}

#[test]
fn limits_on_files_and_address_space_are_errors() {
    alone(|| {
        setrlimit(Resource::RLIMIT_AS, 8 << 30, 8 << 30).unwrap();
        assert_says(channel().memory(16 << 30).publisher::<u8>(), &["ulimit -v"]);
        setrlimit(Resource::RLIMIT_FSIZE, 8 << 20, 8 << 20).unwrap();
        assert_says(channel().publisher::<u8>(), &["ulimit -f"]);
        work(&channel().memory(4 << 20));
    });
}
