//! The progress thread.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{sleep, yield_now};

use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};
use pshm::{Deadline, Endpoint, Error, Progress, Status};

use crate::common::inspect::{field, is_asleep, thread_named};
use crate::common::{Job, hear, say};
use crate::event_loops::join;
use crate::{BRIEFLY, Counter, PING, PONG, assert_fails};

static RUNS: Counter = Counter::new();

/// Waits without running handlers.
fn await_that(mut holds: impl FnMut() -> bool) {
    while !holds() {
        yield_now();
    }
}

#[test]
fn it_serves_survives_a_death_and_sleeps_with_signals_blocked() {
    let program = Job::new(3).program(|| {
        let builder = Endpoint::builder().on_request(PING, |request| request.reply(PONG).send());
        let endpoint = Arc::new(builder.on_reply(PONG, |_| RUNS.add()).join().unwrap());
        let mut progress = endpoint.start_progress().unwrap();
        say("started");
        await_that(|| endpoint.status(2) == Ok(Status::Died));
        for count in 1..=100 {
            endpoint.request(1 - endpoint.rank(), PING).send_by(Deadline::NOW).unwrap();
            await_that(|| RUNS.get() == count);
        }
        let thread = thread_named("self", "pshm-progress").unwrap();
        assert_ne!(u64::from_str_radix(&field(&thread, "SigBlk"), 16).unwrap() & 1 << (libc::SIGINT - 1), 0);
        await_that(|| {
            let switches = field(&thread, "voluntary_ctxt_switches");
            sleep(BRIEFLY);
            is_asleep(&thread) && field(&thread, "voluntary_ctxt_switches") == switches
        });
        say("idle");
        hear();
        assert_eq!(progress.stop(), Ok(()));
        await_that(|| !thread.exists());
    });
    let mut ranks = program.spawn_all();
    ranks.iter_mut().for_each(|rank| rank.expect_line("started"));
    ranks.pop().unwrap().kill();
    ranks.iter_mut().for_each(|rank| rank.expect_line("idle"));
    for mut rank in ranks {
        rank.tell("stop");
        rank.expect_exit(0);
    }
}

#[test]
fn failures_are_kept_in_order_and_outlive_the_guard() {
    const PANICS: u16 = 7;
    const UNKNOWN: u16 = 8;
    Job::new(1).run_unjoined(|| {
        let endpoint = join();
        endpoint.handlers().on_request(PING, |_| Err(Error::TimedOut)).unwrap();
        endpoint.handlers().on_request(PANICS, |_| -> () { resume_unwind(Box::new("boom")) }).unwrap();
        endpoint.handlers().on_request(PONG, |_| RUNS.add()).unwrap();
        let progress = endpoint.start_progress().unwrap();
        for id in [PING, PANICS, UNKNOWN, PING, PANICS, PONG] {
            endpoint.request(0, id).send_by(Deadline::NOW).unwrap();
        }
        await_that(|| RUNS.get() == 1);
        let failed = Error::Handler(Box::new(Error::TimedOut));
        assert_eq!(progress.check(), Err(failed.clone()));
        assert_eq!(catch_unwind(AssertUnwindSafe(|| progress.check())).unwrap_err().downcast_ref(), Some(&"boom"));
        assert_fails!(progress.check(), Error::NoHandler { id: UNKNOWN, .. });
        assert!(catch_unwind(AssertUnwindSafe(|| drop(progress))).is_err());
        assert_eq!(endpoint.poll(), Err(failed));
    });
}

#[test]
fn a_handler_may_drop_the_guard_and_the_endpoint() {
    static OWNED: Mutex<Option<(Progress, Arc<Endpoint>)>> = Mutex::new(None);
    Job::new(2).run_unjoined(|| {
        let endpoint = join();
        if endpoint.rank() == 1 {
            endpoint.request(0, PING).send().unwrap();
            return assert_eq!(endpoint.wait_until(|| false), Err(Error::Left { rank: 0 }));
        }
        let (sender, receiver) = mpsc::channel();
        let let_go = move |_: pshm::Request<'_>| sender.send(OWNED.lock().unwrap().take().is_some()).unwrap();
        endpoint.handlers().on_request(PING, let_go).unwrap();
        let mut owned = OWNED.lock().unwrap();
        *owned = Some((endpoint.start_progress().unwrap(), endpoint));
        drop(owned);
        // The channel closes when the endpoint drops its handlers.
        assert_eq!(Vec::from_iter(receiver), [true]);
    });
}

#[test]
#[allow(unsafe_code)]
fn a_forked_child_gets_errors_and_disturbs_neither_thread() {
    Job::new(1).run_unjoined(|| {
        let endpoint = join();
        endpoint.handlers().on_request(PING, |_| RUNS.add()).unwrap();
        let (events, progress) = (endpoint.events().unwrap(), endpoint.start_progress().unwrap());
        for name in ["pshm-events", "pshm-progress"] {
            await_that(|| thread_named("self", name).is_some_and(|thread| is_asleep(&thread)));
        }
        // SAFETY: the other threads are idle and hold no lock.
        let ForkResult::Parent { child } = unsafe { fork() }.unwrap() else {
            let results =
                [events.clear(), progress.check(), endpoint.events().map(drop), endpoint.start_progress().map(drop)];
            assert_eq!(results, [const { Err(Error::Forked) }; 4]);
            drop((events, progress, endpoint));
            std::process::exit(0);
        };
        assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 0)));
        endpoint.request(0, PING).send().unwrap();
        await_that(|| RUNS.get() == 1);
        assert_eq!(events.clear().and(progress.check()), Ok(()));
    });
}

#[test]
fn it_takes_over_again_after_the_program_has_polled_by_itself() {
    Job::new(1).run_unjoined(|| {
        let endpoint = join();
        endpoint.handlers().on_request(PING, |_| RUNS.add()).unwrap();
        let _progress = endpoint.start_progress().unwrap();
        for round in 1..=20 {
            for _ in 1..5000 {
                endpoint.request(0, PING).send().unwrap();
                endpoint.poll().unwrap();
            }
            endpoint.request(0, PING).send().unwrap();
            await_that(|| RUNS.get() == round * 5000);
        }
    });
}
