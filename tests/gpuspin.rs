//! `pshm gpuspin`, with real processes on simulated GPUs.

#![cfg(feature = "cli")]

mod common;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use common::Process;
use nix::fcntl::{Flock, FlockArg};
use nix::sys::signal::Signal::{self, SIGINT, SIGTERM};
use pshm::Store;
use pshm::gpu::{Partition, RequestState};
use serde_json::Value;

/// A store and a timeline of the test's own.
struct Experiment(tempfile::TempDir);

/// Nanoseconds, and the task.
type Hold = (u64, u64, u64);

impl Experiment {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn start(&self, flags: &str) -> Process {
        let mut command = Command::new(env!("CARGO_BIN_EXE_pshm"));
        command.current_dir(self.0.path());
        command.args("gpuspin --store ./store --timeline trace".split(' ')).args(flags.split_whitespace());
        Process::spawn(flags, command)
    }

    /// Starts tasks together. Only the last says how many they are.
    fn start_all(&self, count: usize, flags: &str) -> Vec<Process> {
        let size = |task| if task == count { format!("-m {count}") } else { String::new() };
        (1..=count).map(|task| self.start(&format!("--json -w {} {flags}", size(task)))).collect()
    }

    fn spans(&self) -> Vec<Value> {
        let Ok(file) = File::open(self.path("trace")) else { return Vec::new() };
        // Unlocked before parsing, or polling would keep the tasks from writing.
        let text = std::io::read_to_string(&*Flock::lock(file, FlockArg::LockShared).unwrap()).unwrap();
        if text.is_empty() {
            return Vec::new();
        }
        let trace: Value = serde_json::from_str(&text).unwrap();
        trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == "X").cloned().collect()
    }

    /// Waits until the timeline shows this many of a task's spans with this name.
    fn await_spans(&self, task: &mut Process, name: &str, count: usize) {
        let pid = task.pid().as_raw();
        task.await_that(&format!("{count} of {name:?}"), || {
            self.spans().iter().filter(|span| span["name"] == name && span["args"]["task"] == pid).count() >= count
        });
    }

    /// Lets every task run a few jobs, and returns their reports.
    fn finish(&self, mut tasks: Vec<Process>) -> Vec<Value> {
        // One reading serves all: on a busy machine the timeline grows faster than it is parsed.
        let pids = Vec::from_iter(tasks.iter().map(|task| task.pid().as_raw()));
        tasks[0].await_that("each task has run 4 kernels", || {
            let kernels = Vec::from_iter(self.spans().into_iter().filter(|span| span["name"] == "kernel"));
            pids.iter().all(|&pid| kernels.iter().filter(|span| span["args"]["task"] == pid).count() >= 4)
        });
        tasks.iter_mut().map(|task| end(task, SIGTERM)).collect()
    }

    /// The holds of each GPU's tokens and engines, which must not overlap.
    fn exclusive_holds(&self) -> BTreeMap<(String, String), Vec<Hold>> {
        let (spans, mut tracks) = (self.spans(), BTreeMap::<_, Vec<Hold>>::new());
        assert_nested(&spans);
        for span in spans.iter().filter(|span| span["cat"] == "hold") {
            let (from, to) = interval(span);
            let track = ["gpu", "resource"].map(|key| span["args"][key].as_str().unwrap().to_owned());
            tracks.entry(track.into()).or_default().push((from, to, span["args"]["task"].as_u64().unwrap()));
        }
        for (track, holds) in &mut tracks {
            holds.sort();
            holds.windows(2).for_each(|pair| assert!(pair[0].1 <= pair[1].0, "{track:?} had two holders: {pair:?}"));
        }
        tracks
    }

    fn await_request(&self, task: &mut Process, is_wanted: fn(&RequestState) -> bool) {
        let pid = task.pid().as_raw() as u32;
        let requests =
            || Partition::options().open(&Store::open(self.path("store"))?, "gpuspin simulated 0")?.requests();
        task.await_that("its request", || {
            requests().is_ok_and(|all| all.iter().any(|request| request.pid == pid && is_wanted(&request.state)))
        });
    }

    /// A task that keeps the only token, in a kernel of ten minutes.
    fn start_holder(&self) -> Process {
        let mut holder = self.start("--json --simulate 1 -g 0 -r 1 0 600000 600000 600");
        self.await_request(&mut holder, |state| matches!(state, RequestState::Holding { .. }));
        holder
    }

    fn start_waiter(&self) -> Process {
        let mut waiter = self.start("--json --simulate 1 -g 0 0 1 10 0.01");
        self.await_request(&mut waiter, |state| !matches!(state, RequestState::Holding { .. }));
        waiter
    }
}

