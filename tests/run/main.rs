//! `pshm run`, with shells as the ranks.

#![cfg(feature = "cli")]

mod restart;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, PipeReader, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use nix::sched::{CpuSet, sched_getaffinity};
use nix::sys::signal::{Signal, Signal::*, kill};
use nix::unistd::Pid;

const PSHM: &str = env!("CARGO_BIN_EXE_pshm");
const TIME_LIMIT: Duration = Duration::from_secs(60);

/// Prints the rank's pid, then outlasts the time limit.
const SLEEPER: &str = "echo $$; exec sleep 100";
/// Says that the traps are set, and lets them run.
const IDLE: &str = "sleep 100 & echo ready; while kill -0 $!; do wait; done";

fn pshm_run(options: &str, script: &str) -> Command {
    let mut command = Command::new(PSHM);
    command.arg("run").args(options.split_whitespace()).args(["sh", "-c", script]);
    command
}

/// The launcher, started by the shell words in `prefix`.
fn through(prefix: &str, launcher: &Command) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", &format!("{prefix} \"$@\""), "sh", PSHM]).args(launcher.get_args());
    command
}

fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < TIME_LIMIT, "timed out waiting until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

fn proc_status(pid: Pid, key: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    Some(status.lines().find_map(|line| line.strip_prefix(key))?.trim().to_owned())
}

fn state(pid: Pid) -> Option<char> {
    proc_status(pid, "State:")?.chars().next()
}

fn is_dead(pid: Pid) -> bool {
    matches!(state(pid), None | Some('Z' | 'X'))
}

/// A stream's lines, read in the background.
struct Lines(Receiver<Vec<u8>>);

impl Lines {
    fn of(stream: impl Read + Send + 'static) -> Self {
        let (sender, receiver) = mpsc::channel();
        let mut lines = BufReader::new(stream).split(b'\n').map_while(Result::ok);
        thread::spawn(move || lines.try_for_each(|line| sender.send(line)));
        Self(receiver)
    }

    /// The next line, with bytes outside printable ASCII escaped.
    fn next(&self) -> Option<String> {
        let line = self.0.recv_timeout(TIME_LIMIT);
        assert_ne!(line, Err(RecvTimeoutError::Timeout));
        line.ok().map(|line| line.escape_ascii().to_string())
    }

    fn expect(&self, count: usize, line: &str) {
        (0..count).for_each(|_| assert_eq!(self.next().as_deref(), Some(line)));
    }

    fn pids(&self, count: usize) -> Vec<Pid> {
        let pid = |line: String| Pid::from_raw(line.rsplit(' ').next().unwrap().parse().unwrap());
        (0..count).map(|_| pid(self.next().unwrap())).collect()
    }

    fn rest(&self) -> Vec<String> {
        std::iter::from_fn(|| self.next()).collect()
    }
}

struct Launcher {
    child: Child,
    stdout: Lines,
    stderr: Lines,
}

struct Outcome {
    status: Option<i32>,
    /// Sorted, since ranks run in any order.
    stdout: Vec<String>,
    stderr: String,
}

impl Outcome {
    #[track_caller]
    fn expect(&self, status: i32, phrases: &[&str]) {
        assert_eq!(self.status, Some(status), "{}", self.stderr);
        phrases.iter().for_each(|phrase| assert!(self.stderr.contains(phrase), "no {phrase:?} in {:?}", self.stderr));
    }
}

impl Launcher {
    fn start(command: Command) -> Self {
        Self::start_with(command, Stdio::piped(), Stdio::piped())
    }

    fn start_with(mut command: Command, stdin: Stdio, stdout: Stdio) -> Self {
        let mut child = command.stdin(stdin).stdout(stdout).stderr(Stdio::piped()).spawn().unwrap();
        let stdout = child.stdout.take().map_or_else(|| Lines::of(io::empty()), Lines::of);
        let stderr = Lines::of(child.stderr.take().unwrap());
        Self { child, stdout, stderr }
    }

