//! Giving each plain message to the oldest receive that accepts it.
//!
//! Messages stay in their rings until a receive is waiting for their sender. One that it does not accept then moves to
//! private memory, up to a limit for each sender, so that it holds up nothing behind it.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::Arc;

use super::arrival::{Arrival, Content};
use super::incoming::Ending;
use super::mailbox::{Mailbox, Parked, Pulled};
use super::pattern::Pattern;
use super::posted::{self, Destination, Posted, Posts};
use super::record::Stamp;
use super::unmatched::Unmatched;
use crate::os::copy::copy_bytes_inline;
use crate::pages::body::{Body, Heap};
use crate::progress::{Buffers, OperationId, Step};
use crate::ring::inbox::Inbox;
use crate::ring::outbox::Outboxes;
use crate::segment::layout::Kind;
use crate::segment::roster::{Hold, TeamId};
use crate::segment::seat::Seat;
use crate::sync::biased::Lock;
use crate::{Error, Result};

/// What a receive has found. With its buffer, it is enough to put the message back.
pub struct Delivery {
    pub source: usize,
    pub stamp: Stamp,
    pub len: usize,
    number: u64,
    /// Unless the message went to a buffer, or stays.
    pub body: Option<Body>,
}

/// Told of each receive that has ended. It runs under the matcher's lock.
pub trait EndReceive: FnMut(OperationId, Result<()>, Option<Buffers>, Option<Delivery>) {}

impl<F: FnMut(OperationId, Result<()>, Option<Buffers>, Option<Delivery>)> EndReceive for F {}

pub struct Matcher {
    mailbox: Arc<Mailbox>,
    outboxes: Arc<Outboxes>,
    /// For each sender's unmatched messages.
    limit: usize,
    state: Lock<State>,
}

struct State {
    posts: Posts,
    unmatched: Unmatched,
    landings: VecDeque<Landing>,
    count: u64,
    /// The sender that was served last.
    last_source: usize,
    /// A count of the job's alarms that every receive is known to outlast.
    settled_at: u64,
}

/// A receive that is fetching a long message.
struct Landing {
    posted: Posted,
    arrival: Arrival,
    /// Another receive, which would have had this message, has ended with a later one from its sender.
    is_overtaken: bool,
}

impl Landing {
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

impl Matcher {
    pub fn new(mailbox: &Arc<Mailbox>, outboxes: &Arc<Outboxes>, limit: usize) -> Self {
        let seat = outboxes.port().seat();
        let (posts, unmatched) = (Posts::new(seat.size()), Unmatched::new(seat.size()));
        let state = State { posts, unmatched, landings: VecDeque::new(), count: 0, last_source: 0, settled_at: 0 };
        Self { mailbox: mailbox.clone(), outboxes: outboxes.clone(), limit, state: seat.new_lock(state) }
    }