fn interval(span: &Value) -> (u64, u64) {
    let [from, length] = ["ts", "dur"].map(|key| (span[key].as_f64().unwrap() * 1e3).round() as u64);
    (from, from + length)
}

/// Perfetto draws two spans of one track only if they are apart, or one lies inside the other.
fn assert_nested(spans: &[Value]) {
    let mut spans: Vec<_> = spans.iter().map(|span| (span["tid"].as_u64(), interval(span))).collect();
    spans.sort_by_key(|&(track, (from, to))| (track, from, Reverse(to)));
    for (index, &(track, (_, end))) in spans.iter().enumerate() {
        let mut inside = spans[index + 1..].iter().take_while(|&&(other, (from, _))| other == track && from < end);
        assert_eq!(inside.find(|(_, (_, to))| *to > end), None, "it crosses {:?}", spans[index]);
    }
}

fn report(task: &mut Process, status: i32) -> Value {
    task.expect_exit(status);
    serde_json::from_str(task.output().last().unwrap()).unwrap()
}

fn end(task: &mut Process, signal: Signal) -> Value {
    task.signal(signal);
    let report = report(task, 128 + signal as i32);
    assert_eq!(report["signal"], signal.as_str());
    report
}

#[track_caller]
fn expect_text(task: &mut Process, status: i32, words: &str) {
    task.expect_exit(status);
    let output = task.output().join("\n");
    assert!(output.contains(words), "{words:?} is not in: {output}");
}

#[test]
fn eight_tasks_start_together_and_share_the_gpus_in_every_mode() {
    for protocol in ["-G 0 -z 4", "-G 1 -a -F -C 1", "-G 2 -E 1 -d -q 7", "-G 3 -M -x"] {
        let experiment = Experiment::new();
        let flags = format!("--simulate 4 -g 1 -y 2 -r 2 {protocol} -S 48 -R 64 -T 40 -Z 16 0.2 2 10 600");
        let reports = experiment.finish(experiment.start_all(8, &flags));
        for report in &reports {
            assert_eq!(report["first_release_ns"].as_u64().unwrap(), reports[0]["first_release_ns"]);
            assert_eq!(report["simulated"], true);
            assert!(report["kernel_ms"]["min"].as_f64().unwrap() >= 2.0, "{report}");
        }

        let holds = experiment.exclusive_holds();
        let tasks: BTreeSet<_> = holds.values().flatten().map(|hold| hold.2).collect();
        assert_eq!(tasks, reports.iter().map(|report| report["pid"].as_u64().unwrap()).collect());
        let owners = [("simulated-2", ["token 0", "token 2"]), ("simulated-3", ["token 1", "token 3"])];
        for ((gpu, resource), spans) in &holds {
            let (_, tokens) = owners.iter().find(|(name, _)| name == gpu).expect("a GPU of another partition");
            assert!(!resource.starts_with("token") || tokens.contains(&resource.as_str()), "{resource} on {gpu}");
            let grants = tokens.iter().filter_map(|token| holds.get(&(gpu.clone(), token.to_string()))).flatten();
            // A task that overstays a signal does not log its last token.
            let is_logged = |kernel: &&Hold| grants.clone().any(|grant| grant.2 == kernel.2 && grant.1 >= kernel.0);
            for kernel in spans.iter().filter(|_| resource == "execute").filter(is_logged) {
                assert!(grants.clone().any(|grant| grant.2 == kernel.2 && grant.0 <= kernel.0 && kernel.1 <= grant.1));
            }
        }
    }
}

