//! Mutexes and conditions that lie in a store's memory.

use pshm::store::Array;
use pshm::store::embedded::{self, Condvar, RecursiveMutex, RwLock, Semaphore};
use pshm::store::{GuardError, GuardResult};

use crate::common::inspect::{field, threads};
use crate::common::{is_child, seccomp};
use crate::*;

/// One struct, as a C program would lay it out.
pub struct Bank(pub Array<u64>);

impl Bank {
    pub fn open(store: &Store) -> Self {
        Self(store.array("bank", 32, |_| 0).unwrap())
    }

    pub fn mutex(&self) -> &embedded::Mutex {
        embedded::Mutex::at(self.0.bytes(), 0).unwrap()
    }

    pub fn recursive(&self) -> &RecursiveMutex {
        RecursiveMutex::at(self.0.bytes(), 24).unwrap()
    }

    pub fn changed(&self) -> &Condvar {
        Condvar::at(self.0.bytes(), 56).unwrap()
    }

    pub fn rwlock(&self) -> &RwLock {
        RwLock::at(self.0.bytes(), 64).unwrap()
    }

    pub fn semaphore(&self) -> &Semaphore {
        Semaphore::at(self.0.bytes(), 192).unwrap()
    }

    /// Not atomic, so that two holders at once lose a count.
    fn add(&self) {
        self.0.set(31, self.count() + 1).unwrap();
    }

    fn count(&self) -> u64 {
        self.0.get(31).unwrap()
    }
}

#[track_caller]
pub fn heir_of<G: std::fmt::Debug>(locked: GuardResult<G>) -> G {
    match locked {
        Err(GuardError::OwnerDied(guard)) => guard,
        other => panic!("expected OwnerDied, got {other:?}"),
    }
}

fn count_under_each_lock(store: &Store, lock: usize) {
    let bank = Bank::open(store);
    on_threads(2, |_| {
        for step in 0..20_000 {
            let add = || {
                bank.add();
                // This makes the others sleep.
                (step % 2000 == 0).then(|| std::thread::sleep(Duration::from_millis(1)));
            };
            match lock {
                0 => bank.mutex().lock().map(|_guard| add()).unwrap(),
                1 => {
                    bank.recursive().lock().map(|_outer| bank.recursive().lock().map(|_inner| add()).unwrap()).unwrap()
                }
                _ => bank.rwlock().write().map(|_guard| add()).unwrap(),
            }
        }
    });
}

#[test]
fn each_lock_excludes_threads_and_processes_with_or_without_membarrier() {
    let adders = [0, 1, 2].map(|lock| {
        program(|| {
            if number() == 0 {
                seccomp::deny(libc::SYS_membarrier, libc::EPERM);
            }
            let store = Store::open(path()).unwrap();
            halt();
            count_under_each_lock(&store, lock);
        })
    });
    for adder in &adders {
        let (site, store) = Site::with_store();
        Process::expect_success(site.race(adder, 3));
        assert_eq!(Bank::open(&store).count(), 3 * 2 * 20_000);
    }
}

#[test]
fn a_dead_holders_locks_go_to_the_next_who_is_told_until_a_repair() {
    let holder = user(|store| {
        let bank = Bank::open(&store);
        let _guards = (bank.mutex().lock(), bank.recursive().lock(), bank.recursive().lock());
        halt();
    });
    let heir = user(|store| {
        let bank = Bank::open(&store);
        assert_gives_up(|deadline| Ok(bank.mutex().lock_by(deadline).map(drop)?));
        assert_gives_up(|deadline| Ok(bank.recursive().lock_by(deadline).map(drop)?));
        announce();
        drop(heir_of(bank.mutex().lock()));
        heir_of(bank.mutex().lock()).mark_repaired();
        heir_of(bank.recursive().lock()).mark_repaired();
        halt();
    });
    let (site, store) = Site::with_store();
    let (mut holder, mut doomed, mut heir) = (site.start(&holder), site.start(&heir), site.start(&heir));
    doomed.kill();
    holder.kill();
    heir.expect_line(READY);
    let bank = Bank::open(&store);
    assert!(bank.mutex().lock_by(Deadline::NOW).is_ok() && bank.recursive().lock_by(Deadline::NOW).is_ok());
    finish(heir);
}

#[test]
fn leaving_with_a_lock_hands_it_on_and_wakes_no_other_sleeper() {
    let forgetful = user(|store| {
        let bank = Bank::open(&store);
        std::mem::forget((bank.mutex().lock(), bank.rwlock().read()));
        halt();
    });
    let [heir, writer, bystander] = [0, 1, 2].map(|role| {
        user(|store| {
            let bank = Bank::open(&store);
            announce();
            match role {
                0 => drop(heir_of(bank.mutex().lock())),
                1 => drop(bank.rwlock().write().unwrap()),
                _ => bank.semaphore().wait().unwrap(),
            }
        })
    });
    let (site, store) = Site::with_store();
    let (forgetful, mut bystander) = (site.start(&forgetful), site.start(&bystander));
    let pid = bystander.pid();
    let switches = || {
        let own = threads(pid).into_iter().filter(|thread| field(thread, "Name") != "pshm-keeper");
        own.map(|thread| field(&thread, "voluntary_ctxt_switches").parse::<u64>().unwrap()).sum::<u64>()
    };
    let (heirs, before) = ([site.start(&heir), site.start(&writer)], switches());
    finish(forgetful);
    Process::expect_success(heirs);
    (0..100).for_each(|_| drop(Bank::open(&Store::open(site.path()).unwrap()).recursive().lock()));
    assert!(switches() <= before + 2);
    Bank::open(&store).semaphore().post(1).unwrap();
    bystander.expect_exit(0);
}

