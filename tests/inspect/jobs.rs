//! What a job's ranks are doing.

use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;
use std::time::Duration;

use nix::sys::signal::Signal;
use pshm::{Endpoint, Error};
use serde_json::{Value, json};

use crate::common::{Job, Process, hear, say};
use crate::{assert_has, assert_refused, column, objects, pid, pshm, report_once, segment_of, text};

fn once_in_states(name: &str, states: &[&str]) -> Value {
    report_once(name, |job| column(&job["ranks"], "state") == json!(states))
}

fn wait(reason: &str, ranks: &[usize]) -> Value {
    json!({ "for": reason, "ranks": ranks, "more_ranks": 0 })
}

#[test]
fn a_hung_barrier_names_the_rank_that_never_came_even_while_all_are_stopped() {
    let job = Job::new(3);
    let name = job.name();
    let program = job.program(|| {
        let endpoint = Endpoint::join().unwrap();
        (0..70).for_each(|_| endpoint.barrier().unwrap());
        say("ready");
        if endpoint.rank() == 1 {
            hear();
        }
        endpoint.barrier().unwrap();
    });
    let mut ranks = program.spawn_all();
    ranks.iter_mut().for_each(|rank| rank.expect_line("ready"));
    let report = once_in_states(&name, &["waiting", "running", "waiting"]);
    assert_eq!(report["collective"], json!({ "number": 71, "call": "a barrier", "missing": [1] }));
    assert_eq!(column(&report["ranks"], "pid"), Value::from_iter(ranks.iter().map(pid)));
    assert_eq!(column(&report["ranks"], "collectives"), json!([71, 70, 71]));
    assert_eq!(report["ranks"][2]["waits"], json!([wait("collective", &[1])]));

    ranks.iter_mut().for_each(Process::stop);
    let segment = segment_of(&ranks[0]);
    let contents = || (fs::metadata(&segment).unwrap().blocks(), fs::read(&segment).unwrap());
    let before = contents();
    once_in_states(&name, &["stopped"; 3]);
    assert_has(&text(&name), "rank 1 has not reached collective 71, a barrier\n");
    assert!(contents() == before, "looking changed the segment, or gave it pages");

    ranks.iter_mut().for_each(|rank| rank.signal(Signal::SIGCONT));
    ranks[1].tell("go");
    Process::expect_success(ranks);
}

#[test]
fn each_wait_says_what_for_and_for_whom() {
    let job = Job::cramped(9);
    let name = job.name();
    let program = job.program(|| {
        let endpoint = Arc::new(Endpoint::join().unwrap());
        match endpoint.rank() {
            // A progress thread's sleep is no wait.
            0 => drop((endpoint.start_progress().unwrap(), hear())),
            1 => drop(endpoint.recv_from(0)),
            2 => drop(endpoint.recv()),
            3 => while endpoint.send(0, b"small").is_ok() {},
            4 => drop(endpoint.send(0, &vec![1; 1 << 20])),
            5 => drop(endpoint.send(0, &[1; 64 << 10]).and_then(|()| endpoint.flush(0))),
            6 => drop(endpoint.wait_until(|| false)),
            7 => drop(endpoint.recv_from(&[2, 4, 6])),
            _ => drop(endpoint.broadcast(2, &mut [0u8])),
        }
    });
    let _ranks = program.spawn_all();
    let expected = json!([
        [],
        [wait("message", &[0])],
        [wait("message", &[])],
        [wait("room", &[0])],
        [wait("receiver", &[0])],
        [wait("flush", &[0])],
        [wait("condition", &[])],
        [{ "for": "message", "ranks": [2, 4], "more_ranks": 1 }],
        [wait("collective", &[2])],
    ]);
    let report = report_once(&name, |job| column(&job["ranks"], "waits") == expected);
    assert_eq!(column(&report["queues"], "from"), json!([3, 4, 5]));
    let (full, flusher) = (&report["queues"][0], &report["ranks"][5]);
    let sent = full["sent"].as_u64().unwrap();
    assert!(sent >= 4 && full["unread"] == sent && full["pushed_back"] == 1, "{full}");
    assert_eq!(report["ranks"][0]["unread"], sent + 2);
    assert_eq!(flusher["pages_in_use"], (64 << 10) / report["page_size"].as_u64().unwrap());
    let text = text(&name);
    for words in
        ["a message from rank 0\n", "room to send to rank 0\n", "ranks 2, 4 and 1 more\n", "\n5 0 plain 1 1 0\n"]
    {
        assert_has(&text, words);
    }
}

