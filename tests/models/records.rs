//! Records arrive whole, once and in order, and keep their bytes until they are released.
#![allow(unsafe_code)]

use crate::os::memory::{Region, Shared};
use crate::ring::records::{Consumer, Label, Producer, Record};
use crate::segment::layout::RingControl;
use crate::{check, spin_until, thread};

const RING: usize = 64;
/// The third wraps and ends inside the first one's body. The fourth needs all of the first lap released.
const LENGTHS: [usize; 4] = [24, 8, 8, 24];

/// Every payload word looks like a header.
fn payload(label: u16) -> u64 {
    8 | 1 << 16 | u64::from(100 + label) << 32
}

fn words(record: Record) -> impl Iterator<Item = usize> {
    (record.body..record.body + record.len).step_by(8)
}

fn read(records: &Region, (record, label): (Record, u16), expected: u16) {
    assert_eq!((label, record.len), (expected, LENGTHS[expected as usize]));
    words(record).for_each(|offset| assert_eq!(records.read_payload(offset), payload(label)));
}

fn take(consumer: &mut Consumer) -> (Record, u16) {
    spin_until(|| try_take(consumer))
}

fn try_take(consumer: &mut Consumer) -> Option<(Record, u16)> {
    let peeked = consumer.peek().unwrap();
    // SAFETY: just peeked.
    let taken =
        peeked.map(|(record, label)| (record, label.tag())).inspect(|&(record, _)| unsafe { consumer.take(record) });
    consumer.release_lap_end();
    taken
}

fn check_against_producer(consume: fn(Consumer, &Region)) {
    check(3, move || {
        let ring = (Shared::new(RingControl::default()), Region::zeroed(RING));
        let producer = thread(&ring, |(control, records)| {
            let mut producer = Producer::new(control, records, RING);
            for (label, len) in (0..).zip(LENGTHS) {
                let record = spin_until(|| {
                    producer
                        .place(len, false)
                        .or_else(|| producer.make_room(len).then(|| producer.place(len, false))?)
                });
                // SAFETY: just placed.
                unsafe { producer.clear_after(record) };
                words(record).for_each(|offset| producer.records().write_payload(offset, payload(label)));
                // SAFETY: just placed, and cleared after.
                unsafe { producer.publish(record, Label::new(label, 0, false)) };
            }
        });
        vec![
            producer,
            thread(&ring, move |(control, records)| consume(Consumer::new(control, records.clone()), &records)),
        ]
    });
}

#[test]
fn released_in_order() {
    check_against_producer(|mut consumer, records| {
        for label in 0..4 {
            let taken = take(&mut consumer);
            read(records, taken, label);
            consumer.release(taken.0.start);
        }
    });
}

#[test]
fn released_out_of_order() {
    check_against_producer(|mut consumer, records| {
        for first in [0, 2] {
            let (earlier, later) = (take(&mut consumer), take(&mut consumer));
            for (taken, label) in [(later, first + 1), (earlier, first)] {
                read(records, taken, label);
                consumer.release(taken.0.start);
            }
        }
    });
}

#[test]
fn released_in_batches() {
    check_against_producer(|mut consumer, records| {
        let mut label = 0;
        while label < 4 {
            let mut next = Some(take(&mut consumer));
            while let Some(found) = next {
                read(records, found, label);
                (next, label) = (try_take(&mut consumer), label + 1);
            }
            assert_eq!(consumer.release_all(), u64::from(label));
        }
    });
}