#[test]
fn misuse_and_wrong_places_are_errors() {
    with_new_store(|store| {
        let (bank, block) = (Bank::open(&store), store.allocate(100, 8).unwrap());
        assert_fails!(RwLock::at(&block, 0), Error::OutOfRange { len: 128, size: 100, .. });
        assert_fails!(embedded::Mutex::at(&block, 4), Error::Misaligned { offset: 4, size: 8, .. });
        let (mutex, writer) = (bank.mutex().lock().unwrap(), bank.rwlock().write().unwrap());
        assert_fails!(bank.mutex().lock().map_err(Error::from), Error::Misuse(_));
        assert_fails!(bank.mutex().lock_by(Deadline::NOW).map_err(Error::from), Error::WouldBlock);
        assert_fails!(bank.rwlock().read().map_err(Error::from), Error::Misuse(_));
        drop((mutex, writer));
        assert_unwinds(|| bank.mutex().lock().map(|_guard| unwind()).is_ok());
        drop(heir_of(bank.mutex().lock()));

        let endpoint = pshm::Endpoint::join().unwrap();
        let window = endpoint.create_window(64).unwrap();
        assert_fails!(embedded::Mutex::at(window, 0).unwrap().lock().map_err(Error::from), Error::Misuse(_));
    });
}

#[test]
fn locks_find_their_store_among_many_that_come_and_go() {
    with_new_store(|first| {
        let open = |_| Bank::open(&Store::open(path()).unwrap());
        let mut banks = Vec::from_iter((0..100).map(open));
        for round in 0..300 {
            // A later opening is likely to get the addresses of the one that has just ended.
            banks.swap_remove(round % 100);
            banks.push(open(0));
            let guard = banks[round * 7 % 100].mutex().lock().unwrap();
            assert!(banks.iter().all(|bank| matches!(
                bank.mutex().lock_by(Deadline::NOW).map_err(Error::from),
                Err(Error::WouldBlock)
            )));
            drop(guard);
        }
        assert!(Bank::open(&first).mutex().lock_by(Deadline::NOW).is_ok());
    });
}

#[test]
fn a_condition_passes_turns_and_is_tested_after_a_death() {
    let player = user(|store| {
        let bank = Bank::open(&store);
        halt();
        for _ in 0..2000 {
            let _guard = bank
                .changed()
                .wait_until(bank.mutex().lock().unwrap(), || bank.count() % 3 == number() as u64)
                .unwrap();
            bank.add();
            bank.changed().notify().unwrap();
        }
    });
    let waiter = user(|store| {
        let bank = Bank::open(&store);
        assert_gives_up(|by| Ok(bank.changed().wait_until_by(bank.mutex().lock()?, by, || false).map(drop)?));
        announce();
        drop(bank.changed().wait_until(bank.mutex().lock().unwrap(), || bank.count() > 6000).unwrap());
    });
    let silent = user(|store| {
        let bank = Bank::open(&store);
        bank.mutex().lock().map(|_guard| bank.add()).unwrap();
        halt();
    });
    let (site, _store) = Site::with_store();
    site.start(&waiter).kill();
    Process::expect_success(site.race(&player, 3));
    let mut waiter = site.start(&waiter);
    site.start(&silent).kill();
    waiter.expect_exit(0);
}

#[test]
fn a_locks_bytes_may_be_reused_once_it_has_been_passed_on() {
    with_new_store(|store| {
        let (block, bank) = (store.allocate(64, 8).unwrap(), Bank::open(&store));
        let (done, turn) = (Semaphore::at(&block, 0).unwrap(), std::sync::Barrier::new(2));
        on_threads(2, |thread| {
            for _ in 0..3000 {
                turn.wait();
                if thread == 0 {
                    std::thread::sleep(Duration::from_micros(60));
                    done.post(1).unwrap();
                    turn.wait();
                } else {
                    done.wait().unwrap();
                    block.atomic64(0).unwrap().store(!0);
                    turn.wait();
                    assert_eq!(block.atomic64(0).unwrap().swap(0), !0);
                    bank.add();
                }
            }
        });
        assert_eq!(bank.count(), 3000);
    });
}

#[test]
fn children_and_grandchildren_lock_as_users_of_their_own() {
    with_new_store(|store| {
        Store::remove(path()).unwrap();
        let bank = Bank::open(&store);
        let guard = bank.mutex().lock().unwrap();
        if is_child() {
            drop(guard);
            assert_gives_up(|deadline| Ok(bank.mutex().lock_by(deadline).map(drop)?));
            let writer = bank.rwlock().write().unwrap();
            if is_child() {
                drop(writer);
                on_threads(4, |_| assert_gives_up(|deadline| Ok(bank.rwlock().read_by(deadline).map(drop)?)));
                let _held = bank.recursive().lock().unwrap();
                bank.semaphore().post(2).unwrap();
                std::process::exit(0);
            }
            heir_of(bank.recursive().lock_by(PATIENCE)).mark_repaired();
            std::process::exit(0);
        }
        drop(heir_of(bank.rwlock().read_by(PATIENCE)));
        assert!(bank.recursive().lock_by(Deadline::NOW).is_ok());
        assert_eq!(bank.semaphore().count(), 2);
    });
}

#[test]
fn a_child_that_has_joined_sees_its_parents_death() {
    let parent = user(|store| {
        let bank = Bank::open(&store);
        let _guard = bank.mutex().lock().unwrap();
        if is_child() {
            assert!(bank.mutex().lock_by(Deadline::NOW).is_err());
            announce();
            drop(heir_of(bank.mutex().lock_by(PATIENCE)));
            say("inherited");
            std::process::exit(0);
        }
    });
    let (site, _store) = Site::with_store();
    let mut parent = site.start(&parent);
    parent.kill();
    parent.expect_line("inherited");
    parent.output();
}
