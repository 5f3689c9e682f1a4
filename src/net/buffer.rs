//! Shared buffers, which change hands without being copied.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{Ordering::SeqCst, fence};
use std::sync::{Arc, Mutex, PoisonError};

use super::Net;
use super::envelope::BUFFER;
use super::outbox::Envelope;
use super::wait::Serve;
use crate::os::memory::Region;
use crate::segment::buffers::{Buffer, BufferId, Holder};
use crate::segment::geometry::Span;
use crate::segment::join::Seat;
use crate::segment::layout::Kind;
use crate::{Deadline, Error, Result};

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
        if let Some(buffer) = self.buffer.as_ref().filter(|_| self.seat.segment.origin.is_here()) {
            buffer.free(&self.seat.segment);
        }
    }
}

impl fmt::Debug for SharedBuffer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("SharedBuffer").field("len", &self.len()).finish_non_exhaustive()
    }
}

/// By creator and index. They outlast each use, since unmapping takes time for every page.
#[derive(Default)]
pub struct Mappings {
    mapped: Mutex<BTreeMap<(u16, u16), (Span, Region)>>,
    creating: Mutex<()>,
}

/// What the message that hands a buffer over holds: its entry, generation and length.
type Deed = [u64; 3];

impl Net {
    pub fn create_buffer(&self, len: usize) -> Result<SharedBuffer> {
        self.segment.origin.check()?;
        let _creating = self.buffers.creating.lock().unwrap_or_else(PoisonError::into_inner);
        let buffer = self.segment.create_buffer(self.rank, len)?;
        let bytes = self.map_bytes(&buffer, len).inspect_err(|_| buffer.free(&self.segment))?;
        Ok(SharedBuffer { buffer: Some(buffer), bytes, seat: self.seat.clone() })
    }

    /// Takes the buffer out of `shared` if it was sent.
    pub fn send_buffer(
        &self,
        to: usize,
        shared: &mut SharedBuffer,
        deadline: Deadline,
        serve: &impl Serve,
    ) -> Result<()> {
        if !Arc::ptr_eq(&shared.seat, &self.seat) {
            return Err(Error::Misuse("the buffer belongs to another endpoint; copy it into one of this endpoint's"));
        }
        let envelope = Envelope { to, kind: Kind::Plain, tag: BUFFER, args: &[], len: size_of::<Deed>() };
        let draft = self.draft(envelope, deadline, serve)?;
        let buffer = shared.buffer.take().expect("a buffer is sent once");
        let BufferId { creator, index, generation } = buffer.id;
        let deed: Deed = [u64::from(creator) << 16 | u64::from(index), generation.into(), shared.len() as u64];
        let offered = Holder::Offered { from: self.rank as u16, to: to as u16 };
        buffer.pass(|_| true, offered);
        draft.send(bytemuck::bytes_of(&deed));
        buffer.pass(|holder| holder == offered, Holder::Sent { to: to as u16 });
        fence(SeqCst); // A keeper sees this, or we see what it reports.
        if self.segment.members[to].is_gone() {
            self.segment.free_lost_buffers(self.rank);
        }
        Ok(())
    }

    /// `None` if its sender died before it had finished sending, and it has been freed.
    pub(super) fn claim_buffer(&self, deed: &[u8]) -> Result<Option<SharedBuffer>> {
        let damaged = Error::Damaged("a message names no buffer");
        let [entry, generation, len] = bytemuck::try_pod_read_unaligned::<Deed>(deed).map_err(|_| damaged.clone())?;
        let id = BufferId { creator: (entry >> 16) as u16, index: entry as u16, generation: generation as u32 };
        let (buffer, me) = (self.segment.buffer(id).ok_or(damaged)?, self.rank as u16);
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

    /// The length that a deed states.
    pub(super) fn buffer_len(deed: &[u8]) -> usize {
        bytemuck::try_pod_read_unaligned::<Deed>(deed).map_or(0, |[.., len]| len as usize)
    }

    fn map_bytes(&self, buffer: &Buffer, len: usize) -> Result<Region> {
        let mut mapped = self.buffers.mapped.lock().unwrap_or_else(PoisonError::into_inner);
        let (key, extent) = ((buffer.id.creator, buffer.id.index), buffer.extent());
        if len > extent.len {
            return Err(Error::Damaged("a buffer overruns its place"));
        }
        if mapped.get(&key).is_none_or(|(known, _)| *known != extent) {
            mapped.insert(key, (extent, self.segment.map_extent(extent.offset, extent.len)?));
        }
        Ok(mapped[&key].1.part(0, len))
    }
}
