//! A message that has left its ring, and that no receive has finished with.

use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::incoming::{Ending, Incoming};
use super::record::Stamp;
use crate::Result;
use crate::pages::body::{Body, Heap};
use crate::pages::lender::Lender;
use crate::progress::Step;

/// What the indexes and the heap take for one message, roughly.
const OVERHEAD: usize = 256;
/// A long message that has not moved for this long is passed by receives that could take another sender's.
const STALLED: Duration = Duration::from_millis(50);

pub struct Arrival {
    pub source: usize,
    pub stamp: Stamp,
    /// Its place in the count of arrivals and posts. One that is put back keeps it, and so its place in the order.
    pub number: u64,
    pub content: Content,
}

pub enum Content {
    Whole(Body),
    Long(Box<Unfetched>),
}

/// A long message that is still with its sender, in part or in whole.
pub struct Unfetched {
    incoming: Incoming,
    /// Where it is going, unless that is a receive's buffer. It keeps its progress from one receive to the next.
    heap: Option<Heap>,
    /// Since when its sender has been awaited.
    stalled_at: Option<Instant>,
}

impl Arrival {
    #[inline]
    pub fn len(&self) -> usize {
        match &self.content {
            Content::Whole(body) => body.len(),
            Content::Long(long) => long.incoming.len(),
        }
    }

    pub fn long(&self) -> Option<&Unfetched> {
        if let Content::Long(long) = &self.content { Some(long) } else { None }
    }

    /// The private memory that it takes.
    pub fn cost(&self) -> usize {
        OVERHEAD + if self.long().is_some_and(|long| !long.is_in_heap()) { 0 } else { self.len() }
    }

    pub fn is_withdrawn(&self) -> bool {
        self.long().is_some_and(|long| long.incoming.is_withdrawn())
    }

    /// Whether a receive could get anywhere with it now. If not, its sender wakes this rank once one could.
    pub fn can_move(&self) -> bool {
        self.long().is_none_or(|long| !long.awaits_sender())
    }

    pub fn is_stalled(&self) -> bool {
        let is_stalled =
            |long: &Unfetched| long.stalled_at.is_some_and(|at| at.elapsed() >= STALLED) && long.awaits_sender();
        self.long().is_some_and(is_stalled)
    }

    /// Drops it unread. False if it was withdrawn.
    pub fn discard(self) -> bool {
        self.long().is_none_or(|long| long.incoming.finish() == Ending::Arrived)
    }

    /// A step of a long message: into `buffer` if that is given and the heap has none of it, and else into the heap,
    /// where it then is whole. `buffer` is the same until `start_over`.
    pub fn fetch(
        &mut self,
        lender: &Lender,
        direct_source: impl FnOnce() -> Option<Pid>,
        buffer: Option<&mut [u8]>,
    ) -> Result<Step<Ending>> {
        let len = self.len();
        let Content::Long(long) = &mut self.content else { return Ok(Step::Done(Ending::Arrived)) };
        let into = match (&mut long.heap, buffer) {
            (Some(heap), _) => heap.bytes_mut(),
            (None, Some(buffer)) => &mut buffer[..len],
            (heap @ None, None) => heap.insert(Heap::zeroed(len)?).bytes_mut(),
        };
        let step = long.incoming.step(lender, direct_source, into)?;
        long.stalled_at = matches!(step, Step::Stalled).then(|| long.stalled_at.unwrap_or_else(Instant::now));
        if let Some(heap) = long.heap.take_if(|_| matches!(step, Step::Done(Ending::Arrived))) {
            self.content = Content::Whole(Body::Heap(heap));
        }
        Ok(step)
    }

    /// For one that a receive gives back. What has gone into that receive's buffer is lost.
    pub fn start_over(&mut self) {
        self.outside_heap().into_iter().for_each(Incoming::start_over);
    }

    /// As `start_over`, but one whose sender is stopped stays stalled.
    pub fn ask_again(&mut self) {
        self.outside_heap().into_iter().for_each(Incoming::ask_again);
    }

    fn outside_heap(&mut self) -> Option<&mut Incoming> {
        let Content::Long(long) = &mut self.content else { return None };
        long.heap.is_none().then_some(&mut long.incoming)
    }
}

impl Unfetched {
    pub fn new(incoming: Incoming, heap: Option<Heap>) -> Self {
        Self { incoming, heap, stalled_at: None }
    }

    pub fn is_in_heap(&self) -> bool {
        self.heap.is_some()
    }

    fn awaits_sender(&self) -> bool {
        self.incoming.awaits_sender()
    }
}
