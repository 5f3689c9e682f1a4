//! Stores of every released format open whole.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use pshm::gpu::{CopyEngines, Engine, EngineOrder, Mode, Partition};
use pshm::store::{Array, Barrier, BlockId, Condvar, Kind, LockError, Mutex, Mutexes, Object, Queue};
use pshm::store::{GuardError, MessageQueue, RwLock, Semaphore, deallocate_near, embedded};
use pshm::{Channel, Deadline, Error, Store};

const LIMIT: Duration = Duration::from_secs(60);

fn restore(listing: &str, file: &File) {
    for (offset, hex) in listing.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.split_once(' ')) {
        let bytes: Vec<_> =
            (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect();
        file.write_all_at(&bytes, u64::from_str_radix(offset, 16).unwrap()).unwrap();
    }
}

#[test]
fn version_1_opens_whole() -> pshm::Result<()> {
    let file = tempfile::NamedTempFile::new().unwrap();
    restore(include_str!("store-v1.txt"), file.as_file());
    let store = Store::options().open_by(file.path(), LIMIT)?;

    let names: Vec<_> = store.list_by(LIMIT)?.into_iter().map(|listing| listing.name).collect();
    assert_eq!(names, ["alone", "answer", "block ü", "cells", "changed", "held", "inbox", "squares"]);
    assert_eq!(store.size(), 4096);
    assert_eq!(store.wait_for_by::<Object<u64>>("answer", LIMIT)?.get()?, 42);
    let mut squares = [0; 5];
    store.wait_for_by::<Array<u16>>("squares", LIMIT)?.read(0, &mut squares)?;
    assert_eq!(squares, [0, 1, 4, 9, 16]);
    assert_eq!(*store.wait_for_by::<Mutexes<[f32; 2]>>("cells", LIMIT)?.get(1).unwrap().lock_by(LIMIT)?, [1.0, 0.5]);
    store.wait_for_by::<Condvar>("changed", LIMIT)?.notify()?;
    assert!(store.wait_for_by::<Barrier>("alone", LIMIT)?.wait_by(LIMIT)?);
    let inbox: Queue<i32> = store.wait_for_by("inbox", LIMIT)?;
    assert_eq!([inbox.recv_by(LIMIT)?, inbox.recv_by(LIMIT)?, inbox.recv_by(LIMIT)?], [2, 3, -4]);
    let (id, mut bytes) = (store.wait_for_by::<Object<BlockId>>("block ü", LIMIT)?.get()?, [0; 5]);
    store.block(id)?.get(0, &mut bytes)?;
    assert_eq!((&bytes, store.blocks()?), (b"bytes", vec![id]));
    let held: Mutex<u32> = store.wait_for_by("held", LIMIT)?;
    assert!(matches!(held.lock_by(LIMIT), Err(LockError::OwnerDied(value)) if *value == 7));

    drop((inbox, held));
    store.free(id)?;
    names.iter().try_for_each(|name| store.destroy(name).map(drop))?;
    assert_eq!(store.free_bytes()?, 4096 + (256 << 10));
    Ok(())
}

#[test]
fn a_partition_of_version_1_keeps_its_settings_and_knows_its_dead() -> pshm::Result<()> {
    let file = tempfile::NamedTempFile::new().unwrap();
    restore(include_str!("partition-v1.txt"), file.as_file());
    let store = Store::options().open_by(file.path(), LIMIT)?;
    assert_eq!(Vec::from_iter(store.list_by(LIMIT)?.iter().map(|listing| listing.kind)), [Kind::Partition]);

    // It is found, and a setting that differs is an error.
    let options = Partition::options().tokens_per_gpu(4).mode(Mode::Rgem).cpus(7).affinity(true).relaxed(false);
    let options = options.copy_engines(CopyEngines::OneForMigration).engine_order(EngineOrder::Priority);
    let partition = options.group_locks(true).open_by(&store, "gpus", LIMIT)?;
    assert_eq!(partition.gpus(), ["GPU-7d1c5a2e-03b4-46f8-9a51-c2e80b6d4f37", "ü", "2", "3", "4"]);
    assert_eq!(partition.requests_by(LIMIT)?, []);
    assert_eq!(partition.lease_by(1, LIMIT)?.gpu(), 1);

    let mut tasks = [(); 5].map(|()| partition.task("heir"));
    let mut tokens: Vec<_> = tasks.iter_mut().map(|task| task.acquire_by(LIMIT)).collect::<Result<_, _>>()?;
    let granted = Vec::from_iter(tokens.iter().map(|token| (token.index(), token.last_holder_died())));
    assert_eq!(granted, [(0, true), (1, false), (2, true), (3, true), (4, false)]);
    drop(tokens[0].lock_by(Engine::Execute, Deadline::NOW)?);
    drop(tokens[2].lock_migration_by(4, Deadline::NOW)?);
    Ok(())
}

