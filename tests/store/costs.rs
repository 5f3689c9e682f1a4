//! What a store's users cost each other, and what its errors say.

use crate::common::inspect::{field, threads};
use crate::*;

#[test]
fn a_clean_leaving_wakes_no_sleeper() {
    let waiter = user(|store| {
        let queue = store.queue::<u8>("queue", 1).unwrap();
        announce();
        queue.recv().unwrap();
    });
    let (site, store) = Site::with_store();
    let mut waiter = site.start(&waiter);
    let pid = waiter.pid();
    let switches = || {
        let own = threads(pid).into_iter().filter(|thread| field(thread, "Name") != "pshm-keeper");
        own.map(|thread| field(&thread, "voluntary_ctxt_switches").parse::<u64>().unwrap()).sum::<u64>()
    };
    let before = switches();
    (0..100).for_each(|_| *counter(&Store::open(site.path()).unwrap()).lock().unwrap() += 1);
    assert!(switches() <= before + 2);
    store.queue("queue", 1).unwrap().send(0u8).unwrap();
    waiter.expect_exit(0);
}

#[test]
fn leaving_with_a_forgotten_guard_hands_the_lock_on() {
    let forgetful = user(|store| {
        std::mem::forget(counter(&store).lock().unwrap());
        halt();
    });
    let heir = user(|store| {
        let mutex = counter(&store);
        announce();
        assert!(matches!(mutex.lock(), Err(LockError::OwnerDied(_))));
    });
    let (site, _store) = Site::with_store();
    let (forgetful, mut heir) = (site.start(&forgetful), site.start(&heir));
    finish(forgetful);
    heir.expect_exit(0);
}

#[test]
fn a_block_of_all_the_available_bytes_fits() {
    with_new_store(|store| {
        let whole = store.allocate(store.available_by(Deadline::NEVER).unwrap(), 64).unwrap();
        assert_eq!(store.free_bytes(), Ok(0));
        store.free(whole.id()).unwrap();
    });
}

#[test]
fn blocks_that_were_destroyed_while_held_are_freed_before_a_refusal() {
    with_new_store(|store| {
        let all = store.available_by(Deadline::NEVER).unwrap();
        let destroyed = |_| store.allocate(100, 8).inspect(|block| store.free(block.id()).unwrap()).unwrap();
        drop(Vec::from_iter((0..1000).map(destroyed)));
        store.allocate(all, 8).unwrap();
    });
}

#[test]
fn a_time_out_names_its_call_and_whom_it_waited_for() {
    with_new_store(|store| {
        let brief = Duration::from_millis(1);
        let says = |error: Option<Error>, words: &str| {
            let message = error.unwrap().to_string();
            assert!(message.contains(words), "{message}");
        };
        let (mutex, queue) = (counter(&store), store.queue::<u8>("jobs", 1).unwrap());
        let guard = mutex.lock().unwrap();
        let holder = format!("locking \"counter\" waited for process {}", std::process::id());
        says(mutex.lock_by(brief).err().map(Error::from), &holder);
        let changed = store.condvar("changed").unwrap();
        says(changed.wait_until_by(guard, brief, |_| false).err().map(Error::from), "a wait on \"changed\"");
        says(queue.recv_by(brief).err(), "recv from the queue \"jobs\" waited for a value");
        says(store.barrier("all", 3).unwrap().wait_by(brief).err(), "\"all\" waited for 2 of its 3 parties");
        says(store.wait_for_by::<Mutex<u8>>("later", brief).err(), "\"later\" waited for another process");
        says(Store::options().wait_for_by(path().with_extension("none"), brief).err(), "somebody to create");
    });
}
