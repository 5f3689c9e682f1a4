//! Members that disagree, and calls that are refused.

use pshm::{Error, Operator, Result, Team};

use crate::assert_fails;
use crate::common::Job;
use crate::common::kills::{draw, variable};
use crate::model::exercise;
use crate::support::{NEVER, assert_works, copy_of};

const KINDS: usize = 14;

/// No two kinds match. Rank 0 is the root, if there is one.
fn call(team: &Team<'_>, kind: usize, count: usize, is_started: bool) -> Result<()> {
    let (mut one, mut all) = (vec![1_u32; count], vec![1_u32; count * team.size()]);
    macro_rules! either {
        ($blocking:expr, $started:expr) => {
            if is_started { $started.wait().map(drop) } else { $blocking }
        };
    }
    match kind {
        0 => either!(team.barrier(), team.start_barrier()),
        1 => either!(team.broadcast(0, &mut one), team.start_broadcast(0, one)),
        2 => either!(team.broadcast(1, &mut one), team.start_broadcast(1, one)),
        3 => either!(team.exchange_into(&one, &mut all), team.start_exchange_into(one, all)),
        4 => either!(team.gather(0, &one, &mut all, None), team.start_gather(0, one, all, None)),
        5 => either!(team.gather(1, &one, &mut all, None), team.start_gather(1, one, all, None)),
        6 => either!(team.scatter(0, &all, &mut one, None), team.start_scatter(0, all, one, None)),
        7 => either!(team.all_to_all(&all.clone(), &mut all, None), team.start_all_to_all(all.clone(), all, None)),
        8 => either!(team.reduce(0, &mut one, Operator::Sum), team.start_reduce(0, one, Operator::Sum)),
        9 => either!(team.all_reduce(&mut one, Operator::Sum), team.start_all_reduce(one, Operator::Sum)),
        10 => either!(team.all_reduce(&mut one, u32::wrapping_add), team.start_all_reduce(one, u32::wrapping_add)),
        11 => either!(team.reduce_scatter(&mut all, Operator::Sum), team.start_reduce_scatter(all, Operator::Sum)),
        12 => team.split(0, 0).map(drop),
        _ => either!(team.broadcast(9, &mut one), team.start_broadcast(9, one)),
    }
}

#[test]
fn any_two_kinds_of_call_mismatch_and_the_team_goes_on() {
    let seed: usize = variable("SEED").unwrap_or(0);
    Job::new(3).run(|endpoint| {
        let (team, me) = (endpoint.team_of(&[2, 0, 1], 0).unwrap(), endpoint.rank());
        let pairs = (0..KINDS).flat_map(|a| (0..KINDS).map(move |b| (a, b))).filter(|(a, b)| a != b);
        for (round, (ours, odd)) in pairs.clone().chain(pairs).enumerate() {
            let kind = if team.rank() == draw((seed, round), 3) { odd } else { ours };
            let count = [1, 1, 30, 20_000, 20_000, 2_500_000 / (1 + round % 20 * 50)][draw((seed, round, kind), 6)];
            let result = call(&team, kind, count, draw((seed, round, me), 2) == 0);
            let are_all_read = ![ours, odd].iter().any(|kind| matches!(kind, 1 | 2 | 13));
            match kind {
                13 => assert_fails!(result, Error::NoSuchRank { rank: 9, .. }),
                // Only the root's call matters at once.
                1 | 2 => assert!(matches!(result, Ok(()) | Err(Error::Mismatch(_))), "{result:?}"),
                _ => assert_fails!(result, Error::Mismatch(_)),
            }
            if !are_all_read {
                assert_fails!(team.barrier(), Error::Mismatch(_));
            }
            exercise(&team, seed + round, 2, 30_000).unwrap();
        }
    });
}

#[test]
fn a_split_is_not_taken_for_an_exchange_of_any_small_length() {
    Job::new(2).run(|endpoint| {
        let world = endpoint.world();
        for len in 0..=64 {
            let result = match endpoint.rank() {
                0 => world.split(0, 0).map(drop),
                _ => world.exchange_into(&vec![0_u8; len], &mut vec![0; 2 * len]),
            };
            assert_fails!(result, Error::Mismatch(_));
        }
        assert_works(&world);
    });
}

#[test]
fn the_error_shows_both_operators_types_or_lengths() {
    Job::new(2).run(|endpoint| {
        let (team, is_first) = (endpoint.team_of(&[1, 0], 0).unwrap(), endpoint.rank() == 1);
        let expect = |result: Result<()>, parts: [&str; 2]| {
            let message = result.unwrap_err().to_string();
            assert!(parts.iter().all(|part| message.contains(part)), "{message}");
        };
        let mut data = [5_u32; 2];
        let operator = if is_first { Operator::Sum } else { Operator::Max };
        expect(team.all_reduce(&mut data, operator), ["rank 1 called an all-reduce of 2 u32 by sum", "by maximum"]);
        let types = match is_first {
            true => team.all_reduce(&mut data, Operator::Sum),
            false => team.all_reduce(&mut [1_f32; 2], Operator::Sum),
        };
        expect(types, ["2 u32 by sum", "2 f32 by sum"]);
        expect(team.reduce(0, &mut data[..1 + team.rank()], Operator::Min), ["of 1 u32", "of 2 u32"]);
        assert_eq!(data, [5; 2]);
        let mine = vec![1_u8; if is_first { 100_000 } else { 70_000 }];
        expect(team.gather(0, &mine, &mut vec![0; 200_000], None), ["rank 0 has 70000 bytes", "expects 100000"]);
        assert_works(&team);
    });
}

#[test]
fn bad_arguments_are_refused_and_keep_the_team_in_step() {
    Job::new(2).run(|endpoint| {
        let (team, data) = (copy_of(&endpoint.world()), &mut [1_u32; 4]);
        for _ in 0..20 {
            assert_fails!(team.exchange_into(&[1], data), Error::Misuse(_));
            assert_fails!(team.gather(2, &[1, 1], data, None), Error::NoSuchRank { rank: 2, size: 2, .. });
            assert_fails!(team.reduce(usize::MAX, data, Operator::Sum), Error::NoSuchRank { .. });
            assert_fails!(team.all_to_all(&[1; 3], data, None), Error::Misuse(_));
            for lengths in [&[4][..], &[1, 2], &[usize::MAX, 5], &[1, 1, 2]] {
                assert_fails!(team.all_to_all(&[1; 4], data, Some((&[2, 2], lengths))), Error::Misuse(_));
            }
            assert_fails!(team.all_reduce_into(&[1], data, Operator::Sum), Error::Misuse(_));
            assert_fails!(team.reduce_scatter(&mut data[..3], Operator::Sum), Error::Misuse(_));
            assert_fails!(team.reduce_scatter_into(&[1; 4], data, Operator::Sum), Error::Misuse(_));
            let refused = team.start_all_reduce(vec![1.5], Operator::Xor);
            assert_fails!(refused.complete_by(NEVER), Error::Misuse(_));
            assert_eq!(refused.into_output(), Some(vec![1.5]));
        }
        assert_eq!(*data, [1; 4]);
        assert_works(&team);
    });
}