    fn start_unread(command: Command) -> (Self, PipeReader) {
        let (reader, writer) = io::pipe().unwrap();
        (Self::start_with(command, Stdio::piped(), writer.into()), reader)
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    /// Ends a `read` in rank 0.
    fn close_stdin(&mut self) {
        self.child.stdin = None;
    }

    fn finish(mut self) -> Outcome {
        self.close_stdin();
        eventually("the launcher ends", || self.child.try_wait().unwrap().is_some());
        let mut stdout = self.stdout.rest();
        stdout.sort();
        Outcome { status: self.child.wait().unwrap().code(), stdout, stderr: self.stderr.rest().join("\n") }
    }
}

impl Drop for Launcher {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn run(command: Command) -> Outcome {
    Launcher::start(command).finish()
}

#[test]
fn ranks_learn_their_place() {
    let outcome = run(pshm_run("--job demo -np 3 --", "echo $PSHM_JOB $PSHM_RANK $PSHM_SIZE"));
    outcome.expect(0, &[]);
    assert_eq!(outcome.stdout, ["demo 0 3", "demo 1 3", "demo 2 3"]);
    assert_eq!(outcome.stderr, "");
}

#[test]
fn each_launch_gets_a_new_job() {
    let launch = || run(through("PSHM_JOB=outer exec", &pshm_run("-n 2", "echo $PSHM_JOB"))).stdout;
    let (first, second) = (launch(), launch());
    assert_eq!(first[0], first[1]);
    assert_ne!(first[0], second[0]);
    assert!(first[0].len() < 40);
}

#[test]
fn arguments_pass_unchanged() {
    let mut command = pshm_run("-n 1", r#"echo "$*""#);
    command.args(["sh", "-np", "--tag", "--", "--help", "", "$HOME *"]).arg(OsStr::from_bytes(b"\xff"));
    assert_eq!(run(command).stdout, [r"-np --tag -- --help  $HOME * \xff"]);
}

#[test]
fn bad_settings_are_refused() {
    for ranks in ["0", "1025", "-1", "many", "99999999999999999999"] {
        run(pshm_run(&format!("-n {ranks}"), "true")).expect(2, &["1 to 1024"]);
    }
    run(through("PSHM_LOG=pshm=loud exec", &pshm_run("-n 1", "true"))).expect(2, &["PSHM_LOG"]);
    run(through("ulimit -n 100; exec", &pshm_run("-n 64 --tag", "true"))).expect(1, &["ulimit -Hn"]);
}

#[test]
fn a_command_that_cannot_run_gets_the_shells_status() {
    run(pshm_run("-n 2 /no/such/program", "")).expect(127, &["/no/such/program: command not found"]);
    run(pshm_run("-n 2 /dev/null", "")).expect(126, &["cannot execute /dev/null"]);
}

#[test]
fn only_rank_zero_reads_stdin() {
    let mut launcher = Launcher::start(pshm_run("-n 2 --tag", "cat; echo end"));
    launcher.stdout.expect(1, "[1] end");
    launcher.child.stdin.as_mut().unwrap().write_all(b"hello\n").unwrap();
    assert_eq!(launcher.finish().stdout, ["[0] end", "[0] hello"]);
}

#[test]
fn pinning_goes_round_the_allowed_cpus() {
    let allowed = sched_getaffinity(Pid::from_raw(0)).unwrap();
    let cpus = (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu).unwrap());
    let expected: Vec<_> = cpus.cycle().take(5).enumerate().map(|(rank, cpu)| format!("[{rank}] {cpu}")).collect();
    let script = "grep Cpus_allowed_list /proc/self/status | cut -f2";
    assert_eq!(run(pshm_run("-n 5 --pin --tag", script)).stdout, expected);
}

#[test]
fn a_failure_ends_even_stopped_and_stubborn_ranks() {
    let script = format!(
        "case $PSHM_RANK in
           0) read line; exit 7;;
           1) trap '' TERM; {SLEEPER};;
           2) trap 'echo terminated; exit' TERM; echo $$ >&2; kill -STOP $$;;
         esac"
    );
    let launcher = Launcher::start(pshm_run("-n 3", &script));
    let (stubborn, stopped) = (launcher.stdout.pids(1)[0], launcher.stderr.pids(1)[0]);
    eventually("rank 2 stops", || state(stopped) == Some('T'));
    let outcome = launcher.finish();
    outcome.expect(7, &["pshm run: rank 0 (pid ", "exited with status 7; ending the others"]);
    assert_eq!(outcome.stdout, ["terminated"]);
    assert!(is_dead(stubborn) && is_dead(stopped));
}

