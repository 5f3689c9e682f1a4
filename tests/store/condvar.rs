//! The condition variable.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use pshm::store::Condvar;

use crate::*;

#[test]
fn threads_and_processes_take_turns() {
    const PLAYERS: u64 = 6;
    const ROUNDS: u64 = 100;
    let player = user(|store| {
        let (mutex, changed) = (counter(&store), find::<Condvar>(&store, "changed"));
        halt();
        on_threads(2, |thread| {
            for round in 0..ROUNDS {
                let turn = round * PLAYERS + (2 * number() + thread) as u64;
                *changed.wait_until(mutex.lock().unwrap(), |now| *now == turn).unwrap() += 1;
                changed.notify().unwrap();
            }
        });
    });
    let (site, store) = Site::with_store();
    store.condvar("changed").unwrap();
    Process::expect_success(site.race(&player, 3));
    assert_eq!(*counter(&store).lock_by(Deadline::NOW).unwrap(), PLAYERS * ROUNDS);
}

#[test]
fn a_deadline_holds_with_or_without_notifications() {
    with_new_store(|store| {
        let (mutex, changed, is_over) = (counter(&store), store.condvar("changed").unwrap(), AtomicBool::new(false));
        let wait_in_vain =
            || assert_gives_up(|deadline| Ok(*changed.wait_until_by(mutex.lock()?, deadline, |_| false)?));
        wait_in_vain();
        on_threads(2, |thread| {
            if thread == 0 {
                wait_in_vain();
                is_over.store(true, Relaxed);
            }
            while !is_over.load(Relaxed) {
                changed.notify().unwrap();
            }
        });
        drop(changed.wait_until_by(mutex.lock_by(Deadline::NOW).unwrap(), Deadline::NOW, |_| true).unwrap());
    });
}

/// Says how its wait for a nonzero counter ended.
fn await_count(store: Store) {
    let (mutex, changed) = (counter(&store), store.condvar("changed").unwrap());
    let guard = mutex.lock().unwrap();
    announce();
    say(format_args!("{:?}", changed.wait_until(guard, |count| *count != 0).map(|guard| *guard)));
}

#[test]
fn stopped_and_dead_waiters_hold_up_nobody() {
    let waiter = user(await_count);
    let (site, store) = Site::with_store();
    let [mut stopped, mut living] = [(); 2].map(|()| site.start(&waiter));
    stopped.stop();
    site.start(&waiter).kill();
    *counter(&store).lock_by(PATIENCE).unwrap() = 5;
    store.condvar("changed").unwrap().notify().unwrap();
    living.expect_line("Ok(5)");
    stopped.signal(nix::sys::signal::SIGCONT);
    stopped.expect_line("Ok(5)");
}

#[test]
fn a_waiter_learns_of_a_death_before_the_notification() {
    let (waiter, holder) = (user(await_count), user(hold_counter));
    let changer = user(|store| {
        *counter(&store).lock().unwrap() = 5;
        halt();
    });
    for (victim, outcome) in [(changer, "Ok(5)"), (holder, "Err(OwnerDied)")] {
        let (site, _) = Site::with_store();
        let mut waiter = site.start(&waiter);
        site.start(&victim).kill();
        waiter.expect_line(outcome);
    }
}
