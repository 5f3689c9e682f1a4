//! A program that closes its streams, or pshm's descriptors.
#![allow(unsafe_code)]

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;

use nix::sys::eventfd::{EfdFlags, EventFd};
use pshm::{Deadline, Endpoint, Error, Store};

use crate::common::inspect::descriptors;
use crate::common::{Job, Process, hear, is_child, say};
use crate::{assert_fails, halt, variable, work};

fn close_all_but_the_streams() {
    // SAFETY: what it breaks is under test.
    (3..200).for_each(|raw| _ = unsafe { libc::close(raw) });
}

/// Takes the lowest numbers with empty files.
fn own_files() -> Vec<File> {
    (0..12).map(|_| tempfile::tempfile().unwrap()).collect()
}

#[track_caller]
fn assert_untouched(files: &[File]) {
    assert!(files.iter().all(|file| file.metadata().is_ok_and(|status| status.is_file() && status.len() == 0)));
}

#[test]
fn no_descriptor_takes_the_place_of_a_closed_stream() {
    let program = Job::new(2).program(|| {
        let (closed, folder) = (variable::<i32>("CLOSED").unwrap(), variable::<String>("FOLDER").unwrap());
        let closed = Vec::from_iter((0..3).filter(|stream| closed >> stream & 1 != 0));
        // SAFETY: std copes with closed streams.
        closed.iter().for_each(|&stream| _ = unsafe { libc::close(stream) });
        let endpoint = Arc::new(Endpoint::builder().job(&folder).huge_pages(true).join().unwrap());
        let _store = Store::open_or_create(format!("{folder}/store"), 1 << 20).unwrap();
        let _events = endpoint.events().unwrap();
        let _buffer = pshm::gpu::Devices::simulated(1).and_then(|all| all.open(&all.names()[0])?.allocate(8)).unwrap();
        work(&endpoint);
        // SAFETY: it only looks.
        assert!(closed.iter().all(|&stream| unsafe { libc::fcntl(stream, libc::F_GETFD) } == -1));
    });
    for closed in 1..8 {
        let folder = tempfile::tempdir().unwrap();
        let launch = |rank| program.rank(rank).env("CLOSED", closed.to_string()).env("FOLDER", folder.path());
        Process::expect_success([0, 1].map(|rank| launch(rank).spawn()));
    }
}

#[test]
fn files_at_the_numbers_of_closed_descriptors_are_left_alone() {
    Job::new(2).run_unjoined(|| {
        close_all_but_the_streams();
        let endpoint = Endpoint::join().unwrap();
        let mut buffer = endpoint.create_buffer(1 << 20).unwrap();
        work(&endpoint);
        close_all_but_the_streams();
        let files = own_files();
        assert_fails!(endpoint.create_window(1 << 20), Error::Os { errno: libc::EBADF, .. });
        assert_fails!(endpoint.create_buffer(1 << 20), Error::Os { errno: libc::EBADF, .. });
        buffer.fill(1);
        endpoint.barrier().unwrap();
        drop((buffer, endpoint));
        assert_untouched(&files);
    });
}

#[test]
fn the_programs_eventfd_is_not_taken_for_that_of_an_event_loop() {
    Job::new(1).run_unjoined(|| {
        let endpoint = Arc::new(Endpoint::join().unwrap());
        endpoint.send(0, b"opens the ring").and_then(|()| endpoint.recv().map(drop)).unwrap();
        let events = endpoint.events().unwrap();
        let (number, own) =
            (events.as_fd().as_raw_fd(), EventFd::from_value_and_flags(7, EfdFlags::EFD_NONBLOCK).unwrap());
        // SAFETY: what it breaks is under test.
        assert_eq!(unsafe { libc::dup2(own.as_raw_fd(), number) }, number);
        endpoint.send(0, b"news").unwrap();
        assert_fails!(events.clear(), Error::Os { errno: libc::EBADF, .. });
        drop((events, endpoint));
        assert!(descriptors("self").iter().any(|(path, _)| path.ends_with(number.to_string())));
        assert_eq!(own.read(), Ok(7));
    });
}

#[test]
fn a_daemon_keeps_its_files_through_its_second_fork() {
    Job::new(1).run_unjoined(|| {
        close_all_but_the_streams();
        let endpoint = Arc::new(Endpoint::join().unwrap());
        let events = endpoint.events().unwrap();
        if is_child() {
            close_all_but_the_streams();
            let files = own_files();
            if is_child() {
                drop((events, endpoint));
            }
            assert_untouched(&files);
            std::process::exit(0);
        }
    });
}

#[test]
fn a_user_who_has_closed_a_store_keeps_its_locks_and_waits_for_no_dead_holder() {
    let program = Job::new(2).program(|| {
        let store = Store::open(variable::<String>("STORE").unwrap()).unwrap();
        let mutexes = store.mutexes("locks", 2, |_| ()).unwrap();
        let [own, other] =
            [0, 1].map(|step| mutexes.get((variable::<usize>("PSHM_RANK").unwrap() + step) % 2).unwrap());
        let _guard = own.lock().unwrap();
        if variable("PSHM_RANK") == Some(1) {
            return halt("holding");
        }
        close_all_but_the_streams();
        let files = own_files();
        halt("holding");
        say("waiting");
        assert_fails!(other.lock().map_err(Error::from), Error::Os { errno: libc::EBADF, .. });
        assert_untouched(&files);
        hear();
    });
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("store");
    drop(Store::create(&path, 1 << 20).unwrap());
    let [mut careless, mut victim] = [0, 1].map(|rank| {
        let mut user = program.rank(rank).env("STORE", &path).spawn();
        user.expect_line("holding");
        user
    });
    let held = Store::open(&path).unwrap().mutexes("locks", 2, |_| ()).unwrap().get(0).unwrap();
    assert_fails!(held.lock_by(Deadline::NOW).map_err(Error::from), Error::WouldBlock);
    drop(held);
    careless.tell("wait");
    careless.expect_line("waiting");
    victim.kill();
    careless.tell("end");
    careless.expect_exit(0);
}
