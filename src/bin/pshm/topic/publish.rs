//! `pshm pub`: lines or files into a topic.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, IsTerminal, Read, Seek};
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;

use nix::fcntl::OFlag;
use nix::sys::stat::Mode;
use nix::unistd::{AccessFlags, access};
use pshm::Channel;
use pshm::channel::{Loan, Sender};

use super::error::Error;
use super::options::Pub;
use super::stop::{Stoppable, patiently};
use super::warn;
use crate::words::count;

const STDIN: &str = "-";

struct Publisher {
    sender: Sender<[u8]>,
    timeout: Duration,
    had_subscriber: bool,
    /// The samples that were published while it had none.
    unheard: usize,
}

pub fn run(options: &Pub) -> Result<(), Error> {
    let Pub { name, files, subscribers, timeout, topic } = options;
    // A file may hold values of any type. A line that has their length would do so only by chance.
    let end = |channel: Channel| if files.is_empty() { channel } else { channel.of_any_type() }.publisher();
    let sender = topic.open(name, *timeout, end)?;
    let mut publisher = Publisher { sender, timeout: *timeout, had_subscriber: *subscribers != 0, unheard: 0 };
    files.iter().filter(|&path| path != Path::new(STDIN)).try_for_each(|path| publisher.check_file(path))?;
    publisher.await_subscribers(*subscribers)?;
    let outcome = match &files[..] {
        [] => publisher.send_lines(),
        files => files.iter().try_for_each(|path| publisher.send_file(path)),
    };
    if publisher.unheard != 0 {
        warn("pub", format_args!("published {} with no subscriber", count(publisher.unheard, "sample")));
    }
    outcome
}

impl Publisher {
    fn await_subscribers(&self, least: usize) -> Result<(), Error> {
        if self.sender.receivers()? < least && io::stderr().is_terminal() {
            warn("pub", format_args!("waiting for {}", count(least, "subscriber")));
        }
        patiently(self.timeout, "subscribers", |turn| Ok(self.sender.wait_for_receivers(least).wait_by(turn)?))
    }

    fn send_lines(&mut self) -> Result<(), Error> {
        let unreadable = |cause| Error::Io("read stdin".into(), cause);
        let mut input = BufReader::with_capacity(64 << 10, open(STDIN.as_ref()).map_err(unreadable)?);
        let (mut line, most) = (Vec::new(), self.sender.largest() as u64 + 1);
        for number in 1_u64.. {
            line.clear();
            if input.by_ref().take(most).read_until(b'\n', &mut line).map_err(unreadable)? == 0 {
                break;
            }
            self.send_copy(line.strip_suffix(b"\n").unwrap_or(&line), || format!("line {number}"))?;
        }
        Ok(())
    }

    /// Finds a mistake before anything is sent or waited for. Opening a named pipe would disturb its writer.
    fn check_file(&self, path: &Path) -> Result<(), Error> {
        let unreadable = Error::of_file("read", path);
        let status = fs::metadata(path).map_err(unreadable)?;
        access(path, AccessFlags::R_OK).map_err(|errno| unreadable(errno.into()))?;
        if status.is_dir() {
            return Err(unreadable(ErrorKind::IsADirectory.into()));
        }
        self.check_length(status.len() as usize, || format!("{path:?}"))
    }

    fn send_file(&mut self, path: &Path) -> Result<(), Error> {
        let unreadable = Error::of_file("read", path);
        let mut file = open(path).map_err(unreadable)?;
        let status = file.0.metadata().map_err(unreadable)?;
        if status.is_file() && status.len() != 0 && file.0.stream_position().is_ok_and(|position| position == 0) {
            self.check_length(status.len() as usize, || format!("{path:?}"))?;
            let mut loan = self.loan(status.len() as usize)?;
            if file.read_exact(&mut loan).is_ok() && file.read(&mut [0]).is_ok_and(|more| more == 0) {
                return self.publish(loan);
            }
            // It has changed, or does not know its length, as in `/sys`. An error is met again below.
            file.0.rewind().map_err(unreadable)?;
        }
        let mut bytes = Vec::new();
        file.take(self.sender.largest() as u64 + 1).read_to_end(&mut bytes).map_err(unreadable)?;
        self.send_copy(&bytes, || format!("{path:?}"))
    }

    fn check_length(&self, len: usize, what: impl FnOnce() -> String) -> Result<(), Error> {
        let largest = self.sender.largest();
        if len > largest { Err(Error::TooLong { what: what(), largest }) } else { Ok(()) }
    }

    fn send_copy(&mut self, bytes: &[u8], what: impl FnOnce() -> String) -> Result<(), Error> {
        self.check_length(bytes.len(), what)?;
        let mut loan = self.loan(bytes.len())?;
        loan.copy_from_slice(bytes);
        self.publish(loan)
    }

    fn loan(&self, len: usize) -> Result<Loan<[u8]>, Error> {
        let awaited = "room; `pshm inspect` shows who holds up the topic";
        patiently(self.timeout, awaited, |turn| Ok(self.sender.loan_slice(len).wait_by(turn)?))
    }

    fn publish(&mut self, loan: Loan<[u8]>) -> Result<(), Error> {
        // Afterwards, one that has got this sample may have left already.
        let has_subscriber = self.sender.receivers()? != 0;
        if std::mem::replace(&mut self.had_subscriber, has_subscriber) && !has_subscriber {
            warn("pub", "the last subscriber has gone; carrying on without one");
        }
        self.unheard += usize::from(!has_subscriber);
        Ok(self.sender.publish(loan)?)
    }
}

fn open(path: &Path) -> io::Result<Stoppable> {
    let descriptor = match path == Path::new(STDIN) {
        true => io::stdin().as_fd().try_clone_to_owned()?,
        // After a signal, `File::open` would go on waiting for a named pipe's writer.
        false => nix::fcntl::open(path, OFlag::O_RDONLY | OFlag::O_NOCTTY, Mode::empty())?,
    };
    Ok(Stoppable(File::from(descriptor)))
}
