//! Growing a store.

use pshm::store::Object;

use crate::common::kills::{die_after, draw, variable};
use crate::heap::Heap;
use crate::*;

fn assert_has_room(store: &Store, len: usize) {
    store.free(store.allocate(len, 8).unwrap().id()).unwrap();
}

fn version(site: &Site) -> u8 {
    std::fs::read(site.path()).unwrap()[8]
}

#[test]
fn names_offsets_and_ids_outlast_each_growth() {
    at_empty_site(|| {
        let store = Store::create(path(), 1000).unwrap();
        let (id, small) = (store.allocate(5, 1).unwrap().id(), Heap::of(&store).allocate(20, 1).unwrap());
        store.block(id).unwrap().put(0, b"block").unwrap();
        Heap::of(&store).bytes(small, 5).copy_from_slice(b"small");
        drop(store);
        let name = |round: usize, index: usize| format!("{round}/{index}");
        for (round, size) in [1001, SIZE, SIZE + 1, 3 * SIZE, 40 * SIZE].into_iter().enumerate() {
            Store::grow(path(), size).unwrap();
            Store::grow(path(), size - 1).unwrap();
            let store = Store::open_or_create(path(), 1).unwrap();
            (0..100).for_each(|index| drop(store.only_new().object(&name(round, index), || index).unwrap()));
            assert_fails!(store.only_new().object(&name(0, 0), || 0usize), Error::Exists { .. });
            assert_eq!((store.size(), store.list().unwrap().len()), (size, 100 * (round + 1)));
            assert_eq!(find::<Object<usize>>(&store, &name(round / 2, 99)).get(), Ok(99));
            assert!(store.free_bytes().unwrap() >= size);
        }
        let reader = Store::open_read_only(path()).unwrap();
        assert_eq!((reader.list().unwrap().len(), reader.find::<usize>("1/7").unwrap().unwrap().get(0)), (500, Ok(7)));
        let (store, mut bytes) = (Store::open(path()).unwrap(), [0; 5]);
        store.block(id).unwrap().get(0, &mut bytes).unwrap();
        assert_eq!((&bytes, &*Heap::of(&store).bytes(small, 5)), (b"block", &b"small"[..]));
        assert_has_room(&store, 37 * SIZE);
        store.list().unwrap().iter().for_each(|object| assert_eq!(store.destroy(&object.name), Ok(true)));
        assert_eq!(store.list(), Ok(vec![]));
    });
}

#[test]
fn a_refusal_leaves_the_store_as_it_was() {
    let (site, store) = Site::with_store();
    assert_eq!(Store::grow(site.path(), 2 * SIZE), Err(Error::InUse));
    drop(store);
    let reader = Store::open_read_only(site.path()).unwrap();
    assert_eq!(Store::grow(site.path(), 2 * SIZE), Err(Error::InUse));
    drop(reader);
    let len = site.path().metadata().unwrap().len();
    assert_fails!(Store::grow(site.path(), 1 << 46), Error::NoMemory { .. });
    assert_fails!(Store::grow(site.path(), (1 << 46) + 1), Error::TooLarge { .. });
    assert_fails!(Store::grow(site.0.path().join("none"), SIZE), Error::NotFound { .. });
    assert_eq!((version(&site), site.path().metadata().unwrap().len()), (1, len));
    Store::grow(site.path(), 2 * SIZE).unwrap();
    assert_eq!(version(&site), 2);
}

#[test]
fn rival_growers_all_succeed() {
    let grower = program(|| {
        halt();
        // Each gives up after a second, which a crowded machine may take for one growth.
        while let Err(error) = Store::grow(path(), (2 + number()) * SIZE) {
            assert_eq!(error, Error::InUse);
        }
    });
    let (site, _) = Site::with_store();
    Process::expect_success(site.race(&grower, 4));
    assert_has_room(&Store::open(site.path()).unwrap(), 5 * SIZE);
}

#[test]
fn a_killed_grower_loses_nothing() {
    let grower = program(|| {
        let seed: usize = variable("KILL_SEED").unwrap();
        die_after(Duration::from_micros(1 + draw(seed, 300 << (seed % 6)) as u64));
        (1..usize::MAX).for_each(|step| Store::grow(path(), SIZE + step % 64 * SIZE / 3).unwrap());
    });
    for seed in 0..variable("KILLS").unwrap_or(60) {
        let (site, store) = Site::with_store();
        store.object("kept", || seed).unwrap();
        drop(store);
        site.launch(&grower, 0).env("KILL_SEED", seed.to_string()).spawn().expect_signal(nix::sys::signal::SIGKILL);
        assert_eq!(
            Store::open_read_only(site.path()).unwrap().find("kept").unwrap().unwrap().get(0),
            Ok::<usize, _>(seed)
        );
        let store = Store::open(site.path()).unwrap();
        assert_eq!(find::<Object<usize>>(&store, "kept").get(), Ok(seed));
        assert!(store.free_bytes().unwrap() >= store.size(), "seed {seed}");
        assert_eq!(site.path().metadata().unwrap().len() as usize, store.mapping().unwrap().1);
        assert_has_room(&store, SIZE);
    }
}
