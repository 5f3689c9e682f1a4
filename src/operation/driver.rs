//! The thread that steps operations while tasks await them, so that futures need no particular runtime.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Condvar, PoisonError};

use super::Operations;
use crate::error::Boxed;
use crate::os::background::Background;
use crate::os::mutex::Mutex;
use crate::progress::Step;
use crate::progress::wait::{Serve, Wait};
use crate::ring::port::Port;
use crate::segment::waits::{Reason, WaitNote};
use crate::{Deadline, Result};

/// Dropping it ends the thread.
pub struct Driver {
    post: Arc<Post>,
    _thread: Background,
}

struct Post {
    operations: Arc<Operations>,
    stop: AtomicBool,
    /// With nothing awaited it sleeps here. On the doorbell, it would cost the sender of each message a system call.
    is_resting: Mutex<bool>,
    called: Condvar,
}

impl Driver {
    pub fn start(operations: &Arc<Operations>) -> Result<Self> {
        let post = Post {
            operations: operations.clone(),
            stop: false.into(),
            is_resting: Mutex::new(false),
            called: Condvar::new(),
        };
        let post = Arc::new(post);
        let running = post.clone();
        Ok(Self { post, _thread: Background::spawn(c"pshm-futures", move || running.run())? })
    }

    /// Call it after an operation has been given a waker.
    pub fn call(&self) {
        if std::mem::take(&mut *self.post.is_resting.lock()) {
            self.post.called.notify_one();
        }
    }
}

impl Post {
    fn is_needed(&self) -> bool {
        self.operations.with_table(|table| table.is_awaited())
    }

    fn run(&self) {
        while !self.stop.load(Relaxed) {
            // An operator's panic has ended its team's collectives, and the panic's hook has reported it.
            _ = catch_unwind(AssertUnwindSafe(|| self.drive()));
            let mut is_resting = self.is_resting.lock();
            *is_resting = !self.stop.load(Relaxed) && !self.is_needed();
            drop(self.called.wait_while(is_resting, |is_resting| *is_resting).unwrap_or_else(PoisonError::into_inner));
        }
    }

    /// It stays until it would sleep, since the next operation often comes soon.
    fn drive(&self) -> Result<()> {
        let is_over = |wait: &mut Wait| self.stop.load(Relaxed) || (wait.is_drowsy() && !self.is_needed());
        let step = |wait: &mut Wait| Ok(if is_over(wait) { Step::Done(()) } else { Step::Stalled });
        Wait::new(Deadline::NEVER, WaitNote::new(Reason::Condition, &[])).until(self, || None, step)
    }
}

impl Serve for Post {
    fn port(&self) -> &Port {
        &self.operations.port
    }

    fn serve(&self) -> Result<usize, Boxed> {
        Ok((self.operations.has_work() && self.operations.advance_all(0)).into())
    }

    fn quick_poll(&self, _: u32) -> Option<Result<usize, Boxed>> {
        None
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        // In a forked child, the thread may have left the lock held.
        if !self.post.port().seat().is_inherited() {
            self.post.stop.store(true, Relaxed);
            self.call();
            self.post.port().seat().doorbell().wake();
        }
    }
}
