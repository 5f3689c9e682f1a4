//! Ending the receives that are cancelled, or can never get a message.

use std::cell::Cell;

use super::landing::Landing;
use super::{EndReceive, Matching};
use crate::plain::pattern::Pattern;
use crate::plain::posted::{self, Posted};
use crate::{Error, Result};

impl<End: EndReceive> Matching<'_, End> {
    /// Ends a receive that has not ended, and leaves its message for another.
    pub(super) fn stop(&mut self, key: posted::Key, error: Error) {
        if let Some(posted) = self.state.posts.remove(key) {
            self.finish(posted, Err(error), None);
        } else if let Some(index) = self.state.landings.iter().position(|landing| landing.posted.number == key.3)
            && let Some(Landing { posted, mut arrival, .. }) = self.state.landings.remove(index)
        {
            self.finish(posted, Err(error), None);
            arrival.start_over();
            let has_heir = self.state.posts.find(arrival.source, arrival.stamp).is_some();
            self.offer(arrival);
            if has_heir {
                self.seat.doorbell().wake();
            }
        }
    }

    #[cold]
    pub(super) fn stop_all_from(&mut self, source: usize, error: &Error) {
        let waiting = self.state.posts.iter().filter(|posted| posted.pattern.sources.peers().contains(source));
        Vec::from_iter(waiting.map(Posted::key)).into_iter().for_each(|key| self.stop(key, error.clone()));
    }

    pub(super) fn check_not_revoked(&self, pattern: &Pattern) -> Result<()> {
        let may_be_revoked = pattern.is_revocable && self.seat.segment().alarms() != 0;
        if may_be_revoked { self.seat.segment().check_not_revoked(pattern.team) } else { Ok(()) }
    }

    /// Ends the receives that a departure or a revocation has made hopeless.
    #[cold]
    pub(super) fn settle(&mut self) {
        self.state.settled_at = self.seat.segment().alarms();
        let landing = self
            .state
            .landings
            .iter()
            .map(|Landing { posted, .. }| (posted.key(), self.check_not_revoked(&posted.pattern)));
        for (key, error) in Vec::from_iter(landing.filter_map(|(key, result)| Some((key, result.err()?)))) {
            self.stop(key, error);
        }
        self.stop_if_stuck(Vec::from_iter(self.state.posts.iter().map(Posted::key)));
    }

    #[cold]
    pub(super) fn stop_if_stuck(&mut self, keys: impl IntoIterator<Item = posted::Key>) {
        let must_look_again = Cell::new(false);
        let is_drained = |rank: usize| {
            let is_drained = self.matcher.mailbox.inboxes().is_drained(rank);
            must_look_again.set(must_look_again.get() || !is_drained);
            is_drained
        };
        let mut bereft = Vec::new();
        for key in keys {
            let Some(Posted { pattern, .. }) = self.state.posts.get(key) else { continue };
            match (pattern.sources.peers().why_stuck(self.seat, is_drained), self.check_not_revoked(pattern)) {
                (departure, Err(revocation)) => self.stop(key, departure.unwrap_or(revocation)),
                (departure, Ok(())) => bereft.extend(departure.map(|error| (key, error))),
            }
        }
        if !bereft.is_empty() {
            // What their other sources sent before the departure comes first.
            self.matcher.mailbox.set_matching(true);
            self.pull_in_turn();
        }
        for (key, error) in bereft {
            self.state.posts.remove(key).into_iter().for_each(|posted| self.finish(posted, Err(error.clone()), None));
        }
        if must_look_again.get() {
            self.state.settled_at = 0;
        }
    }
}
