//! Finding the rings that have something to read.

use std::sync::atomic::Ordering::Relaxed;

use super::inbox::Inbox;
use super::{Net, local};
use crate::segment::doorbell::Lane;
use crate::segment::layout::{KINDS, Kind};

impl Net {
    /// The ring from a sender that the doorbell names. It must not be read before that, since
    /// reading allocates its pages.
    #[inline(always)]
    pub fn inbox(&self, from: usize, kind: Kind) -> Option<&Inbox> {
        let opened = self.peers.get(from)?.inboxes[kind as usize].get();
        Some(opened.unwrap_or_else(|| self.open_inbox(from, kind)))
    }

    /// The ring from any sender, unless it has never been announced.
    pub fn announced_inbox(&self, from: usize, kind: Kind) -> Option<&Inbox> {
        let is_open = self.peers[from].inboxes[kind as usize].get().is_some();
        (is_open || self.doorbell().is_watched(Lane::new(from, kind))).then(|| self.inbox(from, kind)).flatten()
    }

    #[inline(always)]
    pub fn ready_inbox(&self, from: usize, kind: Kind) -> Option<&Inbox> {
        self.inbox(from, kind).filter(|inbox| inbox.is_ready())
    }

    /// A ready ring that is open already, from one of the first 64 ranks.
    #[inline(always)]
    pub fn glance(&self, kind: Kind) -> Option<&Inbox> {
        let ready = |from: usize| self.peers.get(from)?.inboxes[kind as usize].get().filter(|inbox| inbox.is_ready());
        self.doorbell().first_senders(kind).find_map(ready)
    }

    /// Among the senders that `wanted` accepts: the first with a plain message after the last one
    /// chosen, or else the first of all.
    #[inline(always)]
    pub fn next_in_turn(&self, wanted: impl Fn(usize) -> bool) -> Option<&Inbox> {
        let (last, mut chosen) = (self.last_sender.load(Relaxed), None);
        for from in self.doorbell().senders(Kind::Plain) {
            if (from > last || chosen.is_none())
                && wanted(from)
                && let Some(inbox) = self.ready_inbox(from, Kind::Plain)
            {
                chosen = Some(inbox);
                self.last_sender.store(from, Relaxed);
                if from > last {
                    break;
                }
            }
        }
        chosen
    }

    /// Now and then, stops watching idle rings, so that an empty poll stays cheap at any size.
    #[inline(always)]
    pub fn tidy(&self) {
        const POLLS_PER_SWEEP: u32 = 1024;
        if local::count_poll().is_multiple_of(POLLS_PER_SWEEP) {
            self.sweep();
        }
    }

    #[cold]
    fn sweep(&self) {
        /// Watching this many costs less than having them ring again.
        const FEW: usize = 2;
        let doorbell = self.doorbell();
        for kind in KINDS.into_iter().filter(|&kind| doorbell.senders(kind).count() > FEW) {
            for inbox in doorbell.senders(kind).filter_map(|from| self.inbox(from, kind)) {
                if !inbox.busy.swap(false, Relaxed) && !inbox.is_ready() {
                    doorbell.unwatch(Lane::new(inbox.source(), kind), || {
                        self.fences.insist();
                        inbox.may_be_ready()
                    });
                }
            }
        }
    }

    /// Whether every message of this kind from a rank has been dealt with.
    pub fn is_drained(&self, from: usize, kind: Kind) -> bool {
        let has_more = self.announced_inbox(from, kind).is_some_and(Inbox::may_be_ready);
        // It may have died half way through ringing.
        if has_more && !self.doorbell().senders(kind).any(|sender| sender == from) {
            self.doorbell().watch(Lane::new(from, kind));
        }
        !has_more
    }
}
