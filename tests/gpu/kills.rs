//! Busy partitions, one of whose tasks is killed at a random instant. `KILLS` says how many, from `KILL_SEED` on.

use std::thread;
use std::time::Duration;

use nix::sys::signal::SIGKILL;
use pshm::gpu::{CopyEngines, Engine, Partition, PartitionOptions, Priority, Task, Token};
use pshm::store::{Block, LockError};
use pshm::{Deadline, Error};

use crate::common::kills::{die_after, draw, variable};
use crate::common::{Process, hear, say};
use crate::engines::ORDERS;
use crate::tokens::MODES;
use crate::{Site, await_that, gpus, open, program};

const VICTIM: usize = 0;
const STEPS_AFTER_DEATH: usize = 100;
const MOST_GPUS: usize = 3;
const MOST_TOKENS: usize = 2 * MOST_GPUS;
const WORDS: usize = MOST_TOKENS + 3 * MOST_GPUS;

#[derive(Debug)]
struct Plan {
    seed: usize,
    /// A lone victim leaves the repairs to the test.
    size: usize,
    gpus: usize,
    copy_engines: CopyEngines,
    delay: Duration,
}

impl Plan {
    fn new(seed: usize) -> Self {
        let choose = |what: &str, limit| draw((seed, what), limit);
        Self {
            seed,
            size: 1 + choose("size", 6),
            gpus: 1 + choose("gpus", MOST_GPUS),
            copy_engines: [CopyEngines::One, CopyEngines::InAndOut, CopyEngines::OneForMigration][choose("copy", 3)],
            delay: Duration::from_micros(1 + choose("delay", 125 << choose("scale", 8)) as u64),
        }
    }

    fn options(&self) -> PartitionOptions {
        let choose = |what: &str, limit| draw((self.seed, what), limit);
        gpus(self.gpus, 1 + choose("tokens", MOST_TOKENS / MOST_GPUS))
            .mode(MODES[choose("mode", 4)])
            .cpus(1 + choose("cpus", 6))
            .affinity(choose("affinity", 2) == 0)
            .relaxed(choose("relaxed", 4) == 0)
            .copy_engines(self.copy_engines)
            .engine_order(ORDERS[choose("order", 2)])
            .group_locks(choose("group", 2) == 0)
    }

    /// The word that stands for a GPU's engine. `None` is the engine that only migrations use.
    fn word(&self, gpu: usize, engine: Option<Engine>) -> usize {
        let place = match (engine, self.copy_engines) {
            (Some(Engine::Execute), _) => 0,
            (None, _) | (Some(Engine::CopyOut), CopyEngines::InAndOut) => 2,
            _ => 1,
        };
        MOST_TOKENS + 3 * gpu + place
    }

    fn migration_words(&self, from: usize, to: usize) -> [usize; 2] {
        let engine = |engine| (self.copy_engines != CopyEngines::OneForMigration).then_some(engine);
        [self.word(from, engine(Engine::CopyOut)), self.word(to, engine(Engine::CopyIn))]
    }
}

/// Says which kill failed.
impl Drop for Plan {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("{self:?}\nreplay it with KILLS=1 KILL_SEED={}", self.seed);
        }
    }
}

#[test]
fn a_partition_outlives_a_random_kill() {
    let program = program(take_part);
    let first = variable("KILL_SEED").unwrap_or(0);
    for plan in (first..first + variable("KILLS").unwrap_or(40)).map(Plan::new) {
        let site = Site::new(plan.options());
        site.store.allocate(4 * WORDS, 4).unwrap().put(0, &[0; 4 * WORDS]).unwrap();
        let spawn = |rank| site.launch(&program, rank).env("KILL_SEED", plan.seed.to_string()).spawn();
        let mut ranks = Vec::from_iter((0..plan.size).map(spawn));
        ranks.iter_mut().for_each(|rank| rank.expect_line("ready"));
        ranks.iter_mut().rev().for_each(|rank| rank.tell("go"));
        ranks.remove(VICTIM).expect_signal(SIGKILL);
        Process::expect_success(ranks);

        await_that("no request is left", || site.partition.requests().unwrap().is_empty());
        let mut task = site.partition.task("");
        let mut token = task.acquire_by(Deadline::NOW).unwrap();
        for engine in [Engine::Execute, Engine::CopyIn, Engine::CopyOut] {
            drop(token.lock_by(engine, Deadline::NOW).unwrap());
        }
        let gpu = token.gpu();
        for from in (0..plan.gpus).filter(|&from| from != gpu) {
            drop(token.lock_migration_by(from, Deadline::NOW).unwrap());
        }
    }
}

