//! A waiting rank sleeps until it is needed, and no longer.

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use pshm::Endpoint;

use crate::common::inspect::{field, threads};
use crate::common::{Job, Process, hear, say};
use crate::{draw, join, start};

/// Waits have no deadline here, so a lost wake-up is a hang.
fn race_with_sleep(endpoint: &Endpoint, rounds: usize, stream: usize) {
    for round in 0..rounds {
        if endpoint.rank() == 0 {
            (0..stream).for_each(|_| endpoint.send(1, &[0]).unwrap());
            // The receiver goes to sleep after some 50 µs.
            let until = Instant::now() + Duration::from_nanos(draw(round, 120_000) as u64);
            while Instant::now() < until {}
            endpoint.send(1, &round.to_ne_bytes()).unwrap();
            endpoint.recv().unwrap();
        } else {
            (0..stream).for_each(|_| drop(endpoint.recv().unwrap()));
            assert_eq!(*endpoint.recv().unwrap(), round.to_ne_bytes());
            endpoint.send(0, &[]).unwrap();
        }
    }
}

#[test]
fn a_message_wakes_a_rank_that_is_just_falling_asleep() {
    Job::new(2).run(|endpoint| race_with_sleep(endpoint, 3000, 0));
}

/// A busy receiver lets its senders leave out their fence.
#[test]
fn a_message_wakes_a_rank_that_falls_asleep_after_a_long_stream() {
    Job::new(2).run(|endpoint| race_with_sleep(endpoint, 400, 20_000));
}

fn switches(thread: &Path) -> u64 {
    ["voluntary_ctxt_switches", "nonvoluntary_ctxt_switches"]
        .iter()
        .map(|name| field(thread, name).parse::<u64>().unwrap())
        .sum()
}

#[test]
fn a_rank_sleeps_between_messages_and_only_its_keeper_wakes() {
    const MESSAGES: usize = 20;
    let program = Job::new(2).program(|| {
        let endpoint = join();
        for _ in 0..MESSAGES {
            if endpoint.rank() == 0 {
                endpoint.recv().unwrap();
                say("received");
            } else {
                endpoint.send(0, hear().as_bytes()).unwrap();
            }
        }
    });
    let [mut sleeper, mut sender] = start(&program);
    for number in 0..MESSAGES {
        sleeper.await_sleep();
        if number == MESSAGES / 2 {
            let began = Instant::now();
            let before = Vec::from_iter(threads(sleeper.pid()).into_iter().map(|thread| (switches(&thread), thread)));
            thread::sleep(Duration::from_millis(2500));
            for (count, thread) in before {
                let (name, woken) = (field(&thread, "Name"), switches(&thread) - count);
                // One switch may have been under way, and a keeper may be preempted in each scan.
                let allowed = if name == "pshm-keeper" { 2 * (began.elapsed().as_secs() + 2) } else { 1 };
                assert!(woken <= allowed, "{name} ran {woken} times");
            }
        }
        sender.tell("send");
        sleeper.expect_line("received");
    }
    Process::expect_success([sleeper, sender]);
}
