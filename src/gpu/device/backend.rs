//! What CUDA and the simulation each provide to a `Device`.

use std::any::Any;
use std::ops::Range;
use std::time::Duration;

use crate::os::descriptor::Descriptor;
use crate::os::maps::{Backing, backing};
use crate::{Error, Result};

/// What a device calls memory that it has lent.
pub type RawHandle = [u8; 64];

/// An open GPU. Every call returns once the GPU has finished.
pub trait Gpu: Any + Send + Sync {
    /// Zeroed memory. `len` is not 0.
    fn alloc(&self, len: usize, wait: Wait) -> Result<Box<dyn Memory>>;
    fn import(&self, handle: &RawHandle, len: usize) -> Result<Box<dyn Memory>>;
    /// Memory of at least `len` bytes, with old contents, which lasts while any process has it or its descriptor.
    fn create_pool(&self, len: usize) -> Result<(Descriptor, Box<dyn Memory>)>;
    fn import_pool(&self, pool: &Descriptor, len: usize) -> Result<Box<dyn Memory>>;
    /// The program's stream, or else a new one.
    fn queue(&self, raw: Option<usize>) -> Result<Box<dyn Queue>>;
    /// For a thread of pshm's that will wait for marks.
    fn prepare_own_thread(&self) {}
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

/// A stream. Only `write` and `read` wait for it.
pub trait Queue: Send + Sync {
    fn raw(&self) -> Option<usize>;
    fn fill(&self, to: Span<'_>, value: u8) -> Result<()>;
    fn copy(&self, to: Span<'_>, from: Span<'_>) -> Result<()>;
    fn write(&self, to: Span<'_>, bytes: &[u8], wait: Wait) -> Result<()>;
    fn read(&self, from: Span<'_>, bytes: &mut [u8], wait: Wait) -> Result<()>;
    fn start_kernel(&self, time: Duration) -> Result<()>;
    fn mark(&self, wait: Wait) -> Result<Mark>;
}

/// Waits, on any thread, for the work that a stream had when this was made.
pub type Mark = Box<dyn FnOnce() -> Result<()> + Send>;

/// A range inside some memory. Those that a `Queue` is given are not empty.
#[derive(Clone, Copy)]
pub struct Span<'a> {
    pub memory: &'a dyn Memory,
    pub offset: usize,
    pub len: usize,
}

/// How a thread waits for the GPU.
#[derive(Clone, Copy, PartialEq)]
pub enum Wait {
    Sleep,
    Spin,
}

pub const MIXED: Error = Error::Misuse("simulated and real GPUs share no memory; copy through the host");

/// Refuses the kinds of memory that NVIDIA's driver does not pin.
pub fn check_pinnable(start: *mut u8, len: usize) -> Result<()> {
    let cause = match backing(start.addr()..start.addr() + len) {
        Backing::Memory => return Ok(()),
        Backing::ReadOnly => "a GPU cannot pin memory that is read-only; pin a mapping that can be written",
        Backing::Disk => "a GPU cannot pin a file on disk; keep the store in /dev/shm, or on another tmpfs",
    };
    Err(Error::Gpu(cause.into()))
}
