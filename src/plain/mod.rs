//! Plain messages: ordinary ones, long ones and shared buffers; and matching them with receives by their tags.

pub mod arrival;
mod incoming;
mod intake;
pub mod long_send;
pub mod mailbox;
pub mod matcher;
pub mod pattern;
pub mod posted;
pub mod receive;
mod record;
pub mod sends;
mod transfer;
mod unmatched;

pub use record::{Address, Stamp, buffer_envelope, envelope};
