//! `pshm gpu run`: waits for its tokens, and holds them until the guard and all below it have gone.

use std::io::{self, IsTerminal, PipeReader, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{panic, thread};

use indicatif::HumanBytes;
use pshm::Deadline;
use pshm::gpu::{Partition, Priority, Task, Token, Wish};

use super::allotment;
use super::error::Error;
use super::machine::{Machine, VARIABLE};
use super::memory::Gauge;
use super::options::Run;
use super::pool;
use super::supervise::Supervisor;
use crate::output::harmless;
use crate::run::{Signals, cannot};
use crate::words::count;

/// The least time allowed for steps that are brief unless a peer is stopped, so that `--timeout 0` can succeed.
const SET_UP: Duration = Duration::from_secs(5);
/// A shorter wait is not worth a word.
const SILENCE: Duration = Duration::from_millis(200);
/// A smaller `--min-free` lacks its unit.
const LEAST_FREE: u64 = 1 << 20;

/// Returns the command's status.
pub fn run(options: &Run) -> Result<u8, Error> {
    // First, so that the driver's threads inherit the mask.
    let mut signals = Signals::take_over()?;
    let give_up_at = Instant::now().checked_add(options.timeout);
    let time_left = || give_up_at.map_or(Duration::MAX, |time| time.saturating_duration_since(Instant::now()));

    options.pool.check_group()?;
    let set_up = time_left().max(SET_UP).into();
    let store = options.pool.open_or_create(set_up)?;
    let partition = pool::join(&store, options.gpus.as_deref(), options.tokens, set_up)?;
    let machine = Machine::default();
    let (allowed, gauge) = choose_gpus(options, &partition, &machine, set_up)?;
    let roomy = gauge.as_ref().map(|(gauge, least)| || gauge.with_free(*least));
    let wish = Wish { count: options.count, allowed, roomy: roomy.as_ref().map(|roomy| roomy as _), stop: None };

    let label = Vec::from_iter(options.command.iter().map(|word| word.to_string_lossy())).join(" ");
    let [mut task, mut last_try] = [(); 2].map(|()| partition.task(&label));
    [&mut task, &mut last_try].into_iter().for_each(|task| task.set_priority(Priority::Level(options.priority)));
    let notice = io::stderr().is_terminal().then(|| describe_wait(options, &partition, allowed));
    let mut tokens = acquire(&partition, &mut task, &wish, &mut signals, give_up_at, notice)?;
    if tokens.is_empty() {
        // The time may have been up before the request was made.
        tokens = last_try.acquire_as_wished(&wish, Deadline::NOW)?;
    }

    // Unlike its path, this name still works once the program has been replaced.
    let mut guard = Command::new("/proc/self/exe");
    guard.arg0("pshm").args(["gpu", "guard"]).args(options.pool.flags());
    guard.args(tokens.iter().map(|token| format!("--token={}", token.index())));
    guard.arg(time_left().max(SET_UP).as_secs_f64().to_string()).arg("--").args(&options.command);
    let gpus = Vec::from_iter(tokens.iter().map(|token| partition.gpus()[token.gpu()].as_str()));
    guard.env(VARIABLE, gpus.join(","));
    Supervisor::start(guard, &mut signals)?.finish(|| false)
}

/// The GPUs that could ever serve the command; and for `--min-free`, what tells their memory, and how much must be free.
fn choose_gpus(
    options: &Run,
    partition: &Partition,
    machine: &Machine,
    deadline: Deadline,
) -> Result<(u64, Option<(Gauge, u64)>), Error> {
    let check = |gpus: u64, whose| match gpus.count_ones() as usize {
        have if have < options.count => Err(Error::TooMany { count: options.count, whose, gpus: count(have, "GPU") }),
        _ => Ok(gpus),
    };
    let mut allowed = check(u64::MAX >> (64 - partition.gpus().len()), "the pool has")?;
    if options.gpus.is_none() {
        allowed = check(
            allowed & allotment::among(partition, machine, deadline)?,
            "of the pool, CUDA_VISIBLE_DEVICES allots",
        )?;
    }
    let Some(least) = options.min_free.filter(|&least| least != 0) else { return Ok((allowed, None)) };
    let gauge = Gauge::new(partition.gpus(), allowed, machine).map_err(Error::NoMemoryFigures)?;
    if least < LEAST_FREE {
        return Err(Error::NoUnit);
    }
    allowed = gauge.with_in_all(least)?;
    if allowed == 0 {
        return Err(Error::TooMuchMemory(HumanBytes(least)));
    }
    check(allowed, "--min-free could be met on")?;
    Ok((allowed, Some((gauge, least))))
}

fn describe_wait(options: &Run, partition: &Partition, allowed: u64) -> String {
    let among = partition.gpus().iter().enumerate().filter(|(gpu, _)| allowed >> gpu & 1 != 0);
    let among = Vec::from_iter(among.map(|(_, name)| name.as_str())).join(",");
    let memory = options.min_free.map(|bytes| format!(" with {} free", HumanBytes(bytes))).unwrap_or_default();
    let (gpus, among, status) = (count(options.count, "GPU"), harmless(&among), options.pool.status_command());
    format!("pshm gpu run: waiting for {gpus}{memory} among {among}; `{status}` shows the queue\n")
}

/// No tokens, once the time is up.
fn acquire<'a>(
    partition: &Partition,
    task: &'a mut Task,
    wish: &Wish<'_>,
    signals: &mut Signals,
    give_up_at: Option<Instant>,
    notice: Option<String>,
) -> Result<Vec<Token<'a>>, Error> {
    let stop = AtomicBool::new(false);
    let (wait_is_over, waiting) = io::pipe().map_err(cannot("make a pipe"))?;
    thread::scope(|scope| {
        let watcher = thread::Builder::new().spawn_scoped(scope, || {
            let outcome = watch(signals, &wait_is_over, give_up_at, notice);
            stop.store(true, SeqCst);
            partition.wake();
            outcome
        });
        let watcher = watcher.map_err(cannot("start a thread"))?;
        let tokens = task.acquire_as_wished(&Wish { stop: Some(&stop), ..*wish }, Deadline::NEVER);
        drop(waiting);
        watcher.join().unwrap_or_else(|panic| panic::resume_unwind(panic))?;
        Ok(tokens?)
    })
}

/// Returns when the wait is over or the time is up, and fails at a signal.
fn watch(
    signals: &mut Signals,
    wait_is_over: &PipeReader,
    give_up_at: Option<Instant>,
    mut notice: Option<String>,
) -> Result<(), Error> {
    let speak_at = Instant::now() + SILENCE;
    loop {
        let wake_at = give_up_at.into_iter().chain(notice.as_ref().map(|_| speak_at)).min();
        let is_over = signals.sleep(Some(wait_is_over.as_fd()), wake_at)?;
        signals.collect(0)?;
        while let Some(signal) = signals.pop() {
            // A script's `&` ignores SIGINT, but whoever sends it then means it.
            if signal.number == libc::SIGINT || !signal.is_ignored() {
                return Err(Error::Interrupted(signal.number));
            }
        }
        if is_over || give_up_at.is_some_and(|time| Instant::now() >= time) {
            return Ok(());
        }
        if let Some(notice) = notice.take_if(|_| Instant::now() >= speak_at) {
            _ = io::stderr().write_all(notice.as_bytes());
        }
    }
}
