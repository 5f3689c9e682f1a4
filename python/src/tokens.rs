//! A task that takes tokens for GPUs.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use pshm::Deadline;
use pshm::gpu::{Devices, Mode, Partition, Priority, Token, Wish};
use pyo3::prelude::*;

use crate::error::OrRaise;
use crate::store::Store;
use crate::wait::{lock, wait};

/// It makes one request.
#[pyclass(frozen, module = "pshm._native")]
pub struct Task {
    /// They borrow from `task`, and so are dropped first.
    tokens: Mutex<Vec<Token<'static>>>,
    task: Mutex<Option<Box<pshm::gpu::Task>>>,
    partition: Partition,
    priority: i32,
    label: String,
    stop: AtomicBool,
}

#[pymethods]
impl Task {
    #[new]
    #[expect(clippy::too_many_arguments, reason = "they are `Store.gpus`'s")]
    fn new(
        py: Python<'_>,
        store: &Store,
        name: &str,
        gpus: Option<Vec<String>>,
        tokens: Option<usize>,
        label: String,
        priority: i32,
        timeout: Option<f64>,
    ) -> PyResult<Self> {
        let options = gpus.into_iter().fold(Partition::options(), |options, gpus| options.gpus(gpus));
        let options = tokens.into_iter().fold(options, |options, tokens| options.tokens_per_gpu(tokens));
        let partition = wait(py, timeout, |deadline| match Partition::options().open_by(&store.0, name, deadline) {
            Err(pshm::Error::NotFound { .. }) => create(&options, &store.0, name, tokens, deadline),
            found => found.and_then(|_| options.open_by(&store.0, name, deadline)),
        })?;
        Ok(Self { tokens: Mutex::default(), task: Mutex::default(), partition, priority, label, stop: false.into() })
    }

    /// The GPUs' names, or none once it is stopped. It keeps its place in the queue, so it cannot be interrupted.
    fn acquire(&self, py: Python<'_>, count: usize, only_tries: bool) -> PyResult<Vec<(String, bool)>> {
        py.detach(|| {
            let mut task = Box::new(self.partition.task(&self.label));
            task.set_priority(Priority::Level(self.priority));
            let wish = Wish { count, allowed: u64::MAX, roomy: None, stop: Some(&self.stop) };
            let deadline = if only_tries { Deadline::NOW } else { Deadline::NEVER };
            // SAFETY: the box's contents stay where they are, and untouched, until the tokens have been dropped.
            let tokens = unsafe { &mut *std::ptr::from_mut(&mut *task) }.acquire_as_wished(&wish, deadline)?;
            let describe = |token: &Token<'_>| (self.partition.gpus()[token.gpu()].clone(), token.last_holder_died());
            let (granted, mut place) = (tokens.iter().map(describe).collect(), lock(&self.tokens));
            *place = tokens;
            *lock(&self.task) = Some(task);
            // A release that came meanwhile found nothing.
            if self.stop.load(SeqCst) {
                place.clear();
            }
            Ok(granted)
        })
        .or_raise()
    }

    /// Ends its wait, or gives its tokens back.
    fn release(&self) {
        self.stop.store(true, SeqCst);
        self.partition.wake();
        lock(&self.tokens).clear();
    }
}

/// As `pshm gpu run` makes one: by priority, with one token for each of all GPUs unless told otherwise.
fn create(
    options: &pshm::gpu::PartitionOptions,
    store: &pshm::Store,
    name: &str,
    tokens: Option<usize>,
    deadline: Deadline,
) -> pshm::Result<Partition> {
    let options = options.clone().mode(Mode::Rgem).tokens_per_gpu(tokens.unwrap_or(1));
    match options.open_by(store, name, deadline) {
        Err(pshm::Error::NotFound { .. }) => options.gpus(Devices::cuda()?.names()).open_by(store, name, deadline),
        opened => opened,
    }
}
