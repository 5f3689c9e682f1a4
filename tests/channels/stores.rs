//! Channels that a store keeps.

use pshm::Store;
use pshm::store::Kind;

use crate::*;

const MEMORY: usize = 1 << 20;

fn open_store(name: &str) -> Store {
    Store::open_or_create(folder().join(name), 8 << 20).unwrap()
}

fn kept_in(store: &Store) -> Channel {
    Channel::in_store(store, "kept").memory(MEMORY)
}

fn member() -> Program {
    puppet(|| kept_in(&open_store("store")))
}

#[test]
fn samples_and_settings_outlast_the_members() {
    let (member, site) = (member(), Site::plain());
    site.start(&member, "capacity 5, producer, send 1, leave");
    site.start(&member, "producer, send 2").kill();
    site.start(&member, "capacity 6").refuses("worker", "Conflict");
    let mut worker = site.start(&member, "worker");
    assert_eq!(["try"; 3].map(|order| worker.ask(order)), ["1", "2", "none"]);
}

#[test]
fn history_outlasts_the_store_being_open() {
    alone(|| {
        let topic = || kept_in(&open_store("store")).history(2);
        (1..=3).for_each(|value| topic().publisher::<u64>().unwrap().send(&value).now());
        let subscriber = topic().subscriber::<u64>().unwrap();
        assert_eq!([*subscriber.recv().now(), *subscriber.recv().now()], [2, 3]);
    });
}

#[test]
fn a_newcomer_finds_at_once_what_the_killed_have_left() {
    let (member, site) = (member(), Site::plain());
    let mut heir = site.spawn(&member);
    site.start(&member, "producer, send 1, send 2, worker, hold 0").kill();
    heir.must("worker");
    assert_eq!([heir.ask("try"), heir.ask("try")], ["1", "2"]);
}

#[test]
fn a_killed_subscriber_holds_up_no_later_publisher() {
    let (member, site) = (member(), Site::plain());
    site.start(&member, "capacity 1, subscriber, publisher, send 1").kill();
    assert_eq!(site.start(&member, "publisher, send 2, send 3").ask("receivers"), "0");
}

#[test]
fn opening_needs_no_member_to_be_running() {
    let (member, site) = (member(), Site::plain());
    let mut stopped = site.start(&member, "producer, send 1, send 2, worker, hold 0");
    stopped.stop();
    assert_eq!(site.start(&member, "worker").ask("try"), "2");
}

#[test]
fn openers_that_race_get_one_channel() {
    let racer = program(|| {
        let store = open_store("store");
        halt();
        kept_in(&store).producer::<u64>().unwrap().send(&7).now();
    });
    let (member, site) = (member(), Site::plain());
    Process::expect_success(site.race(&racer, 6));
    let mut worker = site.start(&member, "worker");
    assert_eq!(std::iter::repeat_with(|| worker.ask("try")).take_while(|answer| answer == "7").count(), 6);
}

#[test]
fn a_copy_of_the_file_is_another_channel_whose_members_are_dead() {
    alone(|| {
        let queue = kept_in(&open_store("store"));
        let (producer, worker) = (queue.producer::<u64>().unwrap(), queue.worker::<u64>().unwrap());
        (1..=2).for_each(|value| producer.send(&value).now());
        let _held = worker.recv().now();
        fs::copy(folder().join("store"), folder().join("copy")).unwrap();
        let twin = kept_in(&open_store("copy")).worker::<u64>().unwrap();
        assert_eq!([(); 2].map(|()| twin.recv().now()).map(|sample| (*sample, sample.retries())), [(1, 1), (2, 0)]);
        // Closing the file after copying it has dropped no lock.
        let second = kept_in(&open_store("store")).worker::<u64>().unwrap();
        assert_eq!((*second.recv().now(), producer.receivers()), (2, Ok(2)));
    });
}

#[test]
fn destroying_frees_the_name_at_once_and_the_memory_with_the_last_member() {
    alone(|| {
        let store = open_store("store");
        let (free, queue) = (store.free_bytes().unwrap(), kept_in(&store));
        let (producer, worker) = (queue.producer::<u64>().unwrap(), queue.worker::<u64>().unwrap());
        assert_eq!(store.list().unwrap()[0].kind, Kind::Channel);
        assert_eq!(store.destroy("kept"), Ok(true));
        work(&kept_in(&store));
        producer.send(&1).now();
        assert_eq!(*worker.recv().now(), 1);
        assert_eq!(store.destroy("kept"), Ok(true));
        assert!(store.free_bytes().unwrap() < free - MEMORY);
        drop((producer, worker));
        assert_eq!(store.free_bytes(), Ok(free));
        assert!(queue.worker::<u64>().unwrap().recv().would_block());
    });
}

#[test]
fn it_takes_its_memory_at_once_and_the_stated_rest() {
    alone(|| {
        let store = open_store("store");
        let rest = |open: &dyn Fn(Channel)| {
            let before = store.free_bytes().unwrap();
            open(kept_in(&store));
            let taken = before - store.free_bytes().unwrap();
            store.destroy("kept").unwrap();
            (taken - MEMORY) >> 10
        };
        let topic = rest(&|channel| drop(channel.publisher::<u8>().unwrap()));
        let service = rest(&|channel| drop(channel.client::<u8, u8>().unwrap()));
        let long = rest(&|channel| drop(channel.capacity(8192).publisher::<u8>().unwrap()));
        assert!((600..=700).contains(&topic) && (1100..=1229).contains(&service), "{topic} and {service} KiB");
        assert_eq!((long - topic) << 10, (8192 - 2048) * 288);
    });
}

#[test]
fn a_store_that_is_too_small_or_has_another_object_refuses() {
    alone(|| {
        let store = open_store("store");
        assert_fails!(Channel::in_store(&store, "kept").publisher::<u8>(), Error::NoMemory { needed, .. } if needed > 256 << 20);
        assert_eq!(store.list(), Ok(Vec::new()));
        work(&kept_in(&store));
        assert_says(store.object("kept", || 0_u8), &["Channel", "Object<u8>"]);
        store.object("object", || 0_u8).unwrap();
        assert_says(Channel::in_store(&store, "object").publisher::<u8>(), &["Channel", "Object<u8>"]);
        assert_says(kept_in(&store).group(0).publisher::<u64>(), &["the store's group"]);
        for name in ["", "a\0b", &"n".repeat(256)] {
            assert_fails!(Channel::in_store(&store, name).publisher::<u8>(), Error::Setting { .. });
        }
    });
}
