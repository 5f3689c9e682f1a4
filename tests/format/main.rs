//! Stores of every released format open whole.
#![cfg(target_endian = "little")]

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use pshm::store::{Array, Barrier, BlockId, Condvar, LockError, Mutex, Mutexes, Object, Queue};
use pshm::{Error, Store};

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
fn a_later_version_is_refused_and_left_alone() {
    let file = tempfile::NamedTempFile::new().unwrap();
    restore(include_str!("store-v1.txt"), file.as_file());
    restore("8 63", file.as_file());
    let before = std::fs::read(file.path()).unwrap();
    assert_eq!(Store::open_or_create(file.path(), 1).unwrap_err(), Error::StoreVersion { ours: 1, theirs: 99 });
    assert!(std::fs::read(file.path()).unwrap() == before);
}
