//! One thread for each group stops, kills and replaces its members, and sees that the rest go on.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};
use std::{fs, thread};

use nix::sys::signal::{SIGCONT, SIGKILL, SIGSTOP, kill};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid, waitpid};
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::common::inspect::{field, threads};
use crate::common::{Process, Program};
use crate::ledger::Ledger;
use crate::member::Dice;
use crate::resources::History;
use crate::{GROUPS, MEMBERS, WITNESS};

/// A thread that takes no step for this long hangs.
const PATIENCE: Duration = Duration::from_secs(60);
/// So that each group has a history, however slow it is beside the others.
const LEAST_ROUNDS: usize = 10;

/// What the supervisors share. They draw on one count of kills, so that all groups are busy to the end.
pub struct Soak {
    program: Program,
    seed: usize,
    kills_left: AtomicUsize,
    has_failed: AtomicBool,
}

pub struct Outcome {
    pub kills: usize,
    pub newcomers_killed: usize,
    pub stops: usize,
    pub ledger: Ledger,
    pub history: History,
}

impl Soak {
    pub fn new(program: Program, kills: usize, seed: usize) -> Self {
        // The children of the killed come to this process, which can then see how they end.
        nix::sys::prctl::set_child_subreaper(true).unwrap();
        Self { program, seed, kills_left: kills.into(), has_failed: false.into() }
    }

    pub fn is_over(&self) -> bool {
        self.kills_left.load(SeqCst) == 0 || self.has_failed.load(SeqCst)
    }

    pub fn supervise(&self, group: usize) -> Outcome {
        let folder = tempfile::tempdir().unwrap();
        let ledger = crate::ledger::open(folder.path());
        let mut outcome = Outcome { kills: 0, newcomers_killed: 0, stops: 0, ledger, history: History::default() };
        let (members, dice) = (Default::default(), Dice::new((self.seed, "supervisor", group)));
        Supervisor { soak: self, group, outcome: &mut outcome, members, dead: Vec::new(), lives: 0, dice, folder }
            .run();
        outcome
    }
}

struct Supervisor<'a> {
    soak: &'a Soak,
    group: usize,
    outcome: &'a mut Outcome,
    members: [Option<Process>; MEMBERS],
    /// Their children live for as long as these do.
    dead: Vec<Process>,
    lives: usize,
    dice: Dice,
    folder: TempDir,
}

impl Drop for Supervisor<'_> {
    fn drop(&mut self) {
        self.soak.has_failed.fetch_or(thread::panicking(), SeqCst);
    }
}

