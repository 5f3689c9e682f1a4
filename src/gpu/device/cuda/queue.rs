//! A CUDA stream, and the events that tell the host how far it has got.
#![allow(unsafe_code)]

use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use super::context::Context;
use super::driver::{
    DEINITIALIZED, Driver, EVENT_BLOCKING_SYNC, EVENT_DISABLE_TIMING, Handle, NOT_READY, STREAM_LEGACY,
    STREAM_NON_BLOCKING, STREAM_PER_THREAD, call,
};
use super::kernel::Kernel;
use super::memory::Allocation;
use crate::gpu::device::backend::{Mark, Queue, Span, Wait};
use crate::os::mutex::Mutex;
use crate::{Error, Result};

/// On an H100, waiting for a tiny step takes 10 µs by looking and 32 µs by sleeping. So it looks for about that long first.
const LOOK_TIME: Duration = Duration::from_micros(40);
/// What a process gets to finish exiting once the driver has shut down.
const EXIT_TIME: Duration = Duration::from_secs(5);

pub struct CudaStream {
    events: Arc<Events>,
    kernel: Arc<Kernel>,
    handle: Handle,
    is_ours: bool,
}

/// Those that can be recorded again.
struct Events {
    context: Arc<Context>,
    spare: Mutex<Vec<Handle>>,
}

impl CudaStream {
    pub fn new(context: &Arc<Context>, kernel: &Arc<Kernel>, given: Option<Handle>) -> Result<Self> {
        let (mut handle, mut owner) = (Handle::default(), Handle::default());
        context.enter(|driver| match given {
            // SAFETY: the pointer is to a local.
            None => unsafe { call!(driver, cuStreamCreate(&mut handle, STREAM_NON_BLOCKING)) },
            Some(given) => {
                // A sample may be dropped on any thread. The legacy stream waits for each thread's default stream.
                handle = if [Handle::default(), STREAM_PER_THREAD].contains(&given) { STREAM_LEGACY } else { given };
                // SAFETY: as above, and the caller of `adopt_stream` vouches for the stream.
                unsafe { call!(driver, cuStreamGetCtx(handle, &mut owner)) }?;
                let foreign = Error::Misuse(
                    "the stream is of another GPU or context; create it after cudaSetDevice for this one",
                );
                if owner == context.handle { Ok(()) } else { Err(foreign) }
            }
        })?;
        let events = Arc::new(Events { context: context.clone(), spare: Mutex::default() });
        Ok(Self { events, kernel: kernel.clone(), handle, is_ours: given.is_none() })
    }

    fn enter<T>(&self, calls: impl FnOnce(&Driver) -> Result<T>) -> Result<T> {
        self.events.context.enter(calls)
    }

    /// Returns only once the work no longer uses the caller's bytes.
    fn finish(&self, wait: Wait, enqueue: impl FnOnce(&Driver) -> Result<()>) -> Result<()> {
        self.enter(|driver| {
            enqueue(driver)?;
            let waited = self.mark(wait).and_then(|mark| mark());
            if waited.is_err() {
                // SAFETY: the stream lives.
                unsafe { (driver.cuStreamSynchronize)(self.handle) };
            }
            waited
        })
    }
}

impl Queue for CudaStream {
    fn raw(&self) -> Option<usize> {
        Some(self.handle.0)
    }

    fn fill(&self, to: Span<'_>, value: u8) -> Result<()> {
        let address = Allocation::address_of(to)?;
        // SAFETY: the span is a sample's, which is not released before this work has ended.
        self.enter(|driver| unsafe { call!(driver, cuMemsetD8Async(address, value, to.len, self.handle)) })
    }

    fn copy(&self, to: Span<'_>, from: Span<'_>) -> Result<()> {
        let (target, source) = (Allocation::address_of(to)?, Allocation::address_of(from)?);
        // SAFETY: as above, for both.
        self.enter(|driver| unsafe { call!(driver, cuMemcpyDtoDAsync_v2(target, source, from.len, self.handle)) })
    }