#[test]
#[allow(unsafe_code, reason = "unnamed memory is reached through pointers")]
fn version_2_opens_whole() -> pshm::Result<()> {
    let file = tempfile::NamedTempFile::new().unwrap();
    restore(include_str!("store-v2.txt"), file.as_file());
    let store = Store::options().open_by(file.path(), LIMIT)?;

    let names: Vec<_> = store.list_by(LIMIT)?.into_iter().map(|listing| listing.name).collect();
    assert_eq!(names, ["before", "calls", "jobs", "letters", "locks", "news", "permits", "table", "unnamed"]);
    assert_eq!(store.size(), 16 << 20);
    assert_eq!(store.wait_for_by::<Object<u64>>("before", LIMIT)?.get()?, 42);
    let table: RwLock<u32> = store.wait_for_by("table", LIMIT)?;
    assert!(matches!(table.write_by(LIMIT), Err(GuardError::OwnerDied(value)) if *value == 7));
    let permits: Semaphore = store.wait_for_by("permits", LIMIT)?;
    assert_eq!([(); 3].map(|()| permits.wait_by(Deadline::NOW)), [Ok(()), Ok(()), Err(Error::WouldBlock)]);
    let (letters, mut bytes): (MessageQueue, _) = (store.wait_for_by("letters", LIMIT)?, [0; 8]);
    for (text, priority) in [("urgent", 9), ("first", 1), ("second", 1)] {
        let received = letters.recv_by(&mut bytes, LIMIT)?;
        assert_eq!((&bytes[..received.len], received.priority), (text.as_bytes(), priority));
    }

    let id = store.wait_for_by::<Object<BlockId>>("locks", LIMIT)?.get()?;
    let locks = store.block(id)?;
    assert!(matches!(embedded::Mutex::at(&locks, 0)?.lock_by(LIMIT), Err(GuardError::OwnerDied(_))));
    assert!(matches!(embedded::RecursiveMutex::at(&locks, 32)?.lock_by(LIMIT), Err(GuardError::OwnerDied(_))));
    assert!(embedded::RwLock::at(&locks, 128)?.write_by(LIMIT).is_ok(), "a dead reader has kept its share");
    let start = store.mapping()?.0;
    for offset in store.wait_for_by::<Object<[u64; 2]>>("unnamed", LIMIT)?.get()? {
        // SAFETY: the store is open, and these bytes were allocated in it.
        unsafe {
            assert_eq!(start.add(offset as usize).cast::<[u8; 7]>().read(), *b"unnamed");
            deallocate_near(start, start.add(offset as usize), Deadline::NEVER)?;
        }
    }

    let worker = Channel::in_store(&store, "jobs").worker::<u64>()?;
    let mut jobs = [(); 3].map(|()| worker.recv().wait_by(LIMIT).map(|job| (*job, job.retries())).unwrap());
    jobs.sort();
    assert_eq!(jobs, [(1, 1), (2, 0), (3, 0)]);
    let subscriber = Channel::in_store(&store, "news").subscriber::<[u8]>()?;
    assert_eq!([&*subscriber.recv().wait_by(LIMIT)?, &*subscriber.recv().wait_by(LIMIT)?], [b"old", b"new"]);
    let calls = Channel::in_store(&store, "calls");
    let (client, server) = (calls.client::<u8, u16>()?, calls.server::<u8, u16>()?);
    let _call = client.send(&6).wait_by(LIMIT)?;
    assert_eq!(*server.recv().wait_by(LIMIT)?, 6, "a dead client's call is abandoned");
    Ok(())
}

#[test]
fn a_later_version_is_refused_and_left_alone() {
    let file = tempfile::NamedTempFile::new().unwrap();
    restore(include_str!("store-v1.txt"), file.as_file());
    restore("8 63", file.as_file());
    let before = std::fs::read(file.path()).unwrap();
    assert!(matches!(Store::open_or_create(file.path(), 1), Err(Error::StoreVersion { ours: 2, theirs: 99, .. })));
    assert!(std::fs::read(file.path()).unwrap() == before);
}
