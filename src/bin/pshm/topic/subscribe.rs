//! `pshm sub`: a topic's samples to stdout, or into files.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use pshm::Deadline;
use pshm::channel::{Receiver, Sample};

use super::error::Error;
use super::folder::Folder;
use super::options::Sub;
use super::stop::{self, Stoppable, patiently};
use super::warn;
use crate::words::{count, shown};

/// After a signal it works off its backlog for this long, so that a script may end it as soon as `pub` has ended.
const LAST_CALL: Duration = Duration::from_millis(500);

struct Subscriber<'a> {
    options: &'a Sub,
    receiver: Receiver<[u8]>,
    folder: Option<Folder>,
    output: BufWriter<Stoppable>,
    is_terminal: bool,
    losses_told: u64,
    signalled_at: Option<Instant>,
}

pub fn run(options: &Sub) -> Result<(), Error> {
    let stdout = io::stdout().as_fd().try_clone_to_owned().map_err(Error::of_output)?;
    let mut subscriber = Subscriber {
        options,
        folder: options.into.as_deref().map(Folder::open).transpose()?,
        receiver: options.topic.open(&options.name, options.timeout, |channel| channel.of_any_type().subscriber())?,
        is_terminal: stdout.is_terminal(),
        output: BufWriter::with_capacity(64 << 10, Stoppable(stdout.into())),
        losses_told: 0,
        signalled_at: None,
    };
    let outcome = (0..options.count.unwrap_or(usize::MAX)).try_for_each(|_| subscriber.pass_one());
    let flushed = subscriber.flush();
    if stop::check().is_err() {
        subscriber.tell_loss(subscriber.receiver.lost()?.saturating_sub(subscriber.losses_told));
    }
    outcome.and(flushed)
}

impl Subscriber<'_> {
    fn pass_one(&mut self) -> Result<(), Error> {
        let sample = self.take()?;
        if sample.lost_before() != 0 {
            // So that the note stands at the gap.
            let flushed = self.flush();
            self.tell_loss(sample.lost_before());
            flushed?;
        }
        match &mut self.folder {
            None => self.print(&sample).map_err(Error::of_output),
            Some(folder) => {
                let path = folder.add(&sample)?;
                self.print(path.as_os_str().as_bytes()).map_err(Error::of_output)?;
                self.flush()
            }
        }
    }

    /// Output is gathered only while there is a backlog.
    fn take(&mut self) -> Result<Sample<[u8]>, Error> {
        if stop::check().is_err() && self.signalled_at.get_or_insert_with(Instant::now).elapsed() > LAST_CALL {
            warn("sub", "a signal has ended it before it caught up");
            return Err(Error::Signalled);
        }
        match self.receiver.recv().wait_by(Deadline::NOW) {
            Err(pshm::Error::WouldBlock) => self.flush()?,
            taken => return Ok(taken?),
        }
        let taken = patiently(self.options.timeout, "a sample", |turn| match self.receiver.recv().wait_by(turn) {
            Err(pshm::Error::TimedOut) if has_reader_gone() => Err(Error::Unread),
            taken => Ok(taken?),
        });
        match taken {
            Err(Error::Signalled) => self.receiver.recv().wait_by(Deadline::NOW).or(taken),
            taken => taken,
        }
    }

    fn print(&mut self, bytes: &[u8]) -> io::Result<()> {
        let Self { output, options: Sub { raw, .. }, .. } = self;
        if self.is_terminal {
            let is_layout = |byte: &u8| *byte == b'\t' || (*raw && *byte == b'\n');
            for piece in bytes.split_inclusive(is_layout) {
                let (text, layout) = piece.split_at(piece.len() - usize::from(piece.last().is_some_and(is_layout)));
                output.write_all(shown(text).as_bytes())?;
                output.write_all(layout)?;
            }
        } else {
            output.write_all(bytes)?;
        }
        output.write_all(if *raw { b"" } else { b"\n" })
    }

    fn flush(&mut self) -> Result<(), Error> {
        self.output.flush().map_err(Error::of_output)
    }

    fn tell_loss(&mut self, lost: u64) {
        self.losses_told += lost;
        if lost != 0 {
            warn("sub", format_args!("lost {}", count(lost as usize, "sample")));
        }
    }
}

/// On a quiet topic, no write would find that out.
fn has_reader_gone() -> bool {
    poll(&mut [PollFd::new(io::stdout().as_fd(), PollFlags::empty())], PollTimeout::ZERO) == Ok(1)
}
