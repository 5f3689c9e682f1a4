//! The protocols of a store's locks, over bare shared words. They know nothing of names or members.

pub mod event;
pub mod mutex;
