//! A simulated stream: a thread that does its work later, and in order.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use super::{Allocation, STAGE, pass, transfer};
use crate::gpu::device::backend::{Mark, Queue, Span, Wait};
use crate::sync::worker::Worker;
use crate::{Error, Result};

pub struct Thread {
    worker: Worker,
    /// As on a GPU, a failure lasts.
    failure: Arc<OnceLock<Error>>,
}

impl Thread {
    pub fn start() -> Result<Self> {
        Ok(Self { worker: Worker::start(c"pshm-simulated")?, failure: Arc::default() })
    }

    fn enqueue(&self, work: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
        let failure = self.failure.clone();
        self.worker.give(move || work().unwrap_or_else(|error| drop(failure.set(error))));
        Ok(())
    }
}

impl Queue for Thread {
    fn raw(&self) -> Option<usize> {
        None
    }

    fn fill(&self, to: Span<'_>, value: u8) -> Result<()> {
        let (memory, range) = (Allocation::of(to.memory)?.clone(), to.offset..to.offset + to.len);
        self.enqueue(move || {
            let stage = vec![value; range.len().min(STAGE)];
            range
                .clone()
                .step_by(STAGE)
                .try_for_each(|offset| memory.put(offset, &stage[..STAGE.min(range.end - offset)]))
        })
    }

    fn copy(&self, to: Span<'_>, from: Span<'_>) -> Result<()> {
        let (target, source) = (Allocation::of(to.memory)?.clone(), Allocation::of(from.memory)?.clone());
        let (to, from) = (to.offset, from.offset..from.offset + from.len);
        self.enqueue(move || transfer(from.len(), Wait::Sleep, || target.take_from(to, &source, from)))
    }

    fn write(&self, to: Span<'_>, bytes: &[u8], wait: Wait) -> Result<()> {
        self.mark(wait)?()?;
        to.memory.write(to.offset, bytes, wait)
    }

    fn read(&self, from: Span<'_>, bytes: &mut [u8], wait: Wait) -> Result<()> {
        self.mark(wait)?()?;
        from.memory.read(from.offset, bytes, wait)
    }

    fn start_kernel(&self, time: Duration) -> Result<()> {
        self.enqueue(move || {
            pass(Instant::now(), time, Wait::Sleep);
            Ok(())
        })
    }

    fn mark(&self, _: Wait) -> Result<Mark> {
        let (catch_up, failure) = (self.worker.catch_up(), self.failure.clone());
        Ok(Box::new(move || {
            catch_up();
            failure.get().cloned().map_or(Ok(()), Err)
        }))
    }
}
