//! A store's user forks.

use crate::common::is_child;
use crate::*;

#[test]
fn a_childs_handles_fail_and_harm_nothing() {
    at_empty_site(|| {
        let store = Store::options().temporary(true).create(path(), SIZE).unwrap();
        let (mutex, object) = (counter(&store), store.object("object", || 1u8).unwrap());
        let (queue, barrier) = (store.queue::<u8>("queue", 1).unwrap(), store.barrier("barrier", 1).unwrap());
        let (changed, block) = (store.condvar("changed").unwrap(), store.allocate(8, 8).unwrap());
        let (id, mut guard) = (block.id(), mutex.lock().unwrap());
        if is_child() {
            *guard = 9;
            let results = [
                ("wait", changed.wait_until(guard, |_| false).map(drop).map_err(Error::from)),
                ("lock", mutex.lock().map(drop).map_err(Error::from)),
                ("notify", changed.notify()),
                ("get", object.get().map(drop)),
                ("set", object.set(2)),
                ("send", queue.send(1)),
                ("recv", queue.recv().map(drop)),
                ("barrier", barrier.wait().map(drop)),
                ("reset", barrier.reset()),
                ("put", block.put(0, b"x")),
                ("construct", store.condvar("new").map(drop)),
                ("wait_for", store.wait_for::<Mutex<u64>>("counter").map(drop)),
                ("list", store.list().map(drop)),
                ("destroy", store.destroy("object").map(drop)),
                ("free", store.free(id)),
            ];
            let wrong = Vec::from_iter(results.iter().filter(|(_, result)| *result != Err(Error::Forked)));
            assert!(wrong.is_empty(), "{wrong:?}");
            drop((store, mutex, object, queue, barrier, changed, block));
            let own = Store::open(path()).unwrap();
            assert_locked(&counter(&own));
            own.queue("queue", 1).unwrap().send(5u8).unwrap();
            std::process::exit(0);
        }
        assert_eq!((*std::hint::black_box(&*guard), object.get(), queue.recv()), (9, Ok(1), Ok(5)));
        assert_locked(&counter(&Store::open(path()).unwrap()));
    });
}

#[test]
fn a_holders_death_is_seen_while_its_child_lives() {
    let parent = user(|store| {
        let mutex = counter(&store);
        let _guard = mutex.lock().unwrap();
        if is_child() {
            halt();
            say("still here");
            std::process::exit(0);
        }
    });
    let (site, store) = Site::with_store();
    let mut parent = site.start(&parent);
    parent.kill();
    drop(inherit(&counter(&store)));
    parent.tell("end");
    parent.expect_line("still here");
    parent.output();
}

#[test]
fn children_count_in_their_parents_block_and_release_nothing_of_its() {
    with_new_store(|store| {
        let (block, mutex) = (store.allocate(8, 8).unwrap(), counter(&store));
        let (count, guard) = (block.atomic64(0).unwrap(), mutex.lock().unwrap());
        for _ in 0..4 {
            if is_child() {
                (0..1000).for_each(|_| _ = count.fetch_add(1));
                drop(guard);
                std::process::exit(0);
            }
        }
        assert_eq!(count.load(), 4000);
        assert_locked(&mutex);
    });
}
