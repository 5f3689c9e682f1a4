//! Finding names, allocating, and coming and going in a store.
#![allow(missing_docs, reason = "criterion makes a public function")]

use std::hint::black_box;
use std::time::Duration;

use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use nix::time::{ClockId, clock_gettime};
use pshm::Store;
use pshm::store::Object;

fn named_store(size: usize) -> Store {
    let name = format!("criterion-{}", std::process::id());
    Store::options().temporary(true).create(&name, size).expect("room in /dev/shm")
}

fn unnamed_store(size: usize) -> Store {
    let store = named_store(size);
    Store::remove(store.path()).expect("our own store");
    store
}

/// Each look-up is of another name, so that the larger directory does not stay in the cache.
fn find(criterion: &mut Criterion) {
    for count in [100, 100_000] {
        let store = unnamed_store(64 << 20);
        let names: Vec<_> = (0..count).map(|number| format!("object {number}")).collect();
        names.iter().for_each(|name| drop(store.object(name, || 0u64).expect("room")));
        let shuffled: Vec<_> = (0..count).map(|number| names[number * 7919 % count].clone()).collect();
        let mut next = shuffled.iter().cycle();
        criterion.bench_function(&format!("find/among {count}"), |bencher| {
            bencher
                .iter(|| store.find::<Object<u64>>(next.next().expect("a cycle")).expect("no error").expect("found"));
        });
    }
}

fn allocate(criterion: &mut Criterion) {
    let store = unnamed_store(64 << 20);
    for len in [64, 4096] {
        criterion.bench_with_input(BenchmarkId::new("allocate and free", len), &len, |bencher, &len| {
            bencher.iter(|| store.free(black_box(store.allocate(len, 8).expect("room")).id()).expect("a live block"));
        });
    }
}

fn refuse(criterion: &mut Criterion) {
    for count in [25_000, 250_000] {
        let store = unnamed_store(count * 320);
        while store.allocate(64, 8).is_ok() {}
        criterion.bench_function(&format!("refuse/among {count}"), |bencher| {
            bencher.iter(|| store.allocate(64, 8).expect_err("a full store"));
        });
    }
}

fn destroy_while_held(criterion: &mut Criterion) {
    let store = unnamed_store(64 << 20);
    let one = |_| store.allocate(64, 8).inspect(|block| store.free(block.id()).expect("a live block")).expect("room");
    for count in [4_000, 40_000] {
        criterion.bench_function(&format!("destroy while held/{count}"), |bencher| {
            bencher.iter(|| Vec::from_iter((0..count).map(one)));
        });
    }
}

/// The time is the whole process's processor time, so it counts what the other users' keepers do.
fn come_and_go(criterion: &mut Criterion) {
    let used = || Duration::from(clock_gettime(ClockId::CLOCK_PROCESS_CPUTIME_ID).expect("a clock"));
    for count in [100, 1000] {
        let first = named_store(1 << 20);
        let open = |_| Store::open(first.path()).expect("a place");
        let _idle = Vec::from_iter((1..count).map(open));
        criterion.bench_function(&format!("open and close/among {count}"), |bencher| {
            bencher.iter_custom(|times| {
                let before = used();
                (0..times).map(open).for_each(drop);
                used() - before
            });
        });
    }
}

criterion_group!(benches, find, allocate, refuse, destroy_while_held, come_and_go);
criterion_main!(benches);
