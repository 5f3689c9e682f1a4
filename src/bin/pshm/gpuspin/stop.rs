//! The request to end early, which cuts the task's waits short.

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, Thread};
use std::time::Instant;

use pshm::gpu::{Partition, Task, Token};

#[derive(Default)]
pub struct Stop {
    is_asked: AtomicBool,
    partition: OnceLock<Partition>,
}

impl Stop {
    pub fn ask(&self, task: &Thread) {
        self.is_asked.store(true, SeqCst);
        task.unpark();
        if let Some(partition) = self.partition.get() {
            partition.wake();
        }
    }

    pub fn is_asked(&self) -> bool {
        self.is_asked.load(SeqCst)
    }

    /// Names the partition in which [`acquire`](Self::acquire) will wait.
    pub fn watch(&self, partition: &Partition) {
        self.partition.get_or_init(|| partition.clone());
    }

    pub fn acquire<'a>(&self, task: &'a mut Task) -> pshm::Result<Option<Token<'a>>> {
        task.acquire_unless(&self.is_asked)
    }

    /// Returns false if it was asked to stop.
    pub fn sleep_until(&self, instant: Instant) -> bool {
        while !self.is_asked() {
            let Some(left) = instant.checked_duration_since(Instant::now()) else { return true };
            thread::park_timeout(left);
        }
        false
    }
}
