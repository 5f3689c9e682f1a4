//! `pshm pub` and `pshm sub`.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use nix::sys::signal::Signal;
use pshm::channel::{Receiver, Sender};
use pshm::{Channel, Store};
use tempfile::TempDir;

use crate::common::{Process, payload};
use crate::{PSHM, closed_pipe, expect, pshm};

const LIMIT: Duration = Duration::from_secs(60);

/// A folder in which commands run. Their topic is `./t`.
struct Scene(TempDir);

impl Scene {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> File {
        fs::write(self.path(name), bytes).and_then(|()| File::open(self.path(name))).unwrap()
    }

    fn topic(&self) -> Channel {
        Channel::named(self.path("t"))
    }

    fn command(&self, line: &str) -> Command {
        let mut command = pshm(line);
        command.current_dir(&self.0);
        command
    }

    /// Returns stderr.
    #[track_caller]
    fn run(&self, line: &str, input: impl AsRef<[u8]>, status: i32) -> String {
        expect(self.command(line).stdin(self.write("stdin", input)), status).1
    }

    /// The line may have redirections.
    fn start(&self, line: &str) -> Process {
        let mut command = Command::new("sh");
        command.args(["-c", &format!("exec env --default-signal \"$0\" {line}"), PSHM]).current_dir(&self.0);
        Process::spawn(line, command)
    }

    /// As `start`, for the topic's first member.
    fn start_first(&self, line: &str) -> Process {
        let mut process = self.start(line);
        process.await_that("it has opened the topic", || self.path("t").exists());
        process
    }
}

fn send_all<'a>(publisher: &Sender<[u8]>, samples: impl IntoIterator<Item = &'a [u8]>) {
    publisher.wait_for_receivers(1).wait_by(LIMIT).unwrap();
    samples.into_iter().for_each(|sample| publisher.send(sample).wait_by(LIMIT).unwrap());
}

fn queued(subscriber: &Receiver<[u8]>) -> Vec<Vec<u8>> {
    std::iter::from_fn(|| Some(subscriber.recv().wait_by(pshm::Deadline::NOW).ok()?.to_vec())).collect()
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}

#[test]
fn lines_arrive_unchanged_in_either_starting_order() {
    let scene = Scene::new();
    let numbers = String::from_iter((0..5000).map(|number| format!("{number}\n")));
    let input = [numbers.as_bytes(), b"\n\xff\0\x1b\r\n", &[b'x'; 1 << 20], b"\nlast"].concat();
    scene.write("in", &input);
    let lines = ["pub ./t < in", "sub ./t --count 5004 > out"];
    for [first, second] in [lines, [lines[1], lines[0]]] {
        for mut process in [scene.start_first(first), scene.start(second)] {
            process.expect_exit(0);
            assert_eq!(process.output(), [""; 0]);
        }
        assert!(scene.read("out") == [&input[..], b"\n"].concat());
    }
}

#[test]
fn a_line_is_passed_on_at_once_and_pub_says_when_nobody_gets_it() {
    let scene = Scene::new();
    let (mut publisher, mut subscriber) = (scene.start("pub ./t 2> notes"), scene.start("sub ./t --count 2"));
    for line in ["one", "two"] {
        publisher.tell(format!("said: {line}"));
        subscriber.expect_line(line);
    }
    subscriber.expect_exit(0);
    publisher.tell("three");
    publisher
        .await_that("it has said so", || scene.read("notes").starts_with(b"pshm pub: the last subscriber has gone"));
    assert_eq!(scene.run("pub ./t --subscribers 0", "a\nb\n", 0), "pshm pub: published 2 samples with no subscriber\n");
}

