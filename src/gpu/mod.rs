//! GPU tasks that share their GPUs through a [`Store`](crate::Store).
//!
//! A task takes a [`Token`], which gives it a GPU, and while it has the token takes short engine locks
//! around each copy or kernel. The model is GPUSync's (Elliott, Ward and Anderson).
//!
//! ```
//! # let folder = tempfile::tempdir().unwrap();
//! # let store = pshm::Store::create(folder.path().join("gpus"), 1 << 20)?;
//! use pshm::gpu::{Engine, Partition};
//!
//! let partition = Partition::options().gpus(["0", "1"]).open(&store, "all")?;
//! let mut task = partition.task("render");
//! let mut token = task.acquire()?;
//! println!("on GPU {}", partition.gpus()[token.gpu()]);
//! let _executing = token.lock(Engine::Execute)?;
//! # Ok::<(), pshm::Error>(())
//! ```

mod buffers;
mod copies;
pub(crate) mod device;
mod engines;
mod gathering;
mod migration;
mod options;
mod partition;
mod rules;
mod settings;
mod several;
pub(crate) mod table;
mod task;
#[cfg(test)]
mod tests;

pub use buffers::{BufferPair, HostBuffer, HostOptions};
pub use copies::{CopiedChunk, Copier};
pub use device::buffer::{DeviceBuffer, IpcHandle};
pub use device::pinned::{Pinnable, Pinned};
pub use device::stream::Stream;
pub use device::{Device, Devices};
pub use migration::{Migration, TaskState};
pub use options::PartitionOptions;
pub use partition::{Lease, Partition, RequestState, RequestStatus};
pub use settings::{CopyEngines, EngineOrder, Mode};
pub use task::{Engine, EngineGuard, Priority, Task, Token};
#[doc(hidden)]
pub use {partition::RequestDetails, several::Wish};
