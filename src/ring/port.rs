//! What all of one rank's rings share, and the counts that they keep in the segment.

use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::records::{self, Label};
use crate::Result;
use crate::os::memory::{Region, Shared};
use crate::pages::pool::Pool;
use crate::segment::geometry::Span;
use crate::segment::layout::{Kind, MAX_ARGS, RingControl};
use crate::segment::seat::Seat;

pub struct Port {
    seat: Arc<Seat>,
    /// For plain messages and requests, and for replies.
    pools: [Pool; 2],
    longest_inline: usize,
    ranks_per_cpu: u32,
    /// For each rank, a bit for each kind of ring to it that has memory. Reading any other would allocate its page.
    opened: Box<[AtomicU8]>,
}

/// The messages of one ring.
#[derive(Default)]
pub struct Traffic {
    pub sent: u64,
    /// From the first on.
    pub released: u64,
    /// Sends that found no room at first.
    pub pushed_back: u64,
}

impl Port {
    pub fn new(seat: &Arc<Seat>) -> Self {
        Self {
            seat: seat.clone(),
            pools: [Kind::Plain, Kind::Reply].map(|kind| Pool::new(seat, kind)),
            longest_inline: records::longest_body(seat.segment().geometry.first_lap) - Label::record_len(MAX_ARGS, 0),
            ranks_per_cpu: seat.segment().ranks_per_cpu(),
            opened: (0..seat.size()).map(|_| 0.into()).collect(),
        }
    }

    #[inline(always)]
    pub fn seat(&self) -> &Arc<Seat> {
        &self.seat
    }

    pub fn pool(&self, kind: Kind) -> &Pool {
        &self.pools[usize::from(kind == Kind::Reply)]
    }

    /// Longer payloads take pages.
    #[inline(always)]
    pub fn longest_inline(&self) -> usize {
        self.longest_inline
    }

    #[inline(always)]
    pub fn is_crowded(&self) -> bool {
        self.ranks_per_cpu > 1
    }

    pub fn ranks_per_cpu(&self) -> u32 {
        self.ranks_per_cpu
    }

    pub fn traffic_to(&self, to: usize, kind: Kind) -> Traffic {
        if self.opened[to].load(Acquire) & 1 << kind as u8 == 0 {
            return Traffic::default();
        }
        let RingControl { sender, receiver } = &*self.ring(self.seat.rank(), to, kind).0;
        let (sent, pushed_back) = (sender.messages.load(Relaxed), sender.pushed_back.load(Relaxed));
        Traffic { sent, released: receiver.messages.load(Acquire), pushed_back }
    }

    /// Puts memory behind the first `lap` bytes of records of a ring to `to`.
    pub(super) fn reserve_ring(&self, to: usize, kind: Kind, lap: usize) -> Result<()> {
        let segment = self.seat.segment();
        let span = Span { len: size_of::<RingControl>() + lap, ..segment.geometry.ring(self.seat.rank(), to, kind) };
        segment.reserve(span)?;
        segment.region(span).prefault();
        self.opened[to].fetch_or(1 << kind as u8, Release);
        Ok(())
    }

    /// A ring's control words and its records.
    pub(super) fn ring(&self, sender: usize, receiver: usize, kind: Kind) -> (Shared<RingControl>, Region) {
        let segment = self.seat.segment();
        let ring = segment.region(segment.geometry.ring(sender, receiver, kind));
        (ring.view(0), ring.part(size_of::<RingControl>(), ring.len() - size_of::<RingControl>()))
    }
}