    fn write(&self, to: Span<'_>, bytes: &[u8], wait: Wait) -> Result<()> {
        let address = Allocation::address_of(to)?;
        // SAFETY: the span is as long as the bytes, and `finish` outlasts the copy.
        self.finish(wait, |driver| unsafe {
            call!(driver, cuMemcpyHtoDAsync_v2(address, bytes.as_ptr().cast(), bytes.len(), self.handle))
        })
    }

    fn read(&self, from: Span<'_>, bytes: &mut [u8], wait: Wait) -> Result<()> {
        let address = Allocation::address_of(from)?;
        // SAFETY: as above.
        self.finish(wait, |driver| unsafe {
            call!(driver, cuMemcpyDtoHAsync_v2(bytes.as_mut_ptr().cast(), address, bytes.len(), self.handle))
        })
    }

    fn start_kernel(&self, time: Duration) -> Result<()> {
        self.enter(|driver| self.kernel.launch(driver, self.handle, time))
    }

    fn mark(&self, wait: Wait) -> Result<Mark> {
        let event = self.enter(|driver| {
            let recorded = Event::take(&self.events).and_then(|event| {
                // SAFETY: the event and the stream live, in one context.
                unsafe { call!(driver, cuEventRecord(event.handle, self.handle)) }.map(|()| event)
            });
            // SAFETY: the stream lives. After a failure its samples are given back, so its work must have ended.
            recorded.inspect_err(|_| _ = unsafe { (driver.cuStreamSynchronize)(self.handle) })
        })?;
        Ok(Box::new(move || event.wait(wait).inspect_err(|_| event.outlast_exit())))
    }
}

impl Drop for CudaStream {
    fn drop(&mut self) {
        if self.is_ours {
            // SAFETY: this is its last use.
            let destroyed = self.enter(|driver| unsafe {
                let finished = self.mark(Wait::Sleep).and_then(|mark| mark());
                finished.and(call!(driver, cuStreamDestroy_v2(self.handle)))
            });
            _ = destroyed.inspect_err(Error::trace);
        }
    }
}

struct Event {
    events: Arc<Events>,
    handle: Handle,
}

impl Event {
    /// The context is current.
    fn take(events: &Arc<Events>) -> Result<Self> {
        let mut handle = events.spare.lock().pop().unwrap_or_default();
        if handle == Handle::default() {
            // SAFETY: the pointer is to a local.
            unsafe {
                call!(events.context.driver, cuEventCreate(&mut handle, EVENT_BLOCKING_SYNC | EVENT_DISABLE_TIMING))
            }?;
        }
        Ok(Self { events: events.clone(), handle })
    }

    fn wait(&self, wait: Wait) -> Result<()> {
        let start = Instant::now();
        self.events.context.enter(|driver| {
            while wait == Wait::Spin || start.elapsed() < LOOK_TIME {
                // SAFETY: the event lives.
                match unsafe { (driver.cuEventQuery)(self.handle) } {
                    NOT_READY => std::hint::spin_loop(),
                    status => return driver.check("cuEventQuery", status),
                }
            }
            // SAFETY: as above.
            unsafe { call!(driver, cuEventSynchronize(self.handle)) }
        })
    }

    /// A driver that shuts down ends the wait, but maybe not the work. So the samples are left to go as a dead member's.
    fn outlast_exit(&self) {
        static PAUSE: Once = Once::new();
        // SAFETY: the event lives.
        if unsafe { (self.events.context.driver.cuEventQuery)(self.handle) } == DEINITIALIZED {
            PAUSE.call_once(|| std::thread::sleep(EXIT_TIME));
        }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        if self.events.context.origin.is_here() {
            self.events.spare.lock().push(self.handle);
        }
    }
}

impl Drop for Events {
    fn drop(&mut self) {
        // SAFETY: this is their last use.
        let destroy = |driver: &Driver| unsafe {
            self.spare.lock().drain(..).try_for_each(|event| call!(driver, cuEventDestroy_v2(event)))
        };
        _ = self.context.enter(destroy).inspect_err(Error::trace);
    }
}
