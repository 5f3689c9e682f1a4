//! A thread that runs handlers while the program does something else.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, MutexGuard};
use std::{fmt, thread};

use super::Endpoint;
use crate::os::background::Background;
use crate::os::mutex::Mutex;
use crate::progress::attendance::Deputy;
use crate::progress::wait::Wait;
use crate::segment::waits::WaitNote;
use crate::{Deadline, Error, Result};

/// A program that never checks must not run out of memory.
const MOST_FAILURES: usize = 1024;

/// An error, or a panic's payload.
type Failure = thread::Result<Error>;

impl Endpoint {
    /// Starts a thread that runs this endpoint's handlers, and sleeps when there are none to run.
    pub fn start_progress(self: &Arc<Self>) -> Result<Progress> {
        self.seat().segment().origin.check()?;
        let task = Arc::new(Task { endpoint: self.clone(), stop: false.into(), failures: Mutex::default() });
        let running = task.clone();
        let thread = Background::spawn(c"pshm-progress", move || running.run()).inspect_err(Error::trace)?;
        Ok(Progress { thread: Some(thread), task })
    }
}

/// The guard of a progress thread. It keeps its endpoint in the job.
///
/// The thread carries on after a rank's death, and after a handler's error or panic, which it keeps
/// for [`check`](Self::check). Dropping the guard stops it. Of the failures that are left, the first
/// panic then resumes, and the first error goes to the endpoint's next [`poll`](Endpoint::poll) or
/// [`wait_until`](Endpoint::wait_until).
#[must_use = "dropping it stops the thread"]
pub struct Progress {
    thread: Option<Background>,
    task: Arc<Task>,
}

static_assertions::assert_impl_all!(Progress: Send, Sync);

impl Progress {
    /// Takes the oldest failure: returns it if it is an error, and resumes it if it is a panic.
    ///
    /// Each failure [wakes](Endpoint::wake) the endpoint. The thread keeps up to 1,024.
    pub fn check(&self) -> Result<()> {
        self.task.endpoint.seat().segment().origin.check()?;
        let oldest = self.task.failures().pop_front();
        oldest.map_or(Ok(()), |failure| Err(failure.unwrap_or_else(|panic| resume_unwind(panic))))
    }

    /// Ends the thread once its current poll is over, and then [checks](Self::check). A handler on
    /// that thread may call it too, and does not wait.
    pub fn stop(&mut self) -> Result<()> {
        self.end_thread();
        self.check()
    }

    fn end_thread(&mut self) {
        if let Some(_thread) = self.thread.take() {
            self.task.stop.store(true, Relaxed);
            self.task.endpoint.wake();
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.end_thread();
    }
}

impl fmt::Debug for Progress {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_running = self.thread.as_ref().is_some_and(Background::is_running);
        formatter.debug_struct("Progress").field("is_running", &is_running).finish_non_exhaustive()
    }
}

/// What the guard and the thread share. The thread's share outlasts any handler that drops the guard.
struct Task {
    endpoint: Arc<Endpoint>,
    stop: AtomicBool,
    failures: Mutex<VecDeque<Failure>>,
}

impl Task {
    fn failures(&self) -> MutexGuard<'_, VecDeque<Failure>> {
        self.failures.lock()
    }

    fn run(&self) {
        while let Some(failure) = catch_unwind(AssertUnwindSafe(|| self.serve().err())).transpose() {
            // Any other error would come again at once.
            let may_go_on = matches!(failure, Err(_) | Ok(Error::Handler(_) | Error::NoHandler { .. }));
            self.keep(failure);
            if !may_go_on {
                return;
            }
        }
    }

    fn serve(&self) -> Result<()> {
        let (endpoint, is_over) = (&*self.endpoint, || self.stop.load(Relaxed));
        let mut deputy = Deputy::new(&endpoint.attendance);
        while !is_over() {
            let should_stop = |_: &mut Wait| Ok((is_over() || deputy.is_relieved()).then_some(()).into());
            Wait::new(Deadline::NEVER, WaitNote::UNSEEN).until(endpoint, || None, should_stop)?;
            deputy.stand_back(is_over);
        }
        Ok(())
    }

    fn keep(&self, failure: Failure) {
        tracing::warn!(error = failure.as_ref().ok().map(tracing::field::display), "a failure on the progress thread");
        let mut failures = self.failures();
        if failures.len() < MOST_FAILURES {
            failures.push_back(failure);
        }
        drop(failures);
        self.endpoint.wake();
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        if self.endpoint.seat().is_inherited() {
            return;
        }
        let mut first_panic = None;
        for failure in self.failures().drain(..) {
            match failure {
                Ok(error) => self.endpoint.held_error.hold(error),
                Err(panic) => _ = first_panic.get_or_insert(panic),
            }
        }
        if let Some(panic) = first_panic.filter(|_| !thread::panicking()) {
            resume_unwind(panic);
        }
    }
}
