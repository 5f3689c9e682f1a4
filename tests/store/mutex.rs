//! Mutexes, alone and in arrays.

use pshm::store::Mutexes;

use crate::*;

fn add_one(store: Store) {
    let mutex = counter(&store);
    announce();
    *mutex.lock().unwrap() += 1;
}

#[test]
fn threads_and_processes_exclude_each_other() {
    const TURNS: u64 = 5000;
    let adder = user(|store| {
        let (single, array): (Mutex<u64>, Mutexes<u64>) = (find(&store, "counter"), find(&store, "array"));
        halt();
        on_threads(2, |_| {
            for turn in 0..TURNS as usize {
                for mutex in [&single, &array.get(turn % array.len()).unwrap()] {
                    let mut guard = mutex.lock().unwrap();
                    let before = std::hint::black_box(*guard);
                    if turn % 500 == 0 {
                        std::thread::yield_now();
                    }
                    *guard = before + 1;
                }
            }
        });
    });
    let (site, store) = Site::with_store();
    let (single, array) = (counter(&store), store.mutexes("array", 4, |index| index as u64).unwrap());
    Process::expect_success(site.race(&adder, 4));
    assert_eq!(*single.lock_by(Deadline::NOW).unwrap(), 8 * TURNS);
    for index in 0..4 {
        assert_eq!(*array.get(index).unwrap().lock_by(Deadline::NOW).unwrap(), 2 * TURNS + index as u64);
    }
    assert!(array.get(4).is_none());
}

#[test]
fn a_lock_keeps_out_its_own_process_but_not_its_neighbours() {
    with_new_store(|store| {
        let array = store.mutexes("array", 2, |_| 0u64).unwrap();
        let [first, second] = [0, 1].map(|index| array.get(index).unwrap());
        let _guard = first.lock().unwrap();
        on_threads(1, |_| assert_locked(&first));
        assert_locked(&find::<Mutexes<u64>>(&Store::open(path()).unwrap(), "array").get(0).unwrap());
        drop(second.lock_by(Deadline::NOW).unwrap());
    });
}

#[test]
fn a_sleeping_waiter_inherits_from_a_killed_holder() {
    let holder = user(hold_counter);
    let heir = user(|store| {
        let mutex = counter(&store);
        announce();
        assert_eq!(*inherit(&mutex), 1);
    });
    let (site, store) = Site::with_store();
    let (mut holder, heirs) = (site.start(&holder), [site.start(&heir), site.start(&heir)]);
    holder.kill();
    Process::expect_success(heirs);
    let mutex = counter(&store);
    assert_eq!(mutex.lock_by(PATIENCE).map(drop).map_err(Error::from), Err(Error::OwnerDied));
    inherit(&mutex).mark_repaired();
    assert_eq!(*mutex.lock_by(Deadline::NOW).unwrap(), 1);
}

#[test]
fn a_death_that_nobody_saw_is_known_to_the_next_opener() {
    let holder = user(hold_counter);
    let (site, _) = Site::with_store();
    site.start(&holder).kill();
    assert_fails!(counter(&Store::open(site.path()).unwrap()).lock_by(Deadline::NOW), LockError::OwnerDied(_));
}

#[test]
fn a_holder_that_leaves_without_unlocking_is_succeeded() {
    let holder = user(|store| {
        std::mem::forget(counter(&store).lock().unwrap());
        halt();
    });
    let heir = user(|store| {
        let mutex = counter(&store);
        announce();
        assert_fails!(mutex.lock(), LockError::OwnerDied(_));
    });
    let (site, _) = Site::with_store();
    let (holder, mut heir) = (site.start(&holder), site.start(&heir));
    finish(holder);
    heir.expect_exit(0);
}

#[test]
fn a_panic_is_reported_like_a_death() {
    with_new_store(|store| {
        let mutex = counter(&store);
        assert_unwinds(|| {
            let _guard = mutex.lock().unwrap();
            unwind()
        });
        inherit(&mutex).mark_repaired();
        drop(mutex.lock().unwrap());
    });
}

#[test]
fn a_stopped_holder_is_not_robbed() {
    let (holder, bystander) = (user(hold_counter), user(|_store| halt()));
    let (site, store) = Site::with_store();
    let (mut holder, mutex) = (site.start(&holder), counter(&store));
    holder.stop();
    site.start(&bystander).kill();
    assert_locked(&counter(&Store::open(site.path()).unwrap()));
    // Longer than keepers sleep.
    assert_fails!(mutex.lock_by(Duration::from_millis(1200)), LockError::Failed(Error::TimedOut));
    holder.signal(nix::sys::signal::SIGCONT);
    finish(holder);
    assert_eq!(*mutex.lock_by(Deadline::NOW).unwrap(), 2);
}

#[test]
fn stopped_and_dead_waiters_hold_up_nobody() {
    let waiter = user(add_one);
    let (site, store) = Site::with_store();
    let mutex = counter(&store);
    let guard = mutex.lock().unwrap();
    let [mut stopped, mut dead, mut living] = [(); 3].map(|()| site.start(&waiter));
    stopped.stop();
    dead.kill();
    drop(guard);
    living.expect_exit(0);
    stopped.signal(nix::sys::signal::SIGCONT);
    stopped.expect_exit(0);
    assert_eq!(*mutex.lock_by(Deadline::NOW).unwrap(), 2);
}
