//! Decides whether a failed rank is started again, and starts it.

use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;

use super::Options;
use super::children::{Children, Exit};
use super::error::Error;
use super::leftovers;
use super::output::Output;
use super::signals::Received;
use super::spawn::Spawner;

pub struct Restarts<'a> {
    spawner: &'a Spawner<'a>,
    limit: u32,
    used: u32,
    used_by_rank: Vec<u32>,
    /// The signals that the launcher has passed on. A rank that dies of one was meant to.
    forwarded: BTreeSet<i32>,
    asked_to_end: bool,
}

impl<'a> Restarts<'a> {
    pub fn new(options: &Options, spawner: &'a Spawner) -> Self {
        let used_by_rank = vec![0; options.ranks];
        Self { spawner, limit: options.restart, used: 0, used_by_rank, forwarded: BTreeSet::new(), asked_to_end: false }
    }

    pub fn note(&mut self, signal: &Received) {
        self.forwarded.insert(signal.number);
        // A job under `nohup` outlives its terminal.
        self.asked_to_end |= signal.asks_to_end() && !(signal.number == libc::SIGHUP && signal.is_ignored());
    }

    /// Whether `exit` is a failure that nobody asked for, and a restart is left for it.
    pub fn cover(&self, exit: Exit, output: &Output) -> bool {
        let was_meant = exit.status.signal().is_some_and(|number| self.forwarded.contains(&number));
        self.used < self.limit && !exit.status.success() && !was_meant && !self.asked_to_end && !output.is_broken()
    }

    /// Clears the way for the replacement of `exit`, unless it could never join. Returns whether it could.
    pub fn make_room(&self, exit: Exit, children: &Children, output: &Output) -> bool {
        if children.ranks_left() + 1 < self.used_by_rank.len() {
            output.say(format_args!("not restarting rank {}, because another rank has finished", exit.rank));
            return false;
        }
        // The program behind a killed wrapper would keep the rank's place in the job.
        leftovers::kill_marked(children, &self.spawner.marks(exit.rank));
        true
    }

    /// Returns whether the replacement has started.
    pub fn replace(&mut self, exit: Exit, children: &mut Children, output: &Output) -> Result<bool, Error> {
        self.used += 1;
        self.used_by_rank[exit.rank] += 1;
        let child = match self.spawner.spawn(exit.rank, self.used_by_rank[exit.rank]) {
            Ok(child) => child,
            Err(error) => {
                output.say(format_args!("cannot restart rank {}: {error}", exit.rank));
                return Ok(false);
            }
        };
        children.add_rank(exit.rank, &child);
        output.say(format_args!("{exit}; restart {} of {}", self.used, self.limit));
        if let Some(pipes) = child.stdout.zip(child.stderr) {
            output.relay(exit.rank, pipes)?;
        }
        Ok(true)
    }
}
