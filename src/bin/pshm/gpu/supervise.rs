//! Sees one child to its end, and then all that it leaves behind.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::time::Instant;

use super::error::Error;
use crate::run::{Children, GRACE, Signals, spawn_tied};

pub struct Supervisor<'a> {
    children: Children,
    signals: &'a mut Signals,
}

impl<'a> Supervisor<'a> {
    pub fn start(command: Command, signals: &'a mut Signals) -> Result<Self, Error> {
        let mut children = Children::adopt_orphans()?;
        signals.collect(0)?;
        children.add_rank(0, &spawn_tied(command, "the command")?);
        Ok(Self { children, signals })
    }

    /// Forwards signals, and returns the child's status once no descendant is left.
    pub fn finish(self, must_kill: impl Fn() -> bool) -> Result<u8, Error> {
        let Self { mut children, signals } = self;
        let (mut status, mut kill_at) = (None, None);
        loop {
            signals.collect(1)?;
            while let Some(signal) = signals.pop() {
                children.forward(&signal);
            }
            while let Some(exit) = children.reap() {
                let was_killed = exit.status.signal() == Some(libc::SIGKILL);
                status = Some(exit.shell_status());
                kill_at = Some(if was_killed { Instant::now() } else { Instant::now() + GRACE });
            }

            // Any death may have left new orphans, so each pass looks again.
            let grace_ends = kill_at.filter(|&time| Instant::now() < time);
            if must_kill() || (kill_at.is_some() && grace_ends.is_none()) {
                children.kill();
            }
            if let Some(status) = status
                && !children.terminate()
            {
                return Ok(status);
            }
            signals.sleep(None, grace_ends)?;
        }
    }
}
