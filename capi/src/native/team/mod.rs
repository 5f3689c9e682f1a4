//! Teams: their messages and collectives, and operations that have been started.

mod buffers;
mod collectives;
mod forming;
mod handle;
mod messages;
mod operation;
mod operator;
mod pattern;
mod reductions;
mod waiting;
