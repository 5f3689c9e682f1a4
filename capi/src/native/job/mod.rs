//! Jobs: joining, messages, collectives and windows.

mod active;
mod buffers;
mod collectives;
mod endpoint;
mod events;
mod handlers;
mod hosts;
mod options;
mod plain;
mod ranks;
mod strided;
mod waiting;
mod windows;
