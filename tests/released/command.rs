//! The command keeps its flags, and its JSON keeps its fields.

use std::collections::BTreeSet;
use std::process::Command;

use pshm::gpu::Partition;
use pshm::{Channel, Endpoint, Store};
use serde_json::Value;

use crate::common::{Job, Process, hear, say};

fn pshm(words: &[&str]) -> Vec<String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_pshm"));
    command.args(words);
    let mut process = Process::spawn(words.join(" "), command);
    process.wait();
    process.output().to_vec()
}

fn missing<'a>(record: &'a str, found: &BTreeSet<String>) -> Vec<&'a str> {
    record.lines().filter(|line| !line.starts_with('#') && !found.contains(*line)).collect()
}

/// Adds a line for the subcommand and for each of its flags, with `=` after those that take a value.
fn collect_flags(subcommand: &[&str], found: &mut BTreeSet<String>) {
    let (help, name) = (pshm(&[subcommand, &["-h"]].concat()), [&["pshm"], subcommand].concat().join(" "));
    for line in help.iter().map(|line| line.trim_start()).filter(|line| line.starts_with('-')) {
        let spellings = line.split("  ").next().unwrap();
        let value = if spellings.contains('<') { "=" } else { "" };
        let flags = spellings.split([' ', ',', '[']).filter(|word| word.starts_with('-'));
        found.extend(flags.map(|flag| format!("{name} {flag}{value}")));
    }
    let listed = help.iter().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    for inner in listed.filter_map(|line| line.split_whitespace().next()).filter(|&inner| inner != "help") {
        collect_flags(&[subcommand, &[inner]].concat(), found);
    }
    found.insert(name);
}

#[test]
fn every_flag_stays() {
    let (record, mut found) = (include_str!("flags.txt"), BTreeSet::new());
    collect_flags(&[], &mut found);
    assert_eq!(missing(record, &found), [""; 0], "released flags have gone");
    found.retain(|flag| !record.lines().any(|line| line == flag));
    assert!(found.is_empty(), "add these to tests/released/flags.txt:\n{}", Vec::from_iter(found).join("\n"));
}

fn collect_fields(path: &str, value: &Value, found: &mut BTreeSet<String>) {
    match value {
        Value::Object(fields) => {
            fields.iter().for_each(|(key, it)| collect_fields(&format!("{path}.{key}"), it, found))
        }
        Value::Array(values) => values.iter().for_each(|it| collect_fields(&format!("{path}[]"), it, found)),
        _ => {}
    }
    found.insert(path.to_owned());
}

/// Rank 0 holds one of everything that a report can show, and rank 1 waits for it in each way.
fn hold_and_wait(endpoint: &Endpoint, store: &Store, queue: &Channel) {
    let (mutex, worker) = (store.mutex("mutex", || 0_u8).unwrap(), queue.worker::<u8>().unwrap());
    let mut task = Partition::options().gpus(["0"]).open(store, "gpus").unwrap().task("task");
    let _held = (endpoint.rank() == 0).then(|| (mutex.lock().unwrap(), task.acquire().unwrap()));
    endpoint.send(0, b"unread").unwrap();
    endpoint.barrier().unwrap();
    let kept = Channel::in_store(store, "kept").memory(1 << 20).subscriber::<u8>().unwrap();
    std::thread::scope(|threads| {
        if endpoint.rank() == 1 {
            threads.spawn(|| drop(mutex.lock()));
            threads.spawn(|| drop(worker.recv().wait()));
            threads.spawn(|| drop(kept.recv().wait()));
            threads.spawn(|| endpoint.barrier());
        }
        say("ready");
        hear();
    });
}

#[test]
fn every_json_field_stays() {
    let job = Job::new(2);
    let name = job.name();
    let program = job.program(|| {
        let (endpoint, name) = (Endpoint::join().unwrap(), std::env::var("PSHM_JOB").unwrap());
        let store = Store::open_or_create(std::env::var("STORE").unwrap(), 8 << 20).unwrap();
        hold_and_wait(&endpoint, &store, &Channel::named(format!("{name}-queue")));
    });
    let folder = tempfile::tempdir().unwrap();
    let [store, pool, spin] = ["store", "pool", "spin"].map(|file| folder.path().join(file).display().to_string());
    let mut ranks = [0, 1].map(|rank| program.rank(rank).env("STORE", &store).spawn());
    ranks.iter_mut().for_each(|rank| rank.expect_line("ready"));

    let (this, queue) = (env!("CARGO_BIN_EXE_pshm"), format!("{name}-queue"));
    let report = |found: &mut BTreeSet<String>, title: &str, words: &[&str]| {
        let objects = pshm(words).into_iter().filter_map(|line| serde_json::from_str::<Value>(&line).ok());
        objects.for_each(|object| collect_fields(title, &object, found));
    };
    let (record, mut found) = (include_str!("json.txt"), BTreeSet::new());
    report(&mut found, "info", &["info", "--json"]);
    report(&mut found, "bench", &["bench", "pingpong", "--bytes", "8", "--count", "10", "--json"]);
    report(&mut found, "gpuspin-l", &["gpuspin", "-l", "--json"]);
    let spinning = ["gpuspin", "--json", "--store", &spin, "--simulate", "1", "-g", "0", "1", "1", "20", "0.1"];
    report(&mut found, "gpuspin", &spinning);
    let status = ["gpu", "run", "--pool", &pool, "--gpus", "0", "--", this, "gpu", "status", "--json", "--pool", &pool];
    report(&mut found, "gpu-status", &status);

    // Some fields appear only once the threads have gone to sleep.
    let start = std::time::Instant::now();
    while !missing(record, &found).is_empty() && start.elapsed().as_secs() < 20 {
        report(&mut found, "ls", &["ls", "--json"]);
        for (title, name) in [("job", &name), ("store", &store), ("channel", &queue)] {
            report(&mut found, title, &["inspect", "--json", name]);
        }
    }
    assert_eq!(missing(record, &found), [""; 0], "released fields have gone");
}
