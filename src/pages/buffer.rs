//! Shared buffers, which change hands without being copied.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{Ordering::SeqCst, fence};

use crate::os::memory::Region;
use crate::os::mutex::Mutex;
use crate::segment::buffers::{Buffer, BufferId, Holder};
use crate::segment::geometry::Span;
use crate::segment::seat::Seat;
use crate::{Error, Result};

/// Page-aligned bytes that one rank owns at a time, and can hand to another without a copy.
///
/// The memory is freed when its owner drops it or dies.
pub struct SharedBuffer {
    /// `None` once it has been handed over.
    buffer: Option<Buffer>,
    bytes: Region,
    seat: Arc<Seat>,
}

impl Deref for SharedBuffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: this rank is the holder, and `seat` keeps others from taking the buffer back.
        unsafe { self.bytes.bytes(0, self.bytes.len()) }
    }
}

impl DerefMut for SharedBuffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above.
        unsafe { self.bytes.bytes_mut(0, self.bytes.len()) }
    }
}

impl Drop for SharedBuffer {
    fn drop(&mut self) {
        if let Some(buffer) = self.buffer.as_ref().filter(|_| !self.seat.is_inherited()) {
            buffer.free(self.seat.segment());
        }
    }
}

impl fmt::Debug for SharedBuffer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("SharedBuffer").field("len", &self.len()).finish_non_exhaustive()
    }
}

/// What the message that hands a buffer over holds: its entry, generation and length.
pub type Deed = [u64; 3];

/// One rank's view of the job's shared buffers.
pub struct Buffers {
    seat: Arc<Seat>,
    /// By creator and index. Mappings outlast each use, since unmapping takes time for every page.
    mapped: Mutex<BTreeMap<(u16, u16), (Span, Region)>>,
    creating: Mutex<()>,
}

impl Buffers {
    pub fn new(seat: &Arc<Seat>) -> Self {
        Self { seat: seat.clone(), mapped: Mutex::default(), creating: Mutex::default() }
    }

    pub fn create(&self, len: usize) -> Result<SharedBuffer> {
        let segment = self.seat.segment();
        segment.origin.check()?;
        let _creating = self.creating.lock();
        let buffer = segment.create_buffer(self.seat.rank(), len)?;
        let bytes = self.map_bytes(&buffer, len).inspect_err(|_| buffer.free(segment))?;
        Ok(SharedBuffer { buffer: Some(buffer), bytes, seat: self.seat.clone() })
    }

    pub fn check_is_ours(&self, shared: &SharedBuffer) -> Result<()> {
        let foreign = Error::Misuse("the buffer belongs to another endpoint; copy it into one of this endpoint's");
        if Arc::ptr_eq(&shared.seat, &self.seat) { Ok(()) } else { Err(foreign) }
    }

    /// Makes a buffer of ours `to`'s. `send` delivers the deed.
    pub fn hand_over(&self, mut shared: SharedBuffer, to: usize, send: impl FnOnce(Deed)) {
        let (segment, rank) = (self.seat.segment(), self.seat.rank());
        let buffer = shared.buffer.take().expect("a buffer is sent once");
        let BufferId { creator, index, generation } = buffer.id;
        let offered = Holder::Offered { from: rank as u16, to: to as u16 };
        buffer.pass(|_| true, offered);
        send([u64::from(creator) << 16 | u64::from(index), generation.into(), shared.bytes.len() as u64]);
        buffer.pass(|holder| holder == offered, Holder::Sent { to: to as u16 });
        fence(SeqCst); // A keeper sees `Sent`, or this thread sees that `to` has gone.
        if segment.members[to].is_gone() {
            segment.free_lost_buffers(rank);
        }
    }

    /// `None` if its sender died before it had finished sending, and it has been freed.
    pub fn claim(&self, [entry, generation, len]: Deed) -> Result<Option<SharedBuffer>> {
        let id = BufferId { creator: (entry >> 16) as u16, index: entry as u16, generation: generation as u32 };
        let buffer = self.seat.segment().buffer(id).ok_or(Error::Damaged("a message names no buffer"))?;
        let me = self.seat.rank() as u16;
        let is_for_me = |holder: Holder| matches!(holder, Holder::Offered { to, .. } | Holder::Sent { to } if to == me);
        if !buffer.pass(is_for_me, Holder::Rank(me)) {
            return Ok(None);
        }

        // A failure leaves the message where it is, to be tried again.
        let bytes = self
            .map_bytes(&buffer, len as usize)
            .inspect_err(|_| _ = buffer.pass(|_| true, Holder::Sent { to: me }))?;
        Ok(Some(SharedBuffer { buffer: Some(buffer), bytes, seat: self.seat.clone() }))
    }

    fn map_bytes(&self, buffer: &Buffer, len: usize) -> Result<Region> {
        let mut mapped = self.mapped.lock();
        let (key, extent) = ((buffer.id.creator, buffer.id.index), buffer.extent());
        if len > extent.len {
            return Err(Error::Damaged("a buffer overruns its place"));
        }
        if mapped.get(&key).is_none_or(|(known, _)| *known != extent) {
            mapped.insert(key, (extent, self.seat.segment().map_extent(extent.offset, extent.len)?));
        }
        Ok(mapped[&key].1.part(0, len))
    }
}
