//! The operations that have been started, until their outcomes are taken.

use std::task::Waker;

use slab::Slab;

use crate::plain::matcher::Delivery;
use crate::progress::{Buffers, OperationId};
use crate::{Error, Result};

pub struct Outcome {
    /// Boxed, so that outcomes are cheap to move.
    pub failure: Option<Box<Error>>,
    pub buffers: Option<Buffers>,
    pub delivery: Option<Delivery>,
    /// Whether the program has been told.
    pub is_seen: bool,
}

impl Outcome {
    #[inline(always)]
    pub fn result(&self) -> Result<()> {
        self.failure.as_deref().cloned().map_or(Ok(()), Err)
    }
}

enum Entry {
    Running { waker: Option<Waker>, is_dropped: bool },
    Ended(Outcome),
}

/// What an ending leaves to be done once no lock is held, since it runs the program's code.
pub struct Aftermath {
    waker: Option<Waker>,
    _dropped: Option<Outcome>,
}

impl Drop for Aftermath {
    fn drop(&mut self) {
        self.waker.take().into_iter().for_each(Waker::wake);
    }
}

#[derive(Default)]
pub struct Table {
    entries: Slab<Entry>,
    running: usize,
    /// Of those, the ones that have been awaited.
    awaited: usize,
    aftermath: Vec<Aftermath>,
}

impl Table {
    #[inline(always)]
    pub fn start(&mut self) -> OperationId {
        self.running += 1;
        self.entries.insert(Entry::Running { waker: None, is_dropped: false })
    }

    /// Whether a poll has anything to do.
    #[inline(always)]
    pub fn has_work(&self) -> bool {
        self.running != 0 || self.has_aftermath()
    }

    pub fn is_awaited(&self) -> bool {
        self.awaited != 0 || self.has_aftermath()
    }

    #[inline(always)]
    pub fn end(&mut self, id: OperationId, outcome: Outcome) {
        let entry = &mut self.entries[id];
        let Entry::Running { waker, is_dropped } = entry else { unreachable!("an operation ends once") };
        let (waker, is_dropped) = (waker.take(), *is_dropped);
        std::mem::forget(std::mem::replace(entry, Entry::Ended(outcome)));
        self.running -= 1;
        if waker.is_some() || is_dropped {
            self.leave_aftermath(id, waker, is_dropped);
        }
    }

    #[inline(never)]
    fn leave_aftermath(&mut self, id: OperationId, waker: Option<Waker>, is_dropped: bool) {
        self.awaited -= usize::from(waker.is_some());
        let _dropped = is_dropped.then(|| self.take(id)).flatten();
        self.aftermath.push(Aftermath { waker, _dropped });
    }

    #[inline(always)]
    pub fn outcome(&mut self, id: OperationId) -> Option<&mut Outcome> {
        if let Entry::Ended(outcome) = &mut self.entries[id] { Some(outcome) } else { None }
    }

    /// If the operation has ended, this frees its id.
    #[inline(always)]
    pub fn take(&mut self, id: OperationId) -> Option<Outcome> {
        self.outcome(id)?;
        if let Entry::Ended(outcome) = self.entries.remove(id) { Some(outcome) } else { None }
    }

    /// Frees the id of an operation that ends with no outcome. Returns its waker, to be dropped.
    #[inline(always)]
    pub fn remove_running(&mut self, id: OperationId) -> Option<Waker> {
        let Entry::Running { waker, .. } = self.entries.remove(id) else { unreachable!("an operation ends once") };
        (self.running, self.awaited) = (self.running - 1, self.awaited - usize::from(waker.is_some()));
        waker
    }

    /// As `take`, but one that is running is freed when it ends.
    #[inline(always)]
    pub fn let_go(&mut self, id: OperationId) -> Option<Outcome> {
        if let Entry::Running { is_dropped, .. } = &mut self.entries[id] {
            *is_dropped = true;
        }
        self.take(id)
    }

    /// Swaps `new` with the waker of an operation that is running, and says whether it is.
    pub fn watch(&mut self, id: OperationId, new: &mut Option<Waker>) -> bool {
        let Entry::Running { waker, .. } = &mut self.entries[id] else { return false };
        std::mem::swap(waker, new);
        self.awaited += usize::from(new.is_none());
        true
    }

    #[inline(always)]
    pub fn has_aftermath(&self) -> bool {
        !self.aftermath.is_empty()
    }

    pub fn take_aftermath(&mut self) -> Vec<Aftermath> {
        std::mem::take(&mut self.aftermath)
    }
}
