//! The embedded semaphore.

use super::{Inner, Parking, store_of};
use crate::sync::event::Fenced;
use crate::sync::semaphore::{MOST, RawSemaphore};
use crate::{Deadline, Error, Result};

/// A counting semaphore of 8 bytes. Zeros are a count of 0.
///
/// A death changes no count. A unit has no owner, so one that a dead process took stays taken.
#[repr(C)]
pub struct Semaphore(RawSemaphore);

impl Semaphore {
    /// The greatest count.
    pub const MAX: u32 = MOST;

    /// The count a moment ago.
    pub fn count(&self) -> u32 {
        self.0.count()
    }

    /// Adds to the count. It never waits, and fails if the count would pass [`MAX`](Self::MAX).
    #[inline]
    pub fn post(&self, units: u32) -> Result<()> {
        let parking = Parking::for_news_of(store_of(self)?, self);
        match self.0.give(units, || parking.event()) {
            Some(true) => parking.wake(),
            Some(false) => {}
            None => return Err(too_many(self.count() as usize + units as usize)),
        }
        Ok(())
    }

    /// Waits until the count is above 0, and takes one from it.
    #[inline]
    pub fn wait(&self) -> Result<()> {
        self.wait_by(Deadline::NEVER)
    }

    /// As [`wait`](Self::wait), with a deadline. [`Deadline::NOW`] only tries.
    #[inline]
    pub fn wait_by(&self, deadline: impl Into<Deadline>) -> Result<()> {
        let store = store_of(self)?;
        if self.0.try_take() { Ok(()) } else { self.await_unit(store, deadline.into()) }
    }

    fn await_unit(&self, store: &Inner, mut deadline: Deadline) -> Result<()> {
        let parking = Parking::for_news_of(store, self);
        let describe = || format!("the semaphore at offset {} of the store waited for a post", parking.offset());
        let (announce, attempt) = (|| self.0.mark_awaited(), || Ok(self.0.try_take().then_some(())));
        store.member.wait_fenced(Fenced::ByBoth, || parking.bed(), announce, &mut deadline, describe, attempt)
    }
}

fn too_many(count: usize) -> Error {
    Error::TooLarge { what: "the semaphore's count", value: count, limit: MOST as usize }
}
