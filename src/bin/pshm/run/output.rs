//! The threads that write: one for the launcher's messages and, with `--tag`, one for each stream.

use std::fmt::Display;
use std::io::{self, ErrorKind, PipeReader, PipeWriter};
use std::os::fd::{AsFd, OwnedFd};
use std::process::{ChildStderr, ChildStdout};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::error::{Error, cannot};
use super::relay::{Inlet, Relay, Sink};
use super::signals::{GRACE, Signals};

pub struct Output {
    messages: Sender<String>,
    /// For stdout and stderr, or none if the ranks write for themselves.
    inlets: Vec<Inlet>,
    relay_failed: Arc<AtomicBool>,
    /// Each returns false if it lost output that somebody wanted.
    writers: Vec<JoinHandle<bool>>,
    /// Reaches its end when all writers have. Unlike a join, that can be awaited together with signals.
    writers_done: PipeReader,
}

impl Output {
    /// `pipes` is in rank order, and empty if the ranks write for themselves.
    pub fn start(pipes: Vec<(ChildStdout, ChildStderr)>) -> Result<Self, Error> {
        let output = Self::start_writers(pipes.len()).map_err(cannot("start the threads that write output"))?;
        pipes.into_iter().enumerate().try_for_each(|(rank, pipes)| output.relay(rank, pipes))?;
        Ok(output)
    }

    fn start_writers(tagged_ranks: usize) -> io::Result<Self> {
        let (stdout, stderr) = Sink::stdout_and_stderr()?;
        let (writers_done, running) = io::pipe()?;
        let (messages, inbox) = mpsc::channel::<String>();
        let mut writers = Vec::new();
        let mut inlets = Vec::new();
        let relay_failed = Arc::new(AtomicBool::new(false));

        if tagged_ranks > 0 {
            for (name, sink) in [("stdout", stdout), ("stderr", stderr.clone())] {
                let (inlet, mut relay) = Relay::new(tagged_ranks)?;
                let (messages, failed) = (messages.clone(), relay_failed.clone());
                inlets.push(inlet);
                writers.push(start_writer(&running, move || {
                    let Err(cause) = relay.run(&sink) else { return true };
                    // `relay` still holds the pipes, so this is set before any rank dies of SIGPIPE.
                    failed.store(true, SeqCst);
                    let is_unwanted = cause.kind() == ErrorKind::BrokenPipe;
                    if !is_unwanted {
                        let _ = messages.send(format!("cannot write the ranks' {name}: {cause}"));
                    }
                    is_unwanted
                })?);
            }
        }
        writers.push(start_writer(&running, move || {
            for message in inbox {
                let _ = stderr.write(format!("pshm run: {message}\n").as_bytes());
            }
            true
        })?);
        Ok(Self { messages, inlets, relay_failed, writers, writers_done })
    }

    /// Tags what comes through the pipes as the output of `rank`.
    pub fn relay(&self, rank: usize, (stdout, stderr): (ChildStdout, ChildStderr)) -> Result<(), Error> {
        let mut streams = self.inlets.iter().zip::<[OwnedFd; 2]>([stdout.into(), stderr.into()]);
        streams.try_for_each(|(inlet, pipe)| inlet.add(rank, pipe)).map_err(cannot("watch a rank's output"))
    }

    /// Whether a relay has failed, or the reader of stdout or stderr has gone.
    pub fn is_broken(&self) -> bool {
        let (stdout, stderr) = (io::stdout(), io::stderr());
        // With no events asked for, `poll` reports only errors and hang-ups.
        let mut streams = [stdout.as_fd(), stderr.as_fd()].map(|stream| PollFd::new(stream, PollFlags::empty()));
        self.relay_failed.load(SeqCst) || poll(&mut streams, PollTimeout::ZERO).is_ok_and(|broken| broken > 0)
    }

    /// Queues a line for stderr. Never blocks.
    pub fn say(&self, message: impl Display) {
        let _ = self.messages.send(message.to_string());
    }

    /// Waits for the reader, but only briefly if the launcher has been asked to end. Returns whether all was written.
    pub fn finish(self, signals: &mut Signals) -> Result<bool, Error> {
        drop((self.messages, self.inlets));
        let mut give_up_at = None;
        loop {
            signals.collect(0)?;
            if signals.last_request_to_end().is_some() {
                give_up_at.get_or_insert_with(|| Instant::now() + GRACE);
            }
            if signals.sleep(Some(self.writers_done.as_fd()), give_up_at)? {
                return Ok(self.writers.into_iter().all(|writer| writer.join().unwrap_or(false)));
            }
            if give_up_at.is_some_and(|time| Instant::now() >= time) {
                return Ok(false);
            }
        }
    }
}

fn start_writer(running: &PipeWriter, write: impl FnOnce() -> bool + Send + 'static) -> io::Result<JoinHandle<bool>> {
    let running = running.try_clone()?;
    thread::Builder::new().spawn(move || {
        let _held_until_done = running;
        write()
    })
}
