//! Replacing a rank.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use nix::sys::signal::SIGKILL;
use pshm::{Endpoint, Error, Result};

use crate::assert_fails;
use crate::common::kills::{die_after, draw, variable};
use crate::common::{Job, Process, hear, is_child, say};
use crate::support::{assert_works, die};

static GREETINGS: AtomicUsize = AtomicUsize::new(0);

fn join() -> Result<Endpoint> {
    Endpoint::builder().on_request(1, |_| _ = GREETINGS.fetch_add(1, Relaxed)).join()
}

/// Shows that the job is whole, and has its handlers.
fn greet(endpoint: &Endpoint) {
    let before = GREETINGS.load(Relaxed);
    assert_works(&endpoint.world().split(0, 0).unwrap().unwrap());
    endpoint.request((endpoint.rank() + 1) % endpoint.size(), 1).send().unwrap();
    endpoint.wait_until(|| GREETINGS.load(Relaxed) == before + 1).unwrap();
    endpoint.barrier().unwrap();
}

/// Joins again until `is_enough` holds of a whole job.
fn rejoin_until(mut endpoint: Endpoint, is_enough: impl Fn(&Endpoint) -> Result<bool>) -> Endpoint {
    loop {
        match is_enough(&endpoint) {
            Ok(true) => return endpoint,
            Ok(false) => {}
            Err(Error::Died { .. } | Error::Left { .. } | Error::Abandoned { .. }) => {
                endpoint = endpoint.rejoin().unwrap();
            }
            Err(error) => panic!("{error}"),
        }
    }
}

#[test]
fn every_rank_can_be_replaced_in_turn() {
    let program = Job::new(3).program(|| {
        assert!(!pshm::is_restart());
        let mut endpoint = join().unwrap();
        let descriptors = || crate::common::inspect::descriptors("self").len();
        let at_first = descriptors();
        loop {
            greet(&endpoint);
            // The name's holder has a socket, and perhaps a visitor.
            assert!(descriptors() <= at_first + 2);
            say("whole");
            if hear() == "leave" {
                return;
            }
            assert_fails!(endpoint.barrier(), Error::Died { .. });
            endpoint = endpoint.rejoin().unwrap();
        }
    });
    let folder = tempfile::tempdir().unwrap();
    for name in [Job::new(1).name(), folder.path().display().to_string()] {
        let spawn = |rank| program.rank(rank).env("PSHM_JOB", &name).spawn();
        // Rank 0 holds the name, and is the first to die.
        let mut ranks = Vec::from_iter((0..3).map(spawn).map(|mut rank| (rank.await_arrival(), rank).1));
        for victim in [0, 1, 2, 2, 1, 0] {
            ranks.iter_mut().for_each(|rank| rank.expect_line("whole"));
            ranks[victim].kill();
            ranks[victim] = spawn(victim);
            (0..3).filter(|&rank| rank != victim).for_each(|rank| ranks[rank].tell("go on"));
        }
        ranks.iter_mut().for_each(|rank| rank.expect_line("whole"));
        ranks.iter_mut().for_each(|rank| rank.tell("leave"));
        Process::expect_success(ranks);
    }
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 0, "a file is left");
}

#[test]
fn a_second_death_during_the_rejoin_is_made_good_too() {
    let program = Job::new(4).program(|| {
        let mut endpoint = join().unwrap();
        if !pshm::is_restart() {
            endpoint.barrier().unwrap();
            say("joined");
            hear();
            endpoint = endpoint.rejoin().unwrap();
        }
        greet(&rejoin_until(endpoint, |endpoint| endpoint.barrier().map(|()| true)));
    });
    for second in 1..4 {
        let name = Job::new(1).name();
        let launch = |rank| program.rank(rank).env("PSHM_JOB", &name);
        let mut ranks = Vec::from_iter((0..4).map(|rank| launch(rank).spawn()));
        ranks.iter_mut().for_each(|rank| rank.expect_line("joined"));
        ranks[0].kill();
        ranks[1..].iter_mut().for_each(|rank| rank.tell("rejoin"));
        ranks[1..].iter_mut().for_each(Process::await_sleep);
        ranks[second].kill();
        [0, second].into_iter().for_each(|rank| ranks[rank] = launch(rank).env("PSHM_RESTART", "1").spawn());
        Process::expect_success(ranks);
    }
}

