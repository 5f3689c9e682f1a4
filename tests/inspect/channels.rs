//! A channel's members, backlog and losses, and who holds up whom.

use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt};

use pshm::{Channel, Store};
use serde_json::{Value, json};

use crate::common::inspect::descriptors;
use crate::common::{Job, Process, Program, hear, needs, say};
use crate::{assert_has, column, objects, pid, pshm, report_once, text};

/// Members that join, say so, and then take or wait for something.
fn member() -> Program {
    Job::new(1).program(|| {
        let (name, store) = (hear(), hear());
        let channel = match store.as_str() {
            "" => Channel::named(name),
            path => Channel::in_store(&Store::open(path).unwrap(), &name),
        };
        let joined = || say("joined");
        match hear().as_str() {
            "subscribe" => {
                let subscriber = channel.subscriber::<[u8]>().unwrap();
                joined();
                drop((subscriber.recv().wait(), say("holding"), hear()));
            }
            "publish" => {
                let publisher = channel.publisher::<[u8]>().unwrap();
                joined();
                while publisher.send(&[7; 1024]).wait().is_ok() {}
            }
            "work" => {
                let worker = channel.worker::<u64>().unwrap();
                joined();
                drop((worker.recv().wait(), say("holding"), hear()));
            }
            "call" => {
                let client = channel.client::<u64, [u8]>().unwrap();
                joined();
                let mut call = client.send(&1).wait().unwrap();
                drop((call.recv().wait(), say("holding"), hear()));
            }
            _ => {
                let server = channel.server::<u64, [u8]>().unwrap();
                joined();
                let request = server.recv().wait().unwrap();
                drop((say("holding"), hear()));
                while request.send(&[7; 4096]).wait().is_ok() {}
            }
        }
    })
}

fn join(mut process: Process, name: &str, store: &str, role: &str) -> Process {
    process.tell(format!("{name}\n{store}\n{role}"));
    process.expect_line("joined");
    process
}

fn start(program: &Program, name: &str, role: &str) -> Process {
    join(program.rank(0).spawn(), name, "", role)
}

fn once_waiting(name: &str, member: usize, what: &str) -> Value {
    report_once(name, |channel| channel["members"][member]["waits"][0]["for"] == what)
}

fn once_held_up(name: &str, member: usize, what: &str, others: &[usize]) -> Value {
    report_once(name, |channel| channel["members"][member]["waits"] == json!([{ "for": what, "members": others }]))
}

