//! A GPU's primary context, and waiting for the work that is given to it.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_uint};
use std::time::Duration;

use super::driver::{Driver, EVENT_BLOCKING_SYNC, EVENT_DEFAULT, Handle, STREAM_PER_THREAD, call};
use crate::Result;
use crate::gpu::device::backend::Wait;
use crate::os::fork::Origin;

/// The context that the CUDA runtime uses too, so that a program may mix the two.
pub struct Context {
    pub driver: &'static Driver,
    pub device: c_int,
    pub handle: Handle,
    pub origin: Origin,
}

impl Context {
    pub fn retain(driver: &'static Driver, device: c_int) -> Result<Self> {
        let mut handle = Handle::default();
        // SAFETY: the pointer is to a local.
        unsafe { call!(driver, cuDevicePrimaryCtxRetain(&mut handle, device)) }?;
        Ok(Self { driver, device, handle, origin: Origin::here() })
    }

    pub fn attribute(&self, attribute: c_uint) -> Result<u32> {
        let mut value = 0;
        // SAFETY: the pointer is to a local.
        unsafe { call!(self.driver, cuDeviceGetAttribute(&mut value, attribute, self.device)) }?;
        Ok(value.max(0) as u32)
    }

    /// Makes it this thread's context during `calls`, then restores the program's own.
    pub fn enter<T>(&self, calls: impl FnOnce(&Driver) -> Result<T>) -> Result<T> {
        self.origin.check()?;
        // SAFETY: the context is retained.
        unsafe { call!(self.driver, cuCtxPushCurrent_v2(self.handle)) }?;
        let result = calls(self.driver);
        // SAFETY: the pointer is to a temporary. With a context pushed, it cannot fail.
        unsafe { (self.driver.cuCtxPopCurrent_v2)(&mut Handle::default()) };
        result
    }

    /// Lets `enqueue` put work on a stream, and returns when the GPU has finished it.
    pub fn run(&self, wait: Wait, enqueue: impl FnOnce(&Driver, Handle) -> Result<()>) -> Result<()> {
        self.enter(|driver| Event::new(driver, wait)?.follow(enqueue))
    }

    /// As [`run`](Self::run), with the time that the work took on the GPU.
    pub fn time(&self, wait: Wait, enqueue: impl FnOnce(&Driver, Handle) -> Result<()>) -> Result<Duration> {
        self.enter(|driver| {
            let (start, end, mut milliseconds) = (Event::new(driver, wait)?, Event::new(driver, wait)?, 0.0);
            start.record()?;
            end.follow(enqueue)?;
            // SAFETY: both events live, and the pointer is to a local.
            unsafe { call!(driver, cuEventElapsedTime(&mut milliseconds, start.handle, end.handle)) }?;
            Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
        })
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if self.origin.is_here() {
            // SAFETY: it was retained once, and whatever lives in it holds this `Context`.
            unsafe { (self.driver.cuDevicePrimaryCtxRelease_v2)(self.device) };
        }
    }
}

struct Event<'a> {
    driver: &'a Driver,
    handle: Handle,
}

impl<'a> Event<'a> {
    fn new(driver: &'a Driver, wait: Wait) -> Result<Self> {
        let flags = if wait == Wait::Sleep { EVENT_BLOCKING_SYNC } else { EVENT_DEFAULT };
        let mut handle = Handle::default();
        // SAFETY: the pointer is to a local.
        unsafe { call!(driver, cuEventCreate(&mut handle, flags)) }?;
        Ok(Self { driver, handle })
    }

    fn record(&self) -> Result<()> {
        // SAFETY: the event lives.
        unsafe { call!(self.driver, cuEventRecord(self.handle, STREAM_PER_THREAD)) }
    }

    /// Enqueues work with this event behind it, and waits for the event.
    fn follow(&self, enqueue: impl FnOnce(&Driver, Handle) -> Result<()>) -> Result<()> {
        enqueue(self.driver, STREAM_PER_THREAD)?;
        // SAFETY: the event lives.
        let waited = self.record().and_then(|()| unsafe { call!(self.driver, cuEventSynchronize(self.handle)) });
        if waited.is_err() {
            // SAFETY: it takes no pointer. The work may still be using the caller's bytes.
            unsafe { (self.driver.cuStreamSynchronize)(STREAM_PER_THREAD) };
        }
        waited
    }
}

impl Drop for Event<'_> {
    fn drop(&mut self) {
        // SAFETY: this is its last use.
        unsafe { (self.driver.cuEventDestroy_v2)(self.handle) };
    }
}
