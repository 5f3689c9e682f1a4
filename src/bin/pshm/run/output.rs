//! The threads that write: one for the launcher's messages and, with `--tag`, one for each stream.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, ErrorKind, PipeReader, PipeWriter};
use std::os::fd::{AsFd, OwnedFd};
use std::process::{ChildStderr, ChildStdout};
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use super::error::{Error, cannot};
use super::relay::{Sink, relay};
use super::signals::{GRACE, Signals};

pub struct Output {
    messages: Sender<String>,
    /// Each returns false if it lost output that somebody wanted.
    writers: Vec<JoinHandle<bool>>,
    /// Reaches its end when all writers have. Unlike a join, that can be awaited together with signals.
    writers_done: PipeReader,
}

impl Output {
    /// `pipes` is in rank order, and empty if the ranks write for themselves.
    pub fn start(pipes: Vec<(ChildStdout, ChildStderr)>) -> Result<Self, Error> {
        Self::start_writers(pipes).map_err(cannot("start the threads that write output"))
    }

    fn start_writers(pipes: Vec<(ChildStdout, ChildStderr)>) -> io::Result<Self> {
        let (stdout, stderr) = Sink::stdout_and_stderr()?;
        let (writers_done, running) = io::pipe()?;
        let (messages, inbox) = mpsc::channel::<String>();
        let mut writers = Vec::new();

        if !pipes.is_empty() {
            let (stdouts, stderrs): (Vec<_>, Vec<_>) =
                pipes.into_iter().map(|(out, err)| (into_file(out), into_file(err))).unzip();
            for (name, pipes, sink) in [("stdout", stdouts, stdout), ("stderr", stderrs, stderr.clone())] {
                let messages = messages.clone();
                writers.push(start_writer(&running, move || match relay(pipes, &sink) {
                    Err(cause) if cause.kind() != ErrorKind::BrokenPipe => {
                        let _ = messages.send(format!("cannot write the ranks' {name}: {cause}"));
                        false
                    }
                    _ => true,
                })?);
            }
        }
        writers.push(start_writer(&running, move || {
            for message in inbox {
                let _ = stderr.write(format!("pshm run: {message}\n").as_bytes());
            }
            true
        })?);
        Ok(Self { messages, writers, writers_done })
    }

    /// Queues a line for stderr. Never blocks.
    pub fn say(&self, message: impl Display) {
        let _ = self.messages.send(message.to_string());
    }

    /// Waits for the reader, but only briefly if the launcher has been asked to end. Returns whether all was written.
    pub fn finish(self, signals: &mut Signals) -> Result<bool, Error> {
        drop(self.messages);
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

fn into_file(pipe: impl Into<OwnedFd>) -> File {
    File::from(pipe.into())
}
