//! A condition variable that keeps no list of waiters, so that none can leave it damaged.

use std::alloc::Layout;
use std::sync::atomic::Ordering::Relaxed;

use super::format::CondvarState;
use super::hold::Hold;
use super::naming::Handle;
use super::types::Kind;
use super::{LockError, LockResult, MutexGuard, Store, opaque_debug};
use crate::os::memory::Shared;
use crate::sync::event::Fenced;
use crate::{Deadline, Result};

/// Lets the holder of a [`Mutex`](super::Mutex) wait until its value has changed.
pub struct Condvar {
    hold: Hold,
    state: Shared<CondvarState>,
}

opaque_debug!(Condvar);

impl Store {
    /// Finds a condition variable, or constructs it.
    pub fn condvar(&self, name: &str) -> Result<Condvar> {
        self.construct(name, 1, |_| {})
    }
}

impl Condvar {
    /// Unlocks and waits until `is_done` holds for the value, and returns with the lock held.
    ///
    /// It is tested at once, after each notification, and after the death of any of the store's users,
    /// who may have changed the value without notifying.
    pub fn wait_until<'a, T>(
        &self,
        guard: MutexGuard<'a, T>,
        is_done: impl FnMut(&mut T) -> bool,
    ) -> LockResult<'a, T> {
        self.wait_until_by(guard, Deadline::NEVER, is_done)
    }

    /// As [`wait_until`](Self::wait_until), with a deadline. After a time-out the lock is not held,
    /// since taking it might wait for longer.
    pub fn wait_until_by<'a, T>(
        &self,
        mut guard: MutexGuard<'a, T>,
        deadline: impl Into<Deadline>,
        mut is_done: impl FnMut(&mut T) -> bool,
    ) -> LockResult<'a, T> {
        let (member, mutex, mut deadline) = (self.hold.member(), guard.mutex, deadline.into());
        let news = || (self.state.notifications.load(Relaxed), member.members.deaths());
        let describe = || format!("a wait on {} waited for its condition", self.hold.name());
        loop {
            let before = news();
            if is_done(&mut guard) {
                return Ok(guard);
            }
            drop(guard);
            // Steady notifications must not keep the deadline from being noticed.
            let is_late = deadline.has_passed();
            let has_news = || Ok((!is_late && news() != before).then_some(()));
            member
                .wait(|| self.state.map(|state| &state.notified), &mut deadline, describe, has_news)
                .map_err(LockError::Failed)?;
            guard = mutex.lock_by(deadline)?;
        }
    }

    /// Makes every waiter test its condition. It never waits.
    ///
    /// There is no form that wakes only one, since that one might be killed or stopped.
    pub fn notify(&self) -> Result<()> {
        self.hold.member().origin.check()?;
        self.state.notifications.fetch_add(1, Relaxed);
        self.state.notified.notify(Fenced::ByBoth);
        Ok(())
    }
}

impl Handle for Condvar {
    type Value = ();
    const KIND: Kind = Kind::Condvar;

    fn data_len(_: Layout, count: usize) -> Option<usize> {
        (count == 1).then_some(size_of::<CondvarState>())
    }

    fn wrap(hold: Hold, _: Layout) -> Self {
        Self { state: hold.data.view(0), hold }
    }
}
