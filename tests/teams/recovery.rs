//! Deaths, revoking and shrinking.

use std::thread;

use nix::sys::signal::SIGKILL;
use pshm::{Deadline, Endpoint, Error, Operator};

use crate::assert_fails;
use crate::common::kills::await_that;
use crate::common::{Job, Process, hear, say};
use crate::model::exercise;
use crate::support::{BRIEFLY, assert_works, await_death, copy_of, die, has_pages_from, segment_len};

/// Runs a job in which these ranks kill themselves.
#[track_caller]
fn run_with_deaths(size: usize, victims: &[usize], body: impl FnOnce(&Endpoint)) {
    let ranks = Job::new(size).program(|| body(&Endpoint::join().unwrap())).spawn_all();
    let (dead, living): (Vec<_>, Vec<_>) = ranks.into_iter().enumerate().partition(|(rank, _)| victims.contains(rank));
    Process::expect_success(living.into_iter().map(|(_, process)| process));
    dead.into_iter().for_each(|(_, mut process)| process.expect_signal(SIGKILL));
}

#[test]
fn a_death_fails_only_the_teams_that_held_the_dead() {
    run_with_deaths(5, &[0], |endpoint| {
        let (world, me) = (endpoint.world(), endpoint.rank());
        let team = world.split(me as u32 % 2, 0).unwrap().unwrap();
        if world.barrier().is_ok() && me == 0 {
            die();
        }
        await_death(endpoint, 0);
        if me % 2 == 1 {
            exercise(&team, 1, 50, 60_000).unwrap();
            assert_works(&copy_of(&team));
        } else {
            assert_eq!(team.all_reduce(&mut [1], Operator::Sum), Err(Error::Died { rank: 0 }));
            assert_eq!(team.start_barrier().wait(), Err(Error::Died { rank: 0 }));
        }
        assert_eq!(world.barrier(), Err(Error::Died { rank: 0 }));
        let (living, least) = world.shrink(10 - me as u64).unwrap();
        assert_eq!((living.members(), least), (&[1, 2, 3, 4][..], 6));
        exercise(&living, 2, 50, 60_000).unwrap();
    });
}

#[test]
fn revoking_ends_every_wait_of_that_team_and_no_other() {
    let program = Job::new(5).program(|| {
        let endpoint = Endpoint::join().unwrap();
        let [team, other] = [(); 2].map(|()| copy_of(&endpoint.world()));
        say("ready");
        let ended = match endpoint.rank() {
            0 => team.barrier(),
            1 => team.all_reduce(&mut vec![1; 1 << 20], Operator::Sum),
            2 => team.start_broadcast(4, [0]).wait().map(drop),
            3 => team.split(0, 0).map(drop),
            _ => {
                hear();
                team.revoke().and_then(|()| team.barrier())
            }
        };
        assert_eq!(ended, Err(Error::Revoked { rank: 4 }));
        team.revoke().unwrap();
        assert_eq!(team.broadcast(team.rank(), &mut [0]), Err(Error::Revoked { rank: 4 }));
        assert_works(&other);
        let (again, _) = team.shrink(0).unwrap();
        assert_eq!(again.members(), team.members());
        assert_works(&again);
        assert_fails!(team.shrink(0), Error::Misuse(_));
        endpoint.barrier().unwrap();
    });
    let mut ranks = program.spawn_all();
    ranks.iter_mut().for_each(|rank| rank.expect_line("ready"));
    ranks.iter_mut().for_each(Process::await_sleep);
    ranks[4].tell("revoke");
    Process::expect_success(ranks);
}

#[test]
fn a_shrink_that_timed_out_goes_on_with_its_first_value() {
    Job::new(3).run(|endpoint| {
        let (team, me) = (copy_of(&endpoint.world()), endpoint.rank());
        if me == 0 {
            assert_eq!(team.shrink_by(5, Deadline::NOW).unwrap_err(), Error::WouldBlock);
            let message = team.shrink_by(1, BRIEFLY).unwrap_err().to_string();
            assert!(message.contains("waited for ranks 1-2"), "{message}");
        }
        endpoint.barrier().unwrap();
        // The others need no further step from it.
        let early = (me != 0).then(|| team.shrink(9).unwrap());
        endpoint.barrier().unwrap();
        let (shrunk, least) = early.unwrap_or_else(|| team.shrink_by(2, Deadline::NOW).unwrap());
        assert_eq!((shrunk.size(), least), (3, 5));
        assert_works(&shrunk);
    });
}

#[test]
fn a_shrink_goes_on_through_deaths_before_and_after_the_vote() {
    run_with_deaths(5, &[0, 3], |endpoint| {
        let (team, me) = (endpoint.team_of(&[4, 3, 2, 1, 0], 0).unwrap(), endpoint.rank());
        match me {
            0 => assert_fails!(team.shrink_by(0, BRIEFLY), Error::TimedOut),
            3 => await_death(endpoint, 0),
            _ => {
                let (shrunk, least) = team.shrink(me as u64).unwrap();
                assert_eq!((shrunk.members(), least), (&[4, 2, 1][..], 1));
                return exercise(&shrunk, 3, 30, 60_000).unwrap();
            }
        }
        die();
    });
}

#[test]
fn a_successor_waits_for_a_late_member_though_its_creator_has_died() {
    run_with_deaths(2, &[1], |endpoint| {
        let (fixed_len, world) = (segment_len(), endpoint.world());
        world.barrier().unwrap();
        let teams = [copy_of(&world), world];
        if endpoint.rank() == 1 {
            endpoint.recv().unwrap();
            let _held = teams.each_ref().map(|team| team.shrink(3).unwrap());
            die();
        }
        teams.iter().for_each(|team| assert_fails!(team.shrink_by(4, Deadline::NOW), Error::WouldBlock));
        endpoint.send(1, b"voted").unwrap();
        await_death(endpoint, 1);
        // Long enough, as a rule, for the keeper to have freed what it can.
        thread::sleep(5 * BRIEFLY);
        for team in teams {
            let (shrunk, least) = team.shrink(4).unwrap();
            assert_eq!((shrunk.members(), least), (&[0, 1][..], 3));
            assert_eq!(shrunk.barrier(), Err(Error::Died { rank: 1 }));
            assert_works(&shrunk.shrink(0).unwrap().0);
        }
        await_that("all have been freed", || !has_pages_from(fixed_len));
    });
}

#[test]
fn a_voter_that_drops_the_team_is_not_waited_for() {
    Job::new(3).run(|endpoint| {
        let (fixed_len, me) = (segment_len(), endpoint.rank());
        endpoint.barrier().unwrap();
        for drops_first in [true, false] {
            let mut team = Some(copy_of(&endpoint.world()));
            if me == 0 {
                assert_fails!(team.as_ref().unwrap().shrink_by(0, Deadline::NOW), Error::WouldBlock);
                team.take_if(|_| drops_first);
            }
            endpoint.barrier().unwrap();
            let shrunk = team.take_if(|_| me != 0).map(|team| team.shrink(7).unwrap());
            endpoint.barrier().unwrap();
            drop(team);
            let Some((mut shrunk, least)) = shrunk else { continue };
            assert_eq!(least, if drops_first { 7 } else { 0 });
            if !drops_first {
                assert_fails!(shrunk.barrier(), Error::Abandoned { rank: 0 } | Error::Revoked { .. });
                shrunk = shrunk.shrink(0).unwrap().0;
            }
            assert_eq!(shrunk.members(), [1, 2]);
            assert_works(&shrunk);
        }
        await_that("all have been freed", || !has_pages_from(fixed_len));
    });
}
