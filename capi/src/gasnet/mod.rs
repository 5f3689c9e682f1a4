//! The functions behind `gasnet.h` and `gasnetex.h`, which map GASNet's names to them.
//!
//! Unlike the rest of pshm, they print, abort and handle signals, as GASNet's specification asks.

mod attach;
mod barriers;
mod collectives;
mod environment;
mod ex;
mod exit;
mod failure;
mod fatal;
mod handlers;
mod ids;
mod ranges;
mod registry;
mod send;
mod signals;
mod start;
mod state;
mod supervisor;
mod tools;
mod wait;
