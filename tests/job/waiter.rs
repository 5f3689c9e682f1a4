//! Waiting one step at a time.

use std::time::Instant;

use pshm::{Endpoint, Error, Status, Waiter};

use crate::common::{Job, hear, say};
use crate::{BRIEFLY, Counter, PING};

fn until_drowsy(waiter: &mut Waiter<'_>) {
    while !waiter.is_drowsy() {
        waiter.step(None).unwrap();
    }
}

#[test]
fn a_sleep_ends_at_its_bound_or_after_a_wake_up() {
    let endpoint = Endpoint::builder().size(1).join().unwrap();
    assert!(!endpoint.is_crowded());
    let mut waiter = endpoint.waiter();
    until_drowsy(&mut waiter);
    let start = Instant::now();
    waiter.step(Some(BRIEFLY)).unwrap();
    assert!(start.elapsed() >= BRIEFLY);

    until_drowsy(&mut waiter);
    endpoint.wake();
    let start = Instant::now();
    waiter.step(Some(BRIEFLY * 1000)).unwrap();
    assert!(start.elapsed() < BRIEFLY * 1000);
}

#[test]
fn steps_sleep_run_handlers_and_outlast_a_death() {
    static RUNS: Counter = Counter::new();
    let program = Job::new(3).program(|| {
        let builder = Endpoint::builder().on_request(PING, |request| {
            assert_eq!(request.endpoint().waiter().step(None), Err(Error::InHandler));
            RUNS.add();
        });
        let endpoint = builder.join().unwrap();
        say("joined");
        if endpoint.rank() != 0 {
            hear();
            return endpoint.request(0, PING).send().unwrap();
        }
        let mut waiter = endpoint.waiter();
        while RUNS.get() == 0 || endpoint.status(2) != Ok(Status::Died) {
            waiter.step(None).unwrap();
        }
    });
    let mut ranks = program.spawn_all();
    ranks.iter_mut().for_each(|rank| rank.expect_line("joined"));
    ranks[2].kill();
    ranks[0].await_sleep();
    ranks[1].tell("send");
    ranks[0].expect_exit(0);
}

#[test]
fn ranks_that_share_one_processor_are_crowded() {
    Job::new(2).run_unjoined(|| {
        let (this_thread, mut one) = (nix::unistd::Pid::from_raw(0), nix::sched::CpuSet::new());
        let allowed = nix::sched::sched_getaffinity(this_thread).unwrap();
        one.set((0..).find(|&cpu| allowed.is_set(cpu).unwrap()).unwrap()).unwrap();
        nix::sched::sched_setaffinity(this_thread, &one).unwrap();
        assert!(Endpoint::join().unwrap().is_crowded());
    });
}