#[test]
fn a_stopped_subscriber_is_named_and_looking_leaves_no_trace() {
    let (program, name) = (member(), Job::new(1).name());
    let creator = Channel::named(&name).capacity(4).memory(1 << 20).history(1).publisher::<[u8]>().unwrap();
    let loan = creator.loan_slice(64).wait().unwrap();
    let mut subscriber = start(&program, &name, "subscribe");
    once_waiting(&name, 1, "sample");
    let mut publisher = start(&program, &name, "publish");
    subscriber.expect_line("holding");
    subscriber.stop();
    report_once(&name, |topic| topic["published"] == 5);
    let report = once_held_up(&name, 2, "room", &[1]);
    for (key, values) in [
        ("role", json!(["publisher", "subscriber", "publisher"])),
        ("state", json!(["running", "stopped", "waiting"])),
        ("backlog", json!([null, 4, null])),
        ("held", json!([0, 1, 0])),
        ("borrowed", json!([1, 0, 0])),
        ("bytes", json!([64, 1024, 0])),
    ] {
        assert_eq!(column(&report["members"], key), values, "{key}");
    }
    assert_eq!([&report["kind"], &report["channel_kind"]], ["channel", "topic"]);
    assert_eq!(report["types"], json!([{ "name": "u8", "size": 1, "align": 1, "slice": true }]));
    assert_eq!(["capacity", "size", "backlog", "live_bytes"].map(|key| &report[key]), [4, 1 << 20, 4, 5 * 1024 + 64]);
    let (waiter, culprit, shown) = (pid(&publisher), pid(&subscriber), text(&name));
    assert_has(&shown, "capacity 4, memory 1.00 MiB, align 64, history 1\n5 published, backlog 4,");
    assert_has(
        &shown,
        &format!("publisher {waiter} waits for room in the backlog, held up by subscriber {culprit} (stopped)\n"),
    );
    assert_has(&pshm(&["ls"]).out, "topic, 2 publishers, 1 subscriber, backlog 4\n");

    // With every survivor stopped, nobody notices the death.
    drop((loan, creator));
    publisher.stop();
    subscriber.kill();
    let (file, _) = descriptors(waiter).into_iter().find(|(_, target)| target.contains("pshm-channel:")).unwrap();
    let contents = || (fs::metadata(&file).unwrap().blocks(), fs::read(&file).unwrap());
    let before = contents();
    let report = once_held_up(&name, 1, "room", &[]);
    assert_eq!(column(&report["members"], "state"), json!(["dead", "stopped"]));
    assert_eq!(column(&report["members"], "held"), json!([0, 0]));
    let listed = objects(&["ls", "--json"]).into_iter().find(|channel| channel["name"] == name).unwrap();
    assert_eq!([&listed["alive"], &listed["backlog"], &listed["memory"]], [1, 0, before.0 * 512]);
    assert!(contents() == before, "looking changed the channel, or gave it pages");
}

#[test]
fn a_wait_for_memory_names_those_who_have_it() {
    let (program, name) = (member(), Job::new(1).name());
    let _subscriber = Channel::named(&name).memory(8192).subscriber::<[u8]>().unwrap();
    let _publisher = start(&program, &name, "publish");
    assert_eq!(once_held_up(&name, 1, "memory", &[0])["live_bytes"], 8192);
}

#[test]
fn losses_show_before_the_subscriber_has_met_them() {
    let name = Job::new(1).name();
    let topic = Channel::named(&name).capacity(4).drop_oldest(true);
    let (publisher, subscriber) = (topic.publisher::<u64>().unwrap(), topic.subscriber::<u64>().unwrap());
    (0..10).for_each(|number| publisher.send(&number).wait().unwrap());
    assert_has(&text(&name), "drops the oldest\n10 published, backlog 4, 6 lost, 256 B live\n");
    assert_eq!(subscriber.recv().wait().unwrap().lost_before(), 6);
    assert_has(&text(&name), " subscriber running 3 6 0 0\n");
}

#[test]
fn a_work_queue_counts_retries_as_backlog_until_they_are_given_up() {
    let (program, name) = (member(), Job::new(1).name());
    let producer = Channel::named(&name).capacity(2).retries(1).producer::<u64>().unwrap();
    while producer.send(&7).wait_by(pshm::Deadline::NOW).is_ok() {}
    assert_has(&text(&name), "waits for room in the backlog, and there is no worker\n");
    for (backlog, lost) in [(2, 0), (1, 1)] {
        let mut worker = start(&program, &name, "work");
        worker.expect_line("holding");
        assert_has(&text(&name), " worker running - - 1 0\n");
        worker.kill();
        assert_has(&text(&name), &format!("retries 1\n2 published, backlog {backlog}, {lost} given up,"));
        report_once(&name, |queue| column(&queue["members"], "role") == json!(["producer"]));
    }
}

