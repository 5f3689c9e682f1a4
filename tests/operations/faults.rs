//! Ranks that are killed or stopped during operations.

use std::collections::VecDeque;
use std::time::Duration;

use nix::sys::signal::{SIGCONT, SIGKILL};
use pshm::{Endpoint, Error, Peers, Tags};

use crate::common::kills::{die_after, draw, variable};
use crate::common::{Job, Process, check, hear, payload, say};
use crate::{LENGTHS, LONG, assert_fails, join, start, start_send};

fn len_of(tag: u64) -> usize {
    LENGTHS[draw(tag, LENGTHS.len())]
}

/// Keeps some sends and receives under way, until `count` have ended or one fails.
fn trade(endpoint: &Endpoint, peer: usize, count: u64) -> pshm::Result<()> {
    let (world, mut window) = (endpoint.world(), VecDeque::new());
    for tag in 0..count {
        let (heap, buffer) = (world.start_recv(peer, 2 * tag), vec![0_u8; len_of(2 * tag + 1)]);
        let buffer = world.start_recv_into(&[peer], 2 * tag + 1, buffer);
        let sends = [2 * tag + 1, 2 * tag].map(|tag| start_send(&world, peer, tag, len_of(tag)));
        window.push_back((tag, heap, buffer, sends));
        while window.len() > if tag + 1 < count { 3 } else { 0 } {
            let (tag, heap, buffer, sends) = window.pop_front().unwrap();
            // Each has to end, even after another has failed.
            let heap = heap.wait().map(|message| check(2 * tag, len_of(2 * tag), &message));
            let buffer = buffer.wait().map(|(bytes, _)| check(2 * tag + 1, bytes.len(), &bytes));
            let [first, second] = sends.map(|send| send.wait().map(drop));
            heap.and(buffer).and(first).and(second)?;
        }
    }
    Ok(())
}

#[test]
fn a_kill_at_any_time_gives_the_right_bytes_or_an_error() {
    let body = || {
        let endpoint = Endpoint::join().unwrap();
        if endpoint.rank() == 1 {
            endpoint.recv().unwrap();
            die_after(Duration::from_micros(variable("DELAY").unwrap()));
        } else {
            endpoint.send(1, b"go").unwrap();
        }
        assert_fails!(trade(&endpoint, 1 - endpoint.rank(), u64::MAX), Error::Died { rank: 1 });
        assert_fails!(endpoint.world().recv(1, u64::MAX), Error::Died { rank: 1 });
        trade(&endpoint, 0, 10).unwrap();
    };
    let programs = [Job::new(2), Job::cramped(2), Job::new(2).env("PSHM_DIRECT_THRESHOLD", "0")];
    let programs = programs.map(|job| job.program(body));
    for seed in 0..variable("TEST_SEEDS").unwrap_or(18) {
        let (program, delay) = (&programs[seed % programs.len()], 1 + draw(seed, 10_000));
        let (mut survivor, mut victim) =
            (program.rank(0).spawn(), program.rank(1).env("DELAY", delay.to_string()).spawn());
        victim.expect_signal(SIGKILL);
        survivor.expect_exit(0);
    }
}

#[test]
fn stops_at_any_time_lose_nothing() {
    let program = Job::cramped(2).program(|| {
        let endpoint = join();
        trade(&endpoint, 1 - endpoint.rank(), 300).unwrap();
        hear();
    });
    let mut ranks: [Process; 2] = start(&program);
    for seed in 0..30 {
        std::thread::sleep(Duration::from_micros(draw(seed, 2000) as u64));
        let rank = &mut ranks[draw((seed, "rank"), 2)];
        rank.stop();
        // Some last long enough for a long message to count as stalled.
        std::thread::sleep(Duration::from_millis(if seed % 10 == 0 { 80 } else { 1 }));
        rank.signal(SIGCONT);
    }
    ranks.iter_mut().for_each(|rank| rank.tell("end"));
    Process::expect_success(ranks);
}

/// Rank 1 is stopped in the first of two long messages, or of a long and a short one. Rank 2 sends when it is told to.
fn with_a_stopped_sender(job: Job, second_len: usize, receive: impl FnOnce(&Endpoint)) -> impl FnOnce() {
    let program = job.program(|| {
        let endpoint = join();
        let world = endpoint.world();
        match endpoint.rank() {
            0 => {
                hear();
                receive(&endpoint);
            }
            1 => {
                let sends = [LONG, second_len].map(|len| world.start_send(0, 1, payload(1, len)));
                say("started");
                hear();
                endpoint.wait_all(&sends).unwrap();
            }
            _ => {
                while let Ok((lens, _)) = world.start_recv_into(0, 0, [0_usize; 2]).wait() {
                    // The first has another tag, and blocks this rank until it has been taken.
                    (lens[0] != 0).then(|| world.send(0, 2, &payload(2, lens[0])).unwrap());
                    world.send(0, 1, &payload(2, lens[1])).unwrap();
                }
            }
        }
    });
    move || {
        let [mut receiver, mut stopped, other] = start(&program);
        stopped.expect_line("started");
        stopped.stop();
        receiver.tell("receive");
        receiver.expect_line("passed");
        stopped.tell("go on");
        stopped.signal(SIGCONT);
        Process::expect_success([receiver, stopped, other]);
    }
}

#[test]
fn a_stopped_sender_holds_up_no_receive_that_could_take_anothers_message() {
    let runs = [("64MiB", LONG), ("0", 0)].map(|(limit, unmatched_len)| {
        with_a_stopped_sender(Job::new(3).env("PSHM_UNMATCHED_LIMIT", limit), 8, move |endpoint| {
            let (world, mut buffer) = (endpoint.world(), vec![0_u8; LONG]);
            for lens in [[0, 8], [0, LONG], [unmatched_len, 8]] {
                let receive = world.start_recv_into(Peers::All, 1, buffer);
                assert_eq!(receive.test(), Ok(false));
                world.send(2, 0, &lens).unwrap();
                let receipt;
                (buffer, receipt) = receive.wait().unwrap();
                check(2, lens[1], &buffer[..receipt.len]);
            }
            world.send(2, 0, &[0_usize, 8]).unwrap();
            check(2, 8, &world.recv(Peers::All, 1).unwrap());
            say("passed");
            [LONG, 8].into_iter().for_each(|len| check(1, len, &world.recv(1, Tags::ANY).unwrap()));
        })
    });
    runs.into_iter().for_each(|run| run());
}

#[test]
fn passing_a_stopped_sender_keeps_its_messages_in_order() {
    let runs = [8, LONG + 1].map(|second_len| {
        with_a_stopped_sender(Job::new(3), second_len, move |endpoint| {
            let world = endpoint.world();
            let [first, second] = [(); 2].map(|()| world.start_recv(Peers::All, 1));
            assert_eq!(first.test(), Ok(false));
            world.send(2, 0, &[0_usize, 8]).unwrap();
            _ = first.complete_by(Duration::from_millis(200));
            say("passed");
            let all = [first.wait(), second.wait(), world.recv(Peers::All, 1)].map(Result::unwrap);
            let lens = all.iter().filter(|message| message.source() == 1).map(|message| message.len());
            assert_eq!(Vec::from_iter(lens), [LONG, second_len]);
        })
    });
    runs.into_iter().for_each(|run| run());
}
