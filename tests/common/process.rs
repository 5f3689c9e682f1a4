//! A child process with a time limit, and the lines that it exchanges with the test.
#![allow(unsafe_code)]

use std::fmt::Display;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getppid};

use super::inspect::{field, is_asleep, thread_named, threads};

pub(super) const TIME_LIMIT: Duration = Duration::from_secs(120);
/// Sets what a child says apart from the rest of its output.
const SAID: &str = "said: ";

/// In a child: gives the test a line for [`Process::line`].
pub fn say(line: impl Display) {
    println!("{SAID}{line}");
}

/// In a child: waits for a line from [`Process::tell`].
pub fn hear() -> String {
    io::stdin().lines().next().expect("the test has gone").unwrap()
}

/// Dropping it kills the process, and shows its output if the test is failing.
pub struct Process {
    label: String,
    child: Child,
    deadline: Instant,
    lines: Receiver<String>,
    output: Vec<String>,
}

impl Process {
    /// The process dies with the calling thread, and inherits none of pshm's settings.
    pub fn spawn(label: impl Display, mut command: Command) -> Self {
        die_with_parent(&mut command);
        Self::spawn_within(TIME_LIMIT, label, command)
    }

    pub(super) fn spawn_within(limit: Duration, label: impl Display, mut command: Command) -> Self {
        for (name, _) in std::env::vars_os() {
            let is_setting = ["PSHM_", "GASNET_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix));
            if is_setting && command.get_envs().all(|(given, _)| given != name) {
                command.env_remove(name);
            }
        }
        let (reader, writer) = io::pipe().unwrap();
        command.stdin(Stdio::piped()).stdout(writer.try_clone().unwrap()).stderr(writer);
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        let (sender, lines) = mpsc::channel();
        let mut raw = BufReader::new(reader).split(b'\n').map_while(Result::ok);
        thread::spawn(move || raw.try_for_each(|line| sender.send(String::from_utf8_lossy(&line).into_owned())));
        Self { label: label.to_string(), child, deadline: Instant::now() + limit, lines, output: Vec::new() }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    #[track_caller]
    pub fn signal(&mut self, signal: Signal) {
        assert_eq!(self.status(), None, "{} has already ended", self.label);
        kill(self.pid(), signal).unwrap();
    }

    #[track_caller]
    pub fn kill(&mut self) {
        self.signal(Signal::SIGKILL);
        self.expect_signal(Signal::SIGKILL);
    }

    /// Returns once every thread has stopped.
    #[track_caller]
    pub fn stop(&mut self) {
        self.signal(Signal::SIGSTOP);
        let pid = self.pid();
        self.await_that("it has stopped", || threads(pid).iter().all(|thread| field(thread, "State").starts_with('T')));
    }

    /// Waits until a rank has taken its place in a job, which its keeper does before it first sleeps.
    #[track_caller]
    pub fn await_arrival(&mut self) {
        let pid = self.pid();
        self.await_that("it has arrived", || thread_named(pid, "pshm-keeper").is_some_and(|keeper| is_asleep(&keeper)));
    }

    #[track_caller]
    pub fn await_sleep(&mut self) {
        let pid = self.pid();
        self.await_that("it sleeps", || threads(pid).iter().all(|thread| is_asleep(thread)));
    }

    #[track_caller]
    pub fn expect_line(&mut self, line: &str) {
        assert_eq!(self.line(), line, "from {}", self.label);
    }

    /// Gives the child a line for [`hear`].
    pub fn tell(&mut self, line: impl Display) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    /// The next line that the child gave to [`say`].
    #[track_caller]
    pub fn line(&mut self) -> String {
        while let Some(line) = self.read_line() {
            if let Some((_, said)) = line.split_once(SAID) {
                return said.to_owned();
            }
        }
        panic!("{} ended or ran out of time before its next line", self.label);
    }

    /// Every line of standard output and standard error, once they have been closed.
    pub fn output(&mut self) -> &[String] {
        while self.read_line().is_some() {}
        &self.output
    }

    #[track_caller]
    pub fn expect_exit(&mut self, code: i32) {
        let status = self.wait();
        assert_eq!(status.code(), Some(code), "{} ended with {status}", self.label);
    }

    #[track_caller]
    pub fn expect_signal(&mut self, signal: Signal) {
        let status = self.wait();
        assert_eq!(status.signal(), Some(signal as i32), "{} ended with {status}", self.label);
    }

    /// Fails as soon as one fails, since the others may be waiting for it.
    #[track_caller]
    pub fn expect_success(processes: impl IntoIterator<Item = Self>) {
        let mut running: Vec<_> = processes.into_iter().collect();
        while !running.is_empty() {
            match running.iter_mut().position(|process| process.is_over()) {
                Some(index) => running.remove(index).expect_exit(0),
                None => pause(),
            }
        }
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        while !self.is_over() {
            pause();
        }
        let Some(status) = self.status() else { panic!("{} ran out of time", self.label) };
        status
    }

    /// Waits for something that the process cannot announce, such as a state in `/proc`.
    #[track_caller]
    pub fn await_that(&mut self, what: &str, mut holds: impl FnMut() -> bool) {
        while !holds() {
            assert!(!self.is_over(), "{} ended or ran out of time before {what}", self.label);
            pause();
        }
    }

    fn is_over(&mut self) -> bool {
        self.status().is_some() || Instant::now() >= self.deadline
    }

    fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    fn read_line(&mut self) -> Option<&String> {
        self.output.push(self.lines.recv_timeout(self.deadline.saturating_duration_since(Instant::now())).ok()?);
        self.output.last()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let ending = self.status().map_or("still running".to_owned(), |status| status.to_string());
        _ = self.child.kill();
        _ = self.child.wait();
        if thread::panicking() {
            // The reader needs a moment for the last lines, but a grandchild may hold the pipe open.
            self.deadline = Instant::now() + Duration::from_secs(1);
            let output = self.output().join("\n");
            eprintln!("---- {} ({ending}) ----\n{}", self.label, output.trim());
        }
    }
}

pub(super) fn die_with_parent(command: &mut Command) {
    let parent = Pid::this();
    let arm = move || {
        set_pdeathsig(Signal::SIGKILL)?;
        if getppid() == parent { Ok(()) } else { Err(Errno::ESRCH.into()) }
    };
    // SAFETY: the closure makes two system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(arm) };
}

fn pause() {
    thread::sleep(Duration::from_millis(2));
}
