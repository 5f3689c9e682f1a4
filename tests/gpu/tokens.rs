//! Who gets a token, and when.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Instant;

use pshm::Deadline;
use pshm::gpu::{Mode, Priority, RequestState};

use crate::agent::{Agent, agents};
use crate::{PATIENCE, Site, assert_gives_up, await_that, gpus};

pub const MODES: [Mode; 4] = [Mode::Ikglp, Mode::WorkConserving, Mode::KFmlp, Mode::Rgem];

fn holders(site: &Site) -> String {
    let mut requests = site.partition.requests().unwrap();
    requests.retain(|request| matches!(request.state, RequestState::Holding { .. }));
    requests.sort_by(|a, b| a.label.cmp(&b.label));
    requests.into_iter().map(|request| request.label).collect()
}

fn count(site: &Site) -> usize {
    site.partition.requests().unwrap().len()
}

#[test]
fn each_mode_grants_in_its_order() {
    const ARRIVALS: [(char, i32); 7] = [('A', 1), ('B', 2), ('C', 3), ('D', 4), ('E', 0), ('X', 9), ('Y', 8)];
    let program = agents();
    for (mode, order) in MODES.into_iter().zip(["BDXYEC", "BDXYEC", "BDXYCE", "BXYDCE"]) {
        let site = Site::new(gpus(2, 1).cpus(4).mode(mode));
        let mut all = ARRIVALS.map(|(name, level)| (name, Agent::arrive(&site, &program, &name.to_string(), level)));
        for next in order.chars() {
            assert_eq!(holders(&site), format!("A{next}"), "{mode:?}");
            let (_, agent) = all.iter_mut().find(|(name, _)| *name == next).unwrap();
            agent.expect_token(1);
            agent.release();
        }
        assert_eq!(count(&site), 1);
    }
}

#[test]
fn only_ikglp_lets_a_token_idle_for_want_of_a_cpu() {
    let program = agents();
    for (mode, third) in MODES.into_iter().zip([None, Some(0), Some(0), Some(0)]) {
        let site = Site::new(gpus(2, 2).cpus(2).mode(mode));
        let _holders = [0, 1].map(|token| Agent::holding(&site, &program, token, 0));
        assert_eq!(site.partition.task("").acquire_by(Deadline::NOW).ok().map(|token| token.gpu()), third);
    }
}

#[test]
fn a_request_that_gives_up_leaves_no_trace() {
    let program = agents();
    for mode in MODES {
        let site = Site::new(gpus(1, 1).cpus(2).mode(mode));
        let mut holder = Agent::holding(&site, &program, 0, 0);
        let mut task = site.partition.task("");
        assert_gives_up(|deadline| task.acquire_by(deadline).err());
        let mut waiter = Agent::arrive(&site, &program, "", 0);
        assert_gives_up(|deadline| task.acquire_by(deadline).err());
        assert_eq!(count(&site), 2);
        holder.release();
        waiter.expect_token(0);
        waiter.release();
        assert!(task.acquire_by(Deadline::NOW).is_ok());
    }
}

#[test]
fn a_stop_flag_ends_a_wait() {
    let program = agents();
    let (site, stop) = (Site::new(gpus(1, 1)), AtomicBool::new(false));
    thread::scope(|scope| {
        // On a failure the holder goes, so that the thread ends.
        let mut holder = Agent::holding(&site, &program, 0, 0);
        let waiter = scope.spawn(|| site.partition.task("").acquire_unless(&stop).unwrap().is_none());
        await_that("it waits", || count(&site) == 2);
        stop.store(true, SeqCst);
        site.partition.wake();
        holder.0.await_that("the wait ends", || waiter.is_finished());
        assert!(waiter.join().unwrap());
        assert_eq!(count(&site), 1);
    });
}

#[test]
fn the_earlier_deadline_is_served_first() {
    let (site, now) = (Site::new(gpus(1, 1).mode(Mode::Rgem)), Instant::now());
    let (mut first, (served, order)) = (site.partition.task(""), std::sync::mpsc::channel());
    let token = first.acquire_by(Deadline::NOW).unwrap();
    thread::scope(|scope| {
        for (arrived, minutes) in [3, 1, 2].into_iter().enumerate() {
            let (site, served) = (&site, &served);
            scope.spawn(move || {
                let mut task = site.partition.task("");
                task.set_priority(Priority::Deadline(now + PATIENCE * minutes));
                let _token = task.acquire_by(PATIENCE).unwrap();
                served.send(minutes).unwrap();
            });
            await_that("it waits", || count(site) == arrived + 2);
        }
        drop(token);
    });
    assert_eq!(Vec::from_iter(order.try_iter()), [1, 2, 3]);
}

#[test]
fn a_dead_holders_token_passes_over_a_dead_waiter_and_tells_the_next_holder_only() {
    let program = agents();
    for mode in MODES {
        let site = Site::new(gpus(1, 1).cpus(2).mode(mode));
        let mut holder = Agent::holding(&site, &program, 0, 0);
        let [mut lost, mut heir, mut last] = [0; 3].map(|level| Agent::arrive(&site, &program, "", level));
        lost.0.kill();
        holder.0.kill();
        heir.0.expect_line("token 0 of the dead");
        heir.release();
        last.expect_token(0);

        last.0.kill();
        assert!(site.partition.task("").acquire_by(PATIENCE).unwrap().last_holder_died(), "{mode:?}");
    }
}

#[test]
fn a_stopped_holder_keeps_its_token() {
    let program = agents();
    let site = Site::new(gpus(1, 1));
    let mut holder = Agent::holding(&site, &program, 0, 0);
    holder.0.stop();
    assert_gives_up(|deadline| site.partition.task("").acquire_by(deadline).err());
}
