//! Making teams and dropping them.

use std::thread;
use std::time::Duration;

use pshm::{Deadline, Error, Fold, Operator};

use crate::assert_fails;
use crate::common::kills::{draw, variable};
use crate::common::{Job, Process, hear, is_child, say};
use crate::model::exercise;
use crate::support::{BRIEFLY, assert_works, copy_of, stumble, unwind, unwinds};

#[test]
fn splits_of_splits_order_by_key_and_follow_the_model() {
    let first = variable("SEED").unwrap_or(0);
    Job::new(6).run(|endpoint| {
        for seed in first..first + 12 {
            let mut team = endpoint.world();
            for depth in 0..3 {
                let colour = |rank| [None, Some(0), Some(0), Some(0), Some(u32::MAX)][draw((seed, depth, rank), 5)];
                let key = |rank| [i64::MIN, -1, 0, i64::MAX][draw((seed, depth, rank, "key"), 4)];
                let (me, mut expected) = (endpoint.rank(), team.members().to_vec());
                expected.retain(|&rank| colour(rank) == colour(me));
                expected.sort_by_key(|&rank| key(rank));
                let part = team.split(colour(me), key(me)).unwrap();
                assert_eq!(part.is_some(), colour(me).is_some());
                let Some(part) = part else { break };
                assert_eq!((part.members(), part.members()[part.rank()]), (&expected[..], me));
                team = part;
                exercise(&team, seed, 12, 60_000).unwrap();
            }
        }
    });
}

#[test]
fn overlapping_teams_work_at_once_in_their_threads() {
    let lists: [&[usize]; 5] = [&[0, 1, 2], &[3, 2, 1], &[3, 0], &[3, 0], &[2]];
    // Rank 4 takes no part.
    Job::new(5).run(|endpoint| {
        thread::scope(|scope| {
            for (tag, list) in lists.into_iter().enumerate().filter(|(_, list)| list.contains(&endpoint.rank())) {
                scope.spawn(move || {
                    for round in 0..8 {
                        let team = endpoint.team_of(list, tag as u64).unwrap();
                        assert_eq!(team.members(), list);
                        exercise(&team, 10 * round + tag, 15, 60_000).unwrap();
                    }
                });
            }
        });
    });
}

#[test]
fn bad_lists_are_refused() {
    Job::new(2).run(|endpoint| {
        let (me, other) = (endpoint.rank(), 1 - endpoint.rank());
        for list in [&[][..], &[other], &[me, me], &[other, me, other]] {
            assert_fails!(endpoint.team_of(list, 0), Error::Misuse(_));
        }
        assert_fails!(endpoint.team_of(&[me, 2], 0), Error::NoSuchRank { rank: 2, .. });
        assert_fails!(endpoint.team_of_by(&[0, 1], 0, Deadline::NOW), Error::Misuse(_));
        assert_fails!(endpoint.world().split_by(0, 0, Deadline::NOW), Error::Misuse(_));
        assert_works(&endpoint.team_of(&[0, 1], 0).unwrap());
    });
}

#[test]
fn the_limit_is_refused_and_the_parent_goes_on() {
    Job::new(3).run(|endpoint| {
        let (world, me) = (endpoint.world(), endpoint.rank());
        let count = if me == 1 { 1024 } else { 0 };
        let mut alone = Vec::from_iter((0..count).map(|_| endpoint.team_of(&[1], 0).unwrap()));
        assert_fails!(world.split(u32::from(me > 0), 0), Error::TooLarge { limit: 1024, .. });
        assert_works(&world);
        if me == 1 {
            assert_fails!(endpoint.team_of(&[1, 2, 0], 0), Error::TooLarge { limit: 1024, .. });
            alone.pop();
        }
        let last = endpoint.team_of(&[1, 2, 0], 0).unwrap();
        assert_works(&copy_of(&world));
        // Another member creates the successor.
        let (shrunk, _) = loop {
            match last.shrink(0) {
                Err(Error::TooLarge { .. }) if me == 1 => {}
                shrunk => break shrunk.unwrap(),
            }
        };
        assert_works(&shrunk);
    });
}

#[test]
fn a_time_out_names_the_absent_and_all_can_try_again() {
    Job::new(3).run(|endpoint| {
        for (absent, list) in [(0, [0, 1, 2]), (2, [0, 1, 2]), (1, [2, 1, 0])] {
            if endpoint.rank() != absent {
                match endpoint.team_of_by(&list, 0, BRIEFLY).unwrap_err() {
                    error @ Error::TimedOut => assert!(error.to_string().contains("waited for rank"), "{error}"),
                    error => assert_fails!(Err::<(), _>(error), Error::Abandoned { rank } if rank != absent),
                }
            }
            endpoint.barrier().unwrap();
            assert_works(&endpoint.team_of(&list, 0).unwrap());
        }
    });
}

