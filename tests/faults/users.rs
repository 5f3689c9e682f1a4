//! Other users are kept out, unless a group lets them in.

use std::fs;
use std::io::Read;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use nix::sys::stat::{Mode, umask};
use nix::unistd::{Gid, geteuid, setgroups};
use pshm::{Endpoint, Error};
use tempfile::TempDir;

use crate::common::{Job, Process, Program, become_user, needs, say};
use crate::{assert_fails, halt, join_and_work, variable, work};

// None needs an account.
const ALICE: u32 = 61001;
const BOB: u32 = 61002;
const OUTSIDER: u32 = 61003;
const TEAM: u32 = 61000;

fn switch_user() {
    let user = variable("TEST_USER").unwrap();
    setgroups(Option::from(Gid::from_raw(TEAM)).filter(|_| user != OUTSIDER).as_slice()).unwrap();
    become_user(user);
}

fn program(body: impl FnOnce()) -> Program {
    Job::new(2).program(|| {
        switch_user();
        body();
    })
}

fn spawn(program: &Program, rank: usize, user: u32, name: &str) -> Process {
    program.rank(rank).env("TEST_USER", user.to_string()).env("PSHM_JOB", name).spawn()
}

/// A folder that anyone may write to.
fn common_folder() -> (TempDir, String) {
    needs::root();
    let folder = tempfile::tempdir_in("/tmp").unwrap();
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).unwrap();
    let path = folder.path().display().to_string();
    (folder, path)
}

fn alices_address() -> SocketAddr {
    SocketAddr::from_abstract_name(format!("pshm/{ALICE}/{}", variable::<String>("PSHM_JOB").unwrap())).unwrap()
}

#[test]
#[ignore = "needs root"]
fn another_user_is_refused_at_a_path() {
    let member = program(join_and_work);
    let stranger = program(|| match Endpoint::join() {
        Err(Error::Denied { owner, .. }) => say(owner),
        other => panic!("not refused: {other:?}"),
    });
    let (_folder, path) = common_folder();
    // File modes do not stop root, so the last is refused by its own check.
    for (owner, other) in [(ALICE, BOB), (0, BOB), (ALICE, 0)] {
        let mut host = spawn(&member, 0, owner, &path);
        host.await_arrival();
        spawn(&stranger, 1, other, &path).expect_line(&owner.to_string());
        Process::expect_success([host, spawn(&member, 1, owner, &path)]);
    }
}

#[test]
#[ignore = "needs root"]
fn a_plain_name_is_private_to_its_user() {
    let member = program(join_and_work);
    let guesser = program(|| {
        let mut answer = Vec::new();
        UnixStream::connect_addr(&alices_address()).unwrap().read_to_end(&mut answer).unwrap();
        assert_eq!(answer, ALICE.to_ne_bytes(), "this is no refusal");
    });
    let squatter = program(|| drop((UnixListener::bind_addr(&alices_address()).unwrap(), halt("bound"))));
    let refuser = program(|| assert_fails!(Endpoint::join(), Error::Denied { owner: BOB, .. }));
    needs::root();
    let name = Job::new(2).name();

    let mut host = spawn(&member, 0, ALICE, &name);
    host.await_arrival();
    spawn(&guesser, 1, BOB, &name).expect_exit(0);
    Process::expect_success([0, 1].map(|rank| spawn(&member, rank, BOB, &name)));
    Process::expect_success([host, spawn(&member, 1, ALICE, &name)]);

    let mut squatter = spawn(&squatter, 0, BOB, &name);
    squatter.expect_line("bound");
    spawn(&refuser, 0, ALICE, &name).expect_exit(0);
}

#[test]
#[ignore = "needs root"]
fn a_group_gets_in_whatever_the_umask() {
    let member = program(|| {
        umask(Mode::all());
        work(&Endpoint::builder().group(TEAM).join().unwrap());
    });
    let outsider =
        program(|| assert_fails!(Endpoint::builder().group(TEAM).join(), Error::Denied { owner: ALICE, .. }));
    let (folder, path) = common_folder();
    for name in [path, Job::new(2).name()] {
        let mut host = spawn(&member, 0, ALICE, &name);
        host.await_arrival();
        spawn(&outsider, 1, OUTSIDER, &name).expect_exit(0);
        Process::expect_success([host, spawn(&member, 1, BOB, &name)]);
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
#[ignore = "needs root"]
fn another_user_of_the_group_restarts_a_killed_job_in_a_sticky_folder() {
    let member = program(|| {
        let endpoint = Endpoint::builder().group(TEAM).join().unwrap();
        work(&endpoint);
        halt("worked");
    });
    let (folder, path) = common_folder();
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o1777)).unwrap();
    for (users, is_killed) in [([ALICE, ALICE], true), ([BOB, ALICE], true), ([ALICE, BOB], false)] {
        let mut host = spawn(&member, 0, users[0], &path);
        host.await_arrival();
        let mut ranks = [host, spawn(&member, 1, users[1], &path)];
        ranks.iter_mut().for_each(|rank| rank.expect_line("worked"));
        for mut rank in ranks {
            if is_killed {
                rank.kill();
            } else {
                rank.tell("leave");
                rank.expect_exit(0);
            }
        }
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
#[ignore = "needs root and user namespaces"]
fn users_whom_their_namespaces_both_call_65534_are_told_apart() {
    let program = Job::new(2).program(|| {
        // A process with threads cannot enter a user namespace, but its child can.
        switch_user();
        if !crate::common::is_child() {
            return;
        }
        nix::sys::prctl::set_pdeathsig(nix::sys::signal::SIGKILL).unwrap();
        nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWUSER).unwrap();
        assert_eq!(geteuid().as_raw(), 65534);
        let store = pshm::Store::open_or_create(variable::<String>("STORE").unwrap(), 4096).map(drop);
        say(format!("{:?}", store.map_err(|error| matches!(error, Error::Denied { .. }))));
        say(format!(
            "{:?}",
            Endpoint::join().map(|job| work(&job)).map_err(|error| matches!(error, Error::Denied { .. }))
        ));
    });
    let (folder, path) = common_folder();
    needs::prefix(&["setpriv", "--reuid=61001", "unshare", "--user"]);
    let store = folder.path().join("store");
    for name in [Job::new(2).name(), path] {
        let launch = |rank, user: u32| {
            program.rank(rank).env("TEST_USER", user.to_string()).env("PSHM_JOB", &name).env("STORE", &store).spawn()
        };
        let mut host = launch(0, ALICE);
        host.expect_line("Ok(())");
        fs::set_permissions(&store, fs::Permissions::from_mode(0o666)).unwrap();
        let is_listening = || fs::read("/proc/net/unix").is_ok_and(|all| String::from_utf8_lossy(&all).contains(&name));
        host.await_that("it listens", is_listening);
        for (user, outcome) in [(BOB, "Err(true)"), (ALICE, "Ok(())")] {
            let mut guest = launch(1, user);
            (0..2).for_each(|_| guest.expect_line(outcome));
            guest.expect_exit(0);
        }
        host.expect_exit(0);
    }
}
