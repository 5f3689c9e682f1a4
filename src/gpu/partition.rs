//! A partition in a store: locking its table, removing the dead, leases and status.

use std::alloc::Layout;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::Duration;

use super::engines;
use super::rules::Rules;
use super::settings::{CopyEngines, Mode, Settings};
use super::table::{MAX_REQUESTS, RequestPlace, RequestSlot, Table, level_of, read_text, stamp, write_text};
use crate::os::memory::Shared;
use crate::store::{Handle, Hold, Kind};
use crate::sync::event::Fenced;
use crate::sync::mutex::RawMutex;
use crate::{Deadline, Error, Result};

/// Some GPUs, and the tasks that share them. Partitions share nothing with each other.
#[derive(Clone)]
pub struct Partition(pub(super) Arc<Inner>);

pub(super) struct Inner {
    handle: TableHandle,
    lock: Shared<RawMutex>,
    pub settings: Settings,
    pub rules: Rules,
    pid: u32,
}

pub(super) struct TableHandle {
    hold: Hold,
    pub table: Shared<Table>,
}

impl Handle for TableHandle {
    type Value = ();
    const KIND: Kind = Kind::Partition;

    fn data_len(_: Layout, count: usize) -> Option<usize> {
        (count == 1).then_some(size_of::<Table>())
    }

    fn wrap(hold: Hold, _: Layout) -> Self {
        Self { table: hold.data.view(0), hold }
    }
}

/// One request, as [`Partition::requests`] gives it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct RequestStatus {
    /// Its process, in that process's own PID namespace.
    pub pid: u32,
    /// Its task's label.
    pub label: String,
    /// What it has or waits for.
    pub state: RequestState,
}

/// What `pshm gpu status` shows besides.
#[doc(hidden)]
pub struct RequestDetails {
    /// Tokens that were acquired together have the same.
    pub arrival: u64,
    pub gpus_wanted: usize,
    pub level: Option<i32>,
    /// Its user, and for how long it has held or waited. Only requests that were made as wished have them.
    pub user_and_time: Option<(u32, Duration)>,
}

/// What a request has or waits for. `gpu` is an index into [`Partition::gpus`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are indices")]
pub enum RequestState {
    /// It has a token.
    #[non_exhaustive]
    Holding { token: usize, gpu: usize },
    /// It waits in a token's FIFO.
    #[non_exhaustive]
    Queued { token: usize, gpu: usize },
    /// It waits in the priority queue.
    Waiting,
    /// It has a lease.
    #[non_exhaustive]
    Leasing { gpu: usize },
}

impl Partition {
    pub(super) fn new(handle: TableHandle, settings: Settings) -> Self {
        let (lock, rules) = (handle.table.map(|table| &table.lock), settings.rules());
        Self(Arc::new(Inner { handle, lock, settings, rules, pid: std::process::id() }))
    }

    /// The names of its GPUs.
    pub fn gpus(&self) -> &[String] {
        &self.0.settings.gpus
    }

    /// How many tasks may use one GPU at a time.
    pub fn tokens_per_gpu(&self) -> usize {
        self.0.settings.tokens_per_gpu
    }

    /// How its requests wait.
    pub fn mode(&self) -> Mode {
        self.0.settings.mode
    }

    /// How its copies share the copy engines.
    pub fn copy_engines(&self) -> CopyEngines {
        self.0.settings.copy_engines
    }

    /// Leases the first GPU from `preferred` on that has the fewest leases. Leases never wait for each
    /// other, and have nothing to do with tokens.
    pub fn lease(&self, preferred: usize) -> Result<Lease> {
        self.lease_by(preferred, Deadline::NEVER)
    }

    /// As [`lease`](Self::lease), with a deadline in case a process is stopped inside the partition's mutex.
    pub fn lease_by(&self, preferred: usize, deadline: impl Into<Deadline>) -> Result<Lease> {
        Error::at_most("the preferred GPU's index", preferred, self.gpus().len() - 1)?;
        let locked = self.0.lock(deadline.into())?;
        let (request, gpu) = (locked.new_request(&[0; 8])?, self.0.rules.least_leased(locked.table, preferred));
        request.move_to(RequestPlace::Leasing(gpu), 0);
        let index = locked.table.in_use().iter().position(|other| std::ptr::eq(other, request)).unwrap_or(0);
        Ok(Lease { partition: self.clone(), index, gpu })
    }

    /// Its requests: holders and leases first, and then the others in the order of their service.
    pub fn requests(&self) -> Result<Vec<RequestStatus>> {
        self.requests_by(Deadline::NEVER)
    }

