//! Teams, their messages and collectives, and operations that are started, with real processes as the ranks.

#[path = "../common/mod.rs"]
mod common;
#[path = "../common/counting.rs"]
mod counting;

mod collectives;
mod forming;
mod kills;
mod leaks;
mod mismatches;
mod model;
mod numbers;
mod recovery;
mod rejoin;
mod started;
mod support;
