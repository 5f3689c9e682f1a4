//! Bytes between two ranks. Knows no handlers, and never waits.

pub mod draft;
pub mod fairness;
pub mod inbox;
pub mod inboxes;
pub mod outbox;
pub mod pace;
pub mod port;
pub mod received;
pub mod records;
#[cfg(test)]
mod tests;
