//! One member of a channel. Its end and its samples keep it there.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

use super::board::{ANSWERS, Board, SAMPLES};
use super::format::{Listening, Place, Role, Want};
use super::gpu::Order;
use super::keeper::Lease;
use super::lender::Lender;
use super::record::Token;
use crate::Result;
use crate::os::memory::Shared;
use crate::progress::watchers::{Sleep, Watchers};
use crate::sync::biased::Lock;
use crate::sync::event::{Event, Fenced};

pub struct Member {
    pub board: Arc<Board>,
    pub token: Token,
    pub role: Role,
    place: Shared<Place>,
    pub lender: Lock<Lender>,
    /// A position that the log's tail has reached.
    pub tail: AtomicU64,
    /// What the slot there probably holds.
    pub next_slot: AtomicU64,
    /// The count of senders that have joined, for as long as this is the only one that is left.
    pub alone_at: Option<u64>,
    /// One more than the length of the last loan, if that had to wait. Else 0.
    pub refused: AtomicUsize,
    /// How long a client pauses before it looks for an answer.
    pub first_look_nanos: AtomicU32,
    /// In a topic that drops, a byte for each zone counts the samples that this member holds in it.
    pub zones_held: AtomicU64,
    /// Keeps their threads, if there are any, from one wait to the next.
    pub watchers: Arc<Watchers>,
    /// Only in a channel on a GPU.
    pub order: Option<Box<Order>>,
    _lease: Lease,
}

impl Member {
    pub fn join(lease: Lease, role: Role) -> Result<Arc<Self>> {
        let board = lease.board().clone();
        let token = board.join(role)?;
        let place = board.places.map(|places| &places[token.place()]);
        Ok(Arc::new(Self {
            lender: Lock::new(Lender::new(lends_from(role), token), place.map(|place| &place.bell)),
            alone_at: matches!(role, Role::Publisher | Role::Producer | Role::Client)
                .then(|| board.count_sender(role))
                .flatten(),
            tail: board.log().tail(board.log().floor()).into(),
            next_slot: 0.into(),
            order: board.plan.is_on_gpu.then(Box::default),
            board,
            token,
            role,
            place,
            refused: 0.into(),
            first_look_nanos: 0.into(),
            zones_held: 0.into(),
            watchers: Watchers::of_this_process(),
            _lease: lease,
        }))
    }

    #[inline(always)]
    pub fn place(&self) -> &Place {
        &self.place
    }

    pub fn new_lock<T>(&self, value: T) -> Lock<T> {
        Lock::new(value, self.place.map(|place| &place.bell))
    }

    #[inline(always)]
    pub fn pool(&self) -> usize {
        lends_from(self.role)
    }

    #[inline(always)]
    pub fn received_pool(&self) -> usize {
        if self.role == Role::Client { ANSWERS } else { SAMPLES }
    }

    pub fn listen(&self, listening: Listening) {
        if self.board.origin.is_here() {
            self.place.listening.store(listening as u32, Release);
            self.place.awaits.store(0, Relaxed);
            self.board.signals().room.notify(Fenced::ByBoth);
        }
    }

    /// The subscribers, workers or servers.
    pub fn receivers(&self) -> Result<usize> {
        self.board.origin.check()?;
        self.board.sweep_if_due();
        Ok(self.board.listeners(Listening::Yes).count())
    }

    /// The event that follows any change to what it wants.
    pub fn event(&self, want: Want) -> &Event {
        match want {
            Want::Sample => &self.board.signals().arrived,
            Want::Answer => &self.place.answered,
            Want::Room | Want::Memory | Want::Receivers | Want::Client => &self.board.signals().room,
        }
    }

    /// Tells the keeper and `pshm inspect` what it waits for.
    #[inline(always)]
    pub fn note_wait(&self, want: Option<Want>) {
        let word = want.map_or(0, |want| want as u32);
        if self.place.awaits.load(Relaxed) != word {
            self.place.awaits.store(word, Relaxed);
        }
    }

    /// The caller must look once more after this, and only then sleep.
    pub fn prepare_to_sleep(&self, want: Want) -> Sleep {
        self.note_wait(Some(want));
        let event = match want {
            Want::Answer => self.place.map(|place| &place.answered),
            Want::Sample => self.board.header.map(|header| &header.signals.arrived),
            _ => self.board.header.map(|header| &header.signals.room),
        };
        Sleep::new(&event, event.prepare_to_sleep())
    }

    pub fn describe(&self, what: &str, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct(what).field("channel", &self.board.name).finish_non_exhaustive()
    }
}

#[inline(always)]
fn lends_from(role: Role) -> usize {
    if role == Role::Server { ANSWERS } else { SAMPLES }
}

impl Drop for Member {
    fn drop(&mut self) {
        if self.board.origin.is_here() {
            self.board.leave(self.token);
        }
    }
}
