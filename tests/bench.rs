//! `pshm bench`, with counts too small to time anything.

#![cfg(feature = "cli")]

use std::fs::File;
use std::io::{self, Read};
use std::process::{Command, Output};

use nix::pty::{Winsize, openpty};
use serde_json::Value;

const PSHM: &str = env!("CARGO_BIN_EXE_pshm");
const WORKS: [&str; 23] = [
    "pingpong",
    "stream",
    "mixed",
    "duplex",
    "fanin",
    "alltoall",
    "barrier",
    "broadcast",
    "exchange",
    "allreduce",
    "transpose",
    "teambarrier",
    "tagged",
    "topic",
    "call",
    "fanout",
    "bulk",
    "handover",
    "put",
    "lock",
    "queue",
    "token",
    "threads",
];

/// The word `pshm` among the arguments stands for the command's path.
fn pshm(arguments: &str) -> Command {
    let mut command = Command::new("timeout");
    command.args(["-k", "5", "120", PSHM]);
    command.args(arguments.split_whitespace().map(|word| if word == "pshm" { PSHM } else { word }));
    command
}

fn stdout_of_success(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert!(status.success() && stderr.is_empty(), "{command:?}: {status}: {}", String::from_utf8_lossy(&stderr));
    String::from_utf8(stdout).unwrap()
}

