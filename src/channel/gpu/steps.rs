//! Publishing, answering and releasing on a GPU: the usual steps, each after the work on its sample's streams.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

use super::order::{Order, Streams};
use crate::channel::board::SAMPLES;
use crate::channel::member::Member;
use crate::channel::needs::Taken;
use crate::channel::record::Phase;
use crate::channel::settings::ZONES;
use crate::sync::event::Fenced;

impl Member {
    /// As `Order::after`, for a step that publishes a loan, or else gives it back.
    fn publish_after(
        self: &Arc<Self>,
        order: &Order,
        streams: &Streams,
        step: impl FnOnce(&Self, bool) + Send + 'static,
    ) {
        order.unpublished.fetch_add(1, Relaxed);
        order.after(self, streams, |member, has_succeeded| {
            step(member, has_succeeded);
            member.order().unpublished.fetch_sub(1, Release);
            member.board.signals().room.notify(Fenced::ByBoth);
        });
    }

    pub fn append_after(self: &Arc<Self>, order: &Order, streams: &Streams, taken: Taken) {
        self.publish_after(order, streams, move |member, has_succeeded| match has_succeeded {
            true => member.append(taken),
            false => member.withdraw(taken),
        });
    }

    /// A call that has lost a part gets no later one, and does not count as finished.
    pub fn answer_after(self: &Arc<Self>, order: &Order, streams: &Streams, call: usize, taken: Taken) {
        self.publish_after(order, streams, move |member, has_succeeded| {
            let mut broken_calls = member.order().broken_calls.lock();
            broken_calls.extend((!has_succeeded).then_some(call));
            if broken_calls.contains(&call) { member.give_back(taken) } else { member.answer(call, taken) }
        });
    }

    /// A worker's sample whose work has failed goes to another worker.
    pub fn release_after(self: &Arc<Self>, order: &Order, streams: &Streams, index: usize, word: u64, ending: Phase) {
        order.unreleased.fetch_add(1, Relaxed);
        order.after(self, streams, move |member, has_succeeded| {
            let is_whole = !member.order().broken_calls.lock().remove(&index) && has_succeeded;
            member.release(index, word, if is_whole { ending } else { Phase::Dropped });
            member.order().unreleased.fetch_sub(1, SeqCst);
            if member.order().is_held_back.swap(false, SeqCst) {
                member.board.signals().arrived.notify(Fenced::ByBoth);
            }
        });
    }

    fn order(&self) -> &Order {
        self.order.as_ref().expect("it is on a GPU")
    }

    /// Where no backlog holds a sender up, it could run so far ahead of its stream that it took all the memory.
    #[cold]
    pub fn is_far_ahead(&self, unpublished: usize, len: usize) -> bool {
        let (settings, most) = (&self.board.settings, self.board.plan.arena_len() / ZONES);
        let has_no_backlog = settings.drops || self.pool() != SAMPLES;
        has_no_backlog && (unpublished >= settings.capacity || unpublished.saturating_mul(len) >= most)
    }

    /// For an end that is being dropped. Nothing that it has published is then lost if the process exits.
    pub fn catch_up(&self) {
        if let Some(order) = self.order.as_ref().filter(|_| self.board.origin.is_here()) {
            order.catch_up();
        }
    }
}
