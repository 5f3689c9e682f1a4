//! Teams and their collectives. The whole job is a team too: the world.

pub mod backlog;
pub mod barrier;
pub mod board;
pub mod broadcast;
pub mod call;
mod chunks;
pub mod exchange;
pub mod fold;
pub mod forming;
pub mod guard;
pub mod member;
pub mod numbers;
pub mod reduce;
pub mod shared;
pub mod shuffle;
mod succession;
pub mod waiting;
