//! Shared buffers, which change hands without being copied.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{Ordering::SeqCst, fence};

use crate::os::mapping::OnLoan;
use crate::os::memory::{Region, Shared};
use crate::os::mutex::Mutex;
use crate::segment::buffers::{Buffer, BufferId, Contents, Holder};
use crate::segment::geometry::Span;
use crate::segment::layout::BufferEntry;
use crate::segment::seat::Seat;
use crate::{Error, Result};

/// Page-aligned bytes that one rank owns at a time, and can hand to another without a copy.
///
/// The memory is freed when its owner drops it or dies. If its creator keeps making buffers of its size, that is put off
/// for up to two seconds, so that the next one need not wait for fresh pages.
pub struct SharedBuffer {
    /// `None` once it has been handed over.
    buffer: Option<Buffer>,
    bytes: Region,
    seat: Arc<Seat>,
    _on_loan: OnLoan,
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
            buffer.free(self.seat.segment(), self.seat.rank());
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
    mapped: Mutex<BTreeMap<(u16, u16), Mapped>>,
}

struct Mapped {
    entry: Shared<BufferEntry>,
    extent: Span,
    bytes: Region,
}

/// Linux allows a process some 65,000 mappings, and most of those are the program's.
const MOST_MAPPED: usize = 1024;

impl Buffers {
    pub fn new(seat: &Arc<Seat>) -> Self {
        Self { seat: seat.clone(), mapped: Mutex::default() }
    }

    pub fn create(&self, len: usize) -> Result<SharedBuffer> {
        let segment = self.seat.segment();
        segment.origin.check()?;
        segment.without_spares_if_need_be(self.seat.rank(), || self.try_create(len))
    }

    fn try_create(&self, len: usize) -> Result<SharedBuffer> {
        let segment = self.seat.segment();
        let (buffer, contents) = segment.create_buffer(self.seat.rank(), len)?;
        if contents == Contents::OldBytes {
            let bytes = self.map_bytes(&buffer, len).inspect_err(|_| buffer.free(segment, self.seat.rank()))?;
            bytes.zero();
            return Ok(self.wrap(buffer, bytes));
        }
        // A mapping is refused most often, so it comes before the file grows for good.
        let map_and_reserve = |Span { offset, len }| {
            segment.file.map_ahead(offset, len).and_then(|bytes| segment.file.allocate(offset, len).map(|()| bytes))
        };
        let bytes = self.map_anew(&buffer, map_and_reserve).inspect_err(|_| buffer.withdraw(segment))?;
        Ok(self.wrap(buffer, bytes.part(0, len)))
    }

    fn wrap(&self, buffer: Buffer, bytes: Region) -> SharedBuffer {
        SharedBuffer { buffer: Some(buffer), _on_loan: bytes.lend(), bytes, seat: self.seat.clone() }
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
        Ok(Some(self.wrap(buffer, bytes)))
    }

    fn map_bytes(&self, buffer: &Buffer, len: usize) -> Result<Region> {
        let (key, extent) = ((buffer.id.creator, buffer.id.index), buffer.extent());
        let known =
            self.mapped.lock().get(&key).filter(|known| known.extent == extent).map(|known| known.bytes.clone());
        let map = |Span { offset, len }| self.seat.segment().map_extent(offset, len);
        let bytes = known.map_or_else(|| self.map_anew(buffer, map), Ok)?;
        bytes.contains(0, len).then(|| bytes.part(0, len)).ok_or(Error::Damaged("a buffer overruns its place"))
    }

    /// Makes room first: a mapping whose pages have been freed is of no more use.
    fn map_anew(&self, buffer: &Buffer, map: impl Fn(Span) -> Result<Region>) -> Result<Region> {
        let (mut mapped, extent) = (self.mapped.lock(), buffer.extent());
        let is_full = mapped.len() >= MOST_MAPPED;
        mapped.retain(|_, known| !is_full && known.entry.plot.span() == known.extent);
        drop(mapped);
        let bytes = map(extent).or_else(|_| {
            // The others may be what takes the address space.
            self.mapped.lock().clear();
            map(extent)
        })?;
        let known = Mapped { entry: buffer.entry.clone(), extent, bytes: bytes.clone() };
        self.mapped.lock().insert((buffer.id.creator, buffer.id.index), known);
        Ok(bytes)
    }
}
