//! Memory for payloads that do not travel in a ring: each rank's pools of pages, and shared buffers.

pub mod allocator;
pub mod body;
pub mod buffer;
pub mod lender;
pub mod pool;
#[cfg(test)]
mod tests;
