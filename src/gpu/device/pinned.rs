//! Host memory that GPUs copy to and from without a stop on the way.
#![allow(unsafe_code)]

use std::ops::{Deref, DerefMut};

use super::Device;
use crate::store::Block;
use crate::{Error, Result, SharedBuffer, Window};

/// What [`Device::pin`] takes: a [`HostBuffer`], a [`SharedBuffer`], a [`Block`], or a reference to a [`Window`] or to
/// an end of a [channel](crate::channel).
///
/// [`HostBuffer`]: crate::gpu::HostBuffer
pub trait Pinnable: sealed::Mapped {}

pub(crate) mod sealed {
    pub trait Mapped {
        /// A start and a length, which stay mapped while `self` lives, wherever it is moved.
        fn range(&self) -> (*mut u8, usize);

        /// What keeps a borrowed region mapped, so that a pin that is forgotten never covers other memory.
        fn anchor(&self) -> crate::Result<Option<Box<dyn Send + Sync>>> {
            Ok(None)
        }
    }
}

macro_rules! pinnable {
    ($($type:ty),*) => {$(
        impl Pinnable for $type {}
        impl sealed::Mapped for $type {
            fn range(&self) -> (*mut u8, usize) {
                (self.as_ptr() as *mut u8, self.len())
            }
        }
    )*};
}
pinnable!(SharedBuffer, Block);

impl Pinnable for &Window {}
impl sealed::Mapped for &Window {
    fn range(&self) -> (*mut u8, usize) {
        (self.as_ptr(), self.len())
    }

    fn anchor(&self) -> Result<Option<Box<dyn Send + Sync>>> {
        Ok(Some(Box::new(self.region.clone())))
    }
}

/// A region that is pinned, for all of this process's GPUs, until this is dropped.
#[derive(Debug)]
#[must_use = "dropping it unpins at once"]
pub struct Pinned<R> {
    /// Declared first, so that it ends before the region is unmapped.
    _registration: Option<Registration>,
    region: R,
}

struct Registration {
    device: Device,
    start: usize,
    _anchor: Option<Box<dyn Send + Sync>>,
}

impl std::fmt::Debug for Registration {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.device.fmt(formatter)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        _ = self.device.0.gpu.unpin(self.start as *mut u8).inspect_err(Error::trace);
    }
}

impl Device {
    /// Pins a region, which takes time for every page. It fails if a part of it is pinned already, or lies in a
    /// file on disk.
    ///
    /// A failure drops `region`.
    pub fn pin<R: Pinnable>(&self, region: R) -> Result<Pinned<R>> {
        self.register(region.range(), region.anchor()?, region)
    }

    /// # Safety
    /// The range stays mapped until the result is dropped.
    #[doc(hidden)]
    pub unsafe fn pin_range(&self, start: *mut u8, len: usize) -> Result<Pinned<()>> {
        self.register((start, len), None, ())
    }

    fn register<R>(
        &self,
        (start, len): (*mut u8, usize),
        _anchor: Option<Box<dyn Send + Sync>>,
        region: R,
    ) -> Result<Pinned<R>> {
        let pinned = (len > 0).then(|| self.0.gpu.pin(start, len)).transpose()?;
        let registration = pinned.map(|()| Registration { device: self.clone(), start: start as usize, _anchor });
        Ok(Pinned { _registration: registration, region })
    }
}

impl<R> Pinned<R> {
    /// Gives the region back, to be resized or sent.
    pub fn unpin(self) -> R {
        self.region
    }

    /// # Safety
    /// The region stays mapped until the result is dropped.
    #[doc(hidden)]
    pub unsafe fn without_region(self) -> Pinned<()> {
        Pinned { _registration: self._registration, region: () }
    }

    /// Its bytes. The region itself cannot be changed while it is pinned.
    pub fn bytes_mut(&mut self) -> &mut [u8]
    where
        R: DerefMut<Target = [u8]>,
    {
        &mut self.region
    }
}

impl<R> Deref for Pinned<R> {
    type Target = R;

    fn deref(&self) -> &R {
        &self.region
    }
}
