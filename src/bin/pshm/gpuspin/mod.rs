//! `pshm gpuspin`: a periodic task that uses the CPU and shares GPUs with others.
//!
//! The task has a thread of its own. The main thread takes signals and writes the report and the timeline, so that no
//! job waits for a file, and no signal waits for a kernel or a stopped peer.

mod clock;
mod cpu;
mod data;
mod device;
mod error;
mod grants;
mod log;
mod options;
mod partition;
mod report;
mod start;
mod stop;
mod task;
mod timeline;
mod work;

use std::io::{self, Write};
use std::process::{self, ExitCode};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use crate::{fail, output};
use error::{Result, blame};
pub use options::Options;
use report::{Ending, Report};
use stop::Stop;
use task::Task;
use timeline::Timeline;

const TICK: Duration = Duration::from_millis(50);
/// A task that logs more waits for the main thread.
const MOST_UNREAD_SPANS: usize = 1 << 15;
/// How long a signalled task gets to end by itself. After that the process's end frees its locks.
const GRACE: Duration = Duration::from_secs(1);

pub fn run(options: &Options) -> ExitCode {
    let simulated = if options.simulate.is_some() { " (simulated)" } else { "" };
    for note in options.notes() {
        _ = writeln!(io::stderr(), "pshm gpuspin{simulated}: {note}");
    }
    let outcome = if options.calibrate {
        cpu::place(options).and_then(|()| print(cpu::calibrate(options.json))).map(|()| ExitCode::SUCCESS)
    } else {
        supervise(options, &format!("task {}{simulated}", process::id()))
    };
    outcome.unwrap_or_else(|error| fail(format_args!("pshm gpuspin{simulated}: {error}"), error.status()))
}

fn supervise(options: &Options, name: &str) -> Result<ExitCode> {
    let times = options.times()?;
    let open = |path| Timeline::open(path, name).map_err(blame("--timeline"));
    let mut timeline = options.timeline.as_deref().map(open).transpose()?;
    let signals = catch_signals().map_err(blame("cannot watch for signals"))?;
    let (stop, (spans, logged)) = (Arc::new(Stop::default()), mpsc::sync_channel(MOST_UNREAD_SPANS));
    let task = {
        let (options, name, stop) = (options.clone(), name.to_owned(), stop.clone());
        let run = move || Task { options: &options, times, name: &name, stop: &stop, spans }.run();
        thread::Builder::new().name("gpuspin-task".into()).spawn(run).map_err(blame("cannot start a thread"))?
    };

    let (mut report, mut signal, mut give_up) = (Report::default(), None, None);
    let (mut is_written, mut next_tick) = (Ok(true), Instant::now() + TICK);
    loop {
        thread::sleep(next_tick.saturating_duration_since(Instant::now()));
        next_tick = Instant::now() + TICK;
        if let (None, Ok(Some(received))) = (signal, signals.read_signal()) {
            signal = Signal::try_from(received.ssi_signo as i32).ok();
        }
        if give_up.is_none() && (signal.is_some() || is_written.is_err()) {
            stop.ask(task.thread());
            give_up = Some(Instant::now() + GRACE);
        }
        let (has_ended, is_overdue) = (task.is_finished(), give_up.is_some_and(|at| Instant::now() >= at));
        for span in logged.try_iter().take(MOST_UNREAD_SPANS) {
            report.add(&span);
            timeline.iter_mut().for_each(|timeline| timeline.add(&span));
            // A task that logs as fast as this reads must not put off signals and the timeline.
            if !has_ended && !is_overdue && Instant::now() >= next_tick {
                break;
            }
        }
        if let (Some(timeline), Ok(_)) = (&mut timeline, &is_written) {
            is_written = timeline.try_write();
        }
        if has_ended && !matches!(is_written, Ok(false)) || is_overdue {
            break;
        }
    }

    let outcome = task.is_finished().then(|| task.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
    let ending = Ending {
        name,
        is_simulated: options.simulate.is_some(),
        signal: signal.map(Signal::as_str),
        verified_bytes: outcome.transpose()?,
        jobs_due: times.duration.as_nanos().div_ceil(times.period.as_nanos()) as u64,
    };
    print(if options.json { report.json(&ending) } else { report.text(&ending) })?;
    if !is_written.map_err(blame("--timeline"))? {
        return Err(blame("--timeline")("another process kept the file locked, so it lacks this task's last events"));
    }
    Ok(signal.map_or(ExitCode::SUCCESS, |signal| ExitCode::from(128 + signal as u8)))
}

/// Call it before starting threads, which inherit the mask.
fn catch_signals() -> nix::Result<SignalFd> {
    let caught = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM]);
    caught.thread_block()?;
    SignalFd::with_flags(&caught, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)
}

fn print(text: String) -> Result<()> {
    output::print(&(text + "\n")).map_err(blame("cannot print the report"))
}
