//! Waits that a signal ends, so that the process leaves its topic before it dies.

#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Read, Write};
use std::process::ExitCode;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32};
use std::time::{Duration, Instant};

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, raise, sigaction};
use nix::unistd::alarm;

use super::error::Error;

/// A signal does not end a channel's wait, so that is cut into turns.
const TURN: Duration = Duration::from_millis(100);

/// The first that has come, or 0.
static SIGNAL: AtomicI32 = AtomicI32::new(0);
/// A second has passed since.
static IS_LATE: AtomicBool = AtomicBool::new(false);

/// The alarm also interrupts a call that began just after its look at `SIGNAL`.
extern "C" fn note(signal: i32) {
    let is_first = SIGNAL.compare_exchange(0, signal, Relaxed, Relaxed).is_ok();
    if is_first || signal == libc::SIGALRM {
        IS_LATE.store(!is_first, Relaxed);
        alarm::set(1);
    }
}

/// Returns the handler that it had. Interrupted calls are not restarted.
fn handle(signal: Signal, handler: SigHandler) -> Option<SigHandler> {
    // SAFETY: `note` only uses atomics and `alarm`, and the earlier handler is never called.
    let before = unsafe { sigaction(signal, &SigAction::new(handler, SaFlags::empty(), SigSet::empty())) };
    before.ok().map(|action| action.handler())
}

pub fn catch_signals() {
    handle(Signal::SIGALRM, SigHandler::Handler(note));
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP] {
        // As under `nohup`.
        if matches!(handle(signal, SigHandler::Handler(note)), Some(SigHandler::SigIgn)) {
            handle(signal, SigHandler::SigIgn);
        }
    }
}

/// Dies of the signal that has come, if any, since only that ends a shell's loop. A container's first process cannot.
pub fn obey_signal() -> Option<ExitCode> {
    let signal = Signal::try_from(SIGNAL.load(Relaxed)).ok()?;
    handle(signal, SigHandler::SigDfl);
    _ = raise(signal);
    Some(ExitCode::from(128 + signal as u8))
}

pub fn check() -> Result<(), Error> {
    if SIGNAL.load(Relaxed) == 0 { Ok(()) } else { Err(Error::Signalled) }
}

/// Repeats `attempt`, which waits for as long as it is told to, until `timeout` has passed.
pub fn patiently<T>(
    timeout: Duration,
    awaited: &'static str,
    mut attempt: impl FnMut(Duration) -> Result<T, Error>,
) -> Result<T, Error> {
    let (start, mut left) = (Instant::now(), timeout);
    loop {
        check()?;
        match attempt(left.min(TURN)) {
            Err(Error::Topic(pshm::Error::TimedOut)) if left.is_zero() => return Err(Error::TimedOut(awaited)),
            // The last turn only tries. It finds what came while this process was stopped.
            Err(Error::Topic(pshm::Error::TimedOut)) => left = timeout.saturating_sub(start.elapsed()),
            outcome => return outcome,
        }
    }
}

/// A signal ends reading at once. Writing gets a second, for the samples that have been taken.
pub struct Stoppable(pub File);

impl Read for Stoppable {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        check().map_err(io::Error::other).and_then(|()| self.0.read(into))
    }
}

impl Write for Stoppable {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if IS_LATE.load(Relaxed) { Err(io::Error::other(Error::Signalled)) } else { self.0.write(bytes) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
