//! A job that runs collectives and tagged messages in teams. The survivors of a death shrink, and later rejoin.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use pshm::{Endpoint, Error, Operator, Result, Team};

use crate::common::kills::draw;
use crate::ledger::Check;
use crate::member::{Dice, Member};
use crate::model::exercise;
use crate::stamp::{Stamp, length};
use crate::{MEMBERS, WITNESS};

pub fn work(me: &Member) {
    let builder = Endpoint::builder().job(&me.name).join_timeout(Duration::from_secs(600));
    let (mut endpoint, mut dice) = (builder.join().unwrap(), me.dice(0));
    loop {
        let mut team = endpoint.world();
        while team.size() == MEMBERS || !me.ledger.is_replacing.load(SeqCst) {
            me.fork_if_told(|| team.barrier());
            me.pause(&mut dice);
            match step(me, &team, &mut dice) {
                Ok(()) => me.end_step(0),
                Err(Error::Died { rank: WITNESS }) => panic!("the witness was taken for dead"),
                Err(Error::Died { .. } | Error::Left { .. } | Error::Revoked { .. } | Error::Abandoned { .. }) => {
                    team = shrink(me, &team);
                }
                Err(error) => panic!("{error}"),
            }
        }
        team.revoke().unwrap();
        drop(team);
        endpoint = endpoint.rejoin().unwrap();
        me.count(Check::Rejoin);
    }
}

/// If survivors differed about the new team, its collectives would give wrong results or hang.
fn shrink<'a>(me: &Member, team: &Team<'a>) -> Team<'a> {
    let vote = |rank: usize| draw((rank, team.members()), 1000) as u64;
    let (shrunk, least) = team.shrink(vote(me.rank)).unwrap();
    assert_eq!(Some(least), shrunk.members().iter().map(|&rank| vote(rank)).min());
    me.count(Check::Shrink);
    shrunk
}

fn step(me: &Member, team: &Team<'_>, dice: &mut Dice) -> Result<()> {
    let mut seed = [dice.below(1 << 40)];
    team.all_reduce(&mut seed, Operator::Xor)?;
    let ([seed], calls) = (seed, 3);
    match seed % 4 {
        0 => return pass_round(me, team, seed),
        1 => {
            let part = team.split(dice.below(2) as u32, 0)?.unwrap();
            exercise(&part, seed, calls, 20_000)?;
        }
        _ => exercise(team, seed, calls, 50_000)?,
    }
    (0..calls).for_each(|_| me.count(Check::Collective));
    Ok(())
}

/// Each member sends the next a few messages, and takes those of the one before in the opposite order.
fn pass_round(me: &Member, team: &Team<'_>, seed: usize) -> Result<()> {
    let (next, previous) = ((team.rank() + 1) % team.size(), (team.rank() + team.size() - 1) % team.size());
    let stamp = |sender, tag: u64| Stamp { sender, life: seed, number: tag as usize };
    let payload = |tag| stamp(team.rank(), tag).payload(length(&mut Dice::new((seed, tag)), 300_000));
    let sends = [0, 1, 2].map(|tag| team.start_send(next, tag, payload(tag)));
    for tag in [2, 1, 0] {
        assert_eq!(Stamp::read(&team.recv(previous, tag)?), stamp(previous, tag));
        me.count(Check::Tagged);
    }
    sends.into_iter().try_for_each(|send| send.wait().map(drop))
}
