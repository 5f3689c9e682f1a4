//! The functions behind `gasnet.h`, which maps GASNet's names to them.
//!
//! Unlike the rest of pshm, they print, abort and handle signals, as GASNet's specification asks.

mod attach;
mod collectives;
mod environment;
mod exit;
mod failure;
mod fatal;
mod handlers;
mod send;
mod signals;
mod start;
mod state;
mod supervisor;
mod tools;
mod wait;
