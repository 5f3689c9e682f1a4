//! Copies one stream of every rank to the launcher's, in whole tagged lines.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::mem;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, PoisonError};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};

/// A line is split when it outgrows this, or its rank's share of `UNFINISHED_BYTES`.
const LONGEST_LINE: usize = 1 << 20;
const UNFINISHED_BYTES: usize = 64 << 20;
const READ_BYTES: usize = 64 << 10;

/// Gives pipes to a [`Relay`], also while it runs.
pub struct Inlet {
    epoll: Arc<Epoll>,
    pipes: Sender<(usize, File)>,
}

impl Inlet {
    pub fn add(&self, rank: usize, pipe: impl Into<OwnedFd>) -> io::Result<()> {
        let pipe = File::from(pipe.into());
        self.epoll.add(&pipe, EpollEvent::new(EpollFlags::EPOLLIN, key(&pipe)))?;
        // If the relay has failed, this pipe is closed like its others.
        let _ = self.pipes.send((rank, pipe));
        Ok(())
    }
}

/// Dropping it closes the pipes, so after an error the ranks get SIGPIPE as they would without tags.
pub struct Relay {
    epoll: Arc<Epoll>,
    arrivals: Receiver<(usize, File)>,
    open: BTreeMap<u64, (File, Tagger)>,
    longest: usize,
}

impl Relay {
    pub fn new(ranks: usize) -> io::Result<(Inlet, Self)> {
        let epoll = Arc::new(Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?);
        let (pipes, arrivals) = mpsc::channel();
        let longest = LONGEST_LINE.min(UNFINISHED_BYTES / ranks);
        Ok((Inlet { epoll: epoll.clone(), pipes }, Self { epoll, arrivals, open: BTreeMap::new(), longest }))
    }

    /// Runs until the inlet has been dropped and every pipe has ended.
    pub fn run(&mut self, sink: &Sink) -> io::Result<()> {
        let mut input = vec![0; READ_BYTES];
        let mut lines = Vec::new();
        while !self.open.is_empty() || self.await_pipe() {
            // One event at a time is fair: epoll goes round the ready pipes.
            let mut ready = [EpollEvent::empty()];
            match self.epoll.wait(&mut ready, PollTimeout::NONE) {
                Err(Errno::EINTR) => continue,
                result => result?,
            };
            let key = ready[0].data();
            // `Inlet::add` sends a pipe just after it has told epoll.
            while !self.open.contains_key(&key) && self.await_pipe() {}
            let Some((pipe, tagger)) = self.open.get_mut(&key) else { continue };
            let length = pipe.read(&mut input)?;
            tagger.push(&input[..length], &mut lines);
            if length == 0 {
                tagger.finish(&mut lines);
                self.epoll.delete(pipe)?;
                self.open.remove(&key);
            }
            sink.write(&lines)?;
            lines.clear();
        }
        Ok(())
    }

    /// Returns false if no more will come.
    fn await_pipe(&mut self) -> bool {
        let Ok((rank, pipe)) = self.arrivals.recv() else { return false };
        let tagger = Tagger { tag: format!("[{rank}] "), unfinished: Vec::new(), longest: self.longest };
        self.open.insert(key(&pipe), (pipe, tagger));
        true
    }
}

/// Not the rank: its old pipe may still be open when its replacement's arrives.
fn key(pipe: &File) -> u64 {
    pipe.as_raw_fd() as u64
}

struct Tagger {
    tag: String,
    /// Holds no newline, and at most `longest` bytes between calls.
    unfinished: Vec<u8>,
    longest: usize,
}

impl Tagger {
    fn push(&mut self, input: &[u8], lines: &mut Vec<u8>) {
        for piece in input.split_inclusive(|&byte| byte == b'\n') {
            let text = piece.strip_suffix(b"\n");
            self.unfinished.extend_from_slice(text.unwrap_or(piece));
            while self.unfinished.len() > self.longest {
                let rest = self.unfinished.split_off(self.longest);
                self.end_line(lines);
                self.unfinished = rest;
            }
            if text.is_some() {
                self.end_line(lines);
            }
        }
    }

    fn finish(&mut self, lines: &mut Vec<u8>) {
        if !self.unfinished.is_empty() {
            self.end_line(lines);
        }
    }

    fn end_line(&mut self, lines: &mut Vec<u8>) {
        lines.extend_from_slice(self.tag.as_bytes());
        lines.extend(mem::take(&mut self.unfinished));
        lines.push(b'\n');
    }
}

/// One of the launcher's streams. Its writes never interleave.
#[derive(Clone)]
pub struct Sink(Arc<Mutex<File>>);

impl Sink {
    /// The two are one sink if they lead to one place, as after `2>&1`.
    pub fn stdout_and_stderr() -> io::Result<(Self, Self)> {
        let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let stderr = File::from(io::stderr().as_fd().try_clone_to_owned()?);
        let identity = |file: &File| file.metadata().map(|metadata| (metadata.dev(), metadata.ino()));
        let same_place = identity(&stdout)? == identity(&stderr)?;
        let sink = |file| Self(Arc::new(Mutex::new(file)));
        let stdout = sink(stdout);
        Ok((stdout.clone(), if same_place { stdout } else { sink(stderr) }))
    }

    pub fn write(&self, mut bytes: &[u8]) -> io::Result<()> {
        let mut file = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        while !bytes.is_empty() {
            match file.write(bytes) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(written) => bytes = &bytes[written..],
                // Whoever shares the stream may have made it non-blocking.
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                    let _ = poll(&mut [PollFd::new(file.as_fd(), PollFlags::POLLOUT)], PollTimeout::NONE);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
