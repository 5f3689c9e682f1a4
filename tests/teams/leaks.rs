//! Teams leave nothing behind. `TEAMS` is how many are made.

use std::sync::atomic::Ordering::Relaxed;

use pshm::{Endpoint, Error, Operator};

use crate::common::inspect::{descriptors, segment_memory};
use crate::common::kills::{await_that, variable};
use crate::common::{Job, Process, hear, say};
use crate::counting::HEAP;
use crate::support::{assert_works, await_death, copy_of, has_pages_from, segment_len};

/// Makes one team, in one of four ways.
fn churn(endpoint: &Endpoint, number: usize) {
    let team = match number % 4 {
        0 => copy_of(&endpoint.world()),
        1 => endpoint.team_of(&[2, 0, 1], number as u64).unwrap(),
        2 => endpoint.world().split(u32::from(endpoint.rank() == 0), 0).unwrap().unwrap(),
        _ => copy_of(&endpoint.world()).shrink(0).unwrap().0,
    };
    assert_works(&team);
    if number.is_multiple_of(7) {
        // It outlives the handle.
        drop(team.start_all_reduce(vec![1_u32; 2000], Operator::Sum));
    }
}

/// Waits until no team is left, and returns the shared memory, descriptors, mappings and heap.
fn settle(endpoint: &Endpoint, fixed_len: u64) -> [usize; 4] {
    await_that("no team has pages", || endpoint.poll().is_ok() && !has_pages_from(fixed_len));
    (0..2).for_each(|_| endpoint.barrier().unwrap());
    let mappings = std::fs::read_to_string("/proc/self/maps").unwrap().matches("memfd:pshm").count();
    let descriptors = descriptors("self").len();
    let held = [segment_memory(), descriptors, mappings, HEAP.load(Relaxed)];
    endpoint.barrier().unwrap();
    held
}

#[test]
fn making_and_dropping_teams_leaks_nothing() {
    let count = variable("TEAMS").unwrap_or(3000);
    Job::new(3).time_limit(std::time::Duration::from_secs(120 + count as u64 / 100)).run(|endpoint| {
        let fixed_len = segment_len();
        endpoint.barrier().unwrap();
        let first = copy_of(&endpoint.world());
        let team_len = segment_len() - fixed_len;
        drop(first);
        (0..200).for_each(|number| churn(endpoint, number));
        endpoint.barrier().unwrap();
        let before = settle(endpoint, fixed_len);
        (0..count).for_each(|number| churn(endpoint, number));
        endpoint.barrier().unwrap();
        let after = settle(endpoint, fixed_len);
        // A few more may have existed at one time than before.
        let slack = [16 << 10, 0, 0, 2 << 10];
        assert!((0..4).all(|index| after[index] <= before[index] + slack[index]), "{before:?} became {after:?}");
        assert!(segment_len() <= fixed_len + 24 * team_len, "the file has grown by {}", segment_len() - fixed_len);
    });
}

#[test]
fn the_invitations_of_a_rank_that_died_are_withdrawn() {
    let program = Job::new(2).program(|| {
        let endpoint = Endpoint::join().unwrap();
        let fixed_len = segment_len();
        endpoint.barrier().unwrap();
        if endpoint.rank() == 0 {
            _ = endpoint.team_of(&[0, 1], 0);
        }
        await_that("the team has pages", || has_pages_from(fixed_len));
        say("invited");
        await_death(&endpoint, 0);
        await_that("the team has been freed", || !has_pages_from(fixed_len));
        assert_eq!(endpoint.team_of(&[0, 1], 0).unwrap_err(), Error::Died { rank: 0 });
        hear();
    });
    let mut ranks = program.spawn_all();
    ranks[1].expect_line("invited");
    ranks.remove(0).kill();
    ranks[0].tell("leave");
    Process::expect_success(ranks);
}