#[test]
fn files_go_whole_into_a_folder_that_loses_none_of_its_own() {
    let (scene, large) = (Scene::new(), payload(1, 3 << 20));
    fs::create_dir(scene.path("into")).unwrap();
    drop([scene.write("large", &large), scene.write("empty", ""), scene.write("into/00000007", "old")]);
    let mut subscribers =
        ["--into into > paths", "--raw > raw"].map(|how| scene.start(&format!("sub ./t --count 4 {how}")));
    scene.run("pub ./t --subscribers 2 large empty - /proc/version", "a\nb\n", 0);
    subscribers.iter_mut().for_each(|subscriber| subscriber.expect_exit(0));
    let samples = [large, vec![], b"a\nb\n".into(), fs::read("/proc/version").unwrap()];
    let paths = String::from_utf8(scene.read("paths")).unwrap();
    assert_eq!(paths, "into/00000008\ninto/00000009\ninto/00000010\ninto/00000011\n");
    assert!(paths.lines().map(|path| scene.read(path)).eq(samples.clone()) && scene.read("raw") == samples.concat());
    assert_eq!(scene.read("into/00000007"), b"old");
}

#[test]
fn what_cannot_be_sent_is_refused_by_name() {
    let scene = Scene::new();
    let subscriber = scene.topic().memory(4096).subscriber::<[u8]>().unwrap();
    drop([scene.write("small", "a"), scene.write("large", [0; 4097])]);
    for (files, cause) in [
        ("small large", "\"large\" is longer than the 4096 bytes"),
        ("small missing", "cannot read \"missing\": No such file"),
        ("small .", "is a directory"),
        ("/dev/zero", "more --memory"),
    ] {
        assert_has(&scene.run(&format!("pub ./t {files}"), "", 1), cause);
    }
    assert_eq!(queued(&subscriber).len(), 0);
    let lines = |len| format!("{}\n", "x".repeat(len));
    assert_has(&scene.run("pub ./t", lines(4096) + &lines(4097) + "never\n", 1), "line 2 is longer");
    assert_eq!(queued(&subscriber), [[b'x'; 4096]]);
}

#[test]
fn settings_reach_the_topic_and_mistakes_have_their_statuses() {
    let scene = Scene::new();
    for line in ["pub ./t", "sub ./t"] {
        assert_has(&scene.run(&format!("{line} --timeout 10ms"), "", 124), "--timeout passed");
        for flags in ["--capacity 0", "--memory -1", "--memory 2T", "--history 9 --capacity 8", "--timeout soon"] {
            scene.run(&format!("{line} {flags}"), "", 2);
        }
    }
    for line in ["pub ./t --subscribers 512", "sub ./t --count -1", "sub ./t --raw --into x"] {
        scene.run(line, "", 2);
    }
    assert!(!scene.path("t").exists());

    let group = nix::unistd::getegid().as_raw();
    let _first =
        scene.start_first(&format!("sub ./t --capacity 8 --memory 1M --history 2 --drop-oldest --group {group}"));
    scene.topic().capacity(8).memory(1 << 20).history(2).drop_oldest(true).group(group).publisher::<[u8]>().unwrap();
    assert_has(
        &scene.run(&format!("pub ./t --capacity 9 --group {group}"), "", 2),
        "--capacity is 9, but the topic has 8",
    );

    let _full = Channel::named(scene.path("full")).capacity(1).subscriber::<[u8]>().unwrap();
    assert_has(&scene.run("pub ./full --timeout 0", "a\nb\n", 124), "waiting for room");
    let _queue = Channel::named(scene.path("queue")).worker::<[u8]>().unwrap();
    assert_has(&scene.run("sub ./queue", "", 1), "is a work queue");
}

#[test]
fn a_topic_in_a_store_keeps_its_history_between_commands() {
    let scene = Scene::new();
    Store::create(scene.path("store"), 4 << 20).unwrap();
    scene.run("pub t --store ./store --memory 1M --history 2 --subscribers 0", "a\nb\nc\n", 0);
    assert_eq!(expect(&mut scene.command("sub t --store ./store --timeout 0"), 124).0, "b\nc\n");
}

#[test]
fn a_typed_topic_takes_files_of_its_values_and_no_lines() {
    let scene = Scene::new();
    let _typed = scene.topic().publisher::<u64>().unwrap();
    let mut subscriber = scene.start("sub ./t --raw --count 1 > out");
    assert_has(&scene.run("pub ./t", "12345678\n", 1), "is a topic of u64");
    assert_has(&scene.run("pub ./t -", "123", 1), "which 3 bytes are not");
    scene.run("pub ./t -", 7_u64.to_ne_bytes(), 0);
    subscriber.expect_exit(0);
    assert_eq!(scene.read("out"), 7_u64.to_ne_bytes());
}

