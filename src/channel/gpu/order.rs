//! Taking a member's steps after the work on a program's streams.
//!
//! The order is kept on the host: a thread waits for an event on each stream, and then takes the usual step. So no stream
//! waits for another process, whose death could hang it. A member's steps keep the order of its calls.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use once_cell::race::OnceBox;

use crate::Result;
use crate::gpu::device::stream::{Follower, Trail};
use crate::gpu::{Device, Stream};
use crate::os::mutex::Mutex;
use crate::sync::worker::Worker;

/// The streams on which a sample has been used.
#[derive(Default)]
pub struct Streams(OnceBox<Mutex<Vec<Stream>>>);

/// What a member of a channel on a GPU keeps besides.
#[derive(Default)]
pub struct Order {
    state: Mutex<State>,
    /// Publications that still wait for their streams.
    pub(super) unpublished: AtomicUsize,
    /// The same for releases, and whether a subscriber waits for the next.
    pub(super) unreleased: AtomicUsize,
    pub(super) is_held_back: AtomicBool,
    /// The records of calls that a server holds, and of whose answers one has failed.
    pub(super) broken_calls: Mutex<BTreeSet<usize>>,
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

    /// Takes `step` after the streams' work and the member's earlier steps, and tells it whether that work succeeded.
    #[inline(never)]
    pub fn after<Member: Send + Sync + 'static>(
        &self,
        member: &Arc<Member>,
        streams: &Streams,
        step: impl FnOnce(&Member, bool) + Send + 'static,
    ) {
        let mut followers = Vec::from_iter(streams.take().into_iter().map(Stream::follow));
        let mut state = self.state.lock();
        let State { worker, trails, is_end_dropped } = &mut *state;
        let Some(worker) = worker.as_ref().filter(|worker| !followers.is_empty() || !worker.is_idle()) else {
            drop(state);
            return step(member, true);
        };
        if followers.is_empty() {
            followers.extend(trails.iter().filter_map(Trail::follow));
        } else {
            trails.splice(.., followers.iter().map(Follower::trail));
        }
        let member = member.clone();
        worker.give(move || {
            let has_succeeded = followers.iter_mut().fold(true, |so_far, follower| follower.wait() & so_far);
            step(&member, has_succeeded);
        });
        let catch_up = is_end_dropped.then(|| worker.catch_up());
        drop(state);
        catch_up.into_iter().for_each(|catch_up| catch_up());
    }

    /// Waits for the steps so far, and has each later call wait for its own.
    pub fn catch_up(&self) {
        let mut state = self.state.lock();
        state.is_end_dropped = true;
        let catch_up = state.worker.as_ref().map(Worker::catch_up);
        drop(state);
        catch_up.into_iter().for_each(|catch_up| catch_up());
    }
}
