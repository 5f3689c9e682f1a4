//! A store's objects, holders and waiters.

use std::fs;
use std::os::unix::fs::FileExt;

use pshm::Store;
use pshm::gpu::Partition;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::common::{Job, hear, say};
use crate::{assert_has, assert_refused, column, objects, pid, pshm, report_once, text};

fn create() -> (Store, String, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().canonicalize().unwrap().join("store").display().to_string();
    (Store::create(&path, 1 << 20).unwrap(), path, folder)
}

fn object<'a>(report: &'a Value, name: &str) -> &'a Value {
    report["objects"].as_array().unwrap().iter().find(|object| object["name"] == name).unwrap()
}

#[test]
fn holders_and_waiters_are_named() {
    let program = Job::new(1).program(|| {
        let store = Store::open(hear()).unwrap();
        let cell = store.mutexes("cells", 4, |_| 0u64).unwrap().get(2).unwrap();
        let partition = Partition::options().gpus(["a"]).tokens_per_gpu(1).open(&store, "gpus").unwrap();
        match hear().as_str() {
            "hold" => drop((cell.lock(), partition.task("first").acquire(), say("holding"), hear())),
            "lock" => drop((cell.lock(), say("inherited"), hear())),
            "gpu" => drop(partition.task("second").acquire()),
            "meet" => drop(store.barrier("meeting", 2).unwrap().wait()),
            _ => drop(store.wait_for::<pshm::store::Condvar>("never")),
        }
    });
    let (store, path, _folder) = create();
    store.queue("inbox", 8).unwrap().send(1u16).unwrap();
    store.allocate(100, 8).unwrap();
    drop(store);
    let start = |role: &str| {
        let mut process = program.rank(0).spawn();
        process.tell(format!("{path}\n{role}"));
        process
    };
    let mut holder = start("hold");
    holder.expect_line("holding");
    let [mut locker, task, party, _seeker] = ["lock", "gpu", "meet", "seek"].map(start);
    let report = report_once(&path, |store| {
        let mut waits = store["users"].as_array().unwrap().iter().map(|user| &user["waits"][0]["for"]);
        waits.clone().filter(|&wait| wait == "object").count() == 3
            && waits.any(|wait| wait == "construction")
            && object(store, "gpus")["waiters"] == json!([pid(&task)])
            && store["objects"].as_array().unwrap().len() == 4
    });
    let alive = |process| json!({ "pid": pid(process), "alive": true });
    assert_eq!(column(&report["objects"], "kind"), json!(["mutexes", "partition", "queue", "barrier"]));
    assert_eq!(column(&report["objects"], "fill"), json!([null, null, 1, 1]));
    assert_eq!([&report["blocks"], &report["block_bytes"]], [1, 100]);
    let lock = json!({ "index": 2, "holder": alive(&holder), "needs_repair": false, "waiters": [pid(&locker)] });
    assert_eq!(object(&report, "cells")["locks"], json!([lock]));
    assert_eq!(object(&report, "meeting")["waiters"], json!([pid(&party)]));
    assert_eq!(object(&report, "meeting")["handles"], json!([pid(&party)]));
    assert_eq!(
        object(&report, "gpus")["requests"],
        json!([
            { "owner": alive(&holder), "label": "first", "gpu": "a" },
            { "owner": alive(&task), "label": "second", "gpu": null },
        ])
    );

    holder.stop();
    let shown = text(&path);
    assert_has(&shown, &format!("[2] held by {}; awaited by {}\n", pid(&holder), pid(&locker)));
    assert_has(&shown, "waiting mutexes cells\n");
    assert_has(&shown, " stopped\n");

    holder.kill();
    locker.expect_line("inherited");
    assert_has(&text(&path), &format!("[2] held by {}; [2] needs repair\n", pid(&locker)));
}

#[test]
fn a_grown_store_shows_its_semaphores_writers_messages_and_embedded_waits() {
    let program = Job::new(1).program(|| {
        let store = Store::open(hear()).unwrap();
        let (lock, block) = (store.rwlock("level", || 0u8).unwrap(), store.allocate(8, 8).unwrap());
        let _guard = lock.write();
        pshm::store::embedded::Semaphore::at(&block, 0).unwrap().wait().unwrap();
    });
    let (store, path, _folder) = create();
    store.semaphore("slots", 3).unwrap();
    drop(store);
    Store::grow(&path, 8 << 20).unwrap();
    Store::open(&path).unwrap().message_queue("mail", 4, 9).unwrap().send(b"one", 0).unwrap();
    let mut writer = program.rank(0).spawn();
    writer.tell(&path);
    let report = report_once(&path, |store| store["users"][0]["waits"][0]["for"] == "unnamed");
    assert_eq!(column(&report["objects"], "kind"), json!(["rwlock", "messagequeue", "semaphore"]));
    assert_eq!(column(&report["objects"], "fill"), json!([null, 1, 3]));
    assert_eq!(object(&report, "level")["locks"][0]["holder"]["pid"], json!(pid(&writer)));
}

#[test]
fn a_store_that_nobody_has_open_keeps_its_dead_and_is_left_as_it_is() {
    let program = Job::new(1).program(|| {
        let store = Store::options().temporary(true).create(hear(), 4096).unwrap();
        let mutex = store.mutex("frames", || 0u8).unwrap();
        let _guard = mutex.lock();
        store.object("slow", || (say("building"), hear().len()).1).unwrap();
    });
    let (_, path, _folder) = create();
    Store::remove(&path).unwrap();
    let mut user = program.rank(0).spawn();
    user.tell(&path);
    user.expect_line("building");
    assert_has(&text(&path), &format!("being constructed by {}\n", pid(&user)));
    let listed = objects(&["ls", "--json"]).into_iter().find(|store| store["name"] == path).unwrap();
    assert_eq!([&listed["alive"], &listed["temporary"]], [&json!(1), &json!(true)]);

    user.kill();
    let before = fs::read(&path).unwrap();
    assert_has(&text(&path), &format!("held by {} (dead)\n", pid(&user)));
    assert!(fs::read(&path).unwrap() == before);
}

#[test]
fn a_damaged_or_foreign_store_is_an_error_and_no_crash() {
    let (store, path, _folder) = create();
    store.mutexes("needle", 2, |_| 0u8).unwrap();
    drop(store);
    let (whole, file) = (fs::read(&path).unwrap(), fs::File::options().write(true).open(&path).unwrap());
    let entry = whole.windows(6).position(|name| name == b"needle").unwrap() as u64 - 232;
    let bucket = 8 * whole[..entry as usize].chunks(8).rposition(|word| word == entry.to_ne_bytes()).unwrap() as u64;
    for (offset, value, cause) in [
        (bucket ^ 8, entry, "damaged"),
        (0, 7, "not a store"),
        (8, 99, "format version 99"),
        (16, 5, "wrong length"),
        (entry + 32, entry, "damaged"),
        (entry + 32, u64::MAX, "damaged"),
        (entry + 60, u64::MAX, "damaged"),
        (entry + 80, u64::MAX, "damaged"),
        (entry + 88, u64::MAX, "damaged"),
    ] {
        file.write_all_at(&value.to_ne_bytes(), offset).unwrap();
        assert_refused(pshm(&["inspect", &path]), cause);
        file.write_all_at(&whole, 0).unwrap();
    }
}