#[test]
fn a_services_clients_and_servers_name_each_other() {
    let (program, name) = (member(), Job::new(1).name());
    let _idle = Channel::named(&name).memory(64 << 10).client::<u64, [u8]>().unwrap();
    let mut client = start(&program, &name, "call");
    once_waiting(&name, 1, "answer");
    assert_has(&text(&name), "service from u64 to [u8],");
    assert_has(&text(&name), &format!("client {} waits for an answer, and there is no server\n", pid(&client)));

    let mut server = start(&program, &name, "serve");
    server.expect_line("holding");
    let _other = start(&program, &name, "serve");
    once_waiting(&name, 3, "call");
    assert_eq!(column(&once_held_up(&name, 1, "answer", &[2])["members"], "calls"), json!([0, 1, 0, 0]));

    server.tell("answer");
    client.expect_line("holding");
    report_once(&name, |service| service["members"][1]["backlog"] == 4);
    assert_eq!(column(&once_held_up(&name, 2, "client", &[1])["members"], "held"), json!([0, 1, 1, 0]));
}

#[test]
fn a_channels_path_is_found_however_it_is_spelled() {
    let folder = tempfile::tempdir().unwrap();
    let long = folder.path().join("x".repeat(250));
    fs::create_dir(&long).unwrap();
    let _ends = [folder.path(), &long].map(|folder| Channel::named(folder.join("t")).publisher::<u8>().unwrap());
    for name in [folder.path().join("t"), long.join("../t"), long.join("t")] {
        assert_eq!(objects(&["inspect", "--json", name.to_str().unwrap()]).len(), 1, "{name:?}");
    }
}

#[test]
#[ignore = "needs user namespaces"]
fn a_member_in_a_container_has_the_id_of_this_namespace() {
    let (program, name, container) =
        (member(), Job::new(1).name(), ["unshare", "--user", "-r", "--pid", "--kill-child"]);
    needs::prefix(&container);
    let _inside = join(program.rank(0).prefix(container).spawn(), &name, "", "work");
    let worker = &once_waiting(&name, 0, "sample")["members"][0];
    assert!(worker["pid"] != 1 && worker["command"].is_string(), "{worker}");
}

#[test]
fn a_channel_in_a_store_shows_with_it_whatever_its_bytes_are() {
    let (program, folder) = (member(), tempfile::tempdir().unwrap());
    let path = folder.path().join("store").display().to_string();
    let store = Store::create(&path, 4 << 20).unwrap();
    let producer = Channel::in_store(&store, "jobs").memory(4096).producer::<u64>().unwrap();
    (0..3).for_each(|number| producer.send(&number).wait().unwrap());
    drop((producer, store));
    let mut worker = join(program.rank(0).spawn(), "jobs", &path, "work");
    worker.expect_line("holding");
    worker.stop();
    let shown = text(&path);
    assert_has(&shown, "work queue, 0 producers, 1 worker, backlog 2\n\nchannel jobs: work queue of u64\n");
    assert_has(&shown, " worker stopped - - 1 0\n");
    worker.kill();
    let queue = &objects(&["inspect", "--json", &path])[0]["objects"][0]["channel"];
    assert_eq!([&queue["backlog"], &queue["members"][0]["state"]], [&json!(3), &json!("dead")]);

    let (whole, file) = (fs::read(&path).unwrap(), fs::File::options().write(true).open(&path).unwrap());
    let start = whole.windows(8).position(|magic| magic == b"pshmchan").unwrap();
    let (header, place, slots, extents, records) = (0, 1280, 69_632, 102_400, 135_168);
    for (offset, len, cause) in [
        (header, 8, "damaged"),
        (header + 8, 8, "layout version"),
        (header + 24, 8, "damaged"),
        (header + 80, 560, ""),
        (header + 664, 264, ""),
        (place, 72, ""),
        (place, 128, "damaged"),
        (slots, 32_768, ""),
        (extents, 32_768, ""),
        (records, 4096, ""),
    ] {
        file.write_all_at(&vec![0xff; len], (start + offset) as u64).unwrap();
        let ran = pshm(&["inspect", &path]);
        assert_eq!(ran.status, i32::from(!cause.is_empty()), "at {offset}: {}", ran.errors);
        assert_has(&ran.errors, cause);
        assert_has(&ran.out, "\njobs ");
        file.write_all_at(&whole, 0).unwrap();
    }
}
