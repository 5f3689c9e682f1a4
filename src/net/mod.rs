//! Bytes between ranks. Knows no handlers.

pub mod allocator;
mod batch;
pub mod buffer;
mod counters;
pub mod draft;
mod envelope;
mod fences;
pub mod inbox;
pub mod kept;
pub mod large;
pub mod local;
pub mod lock;
pub mod outbox;
pub mod peers;
pub mod pool;
pub mod received;
mod ring;
mod scan;
#[cfg(test)]
mod tests;
mod turn;
pub mod wait;
pub mod watcher;

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use envelope::Label;
use fences::Fences;
use inbox::Inbox;
use lock::Lock;
use once_cell::race::OnceBox;
use outbox::Outbox;
use pool::Pool;

use crate::os::memory::{Region, Shared};
use crate::segment::Segment;
use crate::segment::join::Seat;
use crate::segment::layout::{Doorbell, KINDS, Kind, MAX_ARGS, Member, RingControl};
use crate::{Error, Result};

/// One rank's ends of all its rings.
pub struct Net {
    segment: Segment,
    rank: usize,
    doorbell: Shared<Doorbell>,
    peers: Box<[Peer]>,
    fences: Arc<Fences>,
    /// For plain messages and requests, and for replies.
    pools: [Pool; 2],
    /// Longer payloads take pages.
    longest_inline: usize,
    /// How long a wait spins.
    spins: u32,
    /// Where the last plain message came from.
    last_sender: AtomicUsize,
    tuning: Tuning,
    buffers: buffer::Mappings,
    seat: Arc<Seat>,
}

/// The settings that ranks need not agree on.
#[derive(Debug, Clone, Copy)]
pub struct Tuning {
    pub pending_limit: usize,
    pub receive_limit: usize,
    pub direct_threshold: usize,
}

/// Rings are opened on first use.
#[derive(Default)]
#[repr(align(64))]
struct Peer {
    outboxes: [OnceBox<Outbox>; KINDS.len()],
    inboxes: [OnceBox<Inbox>; KINDS.len()],
}

/// What either end of a ring needs besides its records.
struct Link {
    peer_rank: usize,
    peer: Shared<Member>,
    own_doorbell: Shared<Doorbell>,
    fences: Arc<Fences>,
    /// The sender's pool.
    marks: Shared<[AtomicU32]>,
    pages: Region,
    page_size: usize,
    control: Shared<RingControl>,
    seat: Arc<Seat>,
}

impl Link {
    /// In a forked child, dropping a message must touch nothing: a thread that is not there may hold a lock.
    #[inline(always)]
    fn is_inherited(&self) -> bool {
        !self.seat.segment.origin.is_here()
    }
}

impl Net {
    pub fn new(seat: &Arc<Seat>, tuning: Tuning) -> Self {
        let Seat { segment, rank } = &**seat;
        let doorbell = segment.members.map(|members| &members[*rank].doorbell);
        let records = segment.geometry.ring(0, 0, Kind::Plain).len - size_of::<RingControl>();
        Self {
            segment: segment.clone(),
            rank: *rank,
            fences: Arc::new(Fences::new(segment, doorbell.clone())),
            doorbell,
            peers: segment.members.iter().map(|_| Peer::default()).collect(),
            pools: [Kind::Plain, Kind::Reply].map(|kind| Pool::new(segment, *rank, kind)),
            longest_inline: ring::longest_body(records) - Label::record_len(MAX_ARGS, 0),
            spins: Self::spins_for(segment.is_crowded()),
            last_sender: 0.into(),
            tuning,
            buffers: buffer::Mappings::default(),
            seat: seat.clone(),
        }
    }

    #[inline(always)]
    pub fn segment(&self) -> &Segment {
        &self.segment
    }

    #[inline(always)]
    pub fn rank(&self) -> usize {
        self.rank
    }

    #[inline(always)]
    pub fn size(&self) -> usize {
        self.peers.len()
    }

    #[inline(always)]
    pub fn doorbell(&self) -> &Doorbell {
        &self.doorbell
    }

    pub fn tuning(&self) -> Tuning {
        self.tuning
    }

    pub fn longest_inline(&self) -> usize {
        self.longest_inline
    }

    pub fn pool(&self, kind: Kind) -> &Pool {
        &self.pools[usize::from(kind == Kind::Reply)]
    }

    pub fn new_lock<T>(&self, value: T) -> Lock<T> {
        Lock::new(value, self.doorbell.clone())
    }

    #[inline]
    pub fn check_rank(&self, rank: usize) -> Result<()> {
        self.segment.origin.check()?;
        if rank < self.size() { Ok(()) } else { Err(Error::NoSuchRank { rank, size: self.size() }) }
    }

    #[inline]
    pub fn check_alive(&self, rank: usize) -> Result<()> {
        self.segment.members[rank].status().and_then(|status| status.error(rank)).map_or(Ok(()), Err)
    }

    /// The parts of a ring that has been reserved.
    #[cold]
    fn link(&self, sender: usize, receiver: usize, kind: Kind) -> (Region, Link) {
        let Self { segment, .. } = self;
        let ring = segment.region(segment.geometry.ring(sender, receiver, kind));
        ring.prefault();
        let pool = segment.geometry.pool(sender, kind);
        let peer_rank = if sender == self.rank { receiver } else { sender };
        let link = Link {
            peer_rank,
            peer: segment.members.map(|members| &members[peer_rank]),
            own_doorbell: self.doorbell.clone(),
            fences: self.fences.clone(),
            marks: segment.array(pool.marks),
            pages: segment.region(pool.pages),
            page_size: segment.geometry.shape.page_size,
            control: ring.view(0),
            seat: self.seat.clone(),
        };
        (ring.part(size_of::<RingControl>(), ring.len() - size_of::<RingControl>()), link)
    }
}
