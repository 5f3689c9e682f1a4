//! A sample's bytes on its GPU.

use std::fmt;
use std::ops::Deref;
use std::sync::atomic::Ordering::Relaxed;

use super::Streams;
use crate::channel::member::Member;
use crate::channel::{Loan, Request, Sample};
use crate::gpu::Stream;
use crate::gpu::device::backend::Span;
use crate::{Error, Result};

/// A received sample's bytes on its GPU, for work on one stream. Kernels must only read them.
pub struct GpuBytes<'a> {
    span: Span<'a>,
    stream: &'a Stream,
}

/// A loan's bytes on its GPU, for work on one stream.
#[derive(Debug)]
pub struct GpuBytesMut<'a>(GpuBytes<'a>);

pub(super) const ON_HOST: Error = Error::Misuse("the channel keeps its samples on the host; open it on a GPU");

impl Member {
    #[inline(always)]
    fn gpu_len(&self, pool: usize, index: usize) -> usize {
        if self.order.is_some() { self.board.record(pool, index).gpu_len.load(Relaxed) as usize } else { 0 }
    }

    fn gpu_bytes<'a>(
        &'a self,
        pool: usize,
        index: usize,
        used_on: &Streams,
        stream: &'a Stream,
    ) -> Result<GpuBytes<'a>> {
        let board = &*self.board;
        board.origin.check()?;
        let (gpu, order) = board.gpu.as_ref().zip(self.order.as_ref()).ok_or(ON_HOST)?;
        if *stream.device() != gpu.device {
            return Err(Error::Misuse("the stream is on another GPU than the channel; make it on the end's device"));
        }
        let (extent, len) = (board.arena(pool).extent(index), self.gpu_len(pool, index));
        if extent.end > board.plan.units || len > extent.len() << board.plan.unit_bits {
            return Err(Error::Damaged("a sample overruns its place"));
        }
        order.prepare(&gpu.device)?;
        // Even if it has failed, or a worker that gives up on the error would finish the sample by dropping it.
        used_on.add(stream);
        stream.check()?;
        let offset = pool * board.plan.arena_len() + if len == 0 { 0 } else { board.offset_of(&extent) };
        Ok(GpuBytes { span: Span { memory: &*gpu.memory, offset, len }, stream })
    }
}

impl<T: ?Sized> Loan<T> {
    /// Its bytes on the GPU, for work on `stream`. Publishing or dropping it then takes effect after all the work that the
    /// stream has by that time. It can be used on several streams.
    pub fn gpu<'a>(&'a mut self, stream: &'a Stream) -> Result<GpuBytesMut<'a>> {
        self.member.gpu_bytes(self.member.pool(), self.lent.taken.index, &self.streams, stream).map(GpuBytesMut)
    }

    /// How many bytes it has on the GPU.
    pub fn gpu_len(&self) -> usize {
        self.member.gpu_len(self.member.pool(), self.lent.taken.index)
    }
}

impl<T: ?Sized> Sample<T> {
    /// Its bytes on the GPU, for work on `stream`. Dropping it then takes effect after all the work that the stream has by that
    /// time. It can be used on several streams.
    pub fn gpu<'a>(&'a self, stream: &'a Stream) -> Result<GpuBytes<'a>> {
        self.hold.member.gpu_bytes(self.hold.member.received_pool(), self.hold.index, &self.hold.streams, stream)
    }

    /// How many bytes it has on the GPU.
    pub fn gpu_len(&self) -> usize {
        self.hold.member.gpu_len(self.hold.member.received_pool(), self.hold.index)
    }
}

impl<Q: ?Sized, A: ?Sized> Request<Q, A> {
    /// As [`Sample::gpu`]. Finishing it is ordered like dropping it.
    pub fn gpu<'a>(&'a self, stream: &'a Stream) -> Result<GpuBytes<'a>> {
        self.call.gpu(stream)
    }

    /// How many bytes the call has on the GPU.
    pub fn gpu_len(&self) -> usize {
        self.call.gpu_len()
    }
}

impl<'a> GpuBytes<'a> {
    /// Their address in the GPU's primary context, which is a multiple of 256. `None` if it is simulated.
    pub fn address(&self) -> Option<u64> {
        Some(self.span.memory.address()? + self.span.offset as u64)
    }

    /// Copies to the host after the stream's work so far, and waits for that.
    pub fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let Some(from) = self.part(offset, bytes.len())? else { return Ok(()) };
        self.stream.queue()?.read(from, bytes, self.stream.device().wait())
    }

    /// `None` if it is empty.
    fn part(&self, offset: usize, len: usize) -> Result<Option<Span<'a>>> {
        Error::within(offset, len, self.span.len)?;
        Ok((len != 0).then_some(Span { offset: self.span.offset + offset, len, ..self.span }))
    }
}

impl GpuBytesMut<'_> {
    /// Copies from the host after the stream's work so far, and waits for that.
    pub fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        let Some(to) = self.part(offset, bytes.len())? else { return Ok(()) };
        self.stream.queue()?.write(to, bytes, self.stream.device().wait())
    }

    /// Queues setting every byte, and returns at once.
    pub fn fill(&mut self, value: u8) -> Result<()> {
        self.part(0, self.span.len)?.map_or(Ok(()), |to| self.stream.queue()?.fill(to, value))
    }

    /// Queues a copy of another sample to their start, and returns at once. Both are for the same stream.
    pub fn copy_from(&mut self, source: &GpuBytes<'_>) -> Result<()> {
        if !self.stream.is(source.stream) {
            return Err(Error::Misuse("the source is for another stream; get both for the same"));
        }
        self.part(0, source.span.len)?.map_or(Ok(()), |to| self.stream.queue()?.copy(to, source.span))
    }
}

impl<'a> Deref for GpuBytesMut<'a> {
    type Target = GpuBytes<'a>;

    fn deref(&self) -> &GpuBytes<'a> {
        &self.0
    }
}

impl fmt::Debug for GpuBytes<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("GpuBytes").field("len", &self.span.len).field("stream", self.stream).finish()
    }
}