fn rows(command: &mut Command) -> Vec<Value> {
    stdout_of_success(command.arg("--json")).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn assert_row(row: &Value, work: &str, ranks: usize, bytes: usize) {
    let bytes = if ["barrier", "teambarrier", "lock", "queue", "token"].contains(&work) { 0 } else { bytes };
    assert!(row["work"] == work && row["ranks"] == ranks && row["bytes"] == bytes, "{row}");
    let number = |key: &str| row[key].as_f64().unwrap();
    assert!(number("ns_per_op") > 0.0, "{row}");
    assert!([f64::MIN_POSITIVE, number("p50_ns"), number("p99_ns"), number("p999_ns")].is_sorted(), "{row}");
    assert_eq!(row["memcpy_ns"].is_f64(), ["bulk", "put"].contains(&work), "{row}");
    assert!(number("segment_bytes") > 0.0, "{row}");
    assert_eq!(number("memory_bytes"), number("segment_bytes") + number("page_table_bytes"));
}

fn assert_all_works(arguments: &str, ranks: usize, bytes: usize) {
    let rows = rows(&mut pshm(&format!("{arguments} --bytes {bytes}")));
    assert_eq!(rows.len(), WORKS.len(), "{arguments}");
    rows.iter().zip(WORKS).for_each(|(row, work)| assert_row(row, work, ranks, bytes));
}

fn assert_fails(command: &mut Command, code: i32, words: &str) {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let stderr = String::from_utf8_lossy(&stderr);
    assert!(status.code() == Some(code) && stdout.is_empty() && stderr.contains(words), "{command:?}: {stderr}");
}

#[test]
fn every_work_runs_at_each_size_of_job_and_payload() {
    for ranks in 1..=3 {
        for bytes in [0, 1, 8, 1001, pshm::MAX_PAYLOAD] {
            for kind in ["", "--plain", "--batch"] {
                assert_all_works(&format!("bench -n {ranks} --count 5 {kind}"), ranks, bytes);
            }
        }
    }
}

#[test]
fn another_thread_can_share_the_endpoint() {
    for work in ["pingpong", "stream"] {
        for how in ["used", "Progress"] {
            assert_row(
                &rows(&mut pshm(&format!("bench {work} --bytes 8 --count 500 --other-thread {how}")))[0],
                work,
                2,
                8,
            );
        }
    }
}

#[test]
fn a_channels_members_can_fall_asleep_between_samples() {
    for work in ["topic", "call"] {
        assert_eq!(rows(&mut pshm(&format!("bench {work} --bytes 8 --count 5 --asleep")))[0]["asleep"], true);
    }
    assert_fails(&mut pshm("bench pingpong --asleep"), 2, "--asleep is for topic and call");
}

#[test]
fn the_works_on_a_gpu_say_when_it_is_simulated() {
    for (work, ranks, bytes) in [("gpuhandover", 2, 6 << 20), ("gpuframe", 1, 0), ("gpuframe", 3, 1001)] {
        let row = &rows(&mut pshm(&format!("bench {work} --simulate -n {ranks} --bytes {bytes} --count 5")))[0];
        assert_row(row, work, ranks, bytes);
        assert_eq!(row["simulated"], true);
    }
    assert!(stdout_of_success(&mut pshm("bench gpuframe --simulate --count 2")).contains("(simulated)"));
    assert_fails(pshm("bench gpuframe").env("CUDA_VISIBLE_DEVICES", "-1"), 1, "no GPU");
    assert_fails(&mut pshm("bench topic --simulate"), 2, "--simulate is for");
}

#[test]
fn a_launcher_can_start_the_ranks() {
    for ranks in 1..=3 {
        assert_all_works(&format!("run -n {ranks} pshm bench --count 5"), ranks, 8);
    }
    assert_fails(&mut pshm("run -n 2 pshm bench -n 3"), 2, "drop -n");
}

#[test]
fn full_queues_hold_nothing_up() {
    for work in ["fanin", "alltoall"] {
        for kind in ["", "--plain"] {
            let mut command = pshm(&format!("bench {work} -n 20 --bytes 64k --count 5 {kind}"));
            let rows = rows(command.env("PSHM_QUEUE_DEPTH", "4").env("PSHM_QUEUE_MEMORY", "1M"));
            assert_row(&rows[0], work, 20, 64 << 10);
        }
    }
}

#[test]
fn ranks_sizes_and_count_have_defaults() {
    let rows = rows(&mut pshm("bench stream"));
    assert_eq!(rows.len(), 3);
    rows.iter().zip([8, 1 << 10, 32 << 10]).for_each(|(row, bytes)| assert_row(row, "stream", 2, bytes));
}

#[test]
fn sizes_take_units() {
    for (work, text, bytes) in [("stream", "64k", 64 << 10), ("broadcast", "2 MiB", 2 << 20), ("put", "3M", 3 << 20)] {
        assert_row(&rows(pshm("bench --count 1").args([work, "--bytes", text]))[0], work, 2, bytes);
    }
}

#[test]
fn bad_input_is_refused() {
    for (arguments, words) in [
        ("--bytes -1", "0 or more"),
        ("--bytes -4k", "0 or more"),
        ("--bytes lots", "such as"),
        ("pingpong --bytes 65537", "at most 65536"),
        ("--bytes 2MiB", "at most 65536"),
        ("exchange --bytes 1e99", "lower --bytes"),
        ("--count 0", "from 1"),
        ("--count -1", "from 1"),
        ("--count 1e99", "from 1"),
        ("-n 0", "1 to 1024"),
        ("-n 1025", "1 to 1024"),
        ("barrier --other-thread used", "pingpong and stream"),
        ("nonsense", "pingpong"),
    ] {
        assert_fails(&mut pshm(&format!("bench {arguments}")), 2, words);
    }
}

#[test]
fn the_table_has_a_heading_and_a_row_for_each_work() {
    let table = stdout_of_success(&mut pshm("bench --bytes 8 --count 2"));
    let names: Vec<_> = table.lines().filter_map(|line| line.split(' ').next()).collect();
    assert_eq!(names, [&["work"], &WORKS[..]].concat());
    assert!(["ns/op", "p99", "messages/s", "bandwidth", "memory"].iter().all(|heading| table.contains(heading)));
}

#[test]
fn a_terminal_shows_progress() {
    let terminal = openpty(&Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 }, None).unwrap();
    let rows = rows(pshm("bench barrier --count 2").env("TERM", "xterm").stderr(terminal.slave.try_clone().unwrap()));
    assert_row(&rows[0], "barrier", 2, 0);
    io::Write::write_all(&mut File::from(terminal.slave), b"\0").unwrap();
    let shown = io::BufReader::new(File::from(terminal.master)).bytes().map_while(Result::ok);
    let shown: Vec<u8> = shown.take_while(|&byte| byte != 0).collect();
    assert!(String::from_utf8_lossy(&shown).contains("0/1 barrier"));
}

#[test]
fn a_closed_pipe_ends_the_run_quietly_and_a_full_disk_does_not() {
    let (_, closed) = io::pipe().unwrap();
    stdout_of_success(pshm("bench --count 2").stdout(closed));
    assert_fails(pshm("bench --count 2").stdout(File::create("/dev/full").unwrap()), 1, "cannot write the results");
}