#[test]
fn the_first_rank_stops_waiting_once_a_member_gives_up() {
    Job::new(3).run(|endpoint| match endpoint.rank() {
        0 => {
            assert_eq!(endpoint.team_of(&[0, 1, 2], 0).unwrap_err(), Error::Abandoned { rank: 1 });
            endpoint.send(1, b"").unwrap();
        }
        1 => {
            while endpoint.recv_by(Deadline::NOW).is_err() {
                assert_eq!(endpoint.team_of_by(&[0, 1, 2], 0, BRIEFLY).unwrap_err(), Error::TimedOut);
            }
        }
        _ => {}
    });
}

#[test]
fn all_or_none_get_a_team_however_close_the_deadline() {
    Job::new(3).run(|endpoint| {
        stumble();
        for round in 0..1000 {
            let patience = Duration::from_micros(draw((round, endpoint.rank()), 1000) as u64);
            let team = endpoint.team_of_by(&[0, 1, 2], 0, patience);
            let have_it = endpoint.exchange(&u8::from(team.is_ok())).unwrap();
            assert_eq!(have_it, [have_it[0]; 3], "round {round} gave {team:?}");
            match team {
                Ok(team) => assert_works(&team),
                failed => assert_fails!(failed, Error::TimedOut | Error::Abandoned { .. }),
            }
        }
    });
}

#[test]
fn a_split_that_times_out_ends_its_parent() {
    Job::new(2).run(|endpoint| {
        let parent = copy_of(&endpoint.world());
        if endpoint.rank() == 0 {
            assert_eq!(parent.split_by(0, 0, BRIEFLY).unwrap_err(), Error::TimedOut);
        }
        endpoint.barrier().unwrap();
        assert_eq!(parent.split(0, 0).unwrap_err(), Error::Abandoned { rank: 0 });
        endpoint.barrier().unwrap();
        assert_works(&parent.shrink(0).unwrap().0);
    });
}

#[test]
fn a_handlers_panic_in_a_split_strands_nobody() {
    let program = Job::new(3).program(|| {
        let endpoint = pshm::Endpoint::builder().on_request(0, |_| -> () { unwind() }).join().unwrap();
        let parent = copy_of(&endpoint.world());
        say("ready");
        hear();
        say("splitting");
        match endpoint.rank() {
            0 => assert_eq!(parent.split(0, 0).unwrap_err(), Error::Abandoned { rank: 1 }),
            1 => assert!(unwinds(|| parent.split(0, 0))),
            _ => {
                assert!(parent.split(None, 0).unwrap().is_none());
                endpoint.request(1, 0).send().unwrap();
            }
        }
        say("over");
        endpoint.barrier().unwrap();
    });
    let mut ranks = program.spawn_all();
    ranks.iter_mut().for_each(|rank| rank.expect_line("ready"));
    // With the first rank stopped, rank 1 gets through the exchange, and no further.
    for rank in [0, 2, 1] {
        ranks[rank].tell("go");
        ranks[rank].expect_line("splitting");
        ranks[rank].await_sleep();
        (rank == 0).then(|| ranks[0].stop());
    }
    ranks[1].expect_line("over");
    ranks[0].signal(nix::sys::signal::SIGCONT);
    Process::expect_success(ranks);
}

#[test]
fn those_who_wait_for_a_member_that_drops_the_team_or_leaves_are_told() {
    let program = Job::new(3).program(|| {
        let endpoint = pshm::Endpoint::join().unwrap();
        let [first, second] = [(); 2].map(|()| copy_of(&endpoint.world()));
        say("ready");
        if endpoint.rank() == 2 {
            drop((hear(), first));
            hear();
            std::mem::forget(second);
            return;
        }
        assert_eq!(first.barrier(), Err(Error::Abandoned { rank: 2 }));
        say("dropped");
        assert_eq!(second.start_barrier().wait(), Err(Error::Left { rank: 2 }));
        assert_eq!(endpoint.team_of(&[2, 1, 0], 0).unwrap_err(), Error::Left { rank: 2 });
        for team in [first, second] {
            let (shrunk, _) = team.shrink(0).unwrap();
            assert_eq!(shrunk.members(), [0, 1]);
            assert_works(&shrunk);
            endpoint.team_of(&[0, 1], 0).unwrap();
        }
    });
    let mut ranks = program.spawn_all();
    ranks.iter_mut().for_each(|rank| rank.expect_line("ready"));
    ranks.iter_mut().for_each(Process::await_sleep);
    ranks[2].tell("drop");
    ranks[..2].iter_mut().for_each(|rank| rank.expect_line("dropped"));
    ranks.iter_mut().for_each(Process::await_sleep);
    ranks[2].tell("leave");
    Process::expect_success(ranks);
}

