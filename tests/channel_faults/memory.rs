//! Memory follows what is live.

use std::os::unix::fs::MetadataExt;

use pshm::Error;

use crate::common::{Job, hear, say};
use crate::{
    Dice, NOW, PATIENCE, RECORDS, alone, assert_fails, await_that, channel, channel_file, number_of, offset, stamp,
    word_at,
};

const MIB: usize = 1 << 20;

fn allocated() -> usize {
    channel_file().metadata().unwrap().blocks() as usize * 512
}

#[test]
#[ignore = "needs 6 GiB of free memory"]
fn sizes_from_nothing_to_over_4_gib() {
    const HUGE: usize = (4 << 30) + 12345;
    let meminfo = std::fs::read_to_string("/proc/meminfo").unwrap();
    let available = meminfo.lines().find_map(|line| line.strip_prefix("MemAvailable:")?.split_whitespace().next());
    let available = available.unwrap().parse::<usize>().unwrap() << 10;
    assert!(available >= HUGE + (2 << 30), "this test needs 6 GiB of free memory");
    alone(|| {
        let queue = channel().memory(1 << 40);
        let (producer, worker) = (queue.producer::<[u8]>().unwrap(), queue.worker::<[u8]>().unwrap());
        let marks = |len: usize| [0, len / 2, len.wrapping_sub(1)].into_iter().filter(move |&at| at < len);
        // Those after the huge one lie beyond 4 GiB.
        let lengths = [0, 1, HUGE, 0, 3, 513, MIB];
        for (number, len) in lengths.into_iter().enumerate() {
            let mut loan = producer.loan_slice(len).wait_by(PATIENCE).unwrap();
            marks(len).for_each(|at| loan[at] = 1 + number as u8);
            producer.publish(loan).unwrap();
        }
        for (number, len) in lengths.into_iter().enumerate() {
            let sample = worker.recv().wait_by(NOW).unwrap();
            assert!(sample.len() == len && marks(len).all(|at| sample[at] == 1 + number as u8));
        }
        assert_fails!(producer.loan_slice((1 << 40) + 1).wait(), Error::TooLarge { .. });
        assert_fails!(producer.loan_slice(usize::MAX).wait(), Error::TooLarge { .. });
    });
}

#[test]
fn pages_are_reused() {
    alone(|| {
        let (topic, mut dice) = (channel().memory(1 << 30), Dice::new(0));
        let (publishers, subscriber) =
            ([(); 3].map(|()| topic.publisher::<[u8]>().unwrap()), topic.subscriber::<[u8]>().unwrap());
        assert!(allocated() < 100 << 10);
        // Gigabytes pass through it.
        for number in 0..30_000 {
            let publisher = &publishers[dice.below(3)];
            publisher.publish(publisher.loan_slice(dice.length(MIB)).wait_by(PATIENCE).unwrap()).unwrap();
            if number >= 4 {
                subscriber.recv().wait_by(NOW).unwrap();
            }
        }
        assert!(allocated() < 16 * MIB, "{} bytes", allocated());
    });
}

#[test]
fn idle_pages_go_back_from_under_busy_ones() {
    let job = Job::new(4);
    let bystander = job.clone().program(|| {
        let _worker = channel().worker::<[u8]>().unwrap();
        say("joined");
        hear();
    });
    // This test's process may have other channels open.
    let sender = job.program(|| {
        let (producer, worker) = (channel().producer::<[u8]>().unwrap(), channel().worker::<[u8]>().unwrap());
        let pass = || {
            producer.send(&[7; 1000]).wait_by(PATIENCE).unwrap();
            assert_eq!(*worker.recv().wait_by(NOW).unwrap(), [7; 1000]);
        };
        let mut large = producer.loan_slice(64 * MIB).wait_by(NOW).unwrap();
        large.fill(1);
        (0..100).for_each(|_| pass());
        // Those that stay share their first and last pages with those that go.
        let loan = |len| producer.loan_slice(len).wait_by(NOW).unwrap();
        let (mut staying, going): (Vec<_>, Vec<_>) = (0..16).map(|_| (loan(5000), loan(MIB + 100))).unzip();
        staying.iter_mut().enumerate().for_each(|(number, loan)| stamp(number, loan));
        drop((large, going));
        assert!(allocated() > 64 * MIB);
        await_that("the pages have gone back", || {
            pass();
            allocated() < 3 * MIB
        });
        (0..100).for_each(|_| pass());
        assert!(allocated() < 3 * MIB);
        assert!(staying.iter().map(|loan| number_of(loan)).eq(0..16));
        // A shortage is an error when borrowing, so the pages are there before they are touched.
        let _large = producer.loan_slice(64 * MIB).wait_by(PATIENCE).unwrap();
        assert!(allocated() > 64 * MIB);
    });
    let mut bystanders = [1, 2, 3].map(|rank| bystander.rank(rank).spawn());
    bystanders.iter_mut().for_each(|process| process.expect_line("joined"));
    sender.rank(0).spawn().expect_exit(0);
}

#[test]
fn a_small_sample_does_not_keep_a_large_place() {
    alone(|| {
        let producer = channel().memory(MIB).producer::<[u8]>().unwrap();
        let loan = |len| producer.loan_slice(len).wait_by(NOW).unwrap();
        // The last small one can only have the large one's record.
        let mut small = Vec::from_iter((1..RECORDS).map(|_| loan(1)));
        drop(loan(MIB / 2));
        small.push(loan(1));
        _ = small.swap_remove(0);
        assert_eq!(loan(MIB / 2).len(), MIB / 2);
    });
}

#[test]
fn refusals_add_no_records() {
    alone(|| {
        let producer = channel().memory(64 << 10).producer::<[u8]>().unwrap();
        (0..1000).for_each(|_| producer.send(&[0; 64]).wait_by(NOW).unwrap());
        (0..1000).for_each(|_| assert_eq!(producer.send(&[0; 4096]).wait_by(NOW), Err(Error::WouldBlock)));
        assert!(word_at(&channel_file(), offset::RECORDS_USED) <= 1002);
    });
}