#[test]
fn losses_are_told_at_their_gap_and_a_backlog_takes_few_writes() {
    let scene = Scene::new();
    let publisher = scene.topic().capacity(1000).drop_oldest(true).publisher::<[u8]>().unwrap();
    let mut subscriber = scene.start("sub ./t");
    send_all(&publisher, [&b"said: first"[..]]);
    subscriber.expect_line("first");
    subscriber.stop();
    send_all(&publisher, [&b"x"[..]; 1005].into_iter().chain([&b"said: last"[..]]));
    subscriber.signal(Signal::SIGCONT);
    subscriber.expect_line("last");
    let counts = fs::read_to_string(format!("/proc/{}/io", subscriber.pid())).unwrap_or_default();
    let writes = counts.lines().find_map(|line| line.strip_prefix("syscw: ")?.parse::<u64>().ok());
    assert!(writes < Some(10), "{counts}");
    subscriber.kill();
    let output = subscriber.output();
    assert_eq!((output[1].as_str(), output.len()), ("pshm sub: lost 6 samples", 1002));
}

#[test]
fn a_closed_pipe_ends_sub_quietly_and_a_full_disk_does_not() {
    let scene = Scene::new();
    assert_eq!(expect(scene.command("sub ./t").stdout(closed_pipe()), 0).1, "");
    let publisher = scene.topic().history(1).publisher::<[u8]>().unwrap();
    publisher.send(b"kept").wait().unwrap();
    assert_eq!(expect(scene.command("sub ./t").stdout(closed_pipe()), 0).1, "");
    assert_has(&expect(scene.command("sub ./t").stdout(File::create("/dev/full").unwrap()), 1).1, "No space left");
}

#[test]
fn a_signal_ends_any_wait_and_leaves_no_socket() {
    let scene = Scene::new();
    nix::unistd::mkfifo(&scene.path("fifo"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    let end = |mut process: Process, signal| {
        process.await_sleep();
        process.signal(signal);
        process.expect_signal(signal);
        assert_eq!((process.output().len(), scene.path("t").exists()), (0, false));
    };
    for line in ["sub ./t", "pub ./t", "pub ./t --subscribers 0", "pub ./t --subscribers 0 fifo"] {
        [Signal::SIGINT, Signal::SIGTERM].into_iter().for_each(|signal| end(scene.start_first(line), signal));
    }
    let mut reader = File::options().read(true).write(true).open(scene.path("fifo")).unwrap();
    let blocked = scene.start_first("sub ./t > fifo");
    scene.run("pub ./t -", vec![0; 4 << 20], 0);
    reader.read_exact(&mut [0]).unwrap();
    end(blocked, Signal::SIGHUP);
}

#[test]
fn sub_prints_its_backlog_before_it_obeys_a_signal() {
    let scene = Scene::new();
    let (publisher, mut subscriber) = (scene.topic().publisher::<[u8]>().unwrap(), scene.start("sub ./t"));
    send_all(&publisher, []);
    subscriber.stop();
    send_all(&publisher, [&b"a"[..], b"b", b"c"]);
    [Signal::SIGINT, Signal::SIGTERM, Signal::SIGCONT].into_iter().for_each(|signal| subscriber.signal(signal));
    assert_eq!(subscriber.output(), ["a", "b", "c"]);
}

#[test]
fn a_terminal_gets_no_control_characters() {
    let scene = Scene::new();
    let publisher = scene.topic().history(1).publisher::<[u8]>().unwrap();
    publisher.send(b"\x1b[2J\xff\t\xc3\xbc\n").wait().unwrap();
    for (flags, ending) in [("", "\\n\r\n"), ("--raw", "\r\n")] {
        let (terminal, mut line) = (nix::pty::openpty(None, None).unwrap(), String::new());
        expect(scene.command(&format!("sub ./t --count 1 {flags}")).stdout(Stdio::from(terminal.slave)), 0);
        BufReader::new(File::from(terminal.master)).read_line(&mut line).unwrap();
        assert_eq!(line, format!("\\u{{1b}}[2J\\xff\tü{ending}"));
    }
}
