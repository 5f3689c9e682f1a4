//! Messages in teams, and revoking them.

use pshm::{Deadline, Error, Peers, Tags};

use crate::common::{Job, check, payload};
use crate::{BRIEFLY, LENGTHS, LONG, assert_fails, reversed, start_send, start_until_full};

#[test]
fn a_team_counts_its_own_ranks_and_keeps_its_messages_apart() {
    Job::new(3).run(|endpoint| {
        let pair = (endpoint.rank() != 1).then(|| endpoint.team_of(&[2, 0], 0).unwrap());
        let teams = Vec::from_iter([endpoint.world(), reversed(endpoint)].into_iter().chain(pair));
        for len in LENGTHS {
            for (index, team) in teams.iter().enumerate() {
                drop(team.start_send((team.rank() + 1) % team.size(), 0, payload((index, team.rank()), len)));
            }
            for (index, team) in teams.iter().enumerate().rev() {
                let source = (team.rank() + team.size() - 1) % team.size();
                assert_eq!(team.probe(Peers::All, Tags::ANY).unwrap().source, source);
                let message = team.recv(&[source], 0).unwrap();
                assert_eq!(message.source(), source);
                check((index, source), len, &message);
                assert_fails!(team.send(team.size(), 0, b"x"), Error::NoSuchRank { .. });
            }
        }
    });
}

#[test]
fn messages_for_a_dropped_team_are_freed_and_reach_no_later_one() {
    Job::new(2).env("PSHM_UNMATCHED_LIMIT", "1MiB").run(|endpoint| {
        let world = endpoint.world();
        for round in 0..10_u64 {
            let team = reversed(endpoint);
            if endpoint.rank() == 0 {
                team.send(0, 1, &[round]).unwrap();
                // Together they are past the limit. Some are unmatched when the team is dropped, and some come later.
                (0..10).for_each(|_| team.send(0, 2, &[0_u8; 60_000]).unwrap());
                let long = start_send(&team, 0, 2, 2 * LONG);
                world.send(1, 3, b"drop").unwrap();
                long.wait().unwrap();
                (0..3).for_each(|_| team.send(0, 2, &payload(2, LONG)).unwrap());
                world.send(1, 4, b"end").unwrap();
            } else {
                assert_eq!(*team.recv(1, Tags::ANY).unwrap(), round.to_ne_bytes());
                world.recv(0, 3).unwrap();
                drop(team);
                assert_eq!(endpoint.recv().unwrap().tag(), 4);
            }
        }
    });
}

#[test]
fn revoking_ends_started_sends_and_receives() {
    Job::cramped(2).run(|endpoint| {
        let team = reversed(endpoint);
        if team.rank() == 1 {
            endpoint.barrier().unwrap();
            return team.revoke().unwrap();
        }
        let (long, receive) = (start_send(&team, 1, 0, LONG), team.start_recv(Peers::All, Tags::ANY));
        let (queued, _) = start_until_full(&team, 1, 8);
        endpoint.barrier().unwrap();
        for operation in [&*long, &*queued, &*receive] {
            assert_eq!(operation.complete_by(Deadline::NEVER), Err(Error::Revoked { rank: 0 }));
        }
        assert_fails!(team.send(0, 0, b"x"), Error::Revoked { rank: 0 });
        assert_fails!(start_send(&team, 0, 0, 8).wait(), Error::Revoked { rank: 0 });
        assert_fails!(team.probe_by(0, 0, Deadline::NOW), Error::Revoked { rank: 0 });
    });
}

#[test]
fn revoking_ends_blocking_calls_and_spares_the_endpoints_own() {
    Job::cramped(6).run(|endpoint| {
        let world = endpoint.world();
        let result = match endpoint.rank() {
            0 => {
                std::thread::sleep(5 * BRIEFLY);
                world.revoke().and_then(|()| world.recv(1, 0).map(drop))
            }
            1 => world.send(0, 0, &payload(0, LONG)),
            2 => (0..).try_for_each(|tag| world.send(0, tag, b"until there is no room")),
            3 => world.recv(Peers::All, 9).map(drop),
            4 => world.send_recv((0, 0, &payload(0, LONG)), (0, 0, &mut [0_u8; 8])).map(drop),
            _ => {
                let waiting = world.start_recv(0, 9);
                check(5, LONG, &endpoint.recv_from(0).unwrap());
                waiting.wait().map(drop)
            }
        };
        assert_eq!(result, Err(Error::Revoked { rank: 0 }));
        if endpoint.rank() == 0 {
            endpoint.send(5, &payload(5, LONG)).unwrap();
        }
        // The world's collectives have ended too.
        world.shrink(0).unwrap();
        std::process::exit(0);
    });
}
