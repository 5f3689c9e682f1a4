//! Receives the launcher's signals as data, and sleeps until there is one.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, Signal, Signal::*, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use super::error::{Error, cannot};

/// These do not end the launcher. Every other signal is caught, so that none ends it before its ranks.
const LEFT_ALONE: [Signal; 7] = [SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT, SIGWINCH, SIGURG, SIGPIPE];

/// How long processes get to end, and output gets to drain, once asked to.
pub const GRACE: Duration = Duration::from_secs(2);

/// The value queued with a signal that came from the terminal, so that a launcher further down knows it for one.
pub const TYPED: usize = 0x7073_686d;

/// A signal to pass on to the ranks.
pub struct Received {
    pub number: i32,
    /// The terminal has already sent it to this many ranks, except those that left the launcher's process group.
    pub ranks_reached: usize,
}

impl Received {
    pub fn asks_to_end(&self) -> bool {
        matches!(self.number, libc::SIGINT | libc::SIGTERM | libc::SIGHUP | libc::SIGQUIT)
    }

    /// Whether this process was started with the signal ignored, as by `nohup`. Being blocked, it arrives anyway.
    pub fn is_ignored(&self) -> bool {
        // SAFETY: zeros are a valid `sigaction`, and the call only fills it in.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(self.number, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
        }
    }
}

pub struct Signals {
    source: SignalFd,
    original_mask: SigSet,
    received: VecDeque<Received>,
    last_request_to_end: Option<Instant>,
}

impl Signals {
    pub fn take_over() -> Result<Self, Error> {
        // An inherited SIG_IGN would make the kernel discard the ranks' statuses.
        // SAFETY: the default action runs no code in this process.
        unsafe { signal(SIGCHLD, SigHandler::SigDfl) }.map_err(cannot("reset SIGCHLD"))?;
        let mut caught = SigSet::all();
        LEFT_ALONE.into_iter().for_each(|signal| caught.remove(signal));
        let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
        let source = SignalFd::with_flags(&caught, flags).map_err(cannot("watch for signals"))?;
        let original_mask = caught.thread_swap_mask(SigmaskHow::SIG_BLOCK).map_err(cannot("block signals"))?;
        Ok(Self { source, original_mask, received: VecDeque::new(), last_request_to_end: None })
    }

    /// Queues the signals that have arrived. SIGCHLD only ends a sleep, so reap between this and the next one.
    pub fn collect(&mut self, ranks_started: usize) -> Result<(), Error> {
        while let Some(info) = self.source.read_signal().map_err(cannot("read a signal"))? {
            let number = info.ssi_signo as i32;
            let passed_on = info.ssi_code == libc::SI_QUEUE && info.ssi_ptr == TYPED as u64;
            let typed =
                (info.ssi_code == libc::SI_KERNEL || passed_on) && matches!(number, libc::SIGINT | libc::SIGQUIT);
            let received = Received { number, ranks_reached: if typed { ranks_started } else { 0 } };
            if received.asks_to_end() {
                self.last_request_to_end = Some(Instant::now());
            }
            if number != libc::SIGCHLD {
                self.received.push_back(received);
            }
        }
        Ok(())
    }

    pub fn pop(&mut self) -> Option<Received> {
        self.received.pop_front()
    }

    pub fn last_request_to_end(&self) -> Option<Instant> {
        self.last_request_to_end
    }

    /// Sleeps until a signal arrives, `other` is readable or `deadline` passes. Returns whether `other` is readable.
    pub fn sleep(&self, other: Option<BorrowedFd>, deadline: Option<Instant>) -> Result<bool, Error> {
        let watch = |fd| PollFd::new(fd, PollFlags::POLLIN);
        let mut watched: Vec<_> = [self.source.as_fd()].into_iter().chain(other).map(watch).collect();
        let timeout = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()).into());
        match ppoll(&mut watched, timeout, None) {
            Ok(_) | Err(Errno::EINTR) => Ok(watched.get(1).is_some_and(|other| other.any() == Some(true))),
            Err(cause) => Err(cannot("wait for signals")(cause)),
        }
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        let _ = self.original_mask.thread_set_mask();
    }
}
