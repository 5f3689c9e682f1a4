//! Namespaces, and limits that must give errors and not signals.

use std::fs;

use nix::sys::resource::{Resource, setrlimit};

use crate::common::needs;
use crate::*;

#[test]
#[ignore = "needs root, for namespaces"]
fn users_that_are_all_pid_1_share_only_a_folder() {
    let as_pid_1 = |body: fn(Store)| {
        user(|store| {
            assert_eq!(std::process::id(), 1);
            body(store);
        })
    };
    let holder = as_pid_1(hold_counter);
    let heir = as_pid_1(|store| {
        let (mutex, changed) = (counter(&store), store.condvar("changed").unwrap());
        let (barrier, queue) = (store.barrier("barrier", 2).unwrap(), store.queue("queue", 1).unwrap());
        assert_locked(&mutex);
        announce();
        let mut guard = match mutex.lock() {
            Err(LockError::OwnerDied(mut guard)) => {
                guard.mark_repaired();
                guard
            }
            other => other.unwrap(),
        };
        *guard += 1;
        changed.notify().unwrap();
        drop(changed.wait_until(guard, |count| *count == 3).unwrap());
        let is_sender = barrier.wait().unwrap();
        for value in 0..100u8 {
            if is_sender { queue.send(value).unwrap() } else { assert_eq!(queue.recv(), Ok(value)) }
        }
    });
    let apart = ["unshare", "--pid", "--ipc", "--net", "--kill-child"];
    needs::prefix(&apart);
    let (site, _) = Site::with_store();
    let [mut holder, heirs @ ..] = [&holder, &heir, &heir].map(|it| asleep(site.launch(it, 0).prefix(apart).spawn()));
    holder.kill();
    Process::expect_success(heirs);
}

/// Runs the program with a `/dev/shm` of its own.
fn run_after(setup: &str, program: &Program) {
    let script = format!("{setup} && exec \"$@\"");
    let prefix = ["unshare", "--mount", "sh", "-c", &script, "sh"];
    needs::prefix(&prefix);
    program.rank(0).prefix(prefix).spawn().expect_exit(0);
}

#[test]
#[ignore = "needs root, for namespaces"]
fn a_store_that_does_not_fit_is_refused_with_bytes_needed_and_free() {
    let creator = program(|| {
        for result in [Store::create("store", SIZE), Store::open_or_create("store", SIZE)] {
            assert_fails!(result, Error::NoMemory { needed, free, .. } if needed >= SIZE as u64 && free <= 64 << 10);
        }
        assert!(!fs::exists("/dev/shm/pshm.store").unwrap());
    });
    run_after("mount -t tmpfs -o size=64k none /dev/shm", &creator);
    run_after("mount -t tmpfs -o size=2m none /dev/shm && head -c 2097152 /dev/zero >/dev/shm/all", &creator);
}

#[test]
#[ignore = "needs root, for namespaces"]
fn a_missing_dev_shm_is_an_error() {
    let creator = program(|| assert_fails!(Store::create("store", SIZE), Error::Os { errno: libc::ENOENT, .. }));
    run_after("mount -t tmpfs none /dev", &creator);
}

#[test]
#[ignore = "needs root, for namespaces"]
fn a_store_works_after_dev_shm_has_filled_up() {
    let creator = program(|| {
        Store::create("..", SIZE).unwrap();
        assert!(fs::write("/dev/shm/rest", vec![1; 2 * SIZE]).is_err());
        let store = Store::open_or_create("..", SIZE).unwrap();
        assert_eq!(store.array("all", SIZE, |_| 1u8).unwrap().get(SIZE - 1), Ok(1));
    });
    run_after("mount -t tmpfs -o size=2m none /dev/shm", &creator);
}

#[test]
fn the_file_size_limit_is_an_error() {
    at_empty_site(|| {
        setrlimit(Resource::RLIMIT_FSIZE, SIZE as u64, SIZE as u64).unwrap();
        assert_fails!(Store::create(path(), SIZE), Error::NoMemory { limit, .. } if limit.contains("ulimit -f"));
        Store::create(path(), SIZE / 4).unwrap();
    });
}
