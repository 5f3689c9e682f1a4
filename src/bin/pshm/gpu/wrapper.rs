//! `pshm gpu run`: waits for a token, and holds it until the guard and all below it have gone.

use std::io::{self, PipeReader};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{panic, thread};

use pshm::Deadline;
use pshm::gpu::{Partition, Task, Token};

use super::error::Error;
use super::options::Run;
use super::pool;
use super::supervise::Supervisor;
use crate::run::{Signals, cannot};

/// The least time allowed for steps that are brief unless a peer is stopped, so that `--timeout 0` can succeed.
const SET_UP: Duration = Duration::from_secs(5);

/// Returns the command's status.
pub fn run(options: &Run) -> Result<u8, Error> {
    // First, so that the driver's threads inherit the mask.
    let mut signals = Signals::take_over()?;
    let give_up_at = Instant::now().checked_add(options.timeout);
    let time_left = || give_up_at.map_or(Duration::MAX, |time| time.saturating_duration_since(Instant::now()));

    let set_up = time_left().max(SET_UP).into();
    let store = options.pool.open_or_create(set_up)?;
    let partition = pool::join(&store, options.gpus.as_deref(), options.tokens, set_up)?;
    let label = Vec::from_iter(options.command.iter().map(|word| word.to_string_lossy())).join(" ");
    let [mut task, mut last_try] = [(); 2].map(|()| partition.task(&label));
    let token = match acquire(&partition, &mut task, &mut signals, give_up_at)? {
        Some(token) => token,
        // The time may have been up before the request was made.
        None => last_try.acquire_by(Deadline::NOW)?,
    };

    // Unlike its path, this name still works once the program has been replaced.
    let mut guard = Command::new("/proc/self/exe");
    guard.arg0("pshm").args(["gpu", "guard", &format!("--pool={}", options.pool.name)]);
    guard.args([token.index().to_string(), time_left().max(SET_UP).as_secs_f64().to_string()]);
    guard.arg("--").args(&options.command).env("CUDA_VISIBLE_DEVICES", &partition.gpus()[token.gpu()]);
    Supervisor::start(guard, &mut signals)?.finish(|| false)
}

/// `None` once the time is up.
fn acquire<'a>(
    partition: &Partition,
    task: &'a mut Task,
    signals: &mut Signals,
    give_up_at: Option<Instant>,
) -> Result<Option<Token<'a>>, Error> {
    let stop = AtomicBool::new(false);
    let (wait_is_over, waiting) = io::pipe().map_err(cannot("make a pipe"))?;
    thread::scope(|scope| {
        let watcher = thread::Builder::new().spawn_scoped(scope, || {
            let outcome = watch(signals, &wait_is_over, give_up_at);
            stop.store(true, SeqCst);
            partition.wake();
            outcome
        });
        let watcher = watcher.map_err(cannot("start a thread"))?;
        let token = task.acquire_unless(&stop);
        drop(waiting);
        watcher.join().unwrap_or_else(|panic| panic::resume_unwind(panic))?;
        Ok(token?)
    })
}

/// Returns when the wait is over or the time is up, and fails at a signal.
fn watch(signals: &mut Signals, wait_is_over: &PipeReader, give_up_at: Option<Instant>) -> Result<(), Error> {
    loop {
        let is_over = signals.sleep(Some(wait_is_over.as_fd()), give_up_at)?;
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
    }
}
