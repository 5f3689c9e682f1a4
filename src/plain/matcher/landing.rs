//! Fetching long messages: for the receives that have them, and out of the way of those that want others.

use super::{EndReceive, Matching, State};
use crate::Result;
use crate::plain::arrival::Arrival;
use crate::plain::incoming::Ending;
use crate::plain::posted::{Destination, Posted};
use crate::progress::Step;

/// A receive that is fetching a long message.
pub(super) struct Landing {
    pub posted: Posted,
    pub arrival: Arrival,
    /// Another receive, which would have had this message, has ended with a later one from its sender.
    is_overtaken: bool,
}

impl Landing {
    pub fn new(posted: Posted, arrival: Arrival) -> Self {
        Self { posted, arrival, is_overtaken: false }
    }

    /// Whether giving this message back would put it behind the one that `other` has.
    fn is_ahead_of(&self, other: &Posted, source: usize, number: u64) -> bool {
        let arrival = &self.arrival;
        arrival.source == source && arrival.number < number && other.pattern.accepts(source, arrival.stamp)
    }

    /// Whether the receive would rather have a message from this rank.
    fn wants(&self, source: usize) -> bool {
        source != self.arrival.source
            && self.posted.pattern.sources.peers().contains(source)
            && self.arrival.is_stalled()
    }
}

impl<End: EndReceive> Matching<'_, End> {
    #[inline(never)]
    pub(super) fn advance_long_messages(&mut self) {
        for _ in 0..self.state.landings.len() {
            self.state.landings.pop_front().into_iter().for_each(|landing| self.land(landing));
        }
        // A sender waits for its long message to be taken, and may send nothing else until then.
        let State { posts, unmatched, landings, .. } = &*self.state;
        let is_wanted = |source: usize| posts.wants(source) || landings.iter().any(|landing| landing.wants(source));
        let wanted = unmatched.unfetched().filter(|&(_, source, _)| is_wanted(source));
        for key @ (_, source, _) in Vec::from_iter(wanted) {
            let mut arrival = self.state.unmatched.remove(key);
            let fits = self.state.unmatched.cost_of(source).saturating_add(arrival.len()) <= self.matcher.limit;
            let may_fetch = arrival.long().is_some_and(|long| long.is_in_heap())
                || (fits && arrival.len() <= self.matcher.mailbox.receive_limit());
            // Short of memory, it stays with its sender.
            let step = may_fetch.then(|| self.fetch(&mut arrival, None).ok()).flatten();
            self.has_moved |= matches!(step, Some(Step::Moved));
            if !arrival.is_withdrawn() {
                self.state.unmatched.insert(arrival);
            }
        }
    }

    fn fetch(&self, arrival: &mut Arrival, buffer: Option<&mut [u8]>) -> Result<Step<Ending>> {
        let (mailbox, source, len) = (&self.matcher.mailbox, arrival.source, arrival.len());
        let inbox = mailbox.inboxes().opened(source).expect("the offer came through it");
        arrival.fetch(inbox.lender(), || mailbox.direct_source(source, len), buffer)
    }

    fn land(&mut self, mut landing: Landing) {
        let buffer = match &mut landing.posted.destination {
            Destination::Buffer { buffers, bytes_of, is_brief: false } => Some(bytes_of(&mut **buffers)),
            _ => None,
        };
        match self.fetch(&mut landing.arrival, buffer) {
            Ok(Step::Done(Ending::Arrived)) => return self.deliver(landing.posted, landing.arrival),
            Ok(Step::Done(Ending::Withdrawn)) => self.post(landing.posted),
            Ok(Step::Moved) => self.state.landings.push_back(landing),
            Ok(Step::Stalled) if !self.should_pass(&landing) => return self.state.landings.push_back(landing),
            Ok(Step::Stalled) => {
                landing.arrival.ask_again();
                self.offer(landing.arrival);
                self.post(landing.posted);
            }
            Err(error) => {
                self.finish(landing.posted, Err(error), None);
                landing.arrival.start_over();
                self.offer(landing.arrival);
            }
        }
        self.has_moved = true;
    }

    /// Whether a receive should leave a stopped sender's long message for another sender's.
    fn should_pass(&mut self, landing: &Landing) -> bool {
        let Landing { posted: Posted { pattern, .. }, arrival, is_overtaken } = landing;
        let is_behind =
            |other: &Landing| landing.is_ahead_of(&other.posted, other.arrival.source, other.arrival.number);
        if pattern.sources.only().is_some() || *is_overtaken || self.state.landings.iter().any(is_behind) {
            return false;
        }
        if !arrival.is_stalled() {
            self.seat.segment().wake_soon(self.seat.rank());
            return false;
        }
        // The receive wants the others' messages again.
        let matcher = self.matcher;
        for inbox in matcher.mailbox.inboxes().watched().filter(|inbox| landing.wants(inbox.source())) {
            self.pull_while(
                inbox,
                |state| state.unmatched.first_from(pattern, inbox.source()).is_none(),
                Some(pattern),
            );
        }
        let unmatched = &self.state.unmatched;
        unmatched
            .matches(pattern, arrival.source)
            .any(|key| key.1 != arrival.source && !unmatched.get(key).is_stalled())
    }

    #[inline(never)]
    pub(super) fn note_overtaking(&mut self, posted: &Posted, source: usize, number: u64) {
        for landing in &mut self.state.landings {
            landing.is_overtaken |= landing.is_ahead_of(posted, source, number);
        }
    }
}
