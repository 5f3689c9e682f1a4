//! The sleeps between tries at something that sends no wake-up.

use std::time::Duration;

use crate::{Deadline, Error, Result};

const FIRST: Duration = Duration::from_micros(100);
const LONGEST: Duration = Duration::from_millis(20);

/// Sleeps twice as long each time.
#[derive(Default)]
pub struct Pause(Duration);

impl Pause {
    /// Fails instead if the deadline has passed.
    pub fn take(&mut self, deadline: &mut Deadline) -> Result<()> {
        self.0 = (2 * self.0).clamp(FIRST, LONGEST);
        match deadline.remaining() {
            Some(Duration::ZERO) if deadline.is_now() => return Err(Error::WouldBlock),
            Some(Duration::ZERO) => return Err(Error::TimedOut),
            left => std::thread::sleep(left.map_or(self.0, |left| left.min(self.0))),
        }
        Ok(())
    }
}