    #[inline(always)]
    fn with<End: EndReceive, T>(
        &self,
        state: &mut State,
        end: End,
        work: impl FnOnce(&mut Matching<'_, End>) -> T,
    ) -> T {
        let mut matching = Matching { matcher: self, seat: self.outboxes.port().seat(), state, end, has_moved: false };
        let result = work(&mut matching);
        let State { posts, unmatched, landings, .. } = matching.state;
        self.mailbox.set_matching(!posts.is_empty() || !unmatched.is_empty() || !landings.is_empty());
        result
    }

    /// Returns what `cancel` needs.
    #[inline]
    pub fn post(
        &self,
        id: OperationId,
        pattern: Pattern,
        destination: Destination,
        end: impl EndReceive,
    ) -> posted::Key {
        self.with(&mut self.state.lock(), end, |matching| {
            let posted = Posted { id, number: matching.next_number(), pattern, destination };
            let key = posted.key();
            matching.post(posted);
            key
        })
    }

    /// Ends a receive, unless it has ended.
    pub fn cancel(&self, key: posted::Key, end: impl EndReceive) {
        self.with(&mut self.state.lock(), end, |matching| matching.stop(key, Error::Cancelled));
    }

    /// Undoes a receive whose outcome nobody has seen. `buffer` is the one that it had, if it had one.
    pub fn put_back(&self, delivery: Delivery, buffer: Option<&[u8]>, end: impl EndReceive) {
        let Delivery { source, stamp, len, number, body } = delivery;
        if let Some(body) = body.or_else(|| buffer.map(|buffer| Body::Heap(Heap::copy_of(&buffer[..len])))) {
            let arrival = Arrival { source, stamp, number, content: Content::Whole(body) };
            self.with(&mut self.state.lock(), end, |matching| matching.offer(arrival));
        }
    }

    /// Drops the messages of a team that this rank has let go.
    pub fn forget(&self, team: TeamId) {
        self.with(
            &mut self.state.lock(),
            |_, _, _, _| {},
            |Matching { state, .. }| {
                state.unmatched.of_team(team).into_iter().for_each(|key| _ = state.unmatched.remove(key).discard());
            },
        );
        self.outboxes.port().seat().doorbell().wake();
    }

    /// Does what can be done now, and says whether there was anything. It first takes `looks` at the likeliest ring.
    #[inline]
    pub fn advance(&self, looks: u32, end: impl EndReceive) -> bool {
        let Some(mut state) = self.state.try_lock() else { return false };
        (!state.posts.is_empty() || !state.landings.is_empty())
            && self.with(&mut state, end, |matching| matching.advance(looks))
    }

    /// For a receive that its thread leaves to others. No sender will wake them for what has come already.
    #[inline]
    pub fn announce(&self, source: Option<usize>) {
        let (inboxes, state) = (self.mailbox.inboxes(), self.state.lock());
        if source.map_or_else(|| inboxes.has_any(), |source| inboxes.from(source).is_some_and(Inbox::is_ready))
            || state.landings.back().is_some_and(|landing| landing.arrival.can_move())
            || state.unmatched.unfetched().any(|key| state.posts.wants(key.1) && state.unmatched.get(key).can_move())
        {
            self.outboxes.port().seat().doorbell().wake();
        }
    }

    /// Whether the endpoint's own receives could get anywhere with a message that has left its ring.
    pub fn has_work(&self) -> bool {
        self.mailbox.is_matching() && self.state.try_lock().is_some_and(|state| state.unmatched.has_work(TeamId::WORLD))
    }
}

/// One thread's turn at the matcher.
struct Matching<'a, End> {
    matcher: &'a Matcher,
    seat: &'a Seat,
    state: &'a mut State,
    end: End,
    has_moved: bool,
}

impl<End: EndReceive> Matching<'_, End> {
    #[inline(always)]
    fn next_number(&mut self) -> u64 {
        self.state.count += 1;
        self.state.count
    }

    #[inline(always)]
    fn post(&mut self, posted: Posted) {
        let posted = if self.state.unmatched.is_empty() { Some(posted) } else { self.take_unmatched(posted) };
        let Some(posted) = posted else { return };
        let key = posted.key();
        self.state.posts.insert(posted);
        if self.seat.segment().alarms() != 0 {
            self.stop_if_stuck([key]);
        }
    }

    /// Returns the receive if no message has come for it.
    fn take_unmatched(&mut self, posted: Posted) -> Option<Posted> {
        if let Err(error) = self.check_not_revoked(&posted.pattern) {
            self.finish(posted, Err(error), None);
            return None;
        }
        loop {
            let State { posts, unmatched, last_source, .. } = &mut *self.state;
            let matches = || unmatched.matches(&posted.pattern, *last_source);
            let moving = matches().find(|&key| !unmatched.get(key).is_stalled());
            let Some(key) = moving.or_else(|| matches().next()) else { return Some(posted) };
            let (was_full, arrival) = (unmatched.cost_of(key.1) >= self.matcher.limit, unmatched.remove(key));
            if posts.wants(key.1) && (was_full || unmatched.has_unfetched()) {
                // The room may be what another thread's receive has waited for.
                self.seat.doorbell().wake();
            }
            if !arrival.is_withdrawn() {
                self.give(posted, arrival).into_iter().for_each(|arrival| self.state.unmatched.insert(arrival));
                return None;
            }
        }
    }

    /// Finds a message its receive, or else keeps it.
    fn offer(&mut self, mut arrival: Arrival) {
        self.has_moved = true;
        while let Some(posted) = self.take_posted(arrival.source, arrival.stamp) {
            let Some(unused) = self.give(posted, arrival) else { return };
            arrival = unused;
        }
        if self.is_held(arrival.stamp.team) {
            let can_move = arrival.can_move();
            self.state.unmatched.insert(arrival);
            if can_move {
                self.seat.doorbell().wake();
            }
        } else {
            arrival.discard();
        }
    }

    #[inline(always)]
    fn take_posted(&mut self, source: usize, stamp: Stamp) -> Option<Posted> {
        self.state.posts.remove(self.state.posts.find(source, stamp)?)
    }