#[test]
fn a_copy_is_one_hold_for_each_chunk() {
    let experiment = Experiment::new();
    let report = report(&mut experiment.start("--json --simulate 1 -g 0 -S 40 -R 16 -Z 16 0 1 10 0.01"), 0);
    assert_eq!((&report["jobs"], &report["verified_bytes"]), (&1.into(), &((16 + 40) << 10).into()));
    let holds = experiment.exclusive_holds();
    let counts: Vec<_> = holds.iter().map(|((_, resource), holds)| (resource.as_str(), holds.len())).collect();
    assert_eq!(counts, [("copy in", 3), ("copy out", 1), ("execute", 1), ("token 0", 1)]);
    assert!(!experiment.path("store").exists());
}

#[test]
fn state_survives_migrations() {
    for flags in ["", "-M", "-d -C 1"] {
        let experiment = Experiment::new();
        let mut tasks = experiment.start_all(3, &format!("--simulate 2 -g 0 -r 1 -G 3 {flags} -T 100 -Z 32 0 2 2 600"));
        let count = |spans: Vec<Value>| spans.iter().filter(|span| span["name"] == "migration").count() as u64;
        tasks[0].await_that("tasks have migrated", || count(experiment.spans()) >= 10);
        let reports = experiment.finish(tasks);
        let migrations: u64 = reports.iter().map(|report| report["migrations"].as_u64().unwrap()).sum();
        assert_eq!(migrations, count(experiment.spans()));
        assert!(reports.iter().any(|report| report["verified_bytes"] == 100 << 10), "{reports:?}");
        assert!(experiment.exclusive_holds().keys().any(|(_, resource)| resource.starts_with("copy")));
    }
}

#[test]
fn the_pool_takes_no_locks() {
    let experiment = Experiment::new();
    let reports = experiment.finish(experiment.start_all(3, "--simulate 2 -g 0 -N -S 8 -R 8 -T 8 0 2 5 600"));
    assert!(reports.iter().all(|report| report["token_wait_ms"].is_null()));
    assert!(experiment.exclusive_holds().is_empty());
    assert!(experiment.spans().iter().any(|span| span["args"]["resource"] == "lease"));
}

#[test]
fn a_cpu_task_counts_missed_deadlines_and_overruns() {
    let experiment = Experiment::new();
    let report = report(&mut experiment.start("--json -s 3 -b 10 5 10 0.05"), 0);
    assert!(report["response_ms"]["min"].as_f64().unwrap() >= 15.0, "{report}");
    assert_eq!((&report["missed_deadlines"], &report["budget_overruns"]), (&report["jobs"], &report["jobs"]));
    assert_eq!((&report["jobs_due"], &report["simulated"]), (&5.into(), &false.into()));
    expect_text(&mut experiment.start("-l"), 0, "a spin of 100.000 ms took");
}

#[test]
fn text_says_what_is_simulated_and_what_does_not_happen() {
    let experiment = Experiment::new();
    let mut task = experiment.start("--simulate 1 -g 0 -c hrt -e -i -o 1 0 1 10 0.01");
    expect_text(&mut task, 0, "(simulated)\n  jobs              1 of 1");
    for flag in ["-c", "-e", "-i", "-o"] {
        expect_text(&mut task, 0, &format!("pshm gpuspin (simulated): {flag} "));
    }
}

