//! Jobs: joining, messages, collectives and windows.

mod active;
mod buffers;
mod collectives;
pub(super) mod endpoint;
mod events;
pub(super) mod handlers;
mod hosts;
mod options;
pub(super) mod plain;
pub(super) mod ranks;
mod strided;
mod waiting;
mod windows;