fn take_part() {
    let (plan, rank) = (Plan::new(variable("KILL_SEED").unwrap()), variable("PSHM_RANK").unwrap());
    let (store, partition) = open();
    let marks = store.block(store.blocks().unwrap()[0]).unwrap();
    let life = store.mutex("life", || ()).unwrap();
    let _alive = (rank == VICTIM).then(|| life.lock().unwrap());
    let mut task = partition.task("");
    say("ready");
    hear();
    if rank == VICTIM {
        die_after(plan.delay);
    }
    let worker = Worker { plan, rank, marks, partition };
    let deaths_seen = (0..).map(|step| {
        worker.step(&mut task, step);
        rank != VICTIM && matches!(life.lock_by(Deadline::NOW), Err(LockError::OwnerDied(_)))
    });
    deaths_seen.skip_while(|seen| !seen).take(STEPS_AFTER_DEATH).for_each(drop);
}

struct Worker {
    plan: Plan,
    rank: usize,
    /// A word for each token and engine: its user's rank plus 1, or 0.
    marks: Block,
    partition: Partition,
}

impl Worker {
    fn step(&self, task: &mut Task, step: usize) {
        let choose = |what: &str, limit| draw((self.plan.seed, self.rank, step, what), limit);
        let deadline = |what| match choose(what, 8) {
            0 => Deadline::NOW,
            1 => Duration::from_micros(choose("patience", 200) as u64).into(),
            _ => Deadline::NEVER,
        };
        let _lease = (choose("lease", 4) == 0).then(|| self.partition.lease(0).unwrap());
        task.set_priority(Priority::Level(choose("level", 3) as i32));
        let Some(mut token) = unless_late(task.acquire_by(deadline("token"))) else { return };
        let index = token.index();
        assert!(!self.enter(index) || token.last_holder_died(), "the victim's heir was not told");
        self.use_engine(&mut token, choose("engine", 5), choose("from", self.plan.gpus), deadline("lock"));
        self.leave(index);
    }

    fn use_engine(&self, token: &mut Token, choice: usize, from: usize, deadline: Deadline) {
        let gpu = token.gpu();
        let (guard, words) = match [Engine::Execute, Engine::CopyIn, Engine::CopyOut].get(choice) {
            Some(&engine) => (token.lock_by(engine, deadline), vec![self.plan.word(gpu, Some(engine))]),
            None if from == gpu => return,
            None => (token.lock_migration_by(from, deadline), self.plan.migration_words(from, gpu).into()),
        };
        let Some(_guard) = unless_late(guard) else { return };
        words.iter().for_each(|&word| _ = self.enter(word));
        thread::yield_now();
        words.iter().for_each(|&word| self.leave(word));
    }

    /// Says whether the victim was there. If it is still alive, it finds out in [`leave`](Self::leave).
    fn enter(&self, word: usize) -> bool {
        let last = self.marks.atomic32(4 * word).unwrap().swap(self.rank as u32 + 1) as usize;
        assert!(last == 0 || last == VICTIM + 1, "rank {} has word {word} too", last - 1);
        last != 0
    }

    fn leave(&self, word: usize) {
        assert_eq!(self.marks.atomic32(4 * word).unwrap().swap(0), self.rank as u32 + 1, "word {word} was taken");
    }
}

fn unless_late<T>(result: pshm::Result<T>) -> Option<T> {
    match result {
        Err(Error::WouldBlock | Error::TimedOut) => None,
        other => Some(other.unwrap()),
    }
}
