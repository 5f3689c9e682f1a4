//! Publishing and releasing after the work on a program's streams.
//!
//! The order is kept on the host: a thread waits for an event on each stream, and then takes the usual step. So no stream
//! waits for another process, whose death could hang it. A member's steps keep the order of its calls.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use once_cell::race::OnceBox;

use crate::Result;
use crate::channel::board::SAMPLES;
use crate::channel::member::Member;
use crate::channel::needs::Taken;
use crate::channel::record::Phase;
use crate::channel::settings::ZONES;
use crate::gpu::device::stream::{Follower, Trail};
use crate::gpu::{Device, Stream};
use crate::os::mutex::Mutex;
use crate::sync::event::Fenced;
use crate::sync::worker::Worker;

/// The streams on which a sample has been used.
#[derive(Default)]
pub struct Streams(OnceBox<Mutex<Vec<Stream>>>);

/// What a member of a channel on a GPU keeps besides.
#[derive(Default)]
pub struct Order {
    state: Mutex<State>,
    /// Publications that still wait for their streams.
    unpublished: AtomicUsize,
    /// The same for releases, and whether a subscriber waits for the next.
    unreleased: AtomicUsize,
    is_held_back: AtomicBool,
    /// The records of calls that a server holds, and of whose answers one has failed.
    broken_calls: Mutex<BTreeSet<usize>>,
}

#[derive(Default)]
struct State {
    /// It starts when a sample is first used on a stream.
    worker: Option<Worker>,
    /// The streams of the last step that had any.
    trails: Vec<Trail>,
    /// Each call then waits for its own step, so that the last of them leaves the channel.
    is_end_dropped: bool,
}

impl Streams {
    pub fn add(&self, stream: &Stream) {
        let mut all = self.0.get_or_init(Box::default).lock();
        if !all.iter().any(|known| known.is(stream)) {
            all.push(stream.clone());
        }
    }

    fn take(&self) -> Vec<Stream> {
        self.0.get().map(|all| std::mem::take(&mut *all.lock())).unwrap_or_default()
    }
}

impl Order {
    pub fn prepare(&self, device: &Device) -> Result<()> {
        let mut state = self.state.lock();
        if state.worker.is_none() {
            let device = device.clone();
            state.worker.insert(Worker::start(c"pshm-gpu")?).give(move || device.backend().prepare_own_thread());
        }
        Ok(())
    }

    /// They count towards the backlog. Read it before the log's tail, which each reaches before it stops counting.
    pub fn unpublished(&self) -> usize {
        self.unpublished.load(Acquire)
    }

    /// For a subscriber that may hold no more. Says whether a release is still to come, which then wakes it.
    #[cold]
    pub fn hold_back(&self) -> bool {
        // Pairs with `release_after`: this sees its count, or it sees the flag.
        self.is_held_back.store(true, SeqCst);
        self.unreleased.load(SeqCst) != 0
    }

    pub fn is_held_back(&self) -> bool {
        self.is_held_back.load(SeqCst) && self.unreleased.load(SeqCst) != 0
    }
}

impl Member {
    /// Takes `step` after the streams' work and this member's earlier steps, and tells it whether that work succeeded.
    #[inline(never)]
    pub fn after(self: &Arc<Self>, order: &Order, streams: &Streams, step: impl FnOnce(&Self, bool) + Send + 'static) {
        let mut followers = Vec::from_iter(streams.take().into_iter().map(Stream::follow));
        let mut state = order.state.lock();
        let State { worker, trails, is_end_dropped } = &mut *state;
        let Some(worker) = worker.as_ref().filter(|worker| !followers.is_empty() || !worker.is_idle()) else {
            drop(state);
            return step(self, true);
        };
        if followers.is_empty() {
            followers.extend(trails.iter().filter_map(Trail::follow));
        } else {
            trails.splice(.., followers.iter().map(Follower::trail));
        }
        let member = self.clone();
        worker.give(move || {
            let has_succeeded = followers.iter_mut().fold(true, |so_far, follower| follower.wait() & so_far);
            step(&member, has_succeeded);
        });
        let catch_up = is_end_dropped.then(|| worker.catch_up());
        drop(state);
        catch_up.into_iter().for_each(|catch_up| catch_up());
    }

    /// As `after`, for a step that publishes a loan, or else gives it back.
    fn publish_after(
        self: &Arc<Self>,
        order: &Order,
        streams: &Streams,
        step: impl FnOnce(&Self, bool) + Send + 'static,
    ) {
        order.unpublished.fetch_add(1, Relaxed);
        self.after(order, streams, |member, has_succeeded| {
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
        self.after(order, streams, move |member, has_succeeded| {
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
        let Some(order) = self.order.as_ref().filter(|_| self.board.origin.is_here()) else { return };
        let mut state = order.state.lock();
        state.is_end_dropped = true;
        let catch_up = state.worker.as_ref().map(Worker::catch_up);
        drop(state);
        catch_up.into_iter().for_each(|catch_up| catch_up());
    }
}
