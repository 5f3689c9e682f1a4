//! Jobs and stores where system calls are denied.

use std::time::Duration;

use libc::{EISDIR, ENOSYS, ENOTCONN, EOPNOTSUPP, EPERM, SYS_fallocate};
use pshm::{Endpoint, Error, Store};

use crate::common::inspect::{is_asleep, segment_memory, thread_named};
use crate::common::seccomp::{deny, deny_if};
use crate::common::{Job, Process, check, payload};
use crate::{variable, work};

fn deny_punching() {
    deny_if(SYS_fallocate, (1, libc::FALLOC_FL_PUNCH_HOLE), EOPNOTSUPP);
}

fn deny_removing_pages() {
    deny_if(libc::SYS_madvise, (2, libc::MADV_REMOVE), ENOSYS);
}

const SANDBOXES: [fn(); 7] = [
    || deny(libc::SYS_membarrier, EPERM),
    || deny(libc::SYS_process_vm_readv, EPERM),
    deny_punching,
    || deny(SYS_fallocate, EOPNOTSUPP),
    || {
        deny(SYS_fallocate, EPERM);
        deny_removing_pages();
    },
    || deny_if(libc::SYS_openat, (2, libc::O_TMPFILE), EPERM),
    // What gVisor answers.
    || {
        deny(libc::SYS_shutdown, ENOTCONN);
        deny_if(libc::SYS_openat, (2, libc::O_TMPFILE), EISDIR);
        deny(libc::SYS_futex_waitv, ENOSYS);
        deny_punching();
        deny_removing_pages();
    },
];

fn use_buffers_and_windows(endpoint: &Endpoint) {
    for len in [100_000, 300_000, 100_000, 100_000, 100_000, 50_000] {
        let mut buffer = endpoint.create_buffer(len).unwrap();
        assert!(buffer.iter().all(|&byte| byte == 0));
        buffer.fill(1);
    }
    endpoint.barrier().unwrap();
    let mut bytes = vec![1; 200_000];
    endpoint.create_window(bytes.len()).unwrap().get(0, &mut bytes).unwrap();
    assert!(bytes.iter().all(|&byte| byte == 0));
}

fn count_under_a_lock(endpoint: &Endpoint, store: &Store) {
    let mutex = store.mutex("count", || 0u64).unwrap();
    for round in 0..2000 {
        let mut count = mutex.lock().unwrap();
        *count += 1;
        if round % 100 == 0 {
            std::thread::sleep(Duration::from_micros(300));
        }
    }
    endpoint.barrier().unwrap();
    assert_eq!(*mutex.lock().unwrap(), 4000);
}

#[test]
fn jobs_and_stores_work_in_each_sandbox() {
    let program = Job::new(2).env("PSHM_DIRECT_THRESHOLD", "0").program(|| {
        SANDBOXES[variable::<usize>("SANDBOX").unwrap()]();
        let endpoint = Endpoint::join().unwrap();
        (0..1000).for_each(|_| work(&endpoint));
        match endpoint.rank() {
            0 => endpoint.send(1, &payload(0, 1 << 20)).unwrap(),
            _ => check(0, 1 << 20, &endpoint.recv().unwrap()),
        }
        use_buffers_and_windows(&endpoint);
        let path = variable::<String>("STORE").unwrap();
        count_under_a_lock(&endpoint, &Store::options().temporary(true).open_or_create(path, 1 << 20).unwrap());
        drop(endpoint);
        assert!(!thread_named("self", "pshm-usher").is_some_and(|usher| is_asleep(&usher)));
    });
    for sandbox in 0..SANDBOXES.len() {
        let folder = tempfile::tempdir().unwrap();
        let launch =
            |rank| program.rank(rank).env("SANDBOX", sandbox.to_string()).env("STORE", folder.path().join("s"));
        Process::expect_success([0, 1].map(|rank| launch(rank).spawn()));
        assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 0, "sandbox {sandbox}");
    }
}

#[test]
fn memory_is_reserved_and_given_back_without_fallocate() {
    Job::new(1).run_unjoined(|| {
        deny(SYS_fallocate, ENOSYS);
        let endpoint = Endpoint::join().unwrap();
        let buffer = endpoint.create_buffer(32 << 20).unwrap();
        assert!(segment_memory() >= 32 << 20);
        drop(buffer);
        assert!(segment_memory() < 1 << 20);
    });
}

#[test]
fn a_filter_may_come_after_joining() {
    Job::new(2).run(|endpoint| {
        (0..2000).for_each(|_| work(endpoint));
        deny(libc::SYS_membarrier, EPERM);
        for _ in 0..3 {
            let alone = endpoint.recv_from_by(endpoint.rank(), Duration::from_millis(5));
            assert_eq!(alone.err(), Some(Error::TimedOut));
            std::thread::scope(|scope| drop(scope.spawn(|| (0..2000).for_each(|_| work(endpoint)))));
        }
    });
}