impl Supervisor<'_> {
    fn run(mut self) {
        (0..MEMBERS).for_each(|rank| self.spawn(rank));
        self.await_progress();
        for round in 0.. {
            if self.soak.is_over() && (round >= LEAST_ROUNDS || self.soak.has_failed.load(SeqCst)) {
                break;
            }
            self.play_round();
            self.outcome.history.record(self.pid(WITNESS), self.folder.path(), &self.outcome.ledger);
        }
        // All stop first, since a job's survivors take the witness's death for a fault.
        self.members.iter_mut().flatten().for_each(Process::stop);
        self.members.iter_mut().flatten().for_each(Process::kill);
        self.dead.extend(self.members.iter_mut().flat_map(Option::take));
        self.end_orphans();
    }

    /// Kills one or two members, together or in turn, and replaces them once the others have gone on without them.
    fn play_round(&mut self) {
        let victims = Vec::from_iter((0..1 + self.dice.below(2)).map(|_| 1 + self.dice.below(MEMBERS - 1)));
        let victims = if victims.first() == victims.last() { &victims[..1] } else { &victims };
        for wave in victims.chunks(1 + self.dice.below(2)) {
            self.strike(wave);
            self.await_progress();
        }
        self.outcome.ledger.is_replacing.store(true, SeqCst);
        for &rank in victims {
            while self.dice.one_in(5) {
                self.kill_newcomer(rank);
            }
            self.spawn(rank);
        }
        self.await_progress();
        self.outcome.ledger.is_replacing.store(false, SeqCst);
        self.end_orphans();
    }

    fn strike(&mut self, victims: &[usize]) {
        let living = Vec::from_iter((0..MEMBERS).filter(|&rank| self.members[rank].is_some()));
        let [forker, stopped] = [(); 2].map(|()| living[self.dice.below(living.len())]);
        let stopped = self.dice.one_in(2).then(|| self.pid(stopped));
        self.outcome.ledger.members[forker].is_to_fork.store(true, SeqCst);
        self.start_rush();
        stopped.inspect(|&pid| kill(pid, SIGSTOP).unwrap());
        for &rank in victims {
            let fuse = if self.dice.one_in(4) { 0 } else { 1 + self.dice.scaled(1000) };
            self.outcome.ledger.members[rank].fuse.store(fuse, SeqCst);
        }
        victims.iter().for_each(|&rank| self.kill(rank));
        self.outcome.ledger.is_rushing.store(false, SeqCst);
        // One that has been reaped has no id any more.
        if let Some(pid) = stopped.filter(|&pid| self.members.iter().flatten().any(|member| member.pid() == pid)) {
            thread::sleep(Duration::from_micros(self.dice.scaled(200_000) as u64));
            kill(pid, SIGCONT).unwrap();
        }
        self.outcome.stops += usize::from(stopped.is_some());
    }

    /// Lets the group get going, which takes longer on a busy machine.
    fn start_rush(&mut self) {
        let ledger = &self.outcome.ledger;
        let steps = || ledger.members.iter().map(|member| member.steps[0].load(SeqCst)).sum::<usize>();
        let (goal, limit) = (steps() + self.dice.below(100), Instant::now() + Duration::from_millis(100));
        ledger.is_rushing.store(true, SeqCst);
        thread::sleep(self.dice.micros(4000));
        while steps() < goal && Instant::now() < limit {
            thread::sleep(Duration::from_millis(1));
        }
    }

    /// It dies as it joins or opens, or just after.
    fn kill_newcomer(&mut self, rank: usize) {
        self.outcome.ledger.members[rank].fuse.store(1 + self.dice.below(3000), SeqCst);
        self.spawn(rank);
        self.kill(rank);
        self.outcome.newcomers_killed += 1;
    }

    /// Leaves it to a fuse if there is one, unless the member is stopped or waits, and so does not get to light it.
    fn kill(&mut self, rank: usize) {
        let fuse = &self.outcome.ledger.members[rank].fuse;
        for _ in 0..10 {
            let is_lit = fuse.load(SeqCst) == 0;
            thread::sleep(Duration::from_millis(if is_lit { 3 } else { 1 }));
            if is_lit {
                break;
            }
        }
        let mut victim = self.members[rank].take().unwrap();
        // It has not been reaped, so the id is still its own.
        kill(victim.pid(), SIGKILL).unwrap();
        victim.expect_signal(SIGKILL);
        fuse.store(0, SeqCst);
        self.dead.push(victim);
        self.outcome.kills += 1;
        _ = self.soak.kills_left.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1));
    }

    fn spawn(&mut self, rank: usize) {
        self.lives += 1;
        let numbers = [("SOAK_GROUP", self.group), ("SOAK_LIFE", self.lives), ("SOAK_SEED", self.soak.seed)];
        let launch = self.soak.program.rank(rank).env("SOAK_FOLDER", self.folder.path()).env("PSHM_RESTART", "1");
        let launch = numbers.iter().fold(launch, |launch, (name, number)| launch.env(name, number.to_string()));
        self.members[rank] = Some(launch.spawn());
    }

    fn pid(&self, rank: usize) -> Pid {
        self.members[rank].as_ref().unwrap().pid()
    }

    /// Every thread of every living member must take a whole step from here on.
    fn await_progress(&self) {
        let (group, start) = (&GROUPS[self.group], Instant::now());
        let living = || (0..MEMBERS).filter(|&rank| self.members[rank].is_some());
        let steps = |(rank, thread): (usize, usize)| self.outcome.ledger.members[rank].steps[thread].load(SeqCst);
        let all = living().flat_map(|rank| (0..group.threads).map(move |thread| (rank, thread)));
        let mut behind = Vec::from_iter(all.map(|which| (which, steps(which) + 2)));
        while !behind.is_empty() {
            thread::sleep(Duration::from_millis(3));
            for rank in living() {
                let peek = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
                let status = waitid(Id::Pid(self.pid(rank)), peek);
                assert_eq!(status, Ok(WaitStatus::StillAlive), "{}: member {rank} has failed", group.name);
            }
            behind.retain(|&(which, goal)| steps(which) < goal);
            assert!(
                start.elapsed() < PATIENCE,
                "{}: after {} kills, these members and threads hang: {:?}\n{}",
                group.name,
                self.outcome.kills,
                Vec::from_iter(behind.iter().map(|(which, _)| which)),
                String::from_iter(living().map(|rank| format!("member {rank}: {:?}\n", whereabouts(self.pid(rank))))),
            );
        }
    }

    fn end_orphans(&mut self) {
        for parent in self.dead.drain(..) {
            let process_group = Pid::from_raw(-parent.pid().as_raw());
            drop(parent);
            let limit = Instant::now() + PATIENCE;
            while let Ok(status) = waitpid(process_group, Some(WaitPidFlag::WNOHANG)) {
                match status {
                    WaitStatus::StillAlive if Instant::now() < limit => thread::sleep(Duration::from_millis(1)),
                    WaitStatus::Exited(_, 0) | WaitStatus::Signaled(_, SIGKILL, _) => {}
                    _ => panic!("{}: a dead member's child failed or hangs: {status:?}", GROUPS[self.group].name),
                }
            }
        }
    }
}

/// Each thread's name, and where the kernel has it wait.
fn whereabouts(pid: Pid) -> Vec<(String, String)> {
    let describe = |thread: &std::path::PathBuf| (field(thread, "Name"), fs::read_to_string(thread.join("wchan")));
    threads(pid).iter().map(describe).map(|(name, place)| (name, place.unwrap_or_default())).collect()
}