#[test]
fn a_member_that_has_done_its_part_may_drop_the_team_at_once() {
    // Each folds a slice, and the root waits for one after the other.
    struct Slow(usize);
    impl Fold<u32> for Slow {
        fn fold(&self, so_far: &mut [u32], next: &[u32]) {
            (self.0 != 0).then(|| thread::sleep(Duration::from_micros(10 * self.0 as u64)));
            Operator::Sum.fold(so_far, next);
        }
    }
    Job::new(8).run(|endpoint| {
        let (me, mine) = (endpoint.rank(), vec![1; 2048]);
        (me == 0).then(stumble);
        for round in 0..800 {
            let (team, mut sum) = (copy_of(&endpoint.world()), mine.clone());
            if me == 0 && round % 2 == 0 {
                let started = team.start_reduce(0, sum, Slow(me));
                while !started.test().unwrap() {}
                sum = started.into_output().unwrap();
            } else {
                team.reduce(0, &mut sum, Slow(me)).unwrap();
            }
            assert!(me != 0 || sum == [8; 2048]);
        }
    });
}

#[test]
fn a_forked_child_is_refused_and_lets_go_of_nothing() {
    Job::new(2).run(|endpoint| {
        let team = copy_of(&endpoint.world());
        let early = (endpoint.rank() == 0).then(|| team.start_all_reduce(vec![1_u32; 100_000], Operator::Sum));
        if is_child() {
            assert_eq!(team.barrier(), Err(Error::Forked));
            assert_eq!(team.all_reduce(&mut [1], Operator::Sum), Err(Error::Forked));
            assert_eq!(team.start_barrier().wait(), Err(Error::Forked));
            assert_eq!(team.revoke(), Err(Error::Forked));
            assert_fails!(team.shrink(0), Error::Forked);
            assert_fails!(team.split(0, 0), Error::Forked);
            assert_fails!(endpoint.team_of(&[endpoint.rank()], 0), Error::Forked);
            early.into_iter().for_each(|early| assert_fails!(early.wait(), Error::Forked));
            drop(team);
            std::process::exit(0);
        }
        endpoint.barrier().unwrap();
        let sum = early.unwrap_or_else(|| team.start_all_reduce(vec![1; 100_000], Operator::Sum));
        assert!(sum.wait().unwrap() == [2; 100_000]);
        assert_works(&team);
    });
}

#[cfg(feature = "cli")]
#[test]
fn inspect_names_whom_a_team_waits_for() {
    let job = Job::new(5);
    let name = job.name();
    let program = job.program(|| {
        let endpoint = pshm::Endpoint::join().unwrap();
        let me = endpoint.rank();
        let pair = endpoint.world().split([None, Some(0), Some(1), Some(0), Some(1)][me], 0).unwrap();
        if me >= 3 {
            hear();
        }
        match pair {
            Some(pair) if me % 2 == 1 => pair.barrier().unwrap(),
            Some(pair) => pair.start_barrier().wait().unwrap(),
            None => {}
        }
        if matches!(me, 0 | 4) {
            endpoint.team_of(&[0, 4], 0).unwrap();
        }
        endpoint.barrier().unwrap();
    });
    let mut ranks = program.spawn_all();
    crate::common::kills::await_that("each wait names its rank", || {
        let mut inspect = std::process::Command::new(env!("CARGO_BIN_EXE_pshm"));
        let report = inspect.args(["inspect", "--json", &name]).output().unwrap().stdout;
        let report: serde_json::Value = serde_json::from_slice(&report).unwrap_or_default();
        let waits = |rank: usize| serde_json::json!([{ "for": "collective", "ranks": [rank], "more_ranks": 0 }]);
        [(0, 4), (1, 3), (2, 4)].into_iter().all(|(rank, awaited)| report["ranks"][rank]["waits"] == waits(awaited))
    });
    ranks[3..].iter_mut().for_each(|rank| rank.tell("go"));
    Process::expect_success(ranks);
}
