//! Taking several GPUs at once.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use pshm::gpu::{Engine, Mode, Priority, RequestState, Token, Wish};

use crate::common::kills::{die_after, draw, variable};
use crate::common::{hear, say};
use crate::*;

const MODES: [Mode; 4] = [Mode::Ikglp, Mode::WorkConserving, Mode::KFmlp, Mode::Rgem];

fn gpus_of(tokens: &[Token<'_>]) -> Vec<usize> {
    tokens.iter().map(Token::gpu).collect()
}

fn await_waiters(partition: &Partition, count: usize) {
    let waits = |state| matches!(state, RequestState::Waiting | RequestState::Queued { .. });
    await_that("they wait", || {
        partition.requests().unwrap().iter().filter(|request| waits(request.state)).count() == count
    });
}

#[test]
fn it_takes_all_or_none_on_the_least_used_gpus() {
    let site = Site::new(gpus(3, 2).mode(Mode::Rgem));
    let [mut first, mut second, mut third] = ["first", "second", "third"].map(|label| site.partition.task(label));
    assert_fails!(first.acquire_several(0), Error::Setting { .. });
    assert_fails!(first.acquire_several(4), Error::TooLarge { limit: 3, .. });
    let mut pair = first.acquire_several_by(2, Deadline::NOW).unwrap();
    let other = second.acquire_several(2).unwrap();
    assert_eq!([gpus_of(&pair), gpus_of(&other)], [[0, 1], [0, 2]]);
    assert_gives_up(|deadline| third.acquire_several_by(3, deadline).err());
    assert_eq!(site.partition.requests().unwrap().len(), 4);
    assert_eq!(pair[1].lock(Engine::Execute).unwrap().gpu(), 1);
    drop(pair.remove(0));
    assert_eq!(gpus_of(&third.acquire_several_by(3, Deadline::NOW).unwrap()), [0, 1, 2]);
}

#[test]
fn later_requests_leave_its_gpus_alone_unless_they_are_more_urgent() {
    for mode in MODES {
        let site = Site::new(gpus(2, 1).mode(mode).cpus(4));
        let [mut holder, mut large, mut small] = ["holder", "large", "small"].map(|label| site.partition.task(label));
        let held = holder.acquire().unwrap();
        thread::scope(|scope| {
            let large = scope.spawn(|| gpus_of(&large.acquire_several_by(2, PATIENCE).unwrap()));
            await_waiters(&site.partition, 1);
            assert_gives_up(|deadline| small.acquire_by(deadline).err());
            small.set_priority(Priority::Level(1));
            assert_eq!(small.acquire_by(Deadline::NOW).unwrap().gpu(), 1);
            drop(held);
            assert_eq!(large.join().unwrap(), [0, 1]);
        });
    }
}

#[test]
fn those_behind_it_go_on_when_it_dies_and_a_stopped_one_keeps_only_its_share() {
    let large = program(|| {
        let (_store, partition) = open();
        let mut task = partition.task("large");
        let tokens = task.acquire_several(2).unwrap();
        say(format_args!("{:?}", gpus_of(&tokens)));
        hear();
    });
    for mode in MODES {
        let site = Site::new(gpus(3, 1).mode(mode).cpus(4));
        let [mut holder, mut small] = ["holder", "small"].map(|label| site.partition.task(label));
        let held = holder.acquire_several(2).unwrap();
        let mut doomed = site.launch(&large, 0).spawn();
        await_waiters(&site.partition, 1);
        thread::scope(|scope| {
            let small = scope.spawn(|| small.acquire_by(PATIENCE).unwrap().gpu());
            await_waiters(&site.partition, 2);
            doomed.kill();
            assert_eq!(small.join().unwrap(), 2);
        });

        let mut stopped = site.launch(&large, 0).spawn();
        await_waiters(&site.partition, 1);
        // Not while it has the partition's own lock.
        while {
            stopped.stop();
            site.partition.requests_by(Deadline::NOW).is_err()
        } {
            stopped.signal(nix::sys::signal::SIGCONT);
        }
        drop(held);
        let spare = small.acquire_by(Deadline::NOW).unwrap();
        stopped.signal(nix::sys::signal::SIGCONT);
        stopped.expect_line("[0, 1]");
        stopped.kill();
        assert!(spare.gpu() == 2 && holder.acquire_several(2).unwrap().iter().all(Token::last_holder_died));
    }
}

#[test]
fn one_that_is_held_up_before_its_first_look_keeps_only_its_share() {
    for mode in MODES {
        let site = Site::new(gpus(3, 1).mode(mode).cpus(4));
        let spare = Cell::new(None);
        // It runs outside the partition's lock, so another request can come in the meantime.
        let roomy = || {
            if spare.get().is_none() && !site.partition.requests()?.is_empty() {
                spare.set(Some(site.partition.task("small").acquire_by(Deadline::NOW)?.gpu()));
            }
            Ok(u64::MAX)
        };
        let wish = Wish { count: 2, allowed: u64::MAX, roomy: Some(&roomy), stop: None };
        let mut large = site.partition.task("large");
        assert_eq!(large.acquire_as_wished(&wish, PATIENCE.into()).unwrap().len(), 2);
        assert_eq!(spare.get(), Some(2));
    }
}

#[test]
fn under_kills_no_token_has_two_holders_and_nobody_starves() {
    const GPUS: usize = 4;
    let work = |store: &Store, partition: &Partition, me: usize, stop: &AtomicBool| {
        let (mut task, mut rounds) = (partition.task(""), 0);
        let guards = Vec::from_iter((0..2 * GPUS).map(|token| store.mutex(&format!("token {token}"), || ()).unwrap()));
        while !stop.load(SeqCst) {
            let count = draw((me, rounds), GPUS + 1);
            let tokens = if count == 0 { vec![task.acquire().unwrap()] } else { task.acquire_several(count).unwrap() };
            assert!(tokens.len() == count.max(1) && gpus_of(&tokens).is_sorted_by(|a, b| a < b));
            let alone = Vec::from_iter(tokens.iter().map(|token| guards[token.index()].lock_by(Deadline::NOW)));
            assert!(!alone.iter().any(|lock| matches!(lock, Err(pshm::store::LockError::Failed(_)))));
            thread::yield_now();
            rounds += 1;
        }
    };
    let victim = program(|| {
        let ((store, partition), me) = (open(), variable("PSHM_RANK").unwrap());
        die_after(Duration::from_micros(1 + draw(me, 20_000) as u64));
        work(&store, &partition, me, &AtomicBool::new(false));
    });
    for (number, mode) in MODES.into_iter().enumerate() {
        let (site, stop) = (Site::new(gpus(GPUS, 1 + number % 2).mode(mode).cpus(3)), AtomicBool::new(false));
        thread::scope(|scope| {
            let (site, stop) = (&site, &stop);
            (0..2).for_each(|me| _ = scope.spawn(move || work(&site.store, &site.partition, me, stop)));
            for round in 0..variable("KILLS").unwrap_or(6) {
                let victims = [0, 1, 2].map(|at| site.launch(&victim, 2 + 3 * round + at).spawn());
                let all = site.partition.task("all").acquire_several_by(GPUS, PATIENCE).map(drop);
                let statuses = victims.map(|mut victim| victim.wait().code());
                stop.store(all.is_err() || statuses != [None; 3], SeqCst);
                assert_eq!((all, statuses), (Ok(()), [None; 3]));
            }
            stop.store(true, SeqCst);
        });
        await_that("all requests have gone", || site.partition.requests().unwrap().is_empty());
    }
}

#[test]
fn it_does_not_pass_a_request_that_waits_for_room_in_the_fifos() {
    let site = Site::new(gpus(4, 1).mode(Mode::Ikglp).cpus(2));
    let [mut holder, mut small, mut large] = ["holder", "small", "large"].map(|label| site.partition.task(label));
    let held = holder.acquire_several(2).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| drop(small.acquire_by(PATIENCE).unwrap()));
        await_waiters(&site.partition, 1);
        let passed = large.acquire_several_by(2, Deadline::NOW).is_ok();
        drop(held);
        assert!(!passed);
    });
}
