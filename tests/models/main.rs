//! Loom models of the protocols. The files under test are the ones that ship; only `os` differs.

#[allow(dead_code, reason = "the models use only part")]
mod around_waits;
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
mod waiting;

/// The files that ship, in the crate's own layout. The names after `with` are stand-ins.
macro_rules! shipped {
    ($($folder:ident: $path:literal { $($file:ident),* $(; with $($stand_in:ident),*)? })*) => {$(
        #[allow(dead_code, reason = "the models use only part")]
        #[path = $path]
        mod $folder {
            $(pub mod $file;)*
            $(pub(crate) use crate::around_waits::{$($stand_in),*};)?
        }
    )*};
}

shipped! {
    pages: "../../src/pages" { allocator }
    progress: "../../src/progress" { wait; with Step }
    ring: "../../src/ring" { records; with pace, port }
    segment: "../../src/segment" { doorbell, fences, layout, roster; with waits }
    sync: "../../src/sync" { biased, condvar, event, mutex, semaphore, shares; with backoff }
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

use around_waits::{self as error, Deadline, Error, Result};
use segment::layout::Doorbell;
use waiting::sleep_until;

const TIME_LIMIT: Duration = Duration::from_secs(300);

type Thread = Box<dyn FnOnce()>;

/// Runs the threads that `set_up` returns, in the schedules with at most that many preemptions.
/// A data race fails the model, and so does a thread that sleeps or spins for ever.
fn check(preemptions: usize, set_up: impl Fn() -> Vec<Thread> + Copy + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    // The further preemptions take minutes, so they are left to CI.
    let is_thorough = std::env::var_os("CI").is_some();
    builder.preemption_bound.get_or_insert(if is_thorough { preemptions } else { preemptions.min(2) });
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

fn zeroed<T: Default>(count: usize) -> os::memory::Shared<[T]> {
    (0..count).map(|_| T::default()).collect()
}

fn new_doorbell() -> Doorbell {
    let watched = std::array::from_fn(|_| 0.into());
    Doorbell { bell: Default::default(), unfenced_epoch: 0.into(), summary: 0.into(), watched }
}
