//! Joining through an all-gather, for which an outer pshm job stands in.

use pshm::{Builder, Endpoint, Error};

use crate::assert_fails;
use crate::common::{Job, Process, needs};

fn join_through(world: &Endpoint, builder: Builder) -> pshm::Result<Endpoint> {
    builder.join_through(|mine| {
        let mut all = vec![0; mine.len() * world.size()];
        world.exchange_into(mine, &mut all).map(|()| all)
    })
}

fn expect_group(world: &Endpoint, builder: Builder, groups: &[&[usize]]) -> Endpoint {
    let group = groups.iter().find(|group| group.contains(&world.rank())).unwrap();
    let endpoint = join_through(world, builder).unwrap();
    assert_eq!(endpoint.exchange(&world.rank()).unwrap(), *group);
    assert_eq!(endpoint.global_size(), world.size());
    assert_eq!(endpoint.global_rank(endpoint.rank()), Ok(world.rank()));
    assert_fails!(endpoint.global_rank(group.len()), Error::NoSuchRank { .. });
    for global in 0..=world.size() {
        assert_eq!(endpoint.local_rank(global), group.iter().position(|&member| member == global));
        assert_eq!(endpoint.is_near(global), group.contains(&global));
    }
    endpoint
}

#[test]
fn a_cap_splits_a_host_and_each_join_makes_a_new_job() {
    Job::new(5).run(|world| {
        let _whole = expect_group(world, Endpoint::builder(), &[&[0, 1, 2, 3, 4]]);
        let _pairs = expect_group(world, Endpoint::builder().max_local_size(2), &[&[0, 1], &[2, 3], &[4]]);
    });
}

#[test]
#[ignore = "needs root, for namespaces"]
fn ranks_in_other_namespaces_are_far() {
    let program = Job::new(5).program(|| {
        let world = Endpoint::join().unwrap();
        expect_group(&world, Endpoint::builder(), &[&[0, 2, 4], &[1], &[3]]);
        expect_group(&world, Endpoint::builder().max_local_size(2), &[&[0, 2], &[4], &[1], &[3]]);
        world.barrier().unwrap();
    });
    let prefixes: [&[&str]; 5] =
        [&["env"], &["unshare", "--net"], &["unshare", "--pid", "--kill-child"], &["unshare", "-Ur"], &["env"]];
    prefixes.into_iter().for_each(needs::prefix);
    let folder = tempfile::tempdir().unwrap();
    let start = |rank: usize| program.rank(rank).env("PSHM_JOB", folder.path()).prefix(prefixes[rank]).spawn();
    Process::expect_success((0..5).map(start));
}

#[test]
fn one_ranks_mistake_fails_all_and_leaves_them_in_step() {
    Job::new(3).env("PSHM_JOIN_TIMEOUT", "inf").run(|world| {
        let attempt = |mistake: fn(Builder) -> Builder| {
            let builder = Endpoint::builder().max_local_size(2);
            join_through(world, if world.rank() == 1 { mistake(builder) } else { builder }).unwrap_err()
        };
        let own = |error: Error| (world.rank() == 1).then_some(error.clone()).ok_or(error);
        for mistake in [|builder: Builder| builder.max_local_size(0), |builder: Builder| builder.rank(0)] {
            let outcome = own(attempt(mistake));
            assert!(matches!(
                outcome,
                Ok(Error::Setting { .. } | Error::Misuse(_)) | Err(Error::PeerFailed { rank: 1 })
            ));
        }
        assert!(matches!(attempt(|builder| builder.max_local_size(3)), Error::Differs { .. }));
        let error = attempt(|builder| builder.queue_depth(8));
        assert!(matches!((world.rank(), error), (0 | 1, Error::Differs { .. }) | (2, Error::PeerFailed { rank: 0 })));
        expect_group(world, Endpoint::builder(), &[&[0, 1, 2]]);
    });
}

#[test]
fn an_unreadable_variable_fails_all() {
    let program = Job::new(2).program(|| {
        let world = Endpoint::builder().queue_depth(8).join().unwrap();
        let error = join_through(&world, Endpoint::builder()).unwrap_err();
        assert!(matches!((world.rank(), error), (0, Error::PeerFailed { rank: 1 }) | (1, Error::Setting { .. })));
    });
    Process::expect_success([program.rank(0).spawn(), program.rank(1).env("PSHM_QUEUE_DEPTH", "plenty").spawn()]);
}

#[test]
fn a_faulty_all_gather_is_an_error() {
    type AllGather = fn(&[u8]) -> Result<Vec<u8>, &'static str>;
    let faults: [AllGather; 5] = [
        |_| Err("the network is down"),
        |_| Ok(Vec::new()),
        |mine| Ok(mine[..20].to_vec()),
        |mine| Ok(vec![0; mine.len()]),
        |mine| Ok(mine.repeat(2)),
    ];
    for all_gather in faults {
        assert_fails!(Endpoint::builder().join_through(all_gather), Error::AllGather(_));
    }
}