    /// As [`requests`](Self::requests), with a deadline like [`lease_by`](Self::lease_by).
    pub fn requests_by(&self, deadline: impl Into<Deadline>) -> Result<Vec<RequestStatus>> {
        Ok(self.requests_in_detail(deadline.into())?.into_iter().map(|(status, _)| status).collect())
    }

    #[doc(hidden)]
    pub fn requests_in_detail(&self, deadline: Deadline) -> Result<Vec<(RequestStatus, RequestDetails)>> {
        let (locked, gpus, now) = (self.0.lock(deadline)?, self.gpus().len(), stamp());
        let describe = |request: &RequestSlot| {
            let (order, state) = match request.place() {
                RequestPlace::Free => return None,
                RequestPlace::Holding(token) => {
                    ((0, (0, token as u64)), RequestState::Holding { token, gpu: token % gpus })
                }
                RequestPlace::Leasing(gpu) => ((1, request.rank()), RequestState::Leasing { gpu: gpu % gpus }),
                RequestPlace::Queued(token) => {
                    ((2, (0, request.order())), RequestState::Queued { token, gpu: token % gpus })
                }
                RequestPlace::Waiting | RequestPlace::Gathering(_) => ((3, request.rank()), RequestState::Waiting),
            };
            let user_and_time =
                |since| (request.last_gpu.load(Relaxed), Duration::from_millis(now.saturating_sub(since)));
            let details = RequestDetails {
                arrival: request.arrival.load(Relaxed),
                gpus_wanted: if let RequestPlace::Gathering(count) = request.place() { count } else { 1 },
                level: level_of(request.urgency.load(Relaxed)),
                user_and_time: request.stamp().map(user_and_time),
            };
            Some((
                order,
                (RequestStatus { pid: request.pid.load(Relaxed), label: read_text(&request.label), state }, details),
            ))
        };
        let mut all: Vec<_> = locked.table.in_use().iter().filter_map(describe).collect();
        drop(locked);
        all.sort_by_key(|&(order, _)| order);
        Ok(all.into_iter().map(|(_, status)| status).collect())
    }

    /// Makes each [`acquire_unless`](super::Task::acquire_unless) look at its flag. A signal handler may call it.
    pub fn wake(&self) {
        self.0.handle.table.granted.notify(Fenced::ByBoth);
    }
}

impl Inner {
    /// Locks the table, in which no request is then a dead process's.
    #[inline(always)]
    pub fn lock(&self, mut deadline: Deadline) -> Result<Locked<'_>> {
        self.handle.hold.member().lock_inner(&self.lock, &mut deadline, || "a call on the partition".into())?;
        let mut locked = Locked { inner: self, table: &self.handle.table, granted: false };
        if self.lock.is_broken() || self.has_deaths_to_reap() {
            locked.reap();
        }
        Ok(locked)
    }

    /// Ends a request, with any engine locks that it has.
    #[inline]
    pub fn release(&self, request: &RequestSlot) {
        match self.try_lock_whole() {
            Some(mut locked) => locked.release(request),
            None => self.release_waiting(request),
        }
    }

    #[cold]
    fn release_waiting(&self, request: &RequestSlot) {
        if let Ok(mut locked) = self.lock(Deadline::NEVER) {
            locked.release(request);
        }
    }

    /// The common case of `lock`: it is free, and nobody has died.
    #[inline(always)]
    pub fn try_lock_whole(&self) -> Option<Locked<'_>> {
        let member = self.handle.hold.member();
        // A lock that needed repair was left by a death, and stays held until the repair is over.
        let is_locked = !self.has_deaths_to_reap() && member.origin.is_here() && self.lock.try_lock(member.token);
        is_locked.then(|| Locked { inner: self, table: &self.handle.table, granted: false })
    }

    /// Waits for a grant, which the granter writes into the request.
    pub fn wait<T>(&self, mut deadline: Deadline, call: &str, mut look: impl FnMut() -> Option<T>) -> Result<T> {
        deadline.remaining();
        let event = || self.handle.table.map(|table| &table.granted);
        let describe = || format!("{call}; {}", self.describe_holders());
        self.handle.hold.member().wait(event, &mut deadline.clone(), describe, || {
            if self.has_deaths_to_reap() {
                self.lock(deadline)?;
            }
            Ok(look())
        })
    }

    /// It waits for the lock, since nobody may wake the request again.
    pub fn resume_if_stalled(&self, request: &RequestSlot, deadline: Deadline) {
        if self.rules.is_stalled(&self.handle.table, request)
            && let Ok(mut locked) = self.lock(deadline)
        {
            locked.granted |= self.rules.settle(locked.table, None).granted;
        }
    }

    fn describe_holders(&self) -> String {
        let holders =
            self.handle.table.in_use().iter().filter(|request| matches!(request.place(), RequestPlace::Holding(_)));
        let pids = Vec::from_iter(holders.map(|request| request.pid.load(Relaxed).to_string()));
        format!("the processes with tokens are [{}]", pids.join(", "))
    }

    #[inline(always)]
    fn has_deaths_to_reap(&self) -> bool {
        self.handle.table.reaped_at.load(Relaxed) != self.handle.hold.member().members.deaths()
    }
}

