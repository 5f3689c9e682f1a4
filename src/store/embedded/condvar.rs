//! The embedded condition variable.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::{Guard, GuardError, GuardResult, Mutex, Parking, store_of};
use crate::sync::condvar::RawCondvar;
use crate::sync::event::Fenced;
use crate::{Deadline, Result};

/// A condition variable of 8 bytes.
#[repr(C)]
pub struct Condvar(RawCondvar);

impl Condvar {
    /// Unlocks and waits until `is_done` holds, and returns with the lock held.
    ///
    /// It is tested at once, after each notification, and after the death of any of the store's users,
    /// who may have made it true without notifying.
    pub fn wait_until<'a>(
        &self,
        guard: Guard<'a, Mutex>,
        is_done: impl FnMut() -> bool,
    ) -> GuardResult<Guard<'a, Mutex>> {
        self.wait_until_by(guard, Deadline::NEVER, is_done)
    }

    /// As [`wait_until`](Self::wait_until), with a deadline. After a time-out the lock is not held,
    /// since taking it might wait for longer.
    pub fn wait_until_by<'a>(
        &self,
        mut guard: Guard<'a, Mutex>,
        deadline: impl Into<Deadline>,
        mut is_done: impl FnMut() -> bool,
    ) -> GuardResult<Guard<'a, Mutex>> {
        let (mutex, mut deadline) = (guard.lock, deadline.into());
        while !is_done() {
            let unlock = || {
                drop(guard);
                Ok(())
            };
            self.wait_once(&mut deadline, unlock).map_err(GuardError::Failed)?;
            guard = mutex.lock_by(deadline)?;
        }
        Ok(guard)
    }

    /// Calls `unlock`, and waits for a notification or a death that comes after that.
    #[doc(hidden)]
    pub fn wait_once<E: From<crate::Error>>(
        &self,
        deadline: &mut Deadline,
        unlock: impl FnOnce() -> Result<(), E>,
    ) -> Result<(), E> {
        static WAITS: AtomicU64 = AtomicU64::new(0);
        let store = store_of(self)?;
        let (member, parking) = (&store.member, Parking::for_news_of(store, self));
        let fresh = member.token.wrapping_add(WAITS.fetch_add(1, Relaxed) << 10).rotate_left(16) | 2;
        let (stamp, deaths) = (self.0.enter(fresh), member.members.deaths());
        unlock()?;
        // Steady notifications must not keep the deadline from being noticed.
        let is_late = deadline.has_passed();
        let has_news =
            || Ok((!is_late && (self.0.is_notified(stamp) || member.members.deaths() != deaths)).then_some(()));
        let describe =
            || format!("the condition at offset {} of the store waited for a notification", parking.offset());
        Ok(member.wait_fenced(Fenced::ByBoth, || parking.bed(), || {}, deadline, describe, has_news)?)
    }

    /// Makes every waiter test its condition. It never waits.
    ///
    /// There is no form that wakes only one, since that one might be killed or stopped.
    #[inline]
    pub fn notify(&self) -> Result<()> {
        let parking = Parking::for_news_of(store_of(self)?, self);
        if self.0.notify(|| parking.event()) {
            parking.wake();
        }
        Ok(())
    }
}
