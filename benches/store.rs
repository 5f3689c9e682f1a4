//! Finding names and allocating in a store.
#![allow(missing_docs, reason = "criterion makes a public function")]

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use pshm::Store;
use pshm::store::Object;

fn unnamed_store() -> Store {
    let name = format!("criterion-{}", std::process::id());
    let store = Store::options().temporary(true).create(&name, 64 << 20).expect("room in /dev/shm");
    Store::remove(name).expect("our own store");
    store
}

/// Each look-up is of another name, so that the larger directory does not stay in the cache.
fn find(criterion: &mut Criterion) {
    for count in [100, 100_000] {
        let store = unnamed_store();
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
    let store = unnamed_store();
    for len in [64, 4096] {
        criterion.bench_with_input(BenchmarkId::new("allocate and free", len), &len, |bencher, &len| {
            bencher.iter(|| store.free(black_box(store.allocate(len, 8).expect("room")).id()).expect("a live block"));
        });
    }
}

criterion_group!(benches, find, allocate);
criterion_main!(benches);
