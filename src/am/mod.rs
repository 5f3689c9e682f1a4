//! Active messages: which handler a message names, and when it may run.

pub mod dispatch;
pub mod table;

/// In a message's tag, above the handler's id: the payload is the range of the target's window that
/// holds the real one.
pub const LONG: u16 = 1 << 15;