    /// Whether this rank may yet receive in a team.
    fn is_held(&self, team: TeamId) -> bool {
        let hold = || self.seat.segment().roster(team)?.hold_of(self.seat.rank());
        team == TeamId::WORLD || matches!(hold(), Some(Hold::Invited | Hold::Holding))
    }

    /// Returns the message if the receive leaves it.
    fn give(&mut self, mut posted: Posted, arrival: Arrival) -> Option<Arrival> {
        let (len, limit) = (arrival.len(), self.matcher.mailbox.receive_limit());
        let heap_room = if arrival.long().is_some_and(|long| !long.is_in_heap()) { limit } else { usize::MAX };
        let room = match &mut posted.destination {
            Destination::Probe | Destination::Discard => usize::MAX,
            Destination::Heap => heap_room,
            Destination::Buffer { buffers, bytes_of, is_brief } => {
                bytes_of(&mut **buffers).len().min(if *is_brief { heap_room } else { usize::MAX })
            }
        };
        self.state.last_source = arrival.source;
        let too_long = Error::TooLong { rank: arrival.source, len, limit: room };
        match posted.destination {
            _ if len > room => self.finish(posted, Err(too_long), Some(describe(&arrival))),
            Destination::Probe => self.finish(posted, Ok(()), Some(describe(&arrival))),
            Destination::Discard => {
                let delivery = describe(&arrival);
                if arrival.discard() {
                    self.finish(posted, Ok(()), Some(delivery))
                } else {
                    self.post(posted)
                }
                return None;
            }
            _ if arrival.long().is_some() => {
                self.state.landings.push_back(Landing { posted, arrival, is_overtaken: false });
                return None;
            }
            _ => {
                self.deliver(posted, arrival);
                return None;
            }
        }
        Some(arrival)
    }

    /// For a message that is whole, or that has been fetched into the receive's buffer.
    fn deliver(&mut self, mut posted: Posted, arrival: Arrival) {
        let mut delivery = describe(&arrival);
        match (&mut posted.destination, arrival.content) {
            (_, Content::Long(_)) => {}
            (Destination::Buffer { buffers, bytes_of, .. }, Content::Whole(body)) => {
                copy_bytes_inline(bytes_of(&mut **buffers), &body);
            }
            (_, Content::Whole(body)) => delivery.body = Some(body),
        }
        self.finish(posted, Ok(()), Some(delivery));
    }

    #[inline(always)]
    fn finish(&mut self, posted: Posted, result: Result<()>, delivery: Option<Delivery>) {
        if !self.state.landings.is_empty()
            && let Some(Delivery { source, number, .. }) = delivery
        {
            self.note_overtaking(&posted, source, number);
        }
        let buffers = if let Destination::Buffer { buffers, .. } = posted.destination { Some(buffers) } else { None };
        (self.end)(posted.id, result, buffers, delivery);
        self.has_moved = true;
    }

    #[inline(never)]
    fn note_overtaking(&mut self, posted: &Posted, source: usize, number: u64) {
        for landing in &mut self.state.landings {
            landing.is_overtaken |= landing.is_ahead_of(posted, source, number);
        }
    }

