//! A task, its token and its engine locks.

use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Instant;

use super::engines::{Claim, LOCKS_PER_GPU, Phase};
use super::partition::{Inner, Locked, Partition};
use super::settings::CopyEngines;
use super::table::{RequestPlace, RequestSlot, pack_text, urgency_of};
use crate::{Deadline, Error, Result};

/// How urgent a task's requests are. Any deadline is more urgent than any level.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Priority {
    /// Larger is more urgent.
    Level(i32),
    /// Earlier is more urgent.
    Deadline(Instant),
}

/// What an engine lock is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Engine {
    /// A kernel.
    Execute,
    /// A copy to the GPU.
    CopyIn,
    /// A copy from the GPU.
    CopyOut,
}

/// Makes one request at a time, and remembers where and for how long it had its earlier tokens.
#[derive(Debug)]
pub struct Task {
    pub(super) partition: Partition,
    pub(super) label: [u64; 8],
    pub(super) urgency: u64,
    history: History,
}

#[derive(Debug, Default)]
struct History {
    last_gpu: Option<usize>,
    /// Moving averages of its holding times in microseconds, without and with a move.
    averages: [Option<u32>; 2],
}

impl Partition {
    /// A new task of level 0. The first 64 bytes of its label show in [`requests`](Self::requests).
    pub fn task(&self, label: &str) -> Task {
        Task { partition: self.clone(), label: pack_text(label), urgency: urgency_of(0), history: History::default() }
    }
}

impl Task {
    /// Sets how urgent its later requests are, and their engine locks.
    pub fn set_priority(&mut self, priority: Priority) {
        self.urgency = match priority {
            Priority::Level(value) => urgency_of(value),
            Priority::Deadline(instant) => u64::MAX - crate::os::monotonic_nanos(instant).min(u64::MAX / 2),
        };
    }

    /// Waits for a token.
    #[inline]
    pub fn acquire(&mut self) -> Result<Token<'_>> {
        self.acquire_by(Deadline::NEVER)
    }

    /// As [`acquire`](Self::acquire), with a deadline. A request that times out leaves the queues.
    #[inline]
    pub fn acquire_by(&mut self, deadline: impl Into<Deadline>) -> Result<Token<'_>> {
        let (inner, mut deadline) = (&*self.partition.0, deadline.into());
        // Both waits share one clock.
        deadline.remaining();
        let request = self.place_request(inner, deadline)?;
        let index = match request.place() {
            RequestPlace::Holding(index) => index,
            _ => await_token(inner, request, deadline, None)?.ok_or(Error::TimedOut)?,
        };
        Ok(Token::new(inner, request, &mut self.history, index))
    }

    /// As [`acquire`](Self::acquire), giving `None` once `stop` is set. Call [`Partition::wake`] after setting it.
    pub fn acquire_unless(&mut self, stop: &AtomicBool) -> Result<Option<Token<'_>>> {
        if stop.load(SeqCst) {
            return Ok(None);
        }
        let inner = &*self.partition.0;
        let request = self.place_request(inner, Deadline::NEVER)?;
        let index = await_token(inner, request, Deadline::NEVER, Some(stop))?;
        Ok(index.map(|index| Token::new(inner, request, &mut self.history, index)))
    }

    #[inline(always)]
    fn place_request<'a>(&self, inner: &'a Inner, deadline: Deadline) -> Result<&'a RequestSlot> {
        // Two copies, so that the common case keeps its guard in registers.
        match inner.try_lock_whole() {
            Some(mut locked) => self.place_under(inner, &mut locked),
            None => self.place_under(inner, &mut inner.lock(deadline)?),
        }
    }

    #[inline(always)]
    fn place_under<'a>(&self, inner: &'a Inner, locked: &mut Locked<'a>) -> Result<&'a RequestSlot> {
        let request = locked.new_request(&self.label)?;
        request.urgency.store(self.urgency, Relaxed);
        if inner.rules.affinity {
            let History { last_gpu, averages: [staying, moving] } = self.history;
            request.last_gpu.store(last_gpu.map_or(0, |gpu| gpu as u32 + 1), Relaxed);
            request.estimates[0].store(staying.or(moving).unwrap_or(0), Relaxed);
            request.estimates[1].store(moving.or(staying).unwrap_or(0), Relaxed);
        }
        locked.granted |= inner.rules.acquire(locked.table, request);
        Ok(request)
    }
}

#[cold]
pub(super) fn await_token(
    inner: &Inner,
    request: &RequestSlot,
    deadline: Deadline,
    stop: Option<&AtomicBool>,
) -> Result<Option<usize>> {
    let held = || if let RequestPlace::Holding(index) = request.place() { Some(index) } else { None };
    let waited = inner.wait(deadline, "acquire waited for a token", || {
        inner.resume_if_stalled(request, deadline);
        held().map(Some).or(stop.filter(|stop| stop.load(SeqCst)).map(|_| None))
    });
    if let Ok(Some(_)) = waited {
        return waited;
    }
    // The grant may have come since.
    let mut locked = inner.lock(Deadline::NEVER)?;
    if let Some(index) = held() {
        return Ok(Some(index));
    }
    locked.release(request);
    waited
}

/// The right to use a GPU. Dropping it, or dying, hands it to the next request.
#[must_use = "dropping it releases the token at once"]
pub struct Token<'a> {
    inner: &'a Inner,
    request: &'a RequestSlot,
    history: Option<&'a mut History>,
    index: usize,
    gpu: usize,
    moved_from: Option<usize>,
    since: Option<Instant>,
}

