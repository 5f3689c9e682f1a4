//! Plain messages: ordinary ones, long ones and shared buffers.

mod incoming;
mod intake;
pub mod long_send;
pub mod mailbox;
pub mod receive;
mod record;
mod transfer;

pub use record::{buffer_envelope, envelope};
