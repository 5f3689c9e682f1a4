//! Jobs that keep making, using, shrinking and dropping teams, while ranks are stopped and killed at random instants.
//!
//! `KILLS` is how many jobs, and `KILL_SEED` the first one's seed. A seed fixes the job, the calls and the delays, but not
//! the scheduling.

use std::collections::HashMap;
use std::thread;
use std::time::Duration;

use nix::sys::signal::{SIGCONT, SIGKILL, SIGSTOP, kill};
use pshm::{Endpoint, Error, Result, Team};

use crate::common::kills::{await_that, die_after, draw, variable};
use crate::common::{Job, Process, hear, say};
use crate::model::exercise;
use crate::support::{has_pages_from, segment_len, stumble};

#[derive(Debug)]
struct Plan {
    seed: usize,
    size: usize,
    victims: Vec<usize>,
}

impl Plan {
    fn new(seed: usize) -> Self {
        let size = 2 + draw((seed, "size"), 5);
        let mut victims = Vec::from_iter(0..size);
        victims.sort_by_key(|&rank| draw((seed, rank, "victim"), 1 << 30));
        victims.truncate(1 + draw((seed, "victims"), 3.min(size - 1)));
        Self { seed, size, victims }
    }

    fn delay(&self, rank: usize) -> Duration {
        // Close together, so that later deaths come during the recovery from the first.
        let first = draw((self.seed, "delay"), 1000 << draw((self.seed, "scale"), 6));
        Duration::from_micros((1 + first + draw((self.seed, rank, "lag"), 2000)) as u64)
    }

    /// One piece of work, which all members derive from the same seed.
    fn work(&self, endpoint: &Endpoint, team: &Team<'_>, seed: usize) -> Result<()> {
        // Some jobs do one thing only, so that the kills find it.
        let kind = Some(draw((self.seed, "kind"), 7)).filter(|&kind| kind < 4).unwrap_or(draw(seed, 4));
        let choose = |rank: usize| draw((seed, rank), 3);
        let part = match kind {
            0 => return exercise(team, seed, 6, 200_000),
            1 => team.split(choose(endpoint.rank()) as u32 % 2, 0)?,
            2 if choose(endpoint.rank()) == 0 => None,
            2 => {
                let list = Vec::from_iter(team.members().iter().copied().filter(|&rank| choose(rank) != 0));
                // A member that has begun to shrink the team never comes.
                Some(endpoint.team_of_by(&list, seed as u64, Duration::from_millis(100))?)
            }
            _ => return team.revoke().and_then(|()| team.barrier()),
        };
        part.map_or(Ok(()), |part| exercise(&part, seed, draw((seed, "calls"), 3), 20_000))?;
        team.barrier()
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
fn survivors_agree_and_go_on_and_the_deads_teams_are_freed() {
    let program = Job::new(1).time_limit(Duration::from_secs(60)).program(take_part);
    let (first, mut shrinks) = (variable("KILL_SEED").unwrap_or(0), HashMap::<_, usize>::new());
    for plan in (first..first + variable("KILLS").unwrap_or(40)).map(Plan::new) {
        let name = Job::new(1).name();
        let spawn = |rank| {
            let launch = program.rank(rank).env("PSHM_JOB", &name).env("PSHM_SIZE", plan.size.to_string());
            launch.env("KILL_SEED", plan.seed.to_string()).spawn()
        };
        let mut ranks = Vec::from_iter((0..plan.size).map(spawn));
        ranks.iter_mut().for_each(|rank| rank.expect_line("joined"));
        ranks.iter_mut().for_each(|rank| rank.tell("go"));
        for stop in 0..draw((plan.seed, "stops"), 8) {
            // It has not been reaped, so the id is still its own.
            let pid = ranks[draw((plan.seed, stop), plan.size)].pid();
            for signal in [SIGSTOP, SIGCONT] {
                thread::sleep(Duration::from_micros(draw((plan.seed, stop, signal as i32), 3000) as u64));
                kill(pid, signal).unwrap();
            }
        }
        let mut survivors = Vec::new();
        for (rank, mut process) in ranks.into_iter().enumerate() {
            if plan.victims.contains(&rank) { process.expect_signal(SIGKILL) } else { survivors.push(process) }
        }
        let histories = Vec::from_iter(survivors.iter_mut().map(Process::line));
        assert!(histories.iter().all(|history| *history == histories[0]), "survivors differ: {histories:#?}");
        *shrinks.entry(histories[0].matches(';').count().min(4)).or_default() += 1;
        survivors.iter_mut().for_each(|rank| rank.expect_line("freed"));
        survivors.iter_mut().for_each(|rank| rank.tell("leave"));
        Process::expect_success(survivors);
    }
    println!("jobs by their shrinks, up to 4: {shrinks:?}");
}

fn take_part() {
    let (plan, endpoint) = (Plan::new(variable("KILL_SEED").unwrap()), Endpoint::join().unwrap());
    let (me, fixed_len) = (endpoint.rank(), segment_len());
    say("joined");
    hear();
    if plan.victims.contains(&me) {
        die_after(plan.delay(me));
    }
    if draw((plan.seed, me, "stumble"), 3) == 0 {
        stumble();
    }
    let (mut team, mut history) = (endpoint.world(), String::new());
    for epoch in 0.. {
        if !team.members().iter().any(|rank| plan.victims.contains(rank)) {
            break;
        }
        let work = |round: usize| plan.work(&endpoint, &team, draw((plan.seed, epoch, round), 1 << 30)).err();
        match (0..).find_map(work).unwrap() {
            Error::Died { rank } => assert!(plan.victims.contains(&rank)),
            Error::Revoked { .. } | Error::Abandoned { .. } | Error::TimedOut => {}
            error => panic!("{error}"),
        }
        let value = |rank: usize| draw((plan.seed, epoch, rank), 1000) as u64;
        let (shrunk, least) = team.shrink(value(me)).unwrap();
        assert_eq!(Some(least), shrunk.members().iter().map(|&rank| value(rank)).min());
        history += &format!("{:?} {least}; ", shrunk.members());
        team = shrunk;
    }
    assert_eq!(team.members(), Vec::from_iter((0..plan.size).filter(|rank| !plan.victims.contains(rank))));
    exercise(&team, plan.seed, 10, 50_000).unwrap();
    say(history);
    drop(team);
    await_that("every team has been freed", || !has_pages_from(fixed_len));
    say("freed");
    hear();
}
