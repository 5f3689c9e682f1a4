//! Collectives that are started, and operators that misbehave.

use std::os::fd::AsFd;
use std::sync::Arc;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use pshm::{Endpoint, Error, Operator};

use crate::assert_fails;
use crate::common::Job;
use crate::support::{BRIEFLY, assert_works, copy_of, unwind, unwinds};

/// More than a rank's chunks hold.
const LONG: usize = 3_000_000;

#[test]
fn one_that_timed_out_goes_on() {
    Job::new(3).run(|endpoint| {
        let (team, start) = (copy_of(&endpoint.world()), || vec![1_u32; LONG]);
        let early = (team.rank() != 2).then(|| team.start_all_reduce(start(), Operator::Sum));
        if let Some(early) = &early {
            let message = early.complete_by(BRIEFLY).unwrap_err().to_string();
            assert!(message.contains("a collective waited for rank") && message.contains('2'), "{message}");
            assert!(!early.cancel());
        }
        endpoint.barrier().unwrap();
        let sum = early.unwrap_or_else(|| team.start_all_reduce(start(), Operator::Sum)).wait().unwrap();
        assert!(sum.iter().all(|&value| value == 3));
    });
}

#[test]
fn those_that_are_dropped_or_forgotten_go_on_even_without_the_team() {
    Job::new(3).run(|endpoint| {
        let team = copy_of(&endpoint.world());
        let sums = [3, LONG].repeat(2).into_iter().map(|len| team.start_all_reduce(vec![1_u32; len], Operator::Sum));
        match team.rank() {
            0 => sums.for_each(drop),
            1 => sums.for_each(std::mem::forget),
            _ => sums.for_each(|sum| assert!(sum.wait().unwrap().iter().all(|&value| value == 3))),
        }
    });
}

#[test]
fn many_more_than_the_slots_can_be_under_way() {
    Job::new(3).run(|endpoint| {
        let team = copy_of(&endpoint.world());
        let start = |number: usize| team.start_broadcast(number / 200, [number * 3 + team.rank()]);
        let all = Vec::from_iter((0..600).map(start));
        assert_works(&team);
        for (number, one) in all.into_iter().enumerate() {
            assert_eq!(one.into_output(), Some([number * 3 + number / 200]));
        }
    });
}

#[test]
fn they_can_be_awaited() {
    Job::new(3).run(|endpoint| {
        let team = copy_of(&endpoint.world());
        let work = async {
            for len in [1, LONG, 5000, 0] {
                let sum = team.start_all_reduce(vec![2_u32; len], Operator::Product);
                let (sum, barrier) = tokio::join!(sum, endpoint.world().start_barrier());
                assert!(barrier.and(sum).unwrap() == vec![8; len]);
            }
            if team.rank() != 0 {
                assert_fails!(team.start_barrier().await, Error::Abandoned { .. });
            }
        };
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(work);
    });
}

#[test]
fn an_event_loop_drives_them_to_their_end_or_their_failure() {
    Job::new(3).run_unjoined(|| {
        let endpoint = Arc::new(Endpoint::join().unwrap());
        let (events, team) = (endpoint.events().unwrap(), copy_of(&endpoint.world()));
        let drive = |operation: &pshm::AnyOperation<'_>| {
            while !operation.test()? {
                poll(&mut [PollFd::new(events.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE).unwrap();
                events.clear().unwrap();
                endpoint.poll().unwrap();
            }
            Ok(())
        };
        for len in [1, 20_000, LONG / 3].into_iter().chain([30; 200]) {
            let swap = team.start_all_to_all(vec![team.rank() as u32; 3 * len], vec![9; 3 * len], None);
            let sum = team.start_all_reduce(vec![1_u32; 3 * len], Operator::Sum);
            drive(&sum).unwrap();
            assert!(sum.into_output().unwrap() == vec![3; 3 * len]);
            assert!(swap.into_output().unwrap().1 == [0, 1, 2].map(|rank| vec![rank; len]).concat());
        }
        if team.rank() != 0 {
            assert_fails!(drive(&team.start_barrier()), Error::Abandoned { .. });
        }
        drop(team);
        endpoint.barrier().unwrap();
    });
}

#[test]
fn an_operators_panic_ends_only_its_team() {
    Job::new(3).run(|endpoint| {
        for (len, is_started) in [(1, false), (1, true), (LONG, false), (LONG, true)] {
            let (team, is_faulty) = (copy_of(&endpoint.world()), endpoint.rank() == 1);
            let (mut data, operator) = (vec![1_u32; len], move |a, b| if is_faulty { unwind() } else { a + b });
            let reduce = || match is_started {
                true => team.start_all_reduce(data, operator).wait(),
                false => team.all_reduce(&mut data, operator).map(|()| data),
            };
            match is_faulty {
                true => assert!(unwinds(reduce)),
                false => assert!(reduce().map_or_else(|e| e == Error::Abandoned { rank: 1 }, |sum| sum == [3])),
            }
            assert_eq!(team.barrier(), Err(Error::Abandoned { rank: 1 }));
            assert_works(&endpoint.world());
            assert_works(&team.shrink(0).unwrap().0);
        }
    });
}

#[test]
fn an_operator_cannot_wait_in_its_own_team() {
    Job::new(2).run_unjoined(|| {
        let endpoint: &'static _ = Box::leak(Box::new(Endpoint::join().unwrap()));
        let (team, inner) = (endpoint.world(), endpoint.world());
        let operator = move |a: u32, b: u32| {
            assert_fails!(inner.barrier(), Error::Misuse(_) | Error::InHandler);
            a + b
        };
        let mut sum = [1];
        team.all_reduce(&mut sum, operator.clone()).unwrap();
        assert_eq!(team.start_all_reduce(sum, operator).wait(), Ok([4]));
    });
}
