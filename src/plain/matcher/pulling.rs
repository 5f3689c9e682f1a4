//! Taking messages off their rings for the receives that wait.

use super::{Delivery, EndReceive, Matching, State};
use crate::os::copy::copy_bytes_inline;
use crate::plain::arrival::{Arrival, Content};
use crate::plain::mailbox::{Parked, Pulled};
use crate::plain::pattern::Pattern;
use crate::plain::posted::Destination;
use crate::plain::record::Stamp;
use crate::ring::inbox::Inbox;

impl<End: EndReceive> Matching<'_, End> {
    #[inline(always)]
    pub(super) fn advance(&mut self) -> bool {
        if let Some(source) = self.state.posts.sole_source() {
            let inbox = self.matcher.mailbox.inboxes().from(source);
            inbox.filter(|inbox| inbox.is_ready()).into_iter().for_each(|inbox| self.pull_from(inbox));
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
    pub(super) fn pull_in_turn(&mut self) {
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
    pub(super) fn pull_while(
        &mut self,
        inbox: &Inbox<Parked>,
        is_wanted: impl Fn(&State) -> bool,
        also: Option<&Pattern>,
    ) {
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

    /// Spares a message the heap if its receive has a buffer.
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
}
