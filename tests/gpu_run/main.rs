//! `pshm gpu run` and `pshm gpu status`, with shells as the jobs. No GPU is needed.

#![cfg(feature = "cli")]

#[path = "../common/mod.rs"]
mod common;
mod cuda_mock;
mod lab;

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use common::Process;
use common::inspect::field;
use nix::sys::signal::{Signal::*, kill, killpg};
use nix::unistd::{Pid, geteuid};
use serde_json::{Value, json};
use tempfile::TempDir;

const PSHM: &str = env!("CARGO_BIN_EXE_pshm");
const VISIBLE: &str = "CUDA_VISIBLE_DEVICES";
/// Says which GPU it has, and keeps it until told to end.
const HOLD: &str = "echo said: $CUDA_VISIBLE_DEVICES; read line";
/// Says the ids of the guard, the command, and a grandchild that has left the session and ignores SIGTERM.
const FAMILY: &str = r#"setsid sh -c "trap '' TERM; echo said: $PPID $$ \$\$; exec sleep 100" & read line"#;

/// A pool in a folder of its own.
struct Pool(TempDir);

impl Pool {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn command(&self, verb: &str, flags: &str) -> Command {
        let mut command = Command::new(PSHM);
        command.args(["gpu", verb, "--pool"]).arg(self.0.path().join("pool")).args(flags.split_whitespace());
        command.process_group(0).env_remove(VISIBLE);
        command
    }

    fn run(&self, flags: &str, words: &[&str]) -> Process {
        let mut command = self.command("run", flags);
        command.arg("--").args(words);
        Process::spawn(format!("gpu run {flags} {words:?}"), command)
    }

    /// Returns once the job holds a token or waits for one.
    fn enter(&self, flags: &str, script: &str) -> Process {
        let mut job = self.run(flags, &["sh", "-c", script]);
        let pid = job.pid().as_raw();
        job.await_that("it is listed", || self.requests().iter().any(|request| request["pid"] == pid));
        job
    }

    fn status(&self, flags: &str) -> Vec<String> {
        output(Process::spawn("gpu status", self.command("status", flags)), 0)
    }

