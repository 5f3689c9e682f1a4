//! A copy of a store, which is also what a reboot leaves on a disk.

use std::fs;

use pshm::store::Array;

use crate::*;

#[test]
fn a_copy_has_the_data_and_no_members() {
    let holder = user(|store| {
        let _large = store.array("large", SIZE, |index| index as u8).unwrap();
        store.queue("queue", 4).unwrap().send(7u8).unwrap();
        _ = store.object("unfinished", || hold_counter(store.clone()));
    });
    let ((site, store), elsewhere) = (Site::with_store(), Site::new());
    let holder = site.start(&holder);
    fs::copy(site.path(), elsewhere.path()).unwrap();

    let copy = Store::open(elsewhere.path()).unwrap();
    assert_fails!(counter(&copy).lock_by(Deadline::NOW), LockError::OwnerDied(guard) if *guard == 1);
    assert_eq!(copy.queue("queue", 4).unwrap().recv_by(Deadline::NOW), Ok(7u8));
    assert_eq!(find::<Array<u8>>(&copy, "large").get(SIZE - 1), Ok(255));
    copy.only_new().object_by("unfinished", Deadline::NOW, || 0u8).unwrap();
    copy.destroy("large").unwrap();
    copy.allocate(SIZE, 1).unwrap();

    assert_locked(&counter(&store));
    finish(holder);
    assert_eq!(*counter(&store).lock_by(Deadline::NOW).unwrap(), 2);
}

#[test]
fn a_member_that_copies_its_store_keeps_its_locks() {
    let copier = user(|store| {
        let mutex = counter(&store);
        let _guard = mutex.lock().unwrap();
        let copy = path().with_extension("copy");
        fs::copy(path(), &copy).unwrap();
        drop(inherit(&counter(&Store::open(copy).unwrap())));
        drop(Store::open(path()).unwrap());
        halt();
    });
    let (site, _) = Site::with_store();
    let copier = site.start(&copier);
    let mutex = counter(&Store::open(site.path()).unwrap());
    assert_locked(&mutex);
    finish(copier);
    drop(mutex.lock_by(Deadline::NOW).unwrap());
}

#[test]
fn a_copy_of_a_temporary_store_lasts_until_it_is_removed() {
    at_empty_site(|| {
        let (store, copy) =
            (Store::options().temporary(true).create(path(), SIZE).unwrap(), path().with_extension("2"));
        *counter(&store).lock().unwrap() = 7;
        fs::copy(path(), &copy).unwrap();
        assert_fails!(Store::create(&copy, SIZE), Error::Exists { .. });
        assert_eq!(*counter(&Store::open(&copy).unwrap()).lock().unwrap(), 7);
        assert!(copy.exists());
    });
}

#[test]
fn a_copy_that_was_cut_short_is_refused_and_can_be_removed() {
    with_new_store(|_store| {
        let (whole, copy) = (fs::read(path()).unwrap(), path().with_extension("copy"));
        for len in [whole.len() - 1, 4096, 24] {
            fs::write(&copy, &whole[..len]).unwrap();
            assert_fails!(Store::open(&copy), Error::Damaged(_));
            assert_eq!(Store::remove(&copy), Ok(true));
        }
    });
}
