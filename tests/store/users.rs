//! Other users are kept out, unless a group lets them in.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use nix::sys::stat::{Mode, umask};
use nix::unistd::{Gid, setgroups};

use crate::common::{become_user, needs};
use crate::*;

// None needs an account.
const ALICE: u32 = 61001;
const BOB: u32 = 61002;
const OUTSIDER: u32 = 61003;
const TEAM: u32 = 61000;

fn as_user(user: u32, mask: Mode, body: impl FnOnce()) -> Program {
    program(|| {
        setgroups(Option::from(Gid::from_raw(TEAM)).filter(|_| user != OUTSIDER).as_slice()).unwrap();
        become_user(user);
        umask(mask);
        body();
    })
}

/// A site that anyone may write to.
fn common_site() -> Site {
    needs::root();
    let site = Site(tempfile::tempdir_in("/tmp").unwrap());
    fs::set_permissions(&site.0, fs::Permissions::from_mode(0o777)).unwrap();
    site
}

fn assert_denied() {
    assert_fails!(Store::open(path()), Error::Denied { owner: ALICE, .. });
    assert_fails!(Store::open_or_create(path(), SIZE), Error::Denied { owner: ALICE, .. });
    assert_fails!(Store::remove(path()), Error::Denied { owner: ALICE, .. });
}

#[test]
#[ignore = "needs root"]
fn a_store_is_private_whatever_the_umask() {
    let owner = as_user(ALICE, Mode::empty(), || drop(Store::create(path(), SIZE).unwrap()));
    let stranger = as_user(BOB, Mode::empty(), || {
        assert_denied();
        assert_fails!(Store::options().group(TEAM).open(path()), Error::Denied { owner: ALICE, .. });
    });
    // File modes do not stop root, so it is refused by its own check.
    let root = program(assert_denied);
    let site = common_site();
    [owner, stranger, root].iter().for_each(|program| site.spawn(program).expect_exit(0));
    assert_eq!(fs::metadata(site.path()).unwrap().mode() & 0o7777, 0o600);
}

#[test]
#[ignore = "needs root"]
fn a_group_gets_in_whatever_the_umask() {
    let team = Store::options().group(TEAM);
    let owner =
        as_user(ALICE, Mode::all(), || hold_counter(team.clone().temporary(true).create(path(), SIZE).unwrap()));
    let member = as_user(BOB, Mode::all(), || {
        assert_denied();
        let mutex = counter(&team.open(path()).unwrap());
        announce();
        assert_eq!(*inherit(&mutex), 1);
    });
    let outsider =
        as_user(OUTSIDER, Mode::all(), || assert_fails!(team.open(path()), Error::Denied { owner: ALICE, .. }));
    let site = common_site();
    let (mut owner, mut member) = (site.start(&owner), site.start(&member));
    site.spawn(&outsider).expect_exit(0);
    owner.kill();
    member.expect_exit(0);
}

#[test]
#[ignore = "needs root"]
fn a_group_that_only_reads_cannot_write() {
    let team = Store::options().group(TEAM);
    let owner = as_user(ALICE, Mode::all(), || {
        team.clone().group_only_reads(true).create(path(), SIZE).unwrap().object("answer", || 42u8).unwrap();
    });
    let member = as_user(BOB, Mode::all(), || {
        assert_fails!(Store::open_read_only(path()), Error::Denied { owner: ALICE, .. });
        assert!(team.open(path()).is_err() && team.grow(path(), 2 * SIZE).is_err());
        assert_eq!(team.open_read_only(path()).unwrap().find("answer").unwrap().unwrap().get(0), Ok(42u8));
    });
    let outsider = as_user(OUTSIDER, Mode::all(), || {
        assert_fails!(team.open_read_only(path()), Error::Denied { owner: ALICE, .. })
    });
    let site = common_site();
    [owner, member, outsider].iter().for_each(|program| site.spawn(program).expect_exit(0));
    assert_eq!(fs::metadata(site.path()).unwrap().mode() & 0o7777, 0o640);
}

#[test]
#[ignore = "needs root"]
fn anybody_may_read_what_root_has_made_readable() {
    let reader = as_user(OUTSIDER, Mode::all(), || assert_eq!(Store::open_read_only(path()).unwrap().size(), SIZE));
    let site = common_site();
    Store::create(site.path(), SIZE).unwrap();
    fs::set_permissions(site.path(), fs::Permissions::from_mode(0o444)).unwrap();
    site.spawn(&reader).expect_exit(0);
}

#[test]
#[ignore = "needs root"]
fn a_child_that_gives_up_its_rights_still_locks() {
    let parent = program(|| {
        let bank = embedded::Bank::open(&Store::create(path(), SIZE).unwrap());
        if crate::common::is_child() {
            nix::unistd::setuid(OUTSIDER.into()).unwrap();
            std::mem::forget(bank.mutex().lock().unwrap());
            std::process::exit(0);
        }
        drop(embedded::heir_of(bank.mutex().lock_by(PATIENCE)));
    });
    let site = common_site();
    site.spawn(&parent).expect_exit(0);
}
