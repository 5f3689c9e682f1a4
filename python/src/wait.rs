//! Waiting as Python expects it: without the GIL, and with an ear for signals.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use pshm::{Deadline, Error};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::error::{OrRaise, exception};

/// Signals are looked for this often.
pub const SLICE: Duration = Duration::from_millis(50);

/// `None` is no limit. A time that has passed only tries.
pub fn duration(seconds: Option<f64>) -> PyResult<Duration> {
    match seconds {
        Some(seconds) if seconds.is_nan() => Err(PyValueError::new_err("timeout is not a number")),
        Some(seconds) => Ok(Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX)),
        None => Ok(Duration::MAX),
    }
}

/// Repeats a call that loses nothing by timing out.
///
/// It first tries with the GIL held. Beside a busy thread, getting that back takes milliseconds.
#[inline]
pub fn wait<T: Send>(
    py: Python<'_>,
    timeout: Option<f64>,
    mut call: impl FnMut(Deadline) -> pshm::Result<T> + Send,
) -> PyResult<T> {
    let timeout = duration(timeout)?;
    match call(Deadline::NOW) {
        Err(Error::WouldBlock) if !timeout.is_zero() => {}
        result => return result.or_raise(),
    }
    let start = Instant::now();
    loop {
        let left = timeout.saturating_sub(start.elapsed());
        match py.detach(|| call(left.min(SLICE).into())) {
            Err(Error::TimedOut) if left > SLICE => py.check_signals()?,
            result => return result.map_err(exception),
        }
    }
}

/// As `wait`, for a call that takes something, which a signal handler's exception would then lose. So it sleeps in
/// `until_ready`, and takes only after it has looked for signals.
#[inline]
pub fn wait_to_take<T>(
    py: Python<'_>,
    timeout: Option<f64>,
    take: impl Fn(Deadline) -> pshm::Result<T>,
    until_ready: impl Fn(Deadline) -> pshm::Result<usize> + Sync,
) -> PyResult<T> {
    let (timeout, mut start) = (duration(timeout)?, None);
    loop {
        match take(Deadline::NOW) {
            Err(Error::WouldBlock) if !timeout.is_zero() => {}
            result => return result.or_raise(),
        }
        let left = timeout.saturating_sub(start.get_or_insert_with(Instant::now).elapsed());
        if left.is_zero() {
            // Its own time-out says what it has waited for.
            return take(Duration::from_nanos(1).into()).or_raise();
        }
        match py.detach(|| until_ready(left.min(SLICE).into())) {
            Ok(_) | Err(Error::TimedOut) => py.check_signals()?,
            Err(error) => return Err(exception(error)),
        }
    }
}

/// For state that is never locked while its holder waits for the GIL.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
