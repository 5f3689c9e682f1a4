//! A thread that does jobs in the order in which it is given them.

use std::collections::VecDeque;
use std::ffi::CStr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, PoisonError};

use crate::Result;
use crate::os::background::Background;
use crate::os::mutex::Mutex;

type Job = Box<dyn FnOnce() + Send>;

/// Dropping it waits for its jobs. A forked child may only drop it.
pub struct Worker {
    line: Arc<Line>,
    thread: Background,
}

#[derive(Default)]
struct Line {
    state: Mutex<State>,
    has_job: Condvar,
    has_finished: Condvar,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    given: u64,
    finished: u64,
    is_closed: bool,
}

impl Worker {
    pub fn start(name: &'static CStr) -> Result<Self> {
        let line = Arc::new(Line::default());
        Ok(Self { line: line.clone(), thread: Background::spawn(name, move || line.work())? })
    }

    pub fn give(&self, job: impl FnOnce() + Send + 'static) {
        let mut state = self.line.state.lock();
        state.jobs.push_back(Box::new(job));
        state.given += 1;
        drop(state);
        self.line.has_job.notify_one();
    }

    pub fn is_idle(&self) -> bool {
        let state = self.line.state.lock();
        state.finished == state.given
    }

    /// The result waits until the jobs that it has been given so far have run, and been dropped.
    pub fn catch_up(&self) -> impl FnOnce() + Send + use<> {
        let (line, given) = (self.line.clone(), self.line.state.lock().given);
        move || drop(line.has_finished.wait_while(line.state.lock(), |state| state.finished < given))
    }
}

impl Line {
    fn work(&self) {
        loop {
            let state = self.has_job.wait_while(self.state.lock(), |state| state.jobs.is_empty() && !state.is_closed);
            let Some(job) = state.unwrap_or_else(PoisonError::into_inner).jobs.pop_front() else { return };
            // The panic's hook has reported it.
            _ = catch_unwind(AssertUnwindSafe(job));
            self.state.lock().finished += 1;
            self.has_finished.notify_all();
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if self.thread.is_running() {
            self.line.state.lock().is_closed = true;
            self.line.has_job.notify_one();
        }
    }
}
