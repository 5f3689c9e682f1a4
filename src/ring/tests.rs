#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use proptest::prelude::*;

use super::records::{Consumer, Label, Producer, Record, longest_body};
use crate::os::memory::Region;
use crate::segment::geometry::{Geometry, Shape};
use crate::segment::layout::{Kind, RingControl};
use crate::testing::{seeded, zeroed};

fn ring(queue_depth: usize) -> (Producer, Consumer, Region) {
    let geometry = Geometry::new(
        Shape { ranks: 1, page_size: 4096, queue_depth, queue_memory: 1 << 20, ..Shape::default() },
        1 << 20,
    );
    let whole = zeroed(geometry.ring(0, 0, Kind::Plain).len);
    let records = whole.part(size_of::<RingControl>(), whole.len() - size_of::<RingControl>());
    (
        Producer::new(whole.view(0), records.clone(), records.len()),
        Consumer::new(whole.view(0), records.clone()),
        records,
    )
}

fn take(consumer: &mut Consumer) -> Option<(Record, u16)> {
    let (short, (record, label)) = (consumer.peek_short(), consumer.peek().unwrap()?);
    assert!(short.is_none_or(|short| short == (record, label)));
    // SAFETY: just peeked.
    unsafe { consumer.take(record) };
    Some((record, label.tag()))
}

fn place(producer: &mut Producer, len: usize, wants_gap: bool) -> Option<Record> {
    (producer.has_known_room(len) || producer.make_room(len)).then(|| producer.place(len, wants_gap).unwrap())
}

fn publish(producer: &mut Producer, record: Record, tag: u16) {
    // SAFETY: every caller has just placed it.
    unsafe {
        producer.clear_after(record);
        producer.publish(record, Label::new(tag, 0, false));
    }
}

fn is_ready(consumer: &Consumer, records: &Region) -> bool {
    records.atomic::<AtomicU64>(consumer.position()).load(Relaxed) != 0
}

fn body(records: &Region, record: Record) -> Vec<u8> {
    let mut body = vec![0; record.len];
    records.read(record.body, &mut body);
    body
}

#[derive(Debug, Clone)]
enum Step {
    Send { len: usize, commit: bool },
    Take,
    Release(usize),
}

fn step() -> impl Strategy<Value = Step> {
    let len = prop_oneof![0..64usize, any::<usize>()];
    prop_oneof![
        (len, prop::bool::weighted(0.9)).prop_map(|(len, commit)| Step::Send { len, commit }),
        Just(Step::Take),
        any::<usize>().prop_map(Step::Release),
    ]
}

#[test]
fn a_gap_never_takes_the_room_of_a_long_record() {
    for len in (20_000..=65_536).step_by(64) {
        let (mut producer, mut consumer, _) = ring(16_384);
        for _ in 0..60 {
            assert!(producer.has_room_to_spare(len));
            let record = place(&mut producer, len, true).unwrap();
            publish(&mut producer, record, 0);
            assert_eq!(take(&mut consumer), Some((record, 0)));
            consumer.release_all();
        }
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_ring_acts_as_a_queue(depth in prop_oneof![4..80usize, Just(700)], steps in prop::collection::vec(step(), 0..1500)) {
        let (mut producer, mut consumer, records) = ring(depth);
        let (mut queued, mut held) = (VecDeque::new(), Vec::new());
        for (label, step) in (0..).zip(steps) {
            match step {
                Step::Send { len, commit } => {
                    let len = len % (longest_body(records.len()) + 1);
                    let Some(record) = place(&mut producer, len, label % 2 == 0) else {
                        // A wrap that no record followed needs a look to be released.
                        prop_assert!(!queued.is_empty() || !held.is_empty() || is_ready(&consumer, &records));
                        continue;
                    };
                    prop_assert_eq!(record.body % 8, 0);
                    // Every word of the body looks like a header.
                    let decoy = 1 << 20 | u64::from(label) << 32;
                    let bytes: Vec<u8> = decoy.to_ne_bytes().into_iter().cycle().take(len).collect();
                    records.write(record.body, &bytes);
                    if commit {
                        publish(&mut producer, record, label);
                        queued.push_back((label, bytes));
                    }
                }
                Step::Take => {
                    let found = take(&mut consumer);
                    prop_assert_eq!(found.map(|(record, label)| (label, body(&records, record))), queued.pop_front());
                    consumer.release_lap_end();
                    if let Some((record, _)) = found {
                        held.push((record, body(&records, record)));
                    }
                }
                Step::Release(which) if !held.is_empty() => {
                    let (record, bytes) = held.swap_remove(which % held.len());
                    prop_assert_eq!(body(&records, record), bytes);
                    consumer.release(record.start);
                }
                Step::Release(_) => {}
            }
        }
    }

    #[test]
    fn a_drained_ring_takes_its_depth_in_small_messages(depth in 4..200usize, lens in prop::collection::vec(0..=56usize, 1..2000)) {
        let (mut producer, mut consumer, _) = ring(depth);
        let mut lens = lens.into_iter().cycle();
        for _ in 0..20 {
            for len in lens.by_ref().take(depth) {
                let record = place(&mut producer, len, false).expect("room");
                publish(&mut producer, record, 0);
            }
            for _ in 0..depth {
                let (record, _) = take(&mut consumer).expect("a record");
                consumer.release(record.start);
            }
        }
    }
}

#[test]
fn stale_headers_never_look_ready() {
    let (mut producer, mut consumer, records) = ring(4);
    // Bodies are never written, so old headers stay all over the ring.
    let lens = (0..100_000).map(|i| i % 97);
    for (label, len) in (0..=u16::MAX).cycle().zip(lens) {
        let record = place(&mut producer, len, false).unwrap();
        publish(&mut producer, record, label);
        let (record, found) = take(&mut consumer).unwrap();
        assert_eq!((found, record.len), (label, len));
        consumer.release(record.start);
        assert!(!is_ready(&consumer, &records));
    }
}

#[test]
fn the_end_of_a_lap_looks_ready_until_a_release() {
    let (mut producer, mut consumer, records) = ring(4);
    let mut fill = || {
        while let Some(record) = place(&mut producer, 8, false) {
            publish(&mut producer, record, 0);
        }
    };
    fill();
    while take(&mut consumer).is_some() {}
    consumer.release_all();
    let lap_end = consumer.position();
    fill();
    assert_eq!(take(&mut consumer).unwrap().0.start, 0);
    fill();
    assert_ne!(records.atomic::<AtomicU64>(lap_end).load(Relaxed), 0);
}

#[test]
fn a_ring_can_grow_at_any_point_of_a_lap() {
    for (sent_before, held_back) in (0..40).flat_map(|sent| [0, 1, 5].map(|held| (sent, held))) {
        let whole = zeroed(4096);
        let records = whole.part(size_of::<RingControl>(), 1024);
        let mut producer = Producer::new(whole.view(0), records.clone(), 256);
        let (mut consumer, mut furthest) = (Consumer::new(whole.view(0), records), 0);
        for number in 0..200 {
            if number == sent_before {
                assert!(furthest < 256);
                producer.use_all_records();
            }
            let record = place(&mut producer, 8, false).unwrap();
            furthest = furthest.max(record.end);
            publish(&mut producer, record, number);
            if let Some(due) = number.checked_sub(held_back) {
                assert_eq!(take(&mut consumer).unwrap().1, due);
                consumer.release_all();
            }
        }
        assert_eq!(furthest, 1008);
    }
}