    fn requests(&self) -> Vec<Value> {
        self.status("--json").iter().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    fn pids(&self, state: &str) -> Vec<Pid> {
        let in_state = self.requests().into_iter().filter(|request| request["state"] == state);
        in_state.map(|request| Pid::from_raw(request["pid"].as_i64().unwrap() as i32)).collect()
    }

    #[track_caller]
    fn assert_gone(&self) {
        assert_eq!(fs::read_dir(&self.0).unwrap().count(), 0);
    }
}

#[track_caller]
fn output(mut process: Process, status: i32) -> Vec<String> {
    process.expect_exit(status);
    process.output().to_vec()
}

#[track_caller]
fn expect_error(process: Process, status: i32, words: &str) {
    let text = output(process, status).join("\n");
    assert!(text.contains(words), "{text:?} lacks {words:?}");
}

#[track_caller]
fn finish(mut job: Process) {
    job.tell("end");
    job.expect_exit(0);
}

fn family(job: &mut Process) -> [Pid; 3] {
    Vec::from_iter(job.line().split(' ').map(|pid| Pid::from_raw(pid.parse().unwrap()))).try_into().unwrap()
}

/// A script that fails if one of these processes exists.
fn none_of(pids: &[Pid]) -> String {
    pids.iter().map(|pid| format!("! test -e /proc/{pid} && ")).collect::<String>() + "true"
}

#[test]
fn twenty_jobs_on_four_gpus_run_in_order_of_arrival() {
    for tokens in [1, 2] {
        let pool = Pool::new();
        let first = pool.enter(&format!("--gpus 4,5,6,7 --tokens {tokens}"), HOLD);
        let mut waiting = Vec::from_iter([first].into_iter().chain((1..20).map(|_| pool.enter("", HOLD))));
        let mut running = Vec::from_iter(waiting.drain(..4 * tokens).map(|mut job| (job.line(), job)));
        assert!(running.iter().map(|(gpu, _)| gpu).eq(["4", "5", "6", "7"].repeat(tokens)));
        while !waiting.is_empty() {
            assert_eq!(pool.pids("waiting"), Vec::from_iter(waiting.iter().map(Process::pid)));
            let (gpu, job) = running.remove(waiting.len() % running.len());
            finish(job);
            let mut next = waiting.remove(0);
            next.expect_line(&gpu);
            running.push((gpu, next));
        }
        running.into_iter().for_each(|(_, job)| finish(job));
        pool.assert_gone();
    }
}

#[test]
fn jobs_that_start_at_once_never_share_a_gpu() {
    let pool = Pool::new();
    let script = r#"mkdir "$0/$CUDA_VISIBLE_DEVICES" && sleep 0.05 && rmdir "$0/$CUDA_VISIBLE_DEVICES""#;
    let start = |_| pool.run("--gpus 0,1,2,3", &["sh", "-c", script, pool.0.path().to_str().unwrap()]);
    Process::expect_success((0..20).map(start));
    pool.assert_gone();
}

#[test]
fn after_any_kill_the_next_job_has_the_gpu_to_itself() {
    for victim in ["command", "guard", "wrapper", "group"] {
        let pool = Pool::new();
        let mut job = pool.enter("--gpus 0", FAMILY);
        let [guard, command, grandchild] = family(&mut job);
        let mut next = pool.enter("", &none_of(&[command, grandchild]));
        match victim {
            "command" => kill(command, SIGKILL),
            "guard" => kill(guard, SIGKILL),
            "wrapper" => kill(job.pid(), SIGKILL),
            _ => {
                job.await_that("the guard has its own group", || nix::unistd::getpgid(Some(guard)) == Ok(guard));
                killpg(job.pid(), SIGKILL)
            }
        }
        .unwrap();
        next.expect_exit(0);
        if matches!(victim, "command" | "guard") { job.expect_exit(137) } else { job.expect_signal(SIGKILL) }
    }
}

#[test]
fn a_killed_wrappers_gpu_is_not_used_until_its_guard_has_finished() {
    let pool = Pool::new();
    let mut job = pool.enter("--gpus 0", FAMILY);
    let [guard, command, grandchild] = family(&mut job);
    // As a subreaper's child, the guard is not woken for being stopped in an orphaned group.
    nix::sys::prctl::set_child_subreaper(true).unwrap();
    kill(guard, SIGSTOP).unwrap();
    job.await_that("the guard stops", || field(format!("/proc/{guard}").as_ref(), "State").starts_with('T'));
    job.kill();
    let mut early = pool.run("--gpus 0 --timeout 0", &["true"]);
    let status = early.wait();
    let mut next = pool.enter("", &format!("read line; {}", none_of(&[command, grandchild])));
    kill(guard, SIGCONT).unwrap();
    assert_eq!(status.code(), Some(124));
    next.tell("go");
    next.expect_exit(0);
    nix::sys::wait::waitpid(guard, None).unwrap();
}

#[test]
fn what_a_command_leaves_behind_ends_before_the_next_job_starts() {
    let pool = Pool::new();
    let mut job = pool.enter("--gpus 0", FAMILY);
    let mut next = pool.enter("", &none_of(&family(&mut job)));
    finish(job);
    next.expect_exit(0);
    pool.assert_gone();
}

#[test]
fn a_waiter_leaves_the_queue_at_a_signal_or_its_timeout() {
    let pool = Pool::new();
    let mut holder = pool.enter("--gpus 0 --timeout 0", HOLD);
    holder.expect_line("0");
    for signal in [SIGINT, SIGTERM] {
        let mut waiter = pool.enter("", "true");
        waiter.signal(signal);
        waiter.expect_exit(128 + signal as i32);
    }
    pool.enter("", "true").kill();
    expect_error(pool.run("--timeout 0", &["true"]), 124, "--timeout");
    expect_error(pool.run("--timeout 50ms", &["true"]), 124, "--timeout");
    let mut last = pool.enter("--timeout 1h", "true");
    finish(holder);
    last.expect_exit(0);
    pool.assert_gone();
}

#[test]
fn a_free_gpu_is_taken_however_short_the_timeout() {
    let pool = Pool::new();
    // Which of the wrapper's threads runs first varies.
    for timeout in ["0", "1us"].repeat(50) {
        pool.run(&format!("--gpus 0 --timeout {timeout}"), &["true"]).expect_exit(0);
    }
}

#[test]
fn a_waiter_under_nohup_outlives_a_hangup() {
    let pool = Pool::new();
    let holder = pool.enter("--gpus 0", HOLD);
    let mut command = Command::new("nohup");
    command.arg(PSHM).args(pool.command("run", "true").get_args()).env_remove(VISIBLE);
    let mut waiter = Process::spawn("nohup gpu run", command);
    waiter.await_that("it waits", || pool.pids("waiting").len() == 1);
    waiter.signal(SIGHUP);
    finish(holder);
    waiter.expect_exit(0);
}

#[test]
fn signals_reach_the_command() {
    let pool = Pool::new();
    let traps = "trap 'echo said: USR1' USR1; trap 'exit 7' TERM";
    let mut job =
        pool.enter("--gpus 0", &format!("{traps}; sleep 100 & echo said: ready; while kill -0 $!; do wait; done"));
    job.expect_line("ready");
    job.signal(SIGUSR1);
    job.expect_line("USR1");
    job.signal(SIGTERM);
    job.expect_exit(7);
}

#[test]
fn the_command_has_the_terminal_and_gets_ctrl_c_once() {
    let (pool, terminal) = (Pool::new(), nix::pty::openpty(None, None).unwrap());
    let mut command = Command::new("sh");
    command.args(["-c", r#"exec env --default-signal setsid --ctty "$@" <"$0""#]);
    command.arg(nix::unistd::ttyname(&terminal.slave).unwrap()).arg(PSHM);
    let script = "trap 'echo said: interrupted' INT; trap 'echo said: ended; exit' TERM; read line
        sleep 100 & echo said: $line; while kill -0 $!; do wait; done";
    command.args(pool.command("run", "--gpus 0").get_args()).args(["sh", "-c", script]);
    let mut job = Process::spawn("gpu run on a terminal", command);
    let mut keyboard = File::from(terminal.master);
    keyboard.write_all(b"typed\n").unwrap();
    job.expect_line("typed");

    // With the wrapper held back, a second SIGINT could not merge with the first.
    job.stop();
    keyboard.write_all(b"\x03").unwrap();
    job.expect_line("interrupted");
    job.signal(SIGCONT);
    job.signal(SIGTERM);
    job.expect_line("ended");
    job.wait();
}

#[test]
fn the_status_and_arguments_are_the_commands() {
    let pool = Pool::new();
    assert_eq!(output(pool.run("--gpus 0", &["printf", "%s|", "--", "--pool", "", "a b"]), 0), ["--|--pool||a b|"]);
    pool.run("--gpus 0", &["sh", "-c", "exit 3"]).expect_exit(3);
    pool.run("--gpus 0", &["sh", "-c", "kill -TERM $$"]).expect_exit(143);
    expect_error(pool.run("--gpus 0", &["no-such-program"]), 127, "no-such-program");
    expect_error(pool.run("--gpus 0", &["/"]), 126, "cannot execute");
    pool.assert_gone();
}

#[test]
fn a_bad_flag_is_named() {
    let pool = Pool::new();
    let too_many = format!("--gpus={}", Vec::from_iter((0..65).map(|gpu| gpu.to_string())).join(","));
    let too_long = format!("--gpus={}", "a".repeat(500));
    let bad_gpus = ["--gpus=", "--gpus=0,,1", "--gpus=0,1,0", "--gpus=1,01", "--gpus=-1", &too_many, &too_long];
    let others = ["--tokens=0", "--tokens=18446744073709551615 --gpus=0,1", "--timeout=-1", "--timeout=soon"];
    let ranges = ["--gpus=3-0", "--gpus=0-", "--gpus=0-64", "--gpus=0-99999999999999999999", "--gpus=0-2,1"];
    let lab =
        ["--count=0", "--count=-1", "--priority=high", "--min-free=-1G", "--min-free=lots", "--group=no-such-group"];
    for flags in bad_gpus.into_iter().chain(others).chain(ranges).chain(lab) {
        expect_error(pool.run(flags, &["true"]), 2, flags.split('=').next().unwrap());
    }
    pool.assert_gone();

    let holder = pool.enter("--gpus 0,1 --tokens 2", HOLD);
    expect_error(pool.run("--gpus 0,2", &["true"]), 2, "--gpus is 0,2, but the pool has 0,1");
    expect_error(pool.run("--tokens 1", &["true"]), 2, "--tokens is 1, but the pool has 2");
    pool.run("--gpus 1,0 --tokens 2", &["true"]).expect_exit(0);
    finish(holder);
}

#[test]
fn a_pool_has_64_gpus_and_256_tokens() {
    let pool = Pool::new();
    let all = Vec::from_iter((0..64).map(|gpu| gpu.to_string())).join(",");
    assert_eq!(output(pool.run("--gpus 0-63 --tokens 4 --count 64", &["printenv", VISIBLE]), 0), [all]);
    pool.run("--gpus 0 --tokens 256", &["true"]).expect_exit(0);
    for flags in ["--gpus 0-63 --tokens 5", "--gpus 0 --tokens 257"] {
        expect_error(pool.run(flags, &["true"]), 2, "256");
    }
    pool.assert_gone();
}

#[test]
fn without_a_gpu_the_error_says_to_name_some() {
    let pool = Pool::new();
    let mut command = pool.command("run", "true");
    command.env(VISIBLE, "");
    expect_error(Process::spawn("gpu run", command), 1, "--gpus");
    pool.assert_gone();
}

#[test]
fn a_named_pool_is_private_to_its_user_and_goes_with_its_last_job() {
    let name = common::Job::new(1).name();
    let file = format!("/dev/shm/pshm.gpu.{}.{name}", geteuid());
    let mut command = Command::new(PSHM);
    command.args(["gpu", "run", "--pool", &name, "--gpus", "0", "stat", "--format=%a", &file]);
    assert_eq!(output(Process::spawn("gpu run", command), 0), ["600"]);
    assert!(!Path::new(&file).exists());
}

#[test]
fn status_lists_holders_and_waiters_as_harmless_text() {
    let pool = Pool::new();
    assert!(pool.status("")[0].ends_with("is not in use") && pool.requests().is_empty());
    pool.assert_gone();

    let jobs = [pool.enter("--gpus GPU-ab12", "read a"), pool.enter("", "read b #\x1b[2J\n\u{9b}\u{202e}é")];
    let [holder, waiter] = jobs.each_ref().map(|job| job.pid().as_raw());
    let escaped = r"sh -c read b #\u{1b}[2J\n\u{9b}\u{202e}é";
    let user = nix::unistd::User::from_uid(geteuid()).unwrap().map_or(geteuid().to_string(), |user| user.name);
    let objects = [
        json!({ "state": "holding", "gpu": "GPU-ab12", "gpus": ["GPU-ab12"], "pid": holder, "command": "sh -c read a" }),
        json!({ "state": "waiting", "gpu": null, "gpus": [], "pid": waiter, "command": escaped }),
    ];
    let (requests, rows) = (pool.requests(), pool.status(""));
    assert_eq!((requests.len(), rows.len()), (2, 4));
    for ((mut expected, found), row) in objects.into_iter().zip(requests).zip(&rows[2..]) {
        assert!((0.0..120.0).contains(&found["seconds"].as_f64().unwrap()));
        let common = json!({ "user": user, "priority": 0, "count": 1, "seconds": found["seconds"] });
        expected.as_object_mut().unwrap().extend(common.as_object().unwrap().clone());
        assert_eq!(found, expected);
        let (words, text) = (Vec::from_iter(row.split_whitespace()), |key: &str| found[key].as_str().unwrap_or("(1)"));
        assert_eq!(words[..5], [text("state"), text("gpu"), &found["pid"].to_string(), &user, "0"]);
        assert!(words[5].starts_with("00:0") && row.ends_with(text("command")), "{row}");
    }
    for mut job in jobs {
        job.tell("end");
        job.wait();
    }
}
