//! Reader-writer locks.

use pshm::store::RwLock;

use crate::embedded::{Bank, heir_of};
use crate::*;

/// More than a lock has slots for.
const CROWD: usize = 14;

fn pair(store: &Store) -> RwLock<[u64; 2]> {
    store.rwlock("pair", || [0, 0]).unwrap()
}

fn reader() -> Program {
    user(|store| {
        let pair = pair(&store);
        let _share = pair.read().unwrap();
        halt();
    })
}

fn writer() -> Program {
    user(|store| {
        let pair = pair(&store);
        announce();
        let mut guard = pair.write().unwrap();
        guard[0] += 1;
        halt();
        guard[1] += 1;
    })
}

#[test]
fn any_number_read_at_once_and_the_dead_and_the_departed_release_their_shares() {
    let (reader, writer) = (reader(), writer());
    let forgetful = user(|store| {
        std::mem::forget(pair(&store).read());
        halt();
    });
    for is_last_killed in [true, false] {
        let (site, store) = Site::with_store();
        let mut readers = Vec::from_iter((0..CROWD).map(|_| site.start(&reader)));
        // The kernel keeps the shares of the last few.
        let (mut last, pair) = (site.start(&forgetful), pair(&store));
        assert_gives_up(|deadline| Ok(pair.write_by(deadline).map(drop)?));
        let mut writer = site.start(&writer);
        assert_gives_up(|deadline| Ok(pair.read_by(deadline).map(drop)?));
        readers.iter_mut().step_by(2).for_each(Process::kill);
        readers.into_iter().skip(1).step_by(2).for_each(finish);
        assert_eq!(pair.read_by(Duration::from_millis(20)).err().map(Error::from), Some(Error::TimedOut));
        writer.await_sleep();
        if is_last_killed {
            last.kill()
        } else {
            finish(last)
        }
        writer.expect_line(READY);
        finish(writer);
        assert_eq!(*pair.read_by(Deadline::NOW).unwrap(), [1, 1]);
    }
}

#[test]
fn one_process_can_have_more_shares_than_the_slots_count() {
    with_new_store(|store| {
        let pair = pair(&store);
        let mut shares = Vec::from_iter((0..1000).map(|_| pair.read().unwrap()));
        while let Some(share) = shares.pop() {
            assert_fails!(pair.write_by(Deadline::NOW).map_err(Error::from), Error::WouldBlock);
            drop(share);
        }
        assert!(pair.write_by(Deadline::NOW).is_ok());
    });
}

#[test]
fn a_writer_that_dies_waiting_blocks_nobody_and_one_that_dies_writing_is_reported() {
    let (reader, writer) = (reader(), writer());
    let (site, store) = Site::with_store();
    let (first, pair) = (site.start(&reader), pair(&store));
    site.start(&writer).kill();
    assert!(pair.read_by(PATIENCE).is_ok());
    let mut writer = site.start(&writer);
    finish(first);
    writer.expect_line(READY);
    writer.kill();
    assert_eq!(*heir_of(pair.read_by(PATIENCE)), [1, 0]);
    drop(heir_of(pair.read_by(PATIENCE)));
    heir_of(pair.write_by(PATIENCE)).mark_repaired();
    assert!(pair.read_by(Deadline::NOW).is_ok());
}

#[test]
fn writers_get_through_readers_whose_shares_always_overlap() {
    const WRITES: u64 = 200;
    let worker = user(|store| {
        let pair = pair(&store);
        halt();
        if number() < 2 {
            for _ in 0..WRITES {
                let mut guard = pair.write().unwrap();
                guard[0] += 1;
                std::thread::yield_now();
                guard[1] += 1;
                drop(guard);
                std::thread::sleep(Duration::from_micros(300));
            }
        }
        loop {
            let share = pair.read().unwrap();
            let first = std::hint::black_box(share[0]);
            std::thread::sleep(Duration::from_millis(1));
            assert_eq!(*std::hint::black_box(&*share), [first; 2]);
            if first == 2 * WRITES {
                return;
            }
        }
    });
    let (site, _store) = Site::with_store();
    Process::expect_success(site.race(&worker, 2 + CROWD));
}

#[test]
fn readers_are_told_of_a_death_though_the_next_writer_gives_up() {
    let writer = user(|store| {
        let bank = Bank::open(&store);
        let _guard = bank.rwlock().write().unwrap();
        halt();
    });
    let (site, store) = Site::with_store();
    let (bank, mut writer) = (Bank::open(&store), site.start(&writer));
    // What a reader has in a slot just before it gives way: this process's token, and a count of one.
    let guard = bank.mutex().lock().unwrap();
    let passing = bank.0.get(0).unwrap() + (1 << 10);
    bank.0.set(13, passing).unwrap();
    writer.kill();
    // Each try fails, and one after the death has inherited the mutex.
    crate::common::kills::await_that("it has", || {
        bank.rwlock().write_by(Deadline::NOW).is_err() && bank.0.get(8) == Ok(0)
    });
    bank.0.set(13, 0).unwrap();
    drop((heir_of(bank.rwlock().read_by(PATIENCE)), guard));
}
