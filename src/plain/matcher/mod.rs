//! Giving each plain message to the oldest receive that accepts it.
//!
//! Messages stay in their rings until a receive is waiting for their sender. One that it does not accept then moves to
//! private memory, up to a limit for each sender, so that it holds up nothing behind it.

mod landing;
mod pulling;
mod stopping;

use std::collections::VecDeque;
use std::sync::Arc;

use landing::Landing;

use super::arrival::{Arrival, Content};
use super::mailbox::Mailbox;
use super::pattern::Pattern;
use super::posted::{self, Destination, Posted, Posts};
use super::record::Stamp;
use super::unmatched::Unmatched;
use crate::os::copy::copy_bytes_inline;
use crate::pages::body::{Body, Heap};
use crate::progress::{Buffers, OperationId};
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
    pub body: Option<Box<Body>>,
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
        if let Some(body) =
            body.map(|body| *body).or_else(|| buffer.map(|buffer| Body::Heap(Heap::copy_of(&buffer[..len]))))
        {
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
    #[inline(always)]
    pub fn advance(&self, looks: u32, mut end: impl EndReceive) -> bool {
        let Some(mut state) = self.state.try_lock() else { return false };
        let has_served = self.try_serve_oldest(&mut state, looks, &mut end);
        let State { posts, unmatched, landings, settled_at, .. } = &*state;
        if posts.is_empty() && landings.is_empty() {
            self.mailbox.set_matching(!unmatched.is_empty());
            return has_served;
        }
        let is_idle = |source: usize| {
            let inbox = self.mailbox.inboxes().from(source);
            landings.is_empty()
                && !unmatched.has_unfetched()
                && *settled_at == self.outboxes.port().seat().segment().alarms()
                && !inbox.is_some_and(Inbox::is_ready)
        };
        has_served | (!posts.sole_source().is_some_and(is_idle) && self.advance_in_general(&mut state, end))
    }

    /// As `advance`, for one receive alone, if it is the oldest. `end` is not told of it.
    #[inline(always)]
    pub fn try_serve(&self, key: posted::Key, looks: u32) -> Option<(Option<Buffers>, Delivery)> {
        let mut state = self.state.try_lock_favoured()?;
        state.posts.oldest_mut().filter(|oldest| oldest.number == key.3)?;
        let (_, buffers, delivery) = self.serve_oldest(&mut state, looks)?;
        self.mailbox.set_matching(!state.posts.is_empty() || !state.unmatched.is_empty());
        Some((buffers, delivery))
    }

    #[inline(never)]
    fn advance_in_general(&self, state: &mut State, mut end: impl EndReceive) -> bool {
        let has_served = self.try_serve_oldest(state, 0, &mut end);
        self.with(state, end, |matching| matching.advance()) || has_served
    }

    #[inline(always)]
    fn try_serve_oldest(&self, state: &mut State, looks: u32, end: &mut impl EndReceive) -> bool {
        self.serve_oldest(state, looks)
            .map(|(id, buffers, delivery)| end(id, Ok(()), buffers, Some(delivery)))
            .is_some()
    }

    /// The common case: the next message from the oldest receive's one source goes straight to its buffer.
    #[inline(always)]
    fn serve_oldest(&self, state: &mut State, looks: u32) -> Option<(OperationId, Option<Buffers>, Delivery)> {
        let Posted { pattern, destination: Destination::Buffer { buffers, bytes_of, .. }, .. } =
            state.posts.oldest_mut().filter(|_| state.landings.is_empty())?
        else {
            return None;
        };
        let inbox = self.mailbox.inboxes().opened(pattern.sources.only()?)?;
        let (source, buffer) = (inbox.source(), bytes_of(&mut **buffers));
        let fits = |stamp: Stamp, len: usize| {
            pattern.team == stamp.team && pattern.tags.contains(stamp.tag) && len <= buffer.len()
        };
        let answer = self.outboxes.next_lines(source, Kind::Plain);
        let (stamp, message) = Mailbox::pull_ordinary(inbox, looks.max(1), answer, fits)?;
        let len = message.payload().len();
        copy_bytes_inline(buffer, message.payload());
        drop(message);
        (state.count, state.last_source) = (state.count + 1, source);
        let (id, buffers) = state.posts.finish_oldest(source);
        Some((id, buffers, Delivery { source, stamp, len, number: state.count, body: None }))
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
                self.state.landings.push_back(Landing::new(posted, arrival));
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
            (_, Content::Whole(body)) => delivery.body = Some(body.into()),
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
}

fn describe(arrival: &Arrival) -> Delivery {
    Delivery { source: arrival.source, stamp: arrival.stamp, len: arrival.len(), number: arrival.number, body: None }
}
