//! Semaphores.

use pshm::store::{Kind, Semaphore, embedded};

use crate::*;

#[test]
fn it_counts_and_keeps_to_its_limit() {
    with_new_store(|store| {
        const MAX: u32 = embedded::Semaphore::MAX;
        let slots = store.semaphore("slots", 2).unwrap();
        assert_eq!([slots.wait(), store.semaphore("slots", 9).unwrap().wait()], [Ok(()), Ok(())]);
        assert_gives_up(|deadline| slots.wait_by(deadline));
        slots.post(MAX).unwrap();
        assert_fails!(slots.post(1), Error::TooLarge { .. });
        assert_eq!(find::<Semaphore>(&store, "slots").count(), MAX);
        assert_fails!(store.semaphore("other", MAX + 1), Error::TooLarge { .. });
        assert_eq!(Vec::from_iter(store.list().unwrap().iter().map(|it| it.kind)), [Kind::Semaphore]);
    });
}

#[test]
fn every_unit_is_taken_once() {
    let party = user(|store| {
        let (items, room) = (store.semaphore("items", 0).unwrap(), store.semaphore("room", 3).unwrap());
        let (take, give) = if number().is_multiple_of(2) { (&room, &items) } else { (&items, &room) };
        halt();
        (0..20_000).for_each(|_| take.wait().and_then(|()| give.post(1)).unwrap());
    });
    let (site, store) = Site::with_store();
    Process::expect_success(site.race(&party, 4));
    assert_eq!(["items", "room"].map(|name| find::<Semaphore>(&store, name).count()), [0, 3]);
}

#[test]
fn a_death_changes_no_count() {
    let taker = user(|store| {
        let slots = store.semaphore("slots", 1).unwrap();
        announce();
        slots.wait().unwrap();
        halt();
    });
    let (site, store) = Site::with_store();
    let [mut holder, mut doomed, mut next] = [(); 3].map(|()| site.start(&taker));
    holder.expect_line(READY);
    holder.kill();
    doomed.kill();
    let slots: Semaphore = find(&store, "slots");
    assert_gives_up(|deadline| slots.wait_by(deadline));
    slots.post(2).unwrap();
    next.expect_line(READY);
    assert_eq!(slots.count(), 1);
}
