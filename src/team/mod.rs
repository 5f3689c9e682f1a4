//! Collectives: barrier, broadcast and exchange. The whole job is one team.

pub mod barrier;
pub mod board;
pub mod broadcast;
pub mod call;
mod chunks;
pub mod exchange;
pub mod guard;
pub mod waiting;
