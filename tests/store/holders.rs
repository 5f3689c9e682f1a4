//! A destroyed object's memory is reused once its last living holder has let go.

use pshm::store::Array;

use crate::*;

/// A store has room for one.
fn large(store: &Store, value: u8) -> pshm::Result<Array<u8>> {
    store.array("large", SIZE, |_| value)
}

fn hold_large(store: Store) {
    let array = large(&store, 1).unwrap();
    halt();
    assert_eq!((array.get(0), array.get(SIZE - 1)), (Ok(1), Ok(1)));
}

#[test]
fn every_handle_counts() {
    with_new_store(|store| {
        let other_opening = Store::open(path()).unwrap();
        let handles = [&store, &store, &other_opening].map(|store| large(store, 1).unwrap());
        store.destroy("large").unwrap();
        assert!(store.find::<Array<u8>>("large").unwrap().is_none());
        for handle in handles {
            assert_fails!(large(&store, 2), Error::NoMemory { .. });
            assert_eq!(handle.get(0), Ok(1));
        }
        assert_eq!(large(&store, 2).unwrap().get(0), Ok(2));
    });
}

#[test]
fn a_stopped_holder_counts_and_a_dead_one_does_not() {
    let holder = user(hold_large);
    let (site, store) = Site::with_store();
    let (mut dead, mut stopped) = (site.start(&holder), site.start(&holder));
    store.destroy("large").unwrap();
    dead.kill();
    stopped.stop();
    // Opening notices every death so far.
    Store::open(site.path()).unwrap();
    assert_fails!(large(&store, 2), Error::NoMemory { .. });
    stopped.signal(nix::sys::signal::SIGCONT);
    finish(stopped);
    large(&store, 2).unwrap();
}

#[test]
fn a_newcomer_does_not_inherit_a_dead_holders_handles() {
    let (holder, newcomer) = (user(hold_large), user(|_store| halt()));
    for is_destroyed_first in [true, false] {
        let (site, store) = Site::with_store();
        site.start(&holder).kill();
        assert!(!is_destroyed_first || store.destroy("large").unwrap());
        let _newcomer = site.start(&newcomer);
        assert_eq!(store.destroy("large"), Ok(!is_destroyed_first));
        assert_eq!(large(&store, 2).unwrap().get(0), Ok(2));
    }
}

#[test]
fn a_dead_holders_memory_comes_back_with_nobody_opening() {
    let holder = user(|store| {
        let _array = large(&store, 1).unwrap();
        hold_counter(store);
    });
    let (site, store) = Site::with_store();
    let mut holder = site.start(&holder);
    store.destroy("large").unwrap();
    holder.kill();
    drop(inherit(&counter(&store)));
    assert_eq!(large(&store, 2).unwrap().get(0), Ok(2));
}