#[test]
fn one_who_waits_alone_is_told_that_the_others_did_not_join_again() {
    let job = Job::new(2);
    let first = job.clone().program(|| {
        let endpoint = Endpoint::builder().join().unwrap();
        say("joined");
        hear();
        if is_child() {
            assert_fails!(endpoint.rejoin(), Error::Forked);
            std::process::exit(0);
        }
    });
    let newcomer = job.program(|| {
        let error = Endpoint::builder().join_timeout(Duration::from_millis(200)).join().unwrap_err();
        assert!(error.to_string().contains("did not join again; have the survivors"), "{error}");
        assert_fails!(Err::<(), _>(error), Error::JoinTimedOut { missing, .. } if missing.len() == 1);
    });
    for victim in [0, 1] {
        let mut ranks =
            Vec::from_iter((0..2).map(|rank| first.rank(rank).spawn()).map(|mut rank| (rank.await_arrival(), rank).1));
        ranks.iter_mut().for_each(|rank| rank.expect_line("joined"));
        ranks.remove(victim).kill();
        // The name goes with its holder, so only a launcher can then tell that the job has run.
        newcomer.rank(victim).env("PSHM_RESTART", if victim == 0 { "1" } else { "" }).spawn().expect_exit(0);
        ranks[0].tell("leave");
        Process::expect_success(ranks);
    }
}

#[test]
fn a_survivor_gives_up_at_its_join_timeout() {
    let program = Job::new(2).program(|| {
        let endpoint = Endpoint::builder().join_timeout(Duration::from_secs(2));
        say("ready");
        hear();
        let endpoint = endpoint.join().unwrap();
        if endpoint.rank() == 1 {
            die();
        }
        assert_eq!(endpoint.barrier(), Err(Error::Died { rank: 1 }));
        let message = endpoint.rejoin().unwrap_err().to_string();
        assert!(message.contains("rank 1 did not join again"), "{message}");
    });
    let mut ranks = program.spawn_all();
    ranks.iter_mut().for_each(|rank| rank.expect_line("ready"));
    ranks.iter_mut().for_each(|rank| rank.tell("join"));
    ranks[1].expect_signal(SIGKILL);
    ranks[0].expect_exit(0);
}

/// Each rank dies once or twice, at a random instant, which may be in a rejoin or in a replacement's join.
#[cfg(feature = "cli")]
#[test]
fn the_launcher_replaces_ranks_that_die_at_random() {
    const RANKS: usize = 3;
    if std::env::var_os("PSHM_RANK").is_none() {
        let first = variable("KILL_SEED").unwrap_or(0);
        for seed in first..first + variable("KILLS").unwrap_or(40_usize).div_ceil(5) {
            let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_pshm"));
            command.args(["run", "-n", "3", "--restart", "6"]).arg(std::env::current_exe().unwrap());
            command.args(["rejoin::the_launcher_replaces_ranks_that_die_at_random", "--exact", "--nocapture"]);
            command.env("KILL_SEED", seed.to_string());
            let mut launcher = Process::spawn(format!("the job of KILL_SEED={seed}"), command);
            launcher.expect_exit(0);
            let restarts = launcher.output().iter().filter(|line| line.contains("SIGKILL; restart")).count();
            assert_eq!(restarts, (0..RANKS).map(|rank| 1 + draw((seed, rank), 2)).sum::<usize>());
        }
        return;
    }
    let [seed, rank, restart]: [usize; 3] =
        ["KILL_SEED", "PSHM_RANK", "PSHM_RESTART"].map(|name| variable(name).unwrap());
    assert_eq!(pshm::is_restart(), restart > 0);
    let is_doomed = restart <= draw((seed, rank), 2);
    let doom = || die_after(Duration::from_micros(1 + draw((seed, rank, restart), 20_000) as u64));
    (is_doomed && restart > 0).then(doom);
    let endpoint = join().unwrap();
    (restart == 0).then(doom);
    greet(&rejoin_until(endpoint, |endpoint| Ok(endpoint.exchange(&u8::from(is_doomed))? == [0; RANKS])));
}
