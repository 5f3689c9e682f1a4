//! What CUDA and the simulation each provide to a `Device`.

use std::any::Any;
use std::ops::Range;
use std::time::Duration;

use crate::{Error, Result};

/// What a device calls memory that it has lent.
pub type RawHandle = [u8; 64];

/// An open GPU. Every call returns once the GPU has finished.
pub trait Gpu: Any + Send + Sync {
    /// Zeroed memory. `len` is not 0.
    fn alloc(&self, len: usize, wait: Wait) -> Result<Box<dyn Memory>>;
    fn import(&self, handle: &RawHandle, len: usize) -> Result<Box<dyn Memory>>;
    fn enable_peer_access(&self, peer: &dyn Gpu) -> Result<bool>;
    /// `len` is not 0.
    fn pin(&self, start: *mut u8, len: usize) -> Result<()>;
    fn unpin(&self, start: *mut u8) -> Result<()>;
    fn run_kernel(&self, time: Duration, wait: Wait) -> Result<Duration>;
}

/// An allocation on a GPU. Callers check that ranges are inside it, and not empty.
pub trait Memory: Any + Send + Sync {
    fn write(&self, offset: usize, bytes: &[u8], wait: Wait) -> Result<()>;
    fn read(&self, offset: usize, bytes: &mut [u8], wait: Wait) -> Result<()>;
    fn copy_from(&self, source: &dyn Memory, range: Range<usize>, wait: Wait) -> Result<()>;
    fn export(&self) -> Result<RawHandle>;
    fn address(&self) -> Option<u64>;
}

/// How a thread waits for the GPU.
#[derive(Clone, Copy, PartialEq)]
pub enum Wait {
    Sleep,
    Spin,
}

pub const MIXED: Error = Error::Misuse("simulated and real GPUs share no memory; copy through the host");
