//! Busy jobs in which one rank is killed at a random instant.
//!
//! `KILLS` is how many, and `KILL_SEED` the first one's seed. A seed fixes the job, the messages and
//! the delay, but not the scheduling.

use std::collections::HashMap;
use std::time::Duration;
use std::{fs, thread};

use pshm::{Endpoint, Error, MAX_PAYLOAD, Status};

use crate::common::kills::die_after;
use crate::common::{Job, Process, Program, hear, say};
use crate::leftovers::{assert_holds_nothing, assert_name_is_free};
use crate::traffic::Traffic;
use crate::{await_that, capacity, draw, halt, variable};

const SIZES: [usize; 5] = [2, 3, 4, 5, 8];

#[derive(Debug)]
struct Plan {
    seed: usize,
    size: usize,
    victim: usize,
    cramped: bool,
    in_folder: bool,
    /// Whether the delay counts from the start of joining, and not from its end.
    early: bool,
    delay: Duration,
}

impl Plan {
    fn new(seed: usize) -> Self {
        let choose = |what: &str, limit| draw((seed, what), limit);
        let (size, early) = (SIZES[choose("size", SIZES.len())], choose("early", 4) == 0);
        let longest_micros = if early { 125 << choose("scale", 6) } else { 1000 << choose("scale", 7) };
        Self {
            seed,
            size,
            victim: choose("victim", size),
            cramped: choose("cramped", 2) == 0,
            in_folder: choose("folder", 2) == 0,
            early,
            delay: Duration::from_micros(1 + choose("delay", longest_micros) as u64),
        }
    }

    fn spawn(&self, program: &Program, name: &str) -> Vec<Process> {
        let (depth, memory) = if self.cramped { ("4", "1MiB") } else { ("", "") };
        let spawn = |rank| {
            let launch = program.rank(rank).env("PSHM_JOB", name).env("PSHM_SIZE", self.size.to_string());
            let launch = launch.env("PSHM_QUEUE_DEPTH", depth).env("PSHM_QUEUE_MEMORY", memory);
            launch.env("KILL_SEED", self.seed.to_string()).spawn()
        };
        (0..self.size).map(spawn).collect()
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
fn survivors_of_a_random_kill_lose_nothing() {
    let job = Job::new(1).time_limit(Duration::from_secs(60));
    let fresh = job.clone().program(|| say(room(&Endpoint::join().unwrap())));
    let busy = job.program(take_part);
    let (mut fresh_rooms, mut endings) = (HashMap::new(), HashMap::<_, usize>::new());
    let first = variable("KILL_SEED").unwrap_or(0);
    for plan in (first..first + variable("KILLS").unwrap_or(40)).map(Plan::new) {
        let fresh_room = fresh_rooms.entry((plan.size, plan.cramped)).or_insert_with(|| {
            let mut ranks = plan.spawn(&fresh, &Job::new(1).name());
            let room = ranks[0].line();
            Process::expect_success(ranks);
            room
        });
        let folder = tempfile::tempdir().unwrap();
        let name = if plan.in_folder { folder.path().display().to_string() } else { Job::new(1).name() };
        let mut ranks = plan.spawn(&busy, &name);
        ranks.iter_mut().for_each(|rank| rank.tell(&fresh_room));
        let mut victim = ranks.remove(plan.victim);
        victim.expect_signal(nix::sys::signal::SIGKILL);
        ranks.iter_mut().for_each(|rank| *endings.entry(rank.line()).or_default() += 1);
        ranks.iter_mut().for_each(|rank| rank.tell("leave"));
        Process::expect_success(ranks);
        assert_name_is_free(&name);
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 0, "a file is left");
    }
    println!("survivors: {endings:?}");
}

fn take_part() {
    let (plan, rank) = (Plan::new(variable("KILL_SEED").unwrap()), variable("PSHM_RANK").unwrap());
    let traffic = Traffic::new(plan.seed, rank, plan.size, plan.victim);
    let mut builder = traffic.builder();
    let fresh_room = hear();
    if plan.early && rank == plan.victim {
        die_after(plan.delay);
    } else if plan.early {
        builder = builder.join_timeout(Duration::from_millis(300));
    }
    match builder.join() {
        Ok(endpoint) => {
            if !plan.early && rank == plan.victim {
                die_after(plan.delay);
            }
            traffic.run(&endpoint);
            assert_eq!(endpoint.status(plan.victim), Ok(Status::Died));
            await_that("as much fits as in a fresh job", || room(&endpoint) == fresh_room);
            halt("carried on");
        }
        Err(Error::Died { rank }) if plan.early && rank == plan.victim => halt("saw a death while joining"),
        Err(Error::JoinTimedOut { missing, .. }) if plan.early && missing.contains(&plan.victim) => halt("missed it"),
        // The others gave up on a victim that was slow to start.
        Err(_) if plan.early && rank == plan.victim => _ = hear(),
        Err(error) => panic!("{error}"),
    }
    assert_holds_nothing();
}

/// What fits in the pool. The shorter payloads show a smaller loss.
fn room(endpoint: &Endpoint) -> String {
    format!("{:?}", [MAX_PAYLOAD, 16 << 10].map(|len| capacity(endpoint, len)))
}
