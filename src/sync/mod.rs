//! Ways to wait and to exclude, over bare words. They know nothing of jobs, stores or their members.

pub mod backoff;
pub mod biased;
pub mod condvar;
pub mod event;
pub mod keeper;
pub mod mutex;
pub mod semaphore;
pub mod shares;
#[cfg(test)]
mod tests;
pub mod worker;