#[test]
fn one_threads_waking_does_not_hide_anothers_sleep() {
    let job = Job::new(2);
    let name = job.name();
    let program = job.program(|| {
        let endpoint = Endpoint::join().unwrap();
        if endpoint.rank() == 1 {
            hear();
            endpoint.send(0, &[1; 64 << 10]).unwrap();
            hear();
        }
        std::thread::scope(|scope| {
            scope.spawn(|| endpoint.wait_until(|| false));
            endpoint.recv_from(1).unwrap();
            // A time-out wakes this thread alone.
            assert_eq!(endpoint.recv_from_by(1, Duration::from_millis(20)).err(), Some(Error::TimedOut));
            say("woke");
        });
    });
    let mut ranks = program.spawn_all();
    report_once(&name, |job| job["ranks"][0]["waits"].as_array().unwrap().len() == 2);
    ranks[1].tell("send");
    ranks[0].expect_line("woke");
    let report = report_once(&name, |job| job["ranks"][0]["waits"] == json!([wait("condition", &[])]));
    assert_eq!([&report["ranks"][0]["received"], &report["ranks"][1]["sent"]], [1, 1]);
    assert_eq!(report["ranks"][1]["pages_in_use"], 0);
}

#[test]
fn ranks_are_absent_then_dead_or_left() {
    let job = Job::new(3);
    let name = job.name();
    let program = job.program(|| drop((Endpoint::join().unwrap(), hear())));
    let mut first = program.rank(0).spawn();
    let report = once_in_states(&name, &["waiting", "absent", "absent"]);
    assert_eq!(report["ranks"][0]["waits"], json!([wait("join", &[1, 2])]));
    assert_has(&text(&name), "ranks 1-2 to join\n");

    let [mut second, _third] = [1, 2].map(|rank| program.rank(rank).spawn());
    once_in_states(&name, &["running"; 3]);
    first.kill();
    second.tell("leave");
    let report = once_in_states(&name, &["dead", "left", "running"]);
    assert_eq!(report["ranks"][0]["pid"], pid(&first));
    let listed = objects(&["ls", "--json"]).into_iter().find(|job| job["name"] == name).unwrap();
    assert_eq!([&listed["size"], &listed["alive"]], [3, 1]);
}

#[test]
fn a_damaged_or_foreign_segment_is_an_error_and_no_crash() {
    let job = Job::cramped(2);
    let name = job.name();
    let program = job.program(|| drop((Endpoint::join().unwrap(), hear())));
    let mut ranks = program.spawn_all();
    once_in_states(&name, &["running"; 2]);
    ranks.iter_mut().for_each(Process::stop);
    let segment = fs::File::options().read(true).write(true).open(segment_of(&ranks[0])).unwrap();
    let mut header = [0; 256];
    segment.read_exact_at(&mut header, 0).unwrap();
    for (offset, value, cause) in [
        (0, 7, "not a job's"),
        (8, 99, "layout version 99"),
        (16, u64::MAX, "out of range"),
        (16, 1000, "too short"),
        (24, 0, "out of range"),
    ] {
        segment.write_all_at(&value.to_ne_bytes(), offset).unwrap();
        assert_refused(pshm(&["inspect", &name]), cause);
        let listed = objects(&["ls", "--json"]).into_iter().find(|job| job["name"] == name).unwrap();
        assert_has(listed["error"].as_str().unwrap(), cause);
        segment.write_all_at(&header, 0).unwrap();
    }
    for pattern in [[0xff; 8], [1, 0, 9, 9, 9, 9, 9, 9], [6, 0, 0, 0, 0, 0, 0, 0]] {
        let words = (segment.metadata().unwrap().len() as usize - header.len()) / 8;
        segment.write_all_at(&pattern.repeat(words), header.len() as u64).unwrap();
        assert_has(&text(&name), "2 ranks");
    }
}
