//! One small interface to a GPU, with CUDA or a simulation behind it.

pub mod backend;
pub mod buffer;
#[cfg(feature = "cuda")]
mod cuda;
pub mod pinned;
mod simulated;
pub mod stream;

#[cfg(not(feature = "cuda"))]
mod cuda {
    use super::backend::Gpu;
    use crate::{Error, Result};

    fn missing() -> Error {
        Error::NoGpu("pshm was built without CUDA; build it with `--features cuda`".into())
    }

    pub fn names() -> Result<Vec<String>> {
        Err(missing())
    }

    pub(super) fn open(_: usize) -> Result<Box<dyn Gpu>> {
        Err(missing())
    }
}

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use crate::{Error, Result};
use backend::{Gpu, Wait};

/// The GPUs that this process can open.
#[derive(Debug, Clone)]
pub struct Devices {
    names: Vec<String>,
    is_simulated: bool,
}

impl Devices {
    /// The GPUs that NVIDIA's driver shows to this process, or [`Error::NoGpu`].
    pub fn cuda() -> Result<Self> {
        Ok(Self { names: cuda::names()?, is_simulated: false })
    }

    /// From 1 to 64 simulated GPUs, which keep their bytes in host memory and take time over copies and kernels.
    ///
    /// They have peer access in pairs: 0 with 1, 2 with 3, and so on.
    pub fn simulated(count: usize) -> Result<Self> {
        if !(1..=64).contains(&count) {
            return Err(Error::setting("the number of simulated GPUs", count, "1 to 64"));
        }
        Ok(Self { names: (0..count).map(|ordinal| format!("simulated-{ordinal}")).collect(), is_simulated: true })
    }

    /// By ordinal: UUIDs as `nvidia-smi -L` prints them, or `simulated-0` and so on.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// Whether they came from [`simulated`](Self::simulated).
    pub fn is_simulated(&self) -> bool {
        self.is_simulated
    }

    /// Opens a GPU by its name, or by its ordinal in this process.
    pub fn open(&self, name: &str) -> Result<Device> {
        // Release 0.1.0 named a MIG device `GPU-…`, and stored partitions keep that name.
        let is_named = |known: &String| {
            [known.clone(), known.replacen("MIG-", "GPU-", 1)].iter().any(|it| it.eq_ignore_ascii_case(name))
        };
        let by_name = self.names.iter().position(is_named);
        let Some(ordinal) = by_name.or(name.parse().ok().filter(|&ordinal| ordinal < self.names.len())) else {
            return Err(Error::NoGpu(format!("none is called {name:?}; choose from {}", self.names.join(", ")).into()));
        };
        let gpu = if self.is_simulated { Box::new(simulated::Simulated { ordinal }) } else { cuda::open(ordinal)? };
        let name = self.names[ordinal].clone();
        Ok(Device(Arc::new(Open { gpu, ordinal, name, spins: AtomicBool::new(false) })))
    }
}

/// An open GPU. It stays open while a clone or one of its buffers lives. Devices are equal if they are the same GPU.
#[derive(Clone)]
pub struct Device(Arc<Open>);

struct Open {
    gpu: Box<dyn Gpu>,
    ordinal: usize,
    name: String,
    spins: AtomicBool,
}

impl Device {
    /// Its number in this process. `CUDA_VISIBLE_DEVICES` may give it another elsewhere.
    pub fn ordinal(&self) -> usize {
        self.0.ordinal
    }

    /// Its entry in [`Devices::names`].
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Makes threads spin, not sleep, until the GPU has finished. It applies to clones and buffers too.
    pub fn set_spinning(&self, spins: bool) {
        self.0.spins.store(spins, Relaxed);
    }

    /// Lets it copy from `peer` without passing through host memory. Returns `false` if the two cannot.
    pub fn enable_peer_access(&self, peer: &Device) -> Result<bool> {
        Ok(self == peer || self.0.gpu.enable_peer_access(&*peer.0.gpu)?)
    }

    /// Keeps the GPU busy for `time`, and returns how long that took.
    ///
    /// The kernel has a warp for each multiprocessor, and sweeps a buffer the size of the L2 cache.
    pub fn run_kernel(&self, time: Duration) -> Result<Duration> {
        check_kernel_time(time)?;
        self.0.gpu.run_kernel(time, self.wait())
    }

    pub(crate) fn wait(&self) -> Wait {
        if self.0.spins.load(Relaxed) { Wait::Spin } else { Wait::Sleep }
    }

    pub(crate) fn backend(&self) -> &dyn Gpu {
        &*self.0.gpu
    }
}

fn check_kernel_time(time: Duration) -> Result<()> {
    u64::try_from(time.as_nanos()).map(drop).map_err(|_| Error::setting("the kernel's time", time, "less than 2^64 ns"))
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Eq for Device {}

impl fmt::Debug for Device {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Device").field(&self.name()).finish()
    }
}
