//! Waiting for operations, and the work that a waiting thread does for others.
//!
//! An operation that can take long is a struct with a `step`, which does what can be done now and keeps its own place.
//! A blocking call is a [`wait::Wait`] on one.

pub mod any;
pub mod attendance;
pub mod in_handler;
pub mod peers;
pub mod pending;
pub mod wait;
pub mod watcher;
pub mod watchers;

/// What one step of an operation came to.
pub enum Step<T> {
    Done(T),
    /// Something has happened, so it is worth trying again soon.
    Moved,
    /// A peer or another thread will wake this rank when it is worth trying again.
    Stalled,
}

impl<T> Step<T> {
    #[inline(always)]
    pub fn unfinished(has_moved: bool) -> Self {
        if has_moved { Self::Moved } else { Self::Stalled }
    }

    #[inline(always)]
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Step<U> {
        match self {
            Self::Done(value) => Step::Done(change(value)),
            Self::Moved => Step::Moved,
            Self::Stalled => Step::Stalled,
        }
    }
}

impl<T> From<Option<T>> for Step<T> {
    #[inline(always)]
    fn from(result: Option<T>) -> Self {
        result.map_or(Self::Stalled, Self::Done)
    }
}

/// Names an operation that has been started, until its outcome has been taken.
pub type OperationId = usize;

/// What a started operation owns until it ends.
pub type Buffers = Box<dyn std::any::Any + Send>;
