//! Taking a store's locks, and waiting for its other members.

use std::ptr::from_ref;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::format::Header;
use super::members::Membership;
use crate::os::cpu;
use crate::os::memory::Shared;
use crate::sync::backoff::Backoff;
use crate::sync::event::{Event, Fenced};
use crate::sync::mutex::RawMutex;
use crate::{Deadline, Error, Result};

impl Membership {
    /// Takes a mutex, if need be from a dead holder.
    #[inline(always)]
    pub fn lock(&self, mutex: &Shared<RawMutex>, deadline: &mut Deadline) -> Result<()> {
        self.origin.check()?;
        if !mutex.try_lock(self.token) {
            self.await_lock(mutex, deadline)?;
        }
        Ok(())
    }

    /// As `lock`, for the store's own locks. They are held so briefly that even a try waits a moment.
    #[inline(always)]
    pub fn lock_inner(&self, mutex: &Shared<RawMutex>, deadline: &mut Deadline) -> Result<()> {
        const MOMENT: Duration = Duration::from_millis(20);
        if !deadline.is_now() {
            return self.lock(mutex, deadline);
        }
        self.lock(mutex, &mut MOMENT.into())
            .map_err(|error| if error == Error::TimedOut { Error::WouldBlock } else { error })
    }

    #[cold]
    fn await_lock(&self, mutex: &Shared<RawMutex>, deadline: &mut Deadline) -> Result<()> {
        let attempt = || Ok(mutex.try_lock_or_inherit(self.token, |holder| self.members.is_over(holder)).then_some(()));
        self.wait_fenced(Fenced::BySleeper, || mutex.map(|mutex| &mutex.unlocked), deadline, attempt)
    }

    #[inline(always)]
    pub fn unlock(&self, mutex: &RawMutex) {
        mutex.unlock(self.unlocking);
    }

    /// Repeats `attempt` until it gives something. It is tried again after `event`, and after each death.
    pub fn wait<T>(
        &self,
        event: impl FnOnce() -> Shared<Event>,
        deadline: &mut Deadline,
        attempt: impl FnMut() -> Result<Option<T>>,
    ) -> Result<T> {
        self.wait_fenced(Fenced::ByBoth, event, deadline, attempt)
    }

    fn wait_fenced<T>(
        &self,
        fenced: Fenced,
        event: impl FnOnce() -> Shared<Event>,
        deadline: &mut Deadline,
        mut attempt: impl FnMut() -> Result<Option<T>>,
    ) -> Result<T> {
        self.origin.check()?;
        let mut try_once = |deadline: &mut Deadline| match attempt()? {
            None if deadline.is_now() => Err(Error::WouldBlock),
            None if deadline.has_passed() => Err(Error::TimedOut),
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
        let sleeper = Sleeper::new(self, event());
        loop {
            let ticket = sleeper.event.prepare_to_sleep(fenced);
            if let Some(result) = try_once(deadline)? {
                return Ok(result);
            }
            sleeper.event.sleep(ticket, deadline.remaining());
            if let Some(result) = try_once(deadline)? {
                return Ok(result);
            }
        }
    }
}

/// A thread's entry among those that its keeper wakes.
struct Sleeper<'a> {
    member: &'a Membership,
    event: Shared<Event>,
}

impl<'a> Sleeper<'a> {
    fn new(member: &'a Membership, event: Shared<Event>) -> Self {
        let (sleeper, mut sleepers) = (Self { member, event }, member.members.sleepers());
        sleepers.push(sleeper.event.clone());
        sleeper.show_latest(&sleepers);
        sleeper
    }

    /// Tells `pshm inspect` what this member waits for.
    fn show_latest(&self, sleepers: &[Shared<Event>]) {
        let header: &Header = &self.member.members.header;
        let offset = |event: &Shared<Event>| from_ref::<Event>(event).addr() - from_ref(header).addr();
        header.members[self.member.place].awaited.store(sleepers.last().map_or(0, offset) as u64, Relaxed);
    }
}

impl Drop for Sleeper<'_> {
    fn drop(&mut self) {
        let mut sleepers = self.member.members.sleepers();
        if let Some(index) = sleepers.iter().position(|event| std::ptr::eq::<Event>(&**event, &*self.event)) {
            sleepers.remove(index);
        }
        self.show_latest(&sleepers);
    }
}