impl<'a> Token<'a> {
    #[inline(always)]
    fn new(inner: &'a Inner, request: &'a RequestSlot, history: &'a mut History, index: usize) -> Self {
        let gpu = if index < inner.rules.gpus { index } else { index % inner.rules.gpus };
        let moved_from = history.last_gpu.replace(gpu).filter(|&last| last != gpu);
        let since = inner.rules.affinity.then(Instant::now);
        Self { inner, request, history: Some(history), index, gpu, moved_from, since }
    }

    pub(super) fn without_history(inner: &'a Inner, request: &'a RequestSlot, index: usize) -> Self {
        Self { inner, request, history: None, index, gpu: index % inner.rules.gpus, moved_from: None, since: None }
    }

    /// Its GPU, as an index into [`Partition::gpus`].
    pub fn gpu(&self) -> usize {
        self.gpu
    }

    /// Which of the partition's tokens it is.
    pub fn index(&self) -> usize {
        self.index
    }

    /// The GPU of the task's last token, if that was another. Tokens that were acquired together have none.
    pub fn moved_from(&self) -> Option<usize> {
        self.moved_from
    }

    /// Whether the last holder died with it, and may have left the GPU in use.
    pub fn last_holder_died(&self) -> bool {
        self.request.inherited.load(Relaxed) != 0
    }

    /// Waits for one of its GPU's engines. Hold the guard until the GPU has finished.
    pub fn lock(&mut self, engine: Engine) -> Result<EngineGuard<'_>> {
        self.lock_by(engine, Deadline::NEVER)
    }

    /// As [`lock`](Self::lock), with a deadline.
    pub fn lock_by(&mut self, engine: Engine, deadline: impl Into<Deadline>) -> Result<EngineGuard<'_>> {
        let offset = match (engine, self.inner.settings.copy_engines) {
            (Engine::Execute, _) => 0,
            (Engine::CopyOut, CopyEngines::InAndOut) => 2,
            (Engine::CopyIn | Engine::CopyOut, _) => 1,
        };
        self.claim([self.gpu * LOCKS_PER_GPU + offset; 2], deadline.into())
    }

    /// Waits for the copy engines that a copy from another GPU to this one needs on both.
    pub fn lock_migration(&mut self, from_gpu: usize) -> Result<EngineGuard<'_>> {
        self.lock_migration_by(from_gpu, Deadline::NEVER)
    }

    /// As [`lock_migration`](Self::lock_migration), with a deadline.
    pub fn lock_migration_by(&mut self, from_gpu: usize, deadline: impl Into<Deadline>) -> Result<EngineGuard<'_>> {
        Error::at_most("the GPU's index", from_gpu, self.inner.rules.gpus - 1)?;
        let (out, into) = match self.inner.settings.copy_engines {
            CopyEngines::One => (1, 1),
            CopyEngines::InAndOut => (2, 1),
            CopyEngines::OneForMigration => (2, 2),
        };
        self.claim([from_gpu * LOCKS_PER_GPU + out, self.gpu * LOCKS_PER_GPU + into], deadline.into())
    }

    /// The names of the partition's GPUs.
    pub(super) fn gpus(&self) -> &[String] {
        &self.inner.settings.gpus
    }

    fn claim(&mut self, [one, other]: [usize; 2], mut deadline: Deadline) -> Result<EngineGuard<'_>> {
        let Self { inner, request, gpu, .. } = *self;
        deadline.remaining();
        let phase = if one == other || inner.settings.group_locks { Phase::WantsBoth } else { Phase::WantsFirst };
        let mut locked = inner.lock(deadline)?;
        Claim { locks: [one.min(other) as u8, one.max(other) as u8], phase, order: locked.table.tick() }.store(request);
        locked.settle_engines(Some(request));
        drop(locked);
        // Dropping it withdraws the claim, if the wait fails.
        let guard = EngineGuard { inner, request, gpu };
        inner
            .wait(deadline, "a token's lock waited for an engine", || {
                Claim::of(request).filter(|claim| claim.phase == Phase::Holds)
            })
            .map(|_| guard)
    }
}

impl Drop for Token<'_> {
    #[inline]
    fn drop(&mut self) {
        if let (Some(since), Some(history)) = (self.since, &mut self.history) {
            let held = since.elapsed().as_micros().min(u32::MAX.into()) as u32;
            let average = &mut history.averages[usize::from(self.moved_from.is_some())];
            *average = Some(average.map_or(held, |average| average - average / 4 + held / 4));
        }
        self.inner.release(self.request);
    }
}

/// The use of one engine, or of the two that a migration needs. Dropping it unlocks.
#[must_use = "dropping it unlocks at once"]
pub struct EngineGuard<'a> {
    inner: &'a Inner,
    request: &'a RequestSlot,
    gpu: usize,
}

impl EngineGuard<'_> {
    /// Its token's GPU.
    pub fn gpu(&self) -> usize {
        self.gpu
    }
}

impl Drop for EngineGuard<'_> {
    fn drop(&mut self) {
        if let Ok(mut locked) = self.inner.lock(Deadline::NEVER) {
            self.request.claim.store(0, Relaxed);
            locked.settle_engines(None);
        }
    }
}

impl fmt::Debug for Token<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Token").field("index", &self.index).field("gpu", &self.gpu).finish_non_exhaustive()
    }
}

impl fmt::Debug for EngineGuard<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("EngineGuard").finish_non_exhaustive()
    }
}
