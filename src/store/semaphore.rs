//! A semaphore with a name.

use std::alloc::Layout;
use std::ops::Deref;

use super::hold::Hold;
use super::naming::Handle;
use super::types::Kind;
use super::{Store, embedded, opaque_debug};
use crate::{Error, Result};

/// A named semaphore. It dereferences to an [`embedded::Semaphore`], which has its calls.
pub struct Semaphore(Hold);

opaque_debug!(Semaphore);

impl Store {
    /// Finds a semaphore, whatever its count, or constructs it with this one.
    pub fn semaphore(&self, name: &str, count: u32) -> Result<Semaphore> {
        Error::at_most("the semaphore's count", count as usize, embedded::Semaphore::MAX as usize)?;
        self.construct(name, 1, |hold| hold.write_initial(0, &u64::from(count).to_ne_bytes()))
    }
}

impl Deref for Semaphore {
    type Target = embedded::Semaphore;

    #[inline]
    fn deref(&self) -> &Self::Target {
        self.0.data.atomic(0)
    }
}

impl Handle for Semaphore {
    type Value = ();
    const KIND: Kind = Kind::Semaphore;

    fn data_len(_: Layout, count: usize) -> Option<usize> {
        (count == 1).then_some(size_of::<embedded::Semaphore>())
    }

    fn wrap(hold: Hold, _: Layout) -> Self {
        Self(hold)
    }
}
