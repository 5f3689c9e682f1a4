//! How long a call may wait.

use std::time::{Duration, Instant};

/// When a call stops waiting, on the monotonic clock.
///
/// Calls that take one accept an [`Instant`], or a [`Duration`] from now.
#[derive(Debug, Clone, Copy)]
pub struct Deadline(When);

#[derive(Debug, Clone, Copy)]
enum When {
    Now,
    Never,
    At(Instant),
    /// Reading the clock costs more than a send, so it is put off until the call has to wait.
    After(Duration),
}

impl Deadline {
    /// Try once, run no handlers, and fail with [`WouldBlock`](crate::Error::WouldBlock).
    /// Handlers may make such calls.
    pub const NOW: Self = Self(When::Now);
    /// Wait for as long as it takes.
    pub const NEVER: Self = Self(When::Never);

    #[inline]
    pub(crate) fn is_now(&self) -> bool {
        matches!(self.0, When::Now)
    }

    #[inline]
    pub(crate) fn is_never(&self) -> bool {
        matches!(self.0, When::Never)
    }

    /// The time left, if there is a limit. The first call starts a duration's clock.
    #[inline]
    pub(crate) fn remaining(&mut self) -> Option<Duration> {
        match self.0 {
            When::Now => Some(Duration::ZERO),
            When::Never => None,
            When::At(instant) => Some(instant.saturating_duration_since(Instant::now())),
            When::After(duration) => {
                self.0 = Instant::now().checked_add(duration).map_or(When::Never, When::At);
                Some(duration)
            }
        }
    }

    #[inline]
    pub(crate) fn has_passed(&mut self) -> bool {
        !self.is_never() && self.remaining() == Some(Duration::ZERO)
    }
}

impl From<Instant> for Deadline {
    #[inline]
    fn from(instant: Instant) -> Self {
        Self(When::At(instant))
    }
}

impl From<Duration> for Deadline {
    #[inline]
    fn from(duration: Duration) -> Self {
        Self(When::After(duration))
    }
}