#[test]
fn bad_flags_are_named_and_leave_no_lock_held() {
    let experiment = Experiment::new();
    let mut survivor = experiment.start("--json --simulate 2 -g 0 -r 1 -G 3 0 1 20 600");
    experiment.await_spans(&mut survivor, "kernel", 1);
    let cases = [
        ("-g 2 -y 1 1 1 10 1", 2, "-g is 2"),
        ("-g 1 1 1 10 1", 2, "-g is 1"),
        ("-g 0 -y 3 1 1 10 1", 2, "of 3 (-y)"),
        ("-g 0 -r 0 1 1 10 1", 2, "'-r <N>'"),
        ("-g 0 -Z 0 1 1 10 1", 2, "'-Z <KiB>'"),
        ("-g 0 -G 4 1 1 10 1", 2, "'-G <N>'"),
        ("-g 0 -S 18014398509481984 1 1 10 1", 2, "'-S <KiB>'"),
        ("-g 0 -T 9007199254740991 1 1 10 1", 1, "-T: "),
        ("-g 0 -r 2 1 1 10 1", 1, "-r: "),
        ("-g 0 -G 1 1 1 10 1", 1, "-G: "),
        ("-g 0 -y 1 1 1 10 1", 1, "-y: "),
        ("-g 0 11 1 10 1", 2, ": WCET is 11"),
        ("-g 0 1 11 10 1", 2, "GPU_WCET is 11"),
        ("-g 0 1 10 1", 2, "give WCET"),
        ("0 0 1", 2, "PERIOD is 0"),
        ("1 10 1e300", 2, "DURATION is 1e300"),
        ("-s 1e300 1 10 1", 2, "-s makes WCET"),
        ("-I -q 100 1 10 1", 2, "-q is 100"),
        ("-p 18446744073709551615 -z 2 1 10 1", 2, "-p is"),
        ("--timeline store 1 10 1", 1, "--timeline: "),
    ];
    for (flags, status, words) in cases {
        expect_text(&mut experiment.start(&format!("--simulate 2 {flags}")), status, words);
    }
    assert_eq!(report(&mut experiment.start("--json --simulate 2 -g 0 0 1 10 0.01"), 0)["jobs"], 1);
    assert_eq!(end(&mut survivor, SIGINT)["dead_holders"], 0);
}

#[test]
fn a_killed_holder_s_token_goes_to_the_waiter() {
    let experiment = Experiment::new();
    let (mut holder, mut waiter) = (experiment.start_holder(), experiment.start_waiter());
    holder.kill();
    let report = report(&mut waiter, 0);
    assert_eq!((&report["jobs"], &report["dead_holders"]), (&1.into(), &1.into()));
}

#[test]
fn a_signal_ends_every_wait_with_a_report() {
    let experiment = Experiment::new();
    let (mut holder, mut waiter) = (experiment.start_holder(), experiment.start_waiter());
    assert_eq!(end(&mut waiter, SIGINT)["jobs"], 0);
    assert_eq!(end(&mut holder, SIGTERM)["jobs"], 0);

    let mut sleeper = experiment.start("--json 0 600000 6000");
    experiment.await_spans(&mut sleeper, "job", 1);
    assert_eq!(end(&mut sleeper, SIGTERM)["jobs"], 1);
}

#[test]
fn a_start_that_cannot_happen_is_an_error() {
    let experiment = Experiment::new();
    expect_text(&mut experiment.start("-w --start-timeout 0.1 0 10 1"), 1, "give -m");
    expect_text(&mut experiment.start("-w -m 2 --start-timeout 0.1 0 10 1"), 1, "only 1 of 2");

    // Held open, the store keeps what the failed start leaves in it.
    let store = Store::create(experiment.path("store"), 1 << 20).unwrap();
    let roll = store.mutex("gpuspin roll", || [[0u64; 2]; 1024]).unwrap();
    let mut tasks = [(); 2].map(|()| experiment.start("-w -m 3 0 10 1"));
    tasks[0].await_that("both wait", || roll.lock().unwrap().iter().filter(|seat| seat[1] == 3).count() == 2);
    expect_text(&mut experiment.start("-w -m 4 0 10 1"), 2, "-m is 4 here but 3");
    tasks[0].kill();
    expect_text(&mut tasks[1], 1, "a waiting task ended");
    Process::expect_success(experiment.start_all(2, "0 10 0.01"));
}

#[test]
fn the_next_task_repairs_a_timeline_that_was_cut_short() {
    let experiment = Experiment::new();
    experiment.start("0 10 0.01").expect_exit(0);
    let whole = fs::read(experiment.path("trace")).unwrap();
    fs::write(experiment.path("trace"), &whole[..whole.len() - 100]).unwrap();
    experiment.start("0 10 0.01").expect_exit(0);
    let tasks: BTreeSet<_> = experiment.spans().iter().map(|span| span["pid"].as_u64()).collect();
    assert_eq!(tasks.len(), 2);
}
