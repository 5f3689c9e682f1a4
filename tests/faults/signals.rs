//! Signals interrupt every system call.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::{SIGUSR1, SaFlags, SigAction, SigHandler, SigSet, sigaction};
use pshm::{Endpoint, Error, MAX_PAYLOAD};

use crate::common::Job;
use crate::{assert_fails, converse, send_until_full, work};

static SIGNALS: AtomicUsize = AtomicUsize::new(0);

/// Interrupts this thread until the process exits, with no `SA_RESTART`.
fn start_storm() {
    extern "C" fn count(_: libc::c_int) {
        SIGNALS.fetch_add(1, Relaxed);
    }
    // SAFETY: the handler only counts.
    unsafe { sigaction(SIGUSR1, &SigAction::new(SigHandler::Handler(count), SaFlags::empty(), SigSet::empty())) }
        .unwrap();
    // SAFETY: it has no preconditions.
    let target = unsafe { libc::pthread_self() };
    thread::spawn(move || {
        loop {
            // SAFETY: a rank's own thread lasts until the process exits.
            unsafe { libc::pthread_kill(target, libc::SIGUSR1) };
            thread::sleep(Duration::from_micros(50));
        }
    });
    while SIGNALS.load(Relaxed) == 0 {
        thread::yield_now();
    }
}

#[test]
fn a_storm_fails_nothing() {
    Job::new(2).run_unjoined(|| {
        start_storm();
        for _ in 0..10 {
            let endpoint = Endpoint::join().unwrap();
            endpoint.create_window(8 << 20).unwrap();
            converse(&endpoint, 1 - endpoint.rank());
            work(&endpoint);
        }
    });
}

#[test]
fn a_storm_moves_no_deadline() {
    const PATIENCE: Duration = Duration::from_millis(200);
    /// A wait that each signal started over would never end.
    fn timed<T>(wait: impl FnOnce() -> T) -> T {
        let (began, result) = (Instant::now(), wait());
        assert!(began.elapsed() >= PATIENCE);
        result
    }
    Job::new(2).run(|endpoint| {
        if endpoint.rank() == 1 {
            return drop(endpoint.recv().unwrap());
        }
        start_storm();
        let alone = Endpoint::builder().job(Job::new(2).name()).join_timeout(PATIENCE);
        assert_fails!(timed(|| alone.join()), Error::JoinTimedOut { .. });
        assert_fails!(timed(|| endpoint.recv_from_by(1, PATIENCE)), Error::TimedOut);
        assert_fails!(timed(|| endpoint.wait_on_by(1, Instant::now() + PATIENCE, || false)), Error::TimedOut);
        assert_fails!(timed(|| endpoint.barrier_by(PATIENCE)), Error::TimedOut);
        send_until_full(endpoint, 0, MAX_PAYLOAD);
        assert_fails!(timed(|| endpoint.send_by(0, &[0; MAX_PAYLOAD], PATIENCE)), Error::TimedOut);
        endpoint.send(1, b"done").unwrap();
    });
}
