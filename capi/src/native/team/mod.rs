//! Teams: their messages and collectives, and operations that have been started.

pub(crate) mod buffers;
mod collectives;
mod forming;
mod handle;
mod messages;
mod operation;
pub(crate) mod operator;
mod pattern;
mod reductions;
mod waiting;
