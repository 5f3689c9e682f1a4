//! Starting a closure of the current test as ranks.

use std::cell::Cell;
use std::env;
use std::ffi::OsString;
use std::hash::{BuildHasher, RandomState};
use std::process::{self, Command};
use std::time::Duration;

use nix::sys::prctl::set_pdeathsig;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::Signal;
use pshm::Endpoint;

use super::process::{Process, TIME_LIMIT, die_with_parent};
use super::test_name;

/// Tells a rank which of its test's closures to run, counting from 0.
const PROGRAM: &str = "TEST_PROGRAM";
const STARTED: &str = "started";
/// The private memory that a rank may take, so that one that runs wild fails its test and spares the machine.
const MEMORY_LIMIT: u64 = 8 << 30;

thread_local! {
    static PROGRAMS_SEEN: Cell<usize> = const { Cell::new(0) };
}

/// A job with a name of its own. Its ranks get `PSHM_JOB`, `PSHM_RANK` and `PSHM_SIZE`.
#[derive(Clone)]
pub struct Job {
    size: usize,
    variables: Vec<(OsString, OsString)>,
    time_limit: Duration,
}

impl Job {
    pub fn new(size: usize) -> Self {
        // Process ids repeat between containers, so the name is random.
        let name = format!("test-{:016x}", RandomState::new().hash_one(process::id()));
        Self { size, variables: Vec::new(), time_limit: TIME_LIMIT }
            .env("PSHM_JOB", name)
            .env("PSHM_SIZE", size.to_string())
    }

    /// A job with the least queue depth and memory, where senders soon run out of room.
    pub fn cramped(size: usize) -> Self {
        Self::new(size).env("PSHM_QUEUE_DEPTH", "4").env("PSHM_QUEUE_MEMORY", "1MiB")
    }

    /// Sets a variable for every rank. pshm takes an empty one as not set.
    pub fn env(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }

    /// The value of `PSHM_JOB`. In a rank, read the variable instead.
    pub fn name(&self) -> String {
        let (_, name) = self.variables.iter().rfind(|(variable, _)| variable == "PSHM_JOB").unwrap();
        name.to_string_lossy().into_owned()
    }

    /// How long each rank may live.
    pub fn time_limit(self, time_limit: Duration) -> Self {
        Self { time_limit, ..self }
    }

    /// Runs `body` in every rank, between joining and a last barrier. All must succeed.
    #[track_caller]
    pub fn run(self, body: impl FnOnce(&Endpoint)) {
        self.run_unjoined(|| {
            let endpoint = Endpoint::join().unwrap();
            body(&endpoint);
            endpoint.barrier().unwrap();
        });
    }

    /// As [`run`](Self::run), for a body that joins and leaves by itself.
    #[track_caller]
    pub fn run_unjoined(self, body: impl FnOnce()) {
        let program = self.program(body);
        if !is_rank() {
            Process::expect_success(program.spawn_all());
        }
    }

    /// Starts nothing yet. A rank exits with 0 after `body`, or with 101 once any thread panics.
    pub fn program(self, body: impl FnOnce()) -> Program {
        let number = PROGRAMS_SEEN.replace(PROGRAMS_SEEN.get() + 1);
        if env::var(PROGRAM) == Ok(number.to_string()) {
            be_a_rank(body);
        }
        Program(self.env(PROGRAM, number.to_string()))
    }
}

/// A closure that can be started as any rank of its job, any number of times.
pub struct Program(Job);

impl Program {
    pub fn rank(&self, rank: usize) -> Launch {
        Launch { job: self.0.clone().env("PSHM_RANK", rank.to_string()), rank, prefix: Vec::new() }
    }

    pub fn spawn_all(&self) -> Vec<Process> {
        (0..self.0.size).map(|rank| self.rank(rank).spawn()).collect()
    }
}

/// One rank, about to start.
#[must_use]
pub struct Launch {
    job: Job,
    rank: usize,
    prefix: Vec<OsString>,
}

impl Launch {
    pub fn env(self, name: &str, value: impl Into<OsString>) -> Self {
        Self { job: self.job.env(name, value), ..self }
    }

    /// Starts the rank through a command, such as `unshare --user`. Signals go to that command.
    pub fn prefix(self, words: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self { prefix: words.into_iter().map(Into::into).collect(), ..self }
    }

    pub fn spawn(self) -> Process {
        assert!(!is_rank(), "a rank would start ranks; make every job and program before the first `spawn`");
        let mut words = self.prefix;
        words.push(env::current_exe().unwrap().into());
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).args([&test_name(), "--exact", "--include-ignored", "--nocapture", "--quiet"]);
        command.envs(self.job.variables);
        // This makes spawning a `fork`, which is slow in a large test, so a rank sees to it itself.
        if words.len() > 1 {
            die_with_parent(&mut command);
        }
        let label = format!("rank {} of {}", self.rank, self.job.size);
        let mut process = Process::spawn_within(self.job.time_limit, label, command);
        // A rank that never reaches its closure must not pass for one that has finished it.
        assert_eq!(process.line(), STARTED);
        process
    }
}

fn is_rank() -> bool {
    env::var_os(PROGRAM).is_some()
}

fn be_a_rank(body: impl FnOnce()) -> ! {
    // If the test has died already, saying that this rank has started fails.
    set_pdeathsig(Signal::SIGKILL).unwrap();
    let (soft, hard) = getrlimit(Resource::RLIMIT_DATA).unwrap();
    setrlimit(Resource::RLIMIT_DATA, soft.min(MEMORY_LIMIT), hard).unwrap();
    // Other threads might wait for the one that panicked. `resume_unwind` skips the hook.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        process::exit(101);
    }));
    super::say(STARTED);
    body();
    process::exit(0);
}
