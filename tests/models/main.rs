//! Loom models of the protocols. The files under test are the ones that ship; only `os` differs.

mod barrier;
mod locks;
mod os;
mod pages;
mod ring;
mod sleeping;

#[allow(dead_code, reason = "the models use only part")]
#[path = "../../src/collective"]
mod collective {
    pub mod board;
}

#[allow(dead_code, reason = "the models use only part")]
#[path = "../../src/net"]
mod net {
    pub mod allocator;
    pub mod fences;
    pub mod ring;
}

#[allow(dead_code, reason = "the models use only part")]
#[path = "../../src/segment"]
mod segment {
    pub mod doorbell;
    pub mod layout;

    /// As much of the real one as `Fences::new` reads.
    pub struct Segment {
        pub header: layout::Header,
        pub members: Vec<()>,
    }
}

#[path = "../../src/sync/mod.rs"]
mod sync;

use std::time::{Duration, Instant};

use segment::layout::Doorbell;

const TIME_LIMIT: Duration = Duration::from_secs(300);

type Thread = Box<dyn FnOnce()>;

/// Runs the threads that `set_up` returns, in the schedules with at most that many preemptions.
/// A data race fails the model, and so does a thread that sleeps or spins for ever.
fn check(preemptions: usize, set_up: impl Fn() -> Vec<Thread> + Copy + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    let start = Instant::now();
    // Loom remembers only the latest load of a word, so what it explores depends on who starts.
    for reversed in [false, true] {
        builder.check(move || {
            assert!(start.elapsed() < TIME_LIMIT, "the model is too large; allow fewer preemptions");
            os::reset();
            let mut threads = set_up();
            if reversed {
                threads.reverse();
            }
            for thread in threads {
                loom::thread::spawn(thread);
            }
        });
    }
}

/// A thread with its own handle on what the threads share.
fn thread<T: Clone + 'static>(shared: &T, body: impl FnOnce(T) + 'static) -> Thread {
    let shared = shared.clone();
    Box::new(move || body(shared))
}

fn spin_until<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    loop {
        match attempt() {
            Some(result) => return result,
            None => loom::thread::yield_now(),
        }
    }
}

/// The steps of `Net::wait`, without its spinning. `is_done` is told whether a sleep comes next.
fn sleep_until(doorbell: &Doorbell, mut is_done: impl FnMut(bool) -> bool) {
    let mut ticket = None;
    while !is_done(ticket.is_some()) {
        match ticket.take() {
            Some(ticket) => doorbell.sleep(ticket, None),
            None => ticket = Some(doorbell.prepare_to_sleep()),
        }
    }
}

fn new_doorbell() -> Doorbell {
    let watched = std::array::from_fn(|_| 0.into());
    Doorbell { sleep: 0.into(), relaxed: 0.into(), summary: 0.into(), watched }
}
