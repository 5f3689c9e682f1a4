//! Other users are kept out, unless a group lets them in.

use std::os::unix::fs::PermissionsExt;

use nix::sys::stat::{Mode, umask};
use nix::unistd::{Gid, setgroups};
use pshm::Store;

use crate::common::{become_user, needs};
use crate::*;

// None needs an account.
const ALICE: u32 = 61001;
const BOB: u32 = 61002;
const CAROL: u32 = 61004;
const OUTSIDER: u32 = 61003;
const TEAM: u32 = 61000;

fn user(mask: Mode, channel: impl FnOnce() -> Channel) -> Program {
    puppet(|| {
        let user = variable("TEST_USER").unwrap();
        setgroups(Option::from(Gid::from_raw(TEAM)).filter(|_| user != OUTSIDER).as_slice()).unwrap();
        become_user(user);
        umask(mask);
        channel()
    })
}

fn spawn(site: &Site, program: &Program, user: u32) -> Process {
    site.launch(program).env("TEST_USER", user.to_string()).spawn()
}

/// Sites that anyone may write to.
fn common_sites() -> [Site; 2] {
    needs::root();
    let sites = Site::both();
    sites.iter().for_each(|site| fs::set_permissions(&site.folder, fs::Permissions::from_mode(0o1777)).unwrap());
    sites
}

#[test]
#[ignore = "needs root"]
fn a_channel_is_private_whatever_the_umask() {
    let (private, for_team) = (user(Mode::empty(), channel), user(Mode::empty(), || channel().group(TEAM)));
    let [plain, path] = common_sites();
    let _owners = [&plain, &path].map(|site| spawn(site, &private, ALICE).after("producer, send 7"));
    // File modes do not stop root, so it is refused by its own check.
    for (program, stranger) in [(&private, BOB), (&for_team, BOB), (&private, 0)] {
        assert_eq!(spawn(&plain, program, stranger).after("worker").ask("try"), "none");
        spawn(&path, program, stranger).refuses("worker", &format!("Denied {{ owner: {ALICE}"));
    }
    for site in [&plain, &path] {
        assert_eq!(spawn(site, &private, ALICE).after("worker").ask("try"), "7");
    }
}

#[test]
#[ignore = "needs root"]
fn any_user_of_a_group_admits_another_whatever_the_umask() {
    let member = user(Mode::all(), || channel().group(TEAM));
    for site in common_sites() {
        let mut creator = spawn(&site, &member, ALICE).after("producer, send 7, worker, hold 0");
        spawn(&site, &member, OUTSIDER).refuses("worker", "Denied");
        let mut second = spawn(&site, &member, BOB).after("producer");
        creator.kill();
        spawn(&site, &member, OUTSIDER).refuses("worker", "Denied");
        spawn(&site, &member, CAROL).must("worker, hold 1, leave");
        second.must("leave");
        // In a sticky folder, only the creator's user can remove its socket.
        let mut again = spawn(&site, &member, CAROL).after("publisher");
        spawn(&site, &member, BOB).must("subscriber, leave");
        again.must("leave");
        spawn(&site, &member, ALICE).must("client, leave");
        assert_eq!(site.files(), 0);
    }
}

#[test]
#[ignore = "needs root"]
fn every_member_gives_the_group_and_is_in_it() {
    let (private, for_team) = (user(Mode::empty(), channel), user(Mode::empty(), || channel().group(TEAM)));
    let [_, site] = common_sites();
    spawn(&site, &for_team, OUTSIDER).refuses("producer", "to the group");
    let _creator = spawn(&site, &for_team, ALICE).after("producer");
    spawn(&site, &private, ALICE).refuses("worker", &format!("group is None here but Some({TEAM})"));
    spawn(&site, &private, BOB).refuses("worker", "Denied");
}

#[test]
#[ignore = "needs root"]
fn a_channel_in_a_store_has_the_stores_group() {
    let open = || Store::options().group(TEAM).open_or_create(folder().join("store"), 4 << 20).unwrap();
    let member = user(Mode::all(), || Channel::in_store(&open(), "queue").memory(1 << 20));
    let [site, _] = common_sites();
    spawn(&site, &member, ALICE).must("producer, send 7");
    assert_eq!(spawn(&site, &member, BOB).after("worker").ask("try"), "7");
}
