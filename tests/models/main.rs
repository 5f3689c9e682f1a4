//! Loom models of the protocols. The files under test are the ones that ship; only `os` differs.

mod barrier;
mod biased;
mod channel_board;
mod channels;
mod embedded;
mod loans;
mod locks;
mod os;
mod records;
mod sleeping;
mod teams;

/// The files that ship, in the crate's own layout.
macro_rules! shipped {
    ($($folder:ident: $path:literal { $($file:ident),* })*) => {$(
        #[allow(dead_code, reason = "the models use only part")]
        #[path = $path]
        mod $folder {
            $(pub mod $file;)*
        }
    )*};
}

shipped! {
    pages: "../../src/pages" { allocator }
    ring: "../../src/ring" { records }
    segment: "../../src/segment" { doorbell, fences, layout, roster }
    sync: "../../src/sync" { biased, condvar, event, mutex, semaphore, shares }
    team: "../../src/team" { board, succession }
}

/// As above, around a board that lies on the heap.
#[allow(dead_code, reason = "the models use only part")]
#[path = "../../src/channel"]
mod channel {
    pub mod arena;
    pub mod format;
    pub mod log;
    pub mod needs;
    pub mod record;

    pub(crate) use crate::{channel_board as board, channel_board as settings};
}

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

/// The steps of `Wait::until`, without its spinning. `is_done` is told whether a sleep comes next.
fn sleep_until(doorbell: &Doorbell, mut is_done: impl FnMut(bool) -> bool) {
    let mut ticket = None;
    while !is_done(ticket.is_some()) {
        match ticket.take() {
            Some(ticket) => doorbell.bell.sleep(ticket, None),
            None => ticket = Some(doorbell.bell.prepare_to_sleep()),
        }
    }
}

fn zeroed<T: Default>(count: usize) -> os::memory::Shared<[T]> {
    (0..count).map(|_| T::default()).collect()
}

fn new_doorbell() -> Doorbell {
    let watched = std::array::from_fn(|_| 0.into());
    Doorbell { bell: Default::default(), unfenced_epoch: 0.into(), summary: 0.into(), watched }
}