#[test]
fn a_fatal_signal_is_named() {
    run(pshm_run("-n 1", "kill -KILL $$")).expect(137, &["was killed by SIGKILL"]);
    run(pshm_run("-n 1", "kill -40 $$")).expect(168, &["was killed by signal 40"]);
}

#[test]
fn a_killed_rank_is_blamed_before_one_that_was_reaped_first() {
    let script = format!("if [ $PSHM_RANK = 0 ]; then echo $$ >&2; read line; exit 1; fi; {SLEEPER}");
    let mut launcher = Launcher::start(pshm_run("-n 2", &script));
    let (witness, victim) = (launcher.stderr.pids(1)[0], launcher.stdout.pids(1)[0]);
    launcher.signal(SIGSTOP);
    eventually("the launcher stops", || state(launcher.pid()) == Some('T'));
    kill(victim, SIGKILL).unwrap();
    launcher.close_stdin();
    eventually("both ranks end", || is_dead(witness) && is_dead(victim));
    launcher.signal(SIGCONT);
    launcher.finish().expect(137, &[&format!("rank 1 (pid {victim}) was killed by SIGKILL")]);
}

#[test]
fn keep_going_names_every_failure_and_returns_the_first() {
    let script = "[ $PSHM_RANK = 1 ] && exit 3; read line; echo survived; kill -KILL $$";
    let launcher = Launcher::start(pshm_run("-n 2 --keep-going", script));
    assert!(launcher.stderr.next().unwrap().ends_with("exited with status 3"));
    let outcome = launcher.finish();
    outcome.expect(3, &["rank 0", "SIGKILL"]);
    assert_eq!(outcome.stdout, ["survived"]);
}

#[test]
fn signals_are_forwarded() {
    for signal in [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM] {
        let script = format!("trap 'echo caught; exit 0' {}; {IDLE}", signal as i32);
        let launcher = Launcher::start(through("exec env --default-signal", &pshm_run("-n 2", &script)));
        launcher.stdout.expect(2, "ready");
        launcher.signal(signal);
        launcher.stdout.expect(2, "caught");
        launcher.finish().expect(0, &[]);
    }
}

#[test]
fn inherited_signal_settings_do_no_harm() {
    // No shell here: one may clear the mask by itself.
    let mut command = Command::new("env");
    command.args(["--block-signal=USR1", "--ignore-signal=CHLD", PSHM]);
    command.args(["run", "-n", "1", "grep", "SigBlk", "/proc/self/status"]);
    let outcome = run(command);
    outcome.expect(0, &[]);
    assert_eq!(outcome.stdout, [r"SigBlk:\t0000000000000000"]);
}

#[test]
fn a_terminal_feeds_rank_zero_and_interrupts_each_rank_once() {
    let terminal = nix::pty::openpty(None, None).unwrap();
    let script = format!("trap 'echo interrupted' INT; trap 'exit 0' TERM; read line && echo $line >&2; {IDLE}");
    let command = through("exec env --default-signal setsid --ctty", &pshm_run("-n 2", &script));
    let launcher = Launcher::start_with(command, terminal.slave.into(), Stdio::piped());
    let mut keyboard = File::from(terminal.master);
    keyboard.write_all(b"typed\n").unwrap();
    launcher.stderr.expect(1, "typed");
    launcher.stdout.expect(2, "ready");

    // With the launcher held back, a second SIGINT could not merge with the first.
    launcher.signal(SIGSTOP);
    eventually("the launcher stops", || state(launcher.pid()) == Some('T'));
    keyboard.write_all(b"\x03").unwrap();
    launcher.stdout.expect(2, "interrupted");
    launcher.signal(SIGCONT);
    launcher.signal(SIGTERM);
    let outcome = launcher.finish();
    outcome.expect(0, &[]);
    assert!(outcome.stdout.is_empty(), "{:?}", outcome.stdout);
}

