//! Taking a store's locks, and waiting for its other members.

use std::ptr::from_ref;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::members::{Bed, Membership};
use crate::os::memory::Shared;
use crate::os::{cpu, thread};
use crate::sync::backoff::Backoff;
use crate::sync::event::{Event, Fenced};
use crate::sync::mutex::RawMutex;
use crate::{Deadline, Error, Result};

/// How this process unlocks: with a fence, if sleepers' `membarrier` cannot reach it.
#[inline(always)]
pub fn unlocking() -> Fenced {
    if thread::is_fenced_remotely() { Fenced::BySleeper } else { Fenced::ByBoth }
}

impl Membership {
    /// Takes a mutex, if need be from a dead holder. `call` is for the message of a time-out, as below.
    #[inline(always)]
    pub fn lock(&self, mutex: &Shared<RawMutex>, deadline: &mut Deadline, call: impl Fn() -> String) -> Result<()> {
        self.origin.check()?;
        if !mutex.try_lock(self.token) {
            self.await_lock(mutex, deadline, call)?;
        }
        Ok(())
    }

    /// As `lock`, for the store's own locks. They are held so briefly that even a try waits a moment.
    #[inline(always)]
    pub fn lock_inner(
        &self,
        mutex: &Shared<RawMutex>,
        deadline: &mut Deadline,
        call: impl Fn() -> String,
    ) -> Result<()> {
        const MOMENT: Duration = Duration::from_millis(20);
        if !deadline.is_now() {
            return self.lock(mutex, deadline, call);
        }
        self.lock(mutex, &mut MOMENT.into(), call)
            .map_err(|error| if error == Error::TimedOut { Error::WouldBlock } else { error })
    }

    #[cold]
    fn await_lock(&self, mutex: &Shared<RawMutex>, deadline: &mut Deadline, call: impl Fn() -> String) -> Result<()> {
        let attempt = || Ok(mutex.try_lock_or_inherit(self.token, |holder| self.members.is_over(holder)).then_some(()));
        let describe =
            || format!("{} waited for {}, which has the lock", call(), self.members.describe(mutex.holder()));
        let bed = || Bed::on(mutex.map(|mutex| &mutex.unlocked));
        self.wait_fenced(Fenced::BySleeper, bed, || {}, deadline, describe, attempt)
    }

    #[inline(always)]
    pub fn unlock(&self, mutex: &RawMutex) {
        mutex.unlock(unlocking());
    }

    /// Repeats `attempt` until it gives something. It is tried again after `event`, and after each death.
    /// `describe` names the call and whom it waits for.
    pub fn wait<T>(
        &self,
        event: impl FnOnce() -> Shared<Event>,
        deadline: &mut Deadline,
        describe: impl Fn() -> String,
        attempt: impl FnMut() -> Result<Option<T>>,
    ) -> Result<T> {
        self.wait_fenced(Fenced::ByBoth, || Bed::on(event()), || {}, deadline, describe, attempt)
    }

    /// As `wait`. `announce` runs between taking a ticket and the last attempt before each sleep.
    pub fn wait_fenced<T>(
        &self,
        fenced: Fenced,
        bed: impl FnOnce() -> Bed,
        announce: impl Fn(),
        deadline: &mut Deadline,
        describe: impl Fn() -> String,
        mut attempt: impl FnMut() -> Result<Option<T>>,
    ) -> Result<T> {
        self.origin.check()?;
        let mut try_once = |deadline: &mut Deadline| match attempt()? {
            None if deadline.is_now() => Err(Error::WouldBlock),
            None if deadline.has_passed() => Err(Error::timed_out(describe())),
            result => Ok(result),
        };
        // Each look at a lock takes its line from the holder, so those come seldom.
        let (gap_nanos, mut backoff) = (if fenced == Fenced::BySleeper { 600 } else { 30 }, Backoff::default());
        loop {
            if let Some(result) = try_once(deadline)? {
                return Ok(result);
            }
            if backoff.may_spin() {
                cpu::pause(gap_nanos);
                backoff.count_spin(gap_nanos);
            } else if !backoff.try_yield(0) {
                break;
            }
        }
        let (sleeper, mut drained_for) = (Sleeper::new(self, bed()), None);
        loop {
            let ticket = sleeper.bed.event.prepare_to_sleep();
            announce();
            // If `membarrier` is denied, a notification that is under way may be lost. So the first sleep is short.
            let is_fenced = fenced == Fenced::ByBoth || thread::fence_processes();
            let is_sure = is_fenced || drained_for.is_some_and(|(known, at)| known == ticket && Instant::now() >= at);
            if let Some(result) = try_once(deadline)? {
                return Ok(result);
            }
            self.members.check_sight()?;
            let mut timeout = deadline.remaining();
            if !is_sure {
                timeout = Some(timeout.map_or(thread::DRAIN_TIME, |left| left.min(thread::DRAIN_TIME)));
                drained_for = Some((ticket, Instant::now() + thread::DRAIN_TIME));
            }
            sleeper.bed.event.sleep(ticket, timeout);
            if let Some(result) = try_once(deadline)? {
                return Ok(result);
            }
        }
    }
}

/// A thread's entry among those that its keeper wakes.
struct Sleeper<'a> {
    member: &'a Membership,
    bed: Bed,
}

impl<'a> Sleeper<'a> {
    fn new(member: &'a Membership, bed: Bed) -> Self {
        let (sleeper, mut sleepers) = (Self { member, bed }, member.members.sleepers());
        sleepers.push(sleeper.bed.clone());
        sleeper.show_latest(&sleepers);
        sleeper
    }

    /// Tells `pshm inspect` what this member waits for.
    fn show_latest(&self, sleepers: &[Bed]) {
        let header = &*self.member.members.header;
        let offset = sleepers.last().map_or(0, |bed| bed.awaited - from_ref(header).addr());
        header.members[self.member.place].awaited.store(offset as u64, Relaxed);
    }
}

impl Drop for Sleeper<'_> {
    fn drop(&mut self) {
        let mut sleepers = self.member.members.sleepers();
        if let Some(index) = sleepers.iter().position(|bed| bed.awaited == self.bed.awaited) {
            sleepers.remove(index);
        }
        self.show_latest(&sleepers);
    }
}
