//! The pshm job that all of a process's domains share.

use std::ffi::c_int;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant, SystemTime};

use pshm::Lock;

use crate::engine::{self, Engine};
use crate::object::{Result, number_of};

/// Far more than one poll takes in from a ring, so that polls alone cannot run ahead of the program.
const LOOKS_PER_POLL: u32 = 256;
/// How long the last domain's closing waits for a peer to make room for what it must still be told.
const FAREWELL: Duration = Duration::from_secs(10);

pub struct Job {
    pub endpoint: pshm::Endpoint,
    pub engine: Arc<Lock<Engine>>,
    /// Random, so that it tells this job from any other, on any machine.
    pub id: [u64; 2],
    is_crowded: bool,
}

impl Job {
    /// The first call joins the launcher's ranks, and waits for all of them. The job lasts as long as its domains.
    pub fn get() -> Result<Arc<Self>> {
        static CURRENT: Mutex<Weak<Job>> = Mutex::new(Weak::new());
        let mut current = CURRENT.lock().unwrap_or_else(PoisonError::into_inner);
        let job = current.upgrade().map_or_else(|| Self::join().map(Arc::new).map_err(number_of), Ok)?;
        *current = Arc::downgrade(&job);
        Ok(job)
    }

    fn join() -> pshm::Result<Self> {
        let endpoint = pshm::Endpoint::builder().layer("fabric").pending_limit(usize::MAX).join()?;
        let engine = Arc::new(endpoint.new_lock(Engine::new(endpoint.size())));
        engine::register(&endpoint, &engine)?;
        let mut id = [0, 1].map(|half| RandomState::new().hash_one((half, SystemTime::now(), std::process::id())));
        endpoint.broadcast(0, &mut id)?;
        Ok(Self { is_crowded: endpoint.is_crowded(), endpoint, engine, id })
    }

    /// Runs a call on the engine, and wakes the threads that may be waiting for what it has done.
    #[inline(always)]
    pub fn with<T>(&self, call: impl FnOnce(&mut Engine, &pshm::Endpoint) -> T) -> T {
        engine::with(&self.engine, &self.endpoint, call)
    }

    /// Takes in what has arrived, sends what there is room for, and then runs a call.
    #[inline(always)]
    pub fn progress_then<T>(&self, call: impl FnOnce(&mut Engine) -> T) -> Result<T> {
        self.endpoint.poll().map_err(number_of)?;
        Ok(self.with(|engine, endpoint| {
            engine.push(endpoint);
            call(engine)
        }))
    }

    /// As `progress_then`, for a call that comes in a loop and takes what it finds. Messages are taken in only when there
    /// is nothing to find, so that they wait in their rings and a sender that is ahead is held back.
    #[inline(always)]
    pub fn look_for<T>(&self, mut find: impl FnMut(&mut Engine) -> Option<T>) -> Result<Option<T>> {
        let early = self.with(|engine, endpoint| {
            engine.push(endpoint);
            engine.looks = engine.looks.wrapping_add(1);
            let found = (!engine.looks.is_multiple_of(LOOKS_PER_POLL)).then(|| find(engine))?;
            // Runtimes read until there is nothing, and only then act on what they have found.
            let had_found = std::mem::replace(&mut engine.has_found, found.is_some());
            (found.is_some() || had_found).then_some(found)
        });
        if let Some(found) = early {
            return Ok(found);
        }
        let found = self.progress_then(|engine| find(engine).inspect(|_| engine.has_found = true))?;
        // The caller is likely to spin, and the rank that it waits for may need this processor.
        if self.is_crowded && found.is_none() {
            std::thread::yield_now();
        }
        Ok(found)
    }

    /// Makes progress until `find` finds something, and sleeps when there is none to make. `None` after that many
    /// milliseconds, unless they are negative.
    pub fn wait<T>(&self, timeout: c_int, mut find: impl FnMut(&mut Engine) -> Option<T>) -> Result<Option<T>> {
        let end = u64::try_from(timeout).ok().map(|millis| Instant::now() + Duration::from_millis(millis));
        if let Some(found) = self.progress_then(&mut find)? {
            return Ok(Some(found));
        }
        let mut waiter = self.endpoint.waiter();
        self.engine.lock().waiters += 1;
        let outcome = loop {
            let found = self.with(|engine, endpoint| {
                engine.push(endpoint);
                find(engine)
            });
            let left = end.map(|end| end.saturating_duration_since(Instant::now()));
            if found.is_some() || left == Some(Duration::ZERO) {
                break Ok(found);
            }
            if let Err(error) = waiter.step(left) {
                break Err(number_of(error));
            }
        };
        self.engine.lock().waiters -= 1;
        outcome
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if engine::has_untold() {
            let end = Instant::now() + FAREWELL;
            (0..self.endpoint.size()).for_each(|rank| _ = self.endpoint.flush_by(rank, end));
        }
        // Lets a user see that a runtime has really used the provider.
        let sent: u64 = (0..self.endpoint.size()).flat_map(|rank| self.endpoint.counters(rank)).map(|it| it.sent).sum();
        tracing::info!(rank = self.endpoint.rank(), sent, "the libfabric provider's last domain is closed");
    }
}
