//! Seeded kills.
#![allow(unsafe_code)]

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ptr;
use std::str::FromStr;
use std::time::{Duration, Instant};

/// A number below `limit` that follows from `key`.
pub fn draw(key: impl Hash, limit: usize) -> usize {
    let mut hasher = DefaultHasher::new();
    key.hash(&mut hasher);
    hasher.finish() as usize % limit
}

pub fn variable<T: FromStr>(name: &str) -> Option<T> {
    std::env::var(name).ok().map(|value| value.parse().unwrap_or_else(|_| panic!("{name} cannot be {value:?}")))
}

/// Waits for what the dead held to come back, which it does a little after a death is known.
#[track_caller]
pub fn await_that(what: &str, mut holds: impl FnMut() -> bool) {
    let limit = Instant::now() + Duration::from_secs(20);
    while !holds() {
        assert!(Instant::now() < limit, "waited in vain until {what}");
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// A timer strikes wherever the process has got to, whereas a killer would need a processor first.
pub fn die_after(delay: Duration) {
    // SAFETY: zeros are valid in these structures, and every pointer is to a local.
    unsafe {
        let (mut event, mut when): (libc::sigevent, libc::itimerspec) = std::mem::zeroed();
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_SIGNAL, libc::SIGKILL);
        (when.it_value.tv_sec, when.it_value.tv_nsec) = (delay.as_secs() as _, delay.subsec_nanos().into());
        let mut timer = ptr::null_mut();
        assert_eq!(libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer), 0);
        assert_eq!(libc::timer_settime(timer, 0, &when, ptr::null_mut()), 0);
    }
}
