//! What every member does besides its group's work: it reports its steps, pauses, forks and dies when told to.
#![allow(unsafe_code)]

use std::fmt::Debug;
use std::hash::Hash;
use std::path::PathBuf;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::thread;
use std::time::Duration;

use nix::sys::signal::{SIGKILL, kill};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork, setpgid};
use pshm::Error;

use crate::WITNESS;
use crate::common::kills::{die_after, draw, variable};
use crate::counting::HEAP;
use crate::ledger::{Account, Check, Ledger};
use crate::stamp::Stamp;

pub struct Member {
    pub rank: usize,
    /// Greater than that of every earlier member of the group.
    pub life: usize,
    pub folder: PathBuf,
    /// A name that only this group uses.
    pub name: String,
    pub ledger: Ledger,
    seed: usize,
    child: AtomicI32,
}

impl Member {
    pub fn new() -> Self {
        let [rank, life, group, seed] =
            ["PSHM_RANK", "SOAK_LIFE", "SOAK_GROUP", "SOAK_SEED"].map(|name| variable::<usize>(name).unwrap());
        let (folder, job): (PathBuf, String) = (variable("SOAK_FOLDER").unwrap(), variable("PSHM_JOB").unwrap());
        // The supervisor finds a dead member's children by their process group.
        setpgid(Pid::this(), Pid::this()).unwrap();
        let (ledger, name) = (crate::ledger::open(&folder), format!("{job}-{group}"));
        let seed = draw((seed, group, life), usize::MAX);
        let member = Self { rank, life, folder, name, ledger, seed, child: AtomicI32::new(0) };
        member.light_fuse();
        member
    }

    pub fn account(&self) -> &Account {
        &self.ledger.members[self.rank]
    }

    pub fn dice(&self, purpose: impl Hash) -> Dice {
        Dice::new((self.seed, purpose))
    }

    pub fn stamp(&self, number: usize) -> Stamp {
        Stamp { sender: self.rank, life: self.life, number }
    }

    pub fn count(&self, check: Check) {
        self.ledger.checked[check as usize].fetch_add(1, Relaxed);
    }

    /// Runs both for ever, as threads 0 and 1.
    pub fn repeat(&self, first: impl FnMut(&mut Dice), second: impl FnMut(&mut Dice) + Send) {
        fn repeat(me: &Member, thread: usize, mut step: impl FnMut(&mut Dice)) {
            let mut dice = me.dice(thread);
            loop {
                step(&mut dice);
                me.end_step(thread);
            }
        }
        thread::scope(|scope| {
            scope.spawn(|| repeat(self, 1, second));
            repeat(self, 0, first);
        });
    }

    pub fn end_step(&self, thread: usize) {
        self.account().steps[thread].fetch_add(1, SeqCst);
        if (self.rank, thread) == (WITNESS, 0) {
            self.ledger.heap.store(HEAP.load(Relaxed), Relaxed);
        }
        self.light_fuse();
    }

    /// Between kills a group leaves most of its time to the others.
    pub fn pause(&self, dice: &mut Dice) {
        if !self.ledger.is_rushing.load(Relaxed) {
            thread::sleep(dice.micros(8000));
        }
    }

    /// A kill from outside mostly finds a member asleep. This one finds it at work.
    fn light_fuse(&self) {
        if self.account().fuse.load(Relaxed) != 0
            && let micros @ 1.. = self.account().fuse.swap(0, SeqCst)
        {
            self.ledger.timers.fetch_add(1, Relaxed);
            die_after(Duration::from_micros(micros as u64));
        }
    }

    /// The child must be refused `call`. It stays until the next fork, or until the group has got over this member's
    /// death, which it must not hide.
    pub fn fork_if_told<T: Debug>(&self, call: impl FnOnce() -> pshm::Result<T>) {
        if !self.account().is_to_fork.swap(false, SeqCst) {
            return;
        }
        if let last @ 1.. = self.child.load(Relaxed) {
            let last = Pid::from_raw(last);
            kill(last, SIGKILL).unwrap();
            assert_eq!(waitpid(last, None), Ok(WaitStatus::Signaled(last, SIGKILL, false)), "a child failed");
        }
        // SAFETY: the other threads hold no locks but pshm's and the allocator's, which both provide for a fork.
        if let ForkResult::Parent { child } = unsafe { fork() }.unwrap() {
            return self.child.store(child.as_raw(), Relaxed);
        }
        assert_eq!(call().unwrap_err(), Error::Forked);
        self.ledger.forks.fetch_add(1, Relaxed);
        // The supervisor closes this pipe.
        _ = nix::unistd::read(std::io::stdin(), &mut [0]);
        // SAFETY: it takes no pointers.
        unsafe { libc::_exit(0) }
    }

    /// Runs `body` in a place that a lock keeps others out of, and says whether the last one there never left.
    pub fn occupy(&self, place: usize, thread: usize, body: impl FnOnce()) -> bool {
        let (place, me) = (&self.ledger.occupants[place], 2 * std::process::id() as usize + thread);
        let last = place.swap(me, SeqCst);
        body();
        assert_eq!(place.swap(0, SeqCst), me, "two held one lock");
        last != 0
    }
}

/// Choices that follow from a key.
pub struct Dice(usize);

impl Dice {
    pub fn new(key: impl Hash) -> Self {
        Self(draw(key, usize::MAX))
    }

    pub fn below(&mut self, limit: usize) -> usize {
        self.0 = draw(self.0, usize::MAX);
        self.0 % limit
    }

    pub fn one_in(&mut self, cases: usize) -> bool {
        self.below(cases) == 0
    }

    /// Small numbers are as likely as large ones.
    pub fn scaled(&mut self, limit: usize) -> usize {
        self.below(limit) >> self.below(limit.ilog2() as usize)
    }

    /// A receiver calls this while it holds something, so that kills find it so, and that others get their share.
    pub fn dawdle(&mut self) {
        if self.one_in(2) {
            thread::sleep(self.micros(1000));
        }
    }

    pub fn micros(&mut self, limit: usize) -> Duration {
        Duration::from_micros(self.below(limit) as u64)
    }
}
