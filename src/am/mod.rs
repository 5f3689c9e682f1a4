//! Active messages: which handler a message names, and when it may run.

pub mod departures;
pub mod dispatch;
pub mod long;
pub mod reply;
pub mod table;
