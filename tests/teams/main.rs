//! Teams, their messages and collectives, and operations that are started, with real processes as the ranks.

#[path = "../common/mod.rs"]
mod common;

mod collectives;
mod model;