    /// Ends a receive that has not ended, and leaves its message for another.
    fn stop(&mut self, key: posted::Key, error: Error) {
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

    #[inline(always)]
    fn advance(&mut self, looks: u32) -> bool {
        let mailbox = &*self.matcher.mailbox;
        if let Some(source) = self.state.posts.sole_source() {
            let answer = self.matcher.outboxes.next_lines(source, Kind::Plain);
            let is_ready = |inbox: &&Inbox<Parked>| {
                (looks != 0 && inbox.try_read_favoured().is_some_and(|reader| reader.look_out(looks, answer)))
                    || inbox.is_ready()
            };
            mailbox.inboxes().from(source).filter(is_ready).into_iter().for_each(|inbox| self.pull_from(inbox));
        } else if !self.state.posts.is_empty() {
            self.pull_in_turn();
        }
        if !self.state.landings.is_empty() || self.state.unmatched.has_unfetched() {
            self.advance_long_messages();
        }
        if self.seat.segment().alarms() != self.state.settled_at {
            self.settle();
        }
        self.has_moved
    }

    #[inline(always)]
    fn pull_in_turn(&mut self) {
        let (mailbox, last) = (&*self.matcher.mailbox, self.state.last_source);
        let ready = || mailbox.inboxes().watched().filter(|inbox| inbox.is_ready());
        let in_turn =
            ready().filter(|inbox| inbox.source() > last).chain(ready().filter(|inbox| inbox.source() <= last));
        in_turn.for_each(|inbox| self.pull_from(inbox));
    }

    /// Takes messages off a ring for as long as a receive wants its sender's, and they have somewhere to go.
    #[inline(never)]
    fn pull_from(&mut self, inbox: &Inbox<Parked>) {
        self.pull_while(inbox, |state| state.posts.wants(inbox.source()), None);
    }

    /// A message that `also` accepts is taken even past the limit.
    #[inline(always)]
    fn pull_while(&mut self, inbox: &Inbox<Parked>, is_wanted: impl Fn(&State) -> bool, also: Option<&Pattern>) {
        let (source, mailbox) = (inbox.source(), &*self.matcher.mailbox);
        while is_wanted(self.state) {
            // A rank that has gone sends no more, and a receive from it can fail only once its ring is empty.
            let has_room = || {
                self.state.unmatched.cost_of(source) < self.matcher.limit
                    || !self.seat.segment().members[source].is_alive()
            };
            let is_awaited = |stamp: Stamp| {
                self.state.posts.find(source, stamp).is_some() || also.is_some_and(|also| also.accepts(source, stamp))
            };
            let (stamp, content) = match mailbox.pull(inbox, |stamp| has_room() || is_awaited(stamp)) {
                Ok(Some((stamp, Pulled::Whole(message)))) if self.try_copy(source, stamp, message.payload()) => {
                    continue;
                }
                Ok(Some((stamp, Pulled::Whole(message)))) => (stamp, Content::Whole(message.into_body())),
                Ok(Some((stamp, Pulled::Long(long)))) => (stamp, Content::Long(long)),
                Ok(None) => return,
                Err(error) => return self.stop_all_from(source, &error),
            };
            let number = self.next_number();
            self.offer(Arrival { source, stamp, number, content });
        }
    }

    /// The common case: a message goes straight from its ring to a buffer.
    #[inline(always)]
    fn try_copy(&mut self, source: usize, stamp: Stamp, payload: &[u8]) -> bool {
        let Some(mut posted) = self.take_posted(source, stamp) else { return false };
        if let Destination::Buffer { buffers, bytes_of, .. } = &mut posted.destination
            && let Some(bytes) = bytes_of(&mut **buffers).get_mut(..payload.len())
        {
            copy_bytes_inline(bytes, payload);
            let delivery = Delivery { source, stamp, len: payload.len(), number: self.next_number(), body: None };
            self.state.last_source = source;
            self.finish(posted, Ok(()), Some(delivery));
            return true;
        }
        self.state.posts.insert(posted);
        false
    }

    #[cold]
    fn stop_all_from(&mut self, source: usize, error: &Error) {
        let waiting = self.state.posts.iter().filter(|posted| posted.pattern.sources.peers().contains(source));
        Vec::from_iter(waiting.map(Posted::key)).into_iter().for_each(|key| self.stop(key, error.clone()));
    }

    #[inline(never)]
    fn advance_long_messages(&mut self) {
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
            let step = may_fetch.then(|| arrival.fetch(&self.matcher.mailbox, None).ok()).flatten();
            self.has_moved |= matches!(step, Some(Step::Moved));
            if !arrival.is_withdrawn() {
                self.state.unmatched.insert(arrival);
            }
        }
    }

    fn land(&mut self, mut landing: Landing) {
        let buffer = match &mut landing.posted.destination {
            Destination::Buffer { buffers, bytes_of, is_brief: false } => Some(bytes_of(&mut **buffers)),
            _ => None,
        };
        match landing.arrival.fetch(&self.matcher.mailbox, buffer) {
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

    fn check_not_revoked(&self, pattern: &Pattern) -> Result<()> {
        let may_be_revoked = pattern.is_revocable && self.seat.segment().alarms() != 0;
        if may_be_revoked { self.seat.segment().check_not_revoked(pattern.team) } else { Ok(()) }
    }

    /// Ends the receives that a departure or a revocation has made hopeless.
    #[cold]
    fn settle(&mut self) {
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
    fn stop_if_stuck(&mut self, keys: impl IntoIterator<Item = posted::Key>) {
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

fn describe(arrival: &Arrival) -> Delivery {
    Delivery { source: arrival.source, stamp: arrival.stamp, len: arrival.len(), number: arrival.number, body: None }
}
