//! Instants as numbers that mean the same in every process, and the thread's CPU time.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use nix::time::ClockId;

/// The zero of `CLOCK_MONOTONIC`, which `Instant` reads but does not show.
static ZERO: LazyLock<Instant> = LazyLock::new(|| {
    // Whatever comes between the two readings makes an estimate early, so the latest is the best.
    let estimate = || Instant::now() - read(ClockId::CLOCK_MONOTONIC);
    (0..32).fold(estimate(), |best, _| best.max(estimate()))
});

pub fn to_nanos(instant: Instant) -> u64 {
    instant.duration_since(*ZERO).as_nanos() as u64
}

pub fn from_nanos(nanos: u64) -> Instant {
    *ZERO + Duration::from_nanos(nanos)
}

pub fn cpu_time() -> Duration {
    read(ClockId::CLOCK_THREAD_CPUTIME_ID)
}

pub fn in_milliseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e6
}

fn read(clock: ClockId) -> Duration {
    clock.now().expect("every Linux has this clock").into()
}
