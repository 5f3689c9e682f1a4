//! Work that a GPU does later, and in order.
#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::ffi::c_void;
use std::fmt;
use std::sync::{Arc, Condvar, PoisonError, Weak};
use std::time::Duration;

use super::backend::{Mark, Queue};
use super::{Device, check_kernel_time};
use crate::os::fork::Origin;
use crate::os::mutex::Mutex;
use crate::{Error, Result};

/// A CUDA stream, or a simulated one. Samples of a [channel on a GPU](crate::Channel::on_gpu) are published and released after
/// its work. Clones are the same stream, and threads may share it.
#[derive(Clone)]
pub struct Stream(Arc<Inner>);

struct Inner {
    /// Declared first, so that its work ends before the device closes.
    queue: Box<dyn Queue>,
    device: Device,
    origin: Origin,
    followers: Mutex<Followers>,
    follower_ended: Condvar,
}

/// The steps on the host that are ordered after its work.
#[derive(Default)]
struct Followers {
    count: u64,
    unfinished: BTreeSet<u64>,
    /// Why one of them was not taken, until the program has been told.
    failure: Option<Error>,
}

/// A step on the host that is ordered after a stream's work so far. Dropping it says that the step has been taken.
pub struct Follower {
    stream: Stream,
    number: u64,
    mark: Option<Mark>,
}

/// Names a follower's stream without keeping it.
pub struct Trail(Weak<Inner>);

impl Device {
    /// A new stream. With CUDA it does not wait for the default stream.
    pub fn stream(&self) -> Result<Stream> {
        self.0.gpu.queue(None).map(|queue| Stream::new(self, queue))
    }

    /// One of the program's own: a `cudaStream_t` or `CUstream` of this GPU's primary context. Null is the default stream.
    ///
    /// # Safety
    /// The stream is not destroyed until this, its clones and the samples that were used on it have been dropped or published.
    pub unsafe fn adopt_stream(&self, stream: *mut c_void) -> Result<Stream> {
        self.0.gpu.queue(Some(stream.expose_provenance())).map(|queue| Stream::new(self, queue))
    }
}

impl Stream {
    fn new(device: &Device, queue: Box<dyn Queue>) -> Self {
        let (device, origin) = (device.clone(), Origin::here());
        Self(Arc::new(Inner { queue, device, origin, followers: Mutex::default(), follower_ended: Condvar::new() }))
    }

    /// The GPU that it is on.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// Its `cudaStream_t`, for the program's own kernels. `None` if it is simulated.
    pub fn as_raw(&self) -> Option<*mut c_void> {
        self.0.queue.raw().map(std::ptr::with_exposed_provenance_mut)
    }

    /// Queues the kernel of [`Device::run_kernel`], and returns at once.
    pub fn start_kernel(&self, time: Duration) -> Result<()> {
        check_kernel_time(time)?;
        self.queue()?.start_kernel(time)
    }

    /// Waits for its work so far, and until the samples that wait for that have been published or released.
    pub fn synchronize(&self) -> Result<()> {
        self.queue()?.mark(self.device().wait())?()?;
        let followers = self.0.followers.lock();
        let count = followers.count;
        let is_behind = |followers: &mut Followers| followers.unfinished.first().is_some_and(|&first| first <= count);
        let followers = self.0.follower_ended.wait_while(followers, is_behind);
        followers.unwrap_or_else(PoisonError::into_inner).failure.take().map_or(Ok(()), Err)
    }

    pub(crate) fn queue(&self) -> Result<&dyn Queue> {
        self.0.origin.check().map(|()| &*self.0.queue)
    }

    /// Reports a follower's failure once.
    pub(crate) fn check(&self) -> Result<()> {
        self.0.origin.check()?;
        self.0.followers.lock().failure.take().map_or(Ok(()), Err)
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(crate) fn follow(self) -> Follower {
        let mark = self.0.queue.mark(self.device().wait()).unwrap_or_else(|error| Box::new(|| Err(error)));
        self.add_follower(Some(mark))
    }

    fn add_follower(self, mark: Option<Mark>) -> Follower {
        let mut followers = self.0.followers.lock();
        followers.count += 1;
        let number = followers.count;
        followers.unfinished.insert(number);
        drop(followers);
        Follower { stream: self, number, mark }
    }
}

impl Trail {
    /// For a step that waits for no work of its own, but behind that follower. `synchronize` then waits for it too.
    pub fn follow(&self) -> Option<Follower> {
        Some(Stream(self.0.upgrade()?).add_follower(None))
    }
}

impl Follower {
    pub fn trail(&self) -> Trail {
        Trail(Arc::downgrade(&self.stream.0))
    }

    /// Waits for the work, and says whether it succeeded.
    pub fn wait(&mut self) -> bool {
        let Some(Err(error)) = self.mark.take().map(|mark| mark()) else { return true };
        error.trace();
        let error = Error::Gpu(format!("a sample was not published, or its work was not done: {error}").into());
        self.stream.0.followers.lock().failure.get_or_insert(error);
        false
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        if self.stream.0.origin.is_here() {
            self.stream.0.followers.lock().unfinished.remove(&self.number);
            self.stream.0.follower_ended.notify_all();
        }
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Stream").field(&self.device().name()).finish()
    }
}
