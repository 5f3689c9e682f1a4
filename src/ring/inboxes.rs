//! The rings of one kind from all ranks, and finding those that have something to read.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use once_cell::race::OnceBox;

use super::inbox::Inbox;
use super::port::Port;
use crate::os::memory::Shared;
use crate::segment::doorbell::Lane;
use crate::segment::layout::{Doorbell, Kind};

/// What the layer above keeps for each ring of one kind.
pub trait RingState: Default {
    const KIND: Kind;
}

pub struct Inboxes<State> {
    doorbell: Shared<Doorbell>,
    /// Opened once the doorbell has named them. Reading one before that would allocate its pages.
    by_rank: Box<[OnceBox<Inbox<State>>]>,
    /// Each ring's position at the last sweep.
    swept_at: Box<[AtomicUsize]>,
    port: Arc<Port>,
}

impl<State: RingState> Inboxes<State> {
    pub fn new(port: &Arc<Port>) -> Self {
        let ranks = 0..port.seat().size();
        Self {
            doorbell: port.seat().doorbell().clone(),
            by_rank: ranks.clone().map(|_| OnceBox::new()).collect(),
            swept_at: ranks.map(|_| 0.into()).collect(),
            port: port.clone(),
        }
    }

    /// The rings that the doorbell names, in the order of their senders.
    #[inline(always)]
    pub fn watched(&self) -> impl Iterator<Item = &Inbox<State>> {
        self.doorbell.senders(State::KIND).filter_map(
            #[inline(always)]
            |from| self.by_rank.get(from).map(|slot| slot.get().unwrap_or_else(|| self.open(from))),
        )
    }

    /// One of those that is open already and has a record. It makes no call.
    #[inline(always)]
    pub fn first_with_record(&self) -> Option<&Inbox<State>> {
        self.doorbell.senders(State::KIND).find_map(
            #[inline(always)]
            |from| self.opened(from).filter(|inbox| inbox.has_record()),
        )
    }

    /// The ring from a sender, if it is open.
    #[inline(always)]
    pub fn opened(&self, from: usize) -> Option<&Inbox<State>> {
        self.by_rank.get(from)?.get()
    }

    pub fn has_any(&self) -> bool {
        self.watched().any(Inbox::is_ready)
    }

    /// The ring from any sender, unless it has never been announced.
    #[inline]
    pub fn from(&self, from: usize) -> Option<&Inbox<State>> {
        self.by_rank[from].get().or_else(|| self.doorbell.is_watched(Self::lane(from)).then(|| self.open(from)))
    }

    #[cold]
    fn open(&self, from: usize) -> &Inbox<State> {
        self.by_rank[from].get_or_init(|| Box::new(Inbox::new(&self.port, from, State::KIND)))
    }

    /// Stops watching the rings that have been idle since the last call, so that an empty poll stays cheap at any size.
    #[cold]
    pub fn sweep(&self) {
        /// Watching this many costs less than having them ring again.
        const FEW: usize = 2;
        if self.watched().count() <= FEW {
            return;
        }
        for inbox in self.watched() {
            let position = inbox.position();
            if self.swept_at[inbox.source()].swap(position, Relaxed) == position && !inbox.is_ready() {
                self.doorbell.unwatch(Self::lane(inbox.source()), || {
                    self.port.seat().restore_fences();
                    inbox.may_be_ready()
                });
            }
        }
    }

    /// Whether every message from a rank has been dealt with.
    pub fn is_drained(&self, from: usize) -> bool {
        let has_more = self.from(from).is_some_and(Inbox::may_be_ready);
        // The sender may have died half way through ringing.
        if has_more && !self.doorbell.senders(State::KIND).any(|sender| sender == from) {
            self.doorbell.watch(Self::lane(from));
        }
        !has_more
    }

    /// How many messages from a rank have been dealt with.
    pub fn received_from(&self, from: usize) -> u64 {
        let count = |_| self.port.ring(from, self.port.seat().rank(), State::KIND).0.receiver.messages.load(Relaxed);
        self.from(from).map_or(0, count)
    }

    fn lane(from: usize) -> Lane {
        Lane::new(from, State::KIND)
    }
}
