//! The store's barrier.

use pshm::store::Barrier;

use crate::*;

/// Says how one wait ended.
fn arrive(store: Store) {
    let barrier: Barrier = find(&store, "barrier");
    announce();
    say(format_args!("{:?}", barrier.wait()));
}

#[test]
fn no_thread_or_process_passes_early_and_one_is_last() {
    const PARTIES: u64 = 6;
    const ROUNDS: u64 = 200;
    let party = user(|store| {
        let (barrier, arrivals) = (find::<Barrier>(&store, "barrier"), counter(&store));
        let lasts = store.mutex("lasts", || 0u64).unwrap();
        assert_eq!(barrier.parties() as u64, PARTIES);
        halt();
        on_threads(2, |_| {
            for round in 1..=ROUNDS {
                *arrivals.lock().unwrap() += 1;
                let is_last = barrier.wait().unwrap();
                *lasts.lock().unwrap() += u64::from(is_last);
                assert_eq!(*arrivals.lock().unwrap() / PARTIES, round);
            }
        });
    });
    let (site, store) = Site::with_store();
    store.barrier("barrier", PARTIES as usize).unwrap();
    Process::expect_success(site.race(&party, 3));
    assert_eq!(*find::<Mutex<u64>>(&store, "lasts").lock_by(Deadline::NOW).unwrap(), ROUNDS);
}

#[test]
fn a_party_that_gave_up_has_not_arrived_and_a_stopped_one_has() {
    let party = user(arrive);
    let (site, store) = Site::with_store();
    let barrier = store.barrier("barrier", 2).unwrap();
    assert_gives_up(|deadline| barrier.wait_by(deadline));
    let mut party = site.start(&party);
    party.stop();
    assert_eq!(barrier.wait_by(Deadline::NOW), Ok(true));
    assert_gives_up(|deadline| barrier.wait_by(deadline));
    party.signal(nix::sys::signal::SIGCONT);
    party.expect_line("Ok(false)");
}

#[test]
fn a_partys_death_breaks_it_until_it_is_reset() {
    let party = user(arrive);
    let (site, store) = Site::with_store();
    let barrier = store.barrier("barrier", 3).unwrap();
    let (mut victim, mut survivor) = (site.start(&party), site.start(&party));
    victim.kill();
    survivor.expect_line("Err(PartyDied)");
    assert_eq!(barrier.wait_by(PATIENCE), Err(Error::PartyDied));
    // This one gets the victim's place in the store.
    let mut early = site.spawn(&party);
    [READY, "Err(PartyDied)"].into_iter().for_each(|line| early.expect_line(line));
    barrier.reset().unwrap();
    let replacements = [site.start(&party), site.start(&party)];
    assert_eq!(barrier.wait_by(PATIENCE), Ok(true));
    replacements.into_iter().for_each(|mut party| party.expect_line("Ok(false)"));
}

#[test]
fn neither_a_bystanders_death_nor_a_needless_reset_ends_a_wait() {
    let party = user(arrive);
    let bystander = user(|store| drop((find::<Barrier>(&store, "barrier"), halt())));
    let (site, store) = Site::with_store();
    let barrier = store.barrier("barrier", 2).unwrap();
    let mut waiter = site.start(&party);
    site.start(&bystander).kill();
    barrier.reset().unwrap();
    site.spawn(&party).expect_exit(0);
    waiter.expect_line("Ok(false)");
}

#[test]
fn a_partys_panic_breaks_it() {
    let party = user(arrive);
    let panicker = user(|store| {
        assert_unwinds(|| {
            let barrier: Barrier = find(&store, "barrier");
            assert_eq!(barrier.wait_by(Deadline::NOW), Err(Error::WouldBlock));
            halt();
            unwind()
        })
    });
    let (site, store) = Site::with_store();
    store.barrier("barrier", 2).unwrap();
    let (panicker, mut survivor) = (site.start(&panicker), site.start(&party));
    finish(panicker);
    survivor.expect_line("Err(PartyDied)");
}