#[test]
fn ranks_die_with_a_killed_launcher() {
    let launcher = Launcher::start(pshm_run("-n 3", SLEEPER));
    let ranks = launcher.stdout.pids(3);
    launcher.signal(SIGKILL);
    eventually("the ranks die", || ranks.iter().copied().all(is_dead));
}

#[test]
fn wrapped_ranks_end_with_the_launcher() {
    let launcher = Launcher::start(pshm_run("-n 2", &format!("sh -c 'trap \"\" TERM; {SLEEPER}'; true")));
    let programs = launcher.stdout.pids(2);
    launcher.signal(SIGTERM);
    launcher.finish().expect(143, &["SIGTERM"]);
    assert!(programs.into_iter().all(is_dead));
}

#[test]
fn leftovers_are_ended_but_earlier_children_are_not() {
    let prefix = "sleep 100 >&- 2>&- & echo $!; exec";
    let launcher = Launcher::start(through(prefix, &pshm_run("-n 1 --tag", "sleep 100 & echo $!")));
    let [earlier, leftover] = launcher.stdout.pids(2)[..] else { unreachable!() };
    let outcome = launcher.finish();
    assert!(!is_dead(earlier));
    kill(earlier, SIGKILL).unwrap();
    outcome.expect(0, &[]);
    assert!(is_dead(leftover));
}

#[test]
fn tags_keep_every_byte_on_its_own_stream() {
    let outcome = run(pshm_run("-n 1 --tag", r"printf 'a\377\n\nlast'; printf oops >&2"));
    assert_eq!(outcome.stdout, ["[0] ", r"[0] a\xff", "[0] last"]);
    assert_eq!(outcome.stderr, "[0] oops");
}

#[test]
fn tagged_lines_never_interleave() {
    let script =
        r#"lines() { yes "$(printf %09999d 0 | tr 0 $1)" | head -n 100; }; lines e >&2 & lines $PSHM_RANK; wait"#;
    let lines = run(through("exec 2>&1; exec", &pshm_run("-n 4 --tag", script))).stdout;
    assert_eq!(lines.len(), 800);
    let whole = |rank: usize| [rank.to_string(), "e".into()].map(|fill| format!("[{rank}] {}", fill.repeat(9999)));
    assert!(BTreeSet::from_iter(lines) == (0..4).flat_map(whole).collect());
}

#[test]
fn a_huge_line_is_passed_on_in_pieces() {
    let launcher = Launcher::start(pshm_run("-n 1 --tag", r"head -c 3145731 /dev/zero | tr '\0' x; cat"));
    launcher.stdout.expect(3, &format!("[0] {}", "x".repeat(1 << 20)));
    assert_eq!(launcher.finish().stdout, ["[0] xxx"]);
}

#[test]
fn a_closed_stdout_ends_the_ranks() {
    let (launcher, reader) = Launcher::start_unread(pshm_run("-n 2 --tag", "exec yes"));
    drop(reader);
    launcher.finish().expect(141, &["SIGPIPE"]);
}

#[test]
fn a_blocked_stdout_does_not_hold_up_signals() {
    // The tagged lines overfill the launcher's stdout, though they fit the rank's own pipe untagged.
    let script = "yes '' | head -n 30000; echo ready >&2; exec sleep 100";
    let (launcher, _reader) = Launcher::start_unread(pshm_run("-n 1 --tag", script));
    launcher.stderr.expect(1, "[0] ready");
    launcher.signal(SIGTERM);
    launcher.finish().expect(143, &["SIGTERM"]);
}

#[test]
fn lost_output_is_a_failure() {
    run(through("exec >/dev/full; exec", &pshm_run("-n 1 --tag", "echo lost"))).expect(1, &["cannot write"]);
}

#[test]
fn the_largest_job_runs_under_the_default_file_limit() {
    let outcome = run(through("ulimit -Sn 1024; exec", &pshm_run("-n 1024 --tag", "ulimit -Sn")));
    outcome.expect(0, &[]);
    assert_eq!(BTreeSet::from_iter(outcome.stdout), (0..1024).map(|rank| format!("[{rank}] 1024")).collect());
}