impl Drop for Inner {
    /// A token may have been forgotten.
    fn drop(&mut self) {
        let member = self.handle.hold.member();
        let is_left = |request: &RequestSlot| {
            request.place() != RequestPlace::Free && request.owner.load(Relaxed) == member.token
        };
        if self.handle.table.in_use().iter().any(is_left) {
            member.members.note_leftover();
        }
    }
}

/// Dropping it wakes the waiters if one has been granted something, and unlocks.
pub(super) struct Locked<'a> {
    inner: &'a Inner,
    pub table: &'a Table,
    pub granted: bool,
}

impl<'a> Locked<'a> {
    /// A request of this process's, not yet placed.
    #[inline(always)]
    pub fn new_request(&self, label: &[u64; 8]) -> Result<&'a RequestSlot> {
        let full = || Error::too_many("the number of requests in a partition", MAX_REQUESTS);
        let Some(request) = self.table.vacancy() else { return Err(full()) };
        request.owner.store(self.inner.handle.hold.member().token, Relaxed);
        request.pid.store(self.inner.pid, Relaxed);
        request.arrival.store(self.table.tick(), Relaxed);
        request.claim.store(0, Relaxed);
        write_text(&request.label, label);
        Ok(request)
    }

    /// Ends a request, with any engine locks that it has.
    #[inline(always)]
    pub fn release(&mut self, request: &RequestSlot) {
        let had_claim = request.claim.load(Relaxed) != 0;
        self.granted |= self.inner.rules.release(self.table, request);
        if had_claim {
            self.settle_engines(None);
        }
    }

    pub fn announce_change(&mut self) {
        self.table.note_change();
        self.granted = true;
    }

    /// A grant to `caller` needs no wake-up.
    pub fn settle_engines(&mut self, caller: Option<&RequestSlot>) {
        self.granted |= engines::settle(self.table, self.inner.settings.engine_order, caller);
    }

    #[cold]
    fn reap(&mut self) {
        let (inner, table, members) = (self.inner, self.table, &self.inner.handle.hold.member().members);
        let deaths = members.deaths();
        if inner.lock.is_broken() {
            inner.rules.repair(table);
            self.settle_engines(None);
            // The dead holder may have granted something without saying so.
            self.granted = true;
            inner.lock.set_broken(false);
        }
        let is_dead = |request: &&RequestSlot| {
            request.place() != RequestPlace::Free && members.is_over(request.owner.load(Relaxed))
        };
        // Waiters go first, so that none is granted a token only to die with it.
        let stage = |request: &&RequestSlot| {
            let waits = matches!(request.place(), RequestPlace::Waiting | RequestPlace::Gathering(_));
            (!waits, matches!(request.place(), RequestPlace::Holding(_)))
        };
        while let Some(request) = table.in_use().iter().filter(is_dead).min_by_key(stage) {
            if let RequestPlace::Holding(token) = request.place() {
                table.orphaned[token / 64].fetch_or(1 << (token % 64), Relaxed);
            }
            self.release(request);
        }

        table.reaped_at.store(deaths, Release);
    }
}

impl Drop for Locked<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        // First, so that a process stopped just after unlocking holds up nobody.
        if self.granted {
            self.table.granted.notify(Fenced::ByBoth);
        }
        self.inner.handle.hold.member().unlock(&self.inner.lock);
    }
}

/// A share of one GPU in a partition's pool. It ends when it is dropped, or its process dies.
#[must_use = "dropping it ends the lease at once"]
pub struct Lease {
    partition: Partition,
    index: usize,
    gpu: usize,
}

impl Lease {
    /// An index into [`Partition::gpus`].
    pub fn gpu(&self) -> usize {
        self.gpu
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.partition.0.release(&self.partition.0.handle.table.requests[self.index]);
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Lease").field("gpu", &self.gpu).finish_non_exhaustive()
    }
}

impl fmt::Debug for Partition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Partition")
            .field("gpus", &self.gpus())
            .field("mode", &self.mode())
            .finish_non_exhaustive()
    }
}
