//! Stores that go with their last user.

use crate::*;

fn temporary() -> pshm::store::Options {
    Store::options().temporary(true)
}

fn create_and_hold() {
    hold_counter(temporary().create(path(), SIZE).unwrap());
}

#[test]
fn it_goes_with_its_last_user_and_not_before() {
    let (creator, opener) = (program(create_and_hold), user(|_store| halt()));
    let site = Site::new();
    let [creator, mut victim, last] = [&creator, &opener, &opener].map(|program| site.start(program));
    finish(creator);
    victim.kill();
    assert_eq!(*counter(&Store::open(site.path()).unwrap()).lock_by(PATIENCE).unwrap(), 2);
    assert_eq!(site.files(), 1);
    finish(last);
    assert_eq!(site.files(), 0);
}

#[test]
fn a_handle_keeps_it_and_a_change_of_folder_does_not() {
    at_empty_site(|| {
        std::env::set_current_dir(path().parent().unwrap()).unwrap();
        let mutex = counter(&temporary().create("./store", SIZE).unwrap());
        std::env::set_current_dir("/").unwrap();
        assert!(path().exists());
        drop(mutex);
        assert!(!path().exists());
    });
}

#[test]
fn it_goes_when_its_last_user_came_through_a_link() {
    at_empty_site(|| {
        let (creator, link) = (temporary().create(path(), SIZE).unwrap(), path().with_extension("link"));
        std::os::unix::fs::symlink(path(), &link).unwrap();
        drop((creator, Store::open(&link).unwrap()));
        assert!(!path().exists() && link.is_symlink());
    });
}

#[test]
fn what_a_crash_leaves_is_cleared_by_the_next_call() {
    let creator = program(create_and_hold);
    let site = Site::new();
    let calls: [&dyn Fn(); 4] = [
        &|| assert_fails!(Store::open(site.path()), Error::NotFound { .. }),
        &|| assert_eq!(temporary().create(site.path(), SIZE).unwrap().list(), Ok(vec![])),
        &|| assert_eq!(temporary().open_or_create(site.path(), SIZE).unwrap().list(), Ok(vec![])),
        &|| assert_eq!(Store::remove(site.path()), Ok(true)),
    ];
    for call in calls {
        site.start(&creator).kill();
        assert_eq!(site.files(), 1);
        call();
        assert_eq!(site.files(), 0);
    }
}

#[test]
fn only_the_creator_chooses_the_lifetime() {
    let opener = program(|| drop((temporary().open_or_create(path(), SIZE).unwrap(), halt())));
    let (site, _) = Site::with_store();
    finish(site.start(&opener));
    site.start(&opener).kill();
    Store::open(site.path()).unwrap();
    assert_eq!(site.files(), 1);
}

#[test]
fn its_last_user_spares_a_successor() {
    at_empty_site(|| {
        let old = temporary().create(path(), SIZE).unwrap();
        Store::remove(path()).unwrap();
        Store::create(path(), SIZE).unwrap();
        drop(old);
        assert!(path().exists());
    });
}

#[test]
fn users_that_come_and_go_always_share_one_and_leave_none() {
    let visitor = program(|| {
        halt();
        for _ in 0..50 {
            let store = temporary().open_or_create(path(), 0).unwrap();
            let id = store.allocate(8, 8).unwrap().id();
            Store::open(path()).unwrap().free(id).unwrap();
        }
    });
    let site = Site::new();
    Process::expect_success(site.race(&visitor, 4));
    assert_eq!(site.files(), 0);
}
