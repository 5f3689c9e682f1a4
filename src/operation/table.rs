//! The operations that have been started, until their outcomes are taken.

use std::task::Waker;

use slab::Slab;

use crate::Result;
use crate::plain::matcher::Delivery;
use crate::progress::{Buffers, OperationId};

pub struct Outcome {
    pub result: Result<()>,
    pub buffers: Option<Buffers>,
    pub delivery: Option<Delivery>,
    /// Whether the program has been told.
    pub is_seen: bool,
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
        let Entry::Running { waker, is_dropped } = std::mem::replace(&mut self.entries[id], Entry::Ended(outcome))
        else {
            unreachable!("an operation ends once");
        };
        self.running -= 1;
        if waker.is_some() || is_dropped {
            self.awaited -= usize::from(waker.is_some());
            let _dropped = is_dropped.then(|| self.take(id)).flatten();
            self.aftermath.push(Aftermath { waker, _dropped });
        }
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
