//! A stopped rank is not a dead one.

use std::time::Duration;

use nix::sys::signal::SIGCONT;
use pshm::{Error, MAX_PAYLOAD, Status};

use crate::common::{Job, Process, check, hear, say};
use crate::{assert_fails, converse, join, send_until_full, start, work};

#[test]
fn a_stopped_rank_stays_alive_and_holds_up_only_its_own_traffic() {
    /// Keepers look once a second.
    const SEVERAL_SCANS: Duration = Duration::from_millis(2500);
    let program = Job::cramped(3).program(|| {
        let endpoint = join();
        if endpoint.rank() == 0 {
            for from in [1, 2] {
                let sent = hear().parse::<usize>().unwrap();
                (0..sent).for_each(|number| check(number, MAX_PAYLOAD, &endpoint.recv_from(from).unwrap()));
            }
        } else {
            hear();
            let sent = send_until_full(&endpoint, 0, MAX_PAYLOAD);
            assert_fails!(endpoint.barrier_by(SEVERAL_SCANS), Error::TimedOut);
            assert_eq!(endpoint.status(0), Ok(Status::Alive));
            converse(&endpoint, 3 - endpoint.rank());
            say(sent);
        }
        endpoint.barrier().unwrap();
        work(&endpoint);
    });
    let [mut stopped, mut others @ ..] = start::<3>(&program);
    stopped.stop();
    others.iter_mut().for_each(|rank| rank.tell("go"));
    others.iter_mut().for_each(|rank| stopped.tell(rank.line()));
    stopped.signal(SIGCONT);
    Process::expect_success(others.into_iter().chain([stopped]));
}

#[test]
fn a_death_is_seen_while_other_ranks_are_stopped() {
    let program = Job::new(6).program(|| {
        let endpoint = join();
        assert_fails!(endpoint.recv(), Error::Died { rank: 5 });
        assert!((0..5).all(|rank| endpoint.status(rank) != Ok(Status::Died)));
    });
    for awake in [0, 2, 4] {
        let [ranks @ .., mut victim] = start::<6>(&program);
        let mut stopped = Vec::from(ranks);
        let mut watcher = stopped.remove(awake);
        stopped.iter_mut().for_each(Process::stop);
        watcher.await_sleep();
        victim.kill();
        watcher.expect_exit(0);
        stopped.iter_mut().for_each(|rank| rank.signal(SIGCONT));
        Process::expect_success(stopped);
    }
}

#[test]
fn a_sender_stopped_in_a_long_message_lets_the_others_take_turns() {
    let program = Job::new(4).program(|| {
        let endpoint = join();
        match endpoint.rank() {
            0 => {
                hear();
                let sources = [(); 6].map(|()| endpoint.recv().unwrap().source());
                say(format!("{sources:?}"));
                assert_eq!(endpoint.recv_from(2).unwrap().len(), 32 << 20);
            }
            2 => {
                let long = vec![0; 32 << 20];
                say("sending");
                endpoint.send(0, &long).unwrap();
            }
            _ => {
                (0..9).for_each(|_| endpoint.send(0, &[]).unwrap());
                say("sending");
            }
        }
        endpoint.barrier().unwrap();
    });
    let mut ranks: [Process; 4] = start(&program);
    for rank in &mut ranks[1..] {
        rank.expect_line("sending");
        rank.await_sleep();
    }
    ranks[2].stop();
    ranks[0].tell("receive");
    ranks[0].expect_line("[1, 3, 1, 3, 1, 3]");
    ranks[2].signal(SIGCONT);
    Process::expect_success(ranks);
}
