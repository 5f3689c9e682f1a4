//! Channels whose samples lie in a GPU's memory.
//!
//! The protocol is that of any channel. Its extents are places in one pool on the GPU, and each record has a small header on
//! the host, which is what a loan or a sample dereferences to.

mod bytes;
mod ends;
mod order;
mod pinning;
mod pool;
mod steps;

pub use bytes::{GpuBytes, GpuBytesMut};
pub(super) use order::{Order, Streams};
pub(super) use pool::{GpuChoice, GpuPool};
