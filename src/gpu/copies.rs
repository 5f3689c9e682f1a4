//! Copies in chunks, each under an engine lock of its own.

use std::fmt;
use std::ops::Range;
use std::time::Instant;

use super::device::Device;
use super::device::buffer::DeviceBuffer;
use super::task::{Engine, Token};
use crate::{Deadline, Error, Result};

type Report = Box<dyn FnMut(CopiedChunk) + Send>;

/// Copies S bytes in ⌈S / chunk⌉ holds of an engine lock, so that a waiter gets in after the current chunk.
///
/// Its calls take the token of the buffer's GPU, or `None` to take no locks.
pub struct Copier {
    chunk_bytes: usize,
    deadline: Deadline,
    report: Option<Report>,
}

/// What a chunk needs locked.
#[derive(Clone, Copy)]
enum Route {
    In,
    Out,
    /// From this GPU of the partition, if the source was made under a token.
    Migrate(Option<usize>),
}

/// What [`Copier::on_hold`] is told.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct CopiedChunk {
    /// `"in"`, `"out"` or `"migrate"`.
    pub route: &'static str,
    /// When its copy began.
    pub start: Instant,
    /// When its copy ended.
    pub end: Instant,
}

impl Copier {
    /// Copies at most `chunk_bytes` under one lock. `usize::MAX` makes every copy one chunk.
    pub fn new(chunk_bytes: usize) -> Result<Self> {
        if chunk_bytes == 0 {
            return Err(Error::setting("the chunk size", chunk_bytes, "at least 1 byte"));
        }
        Ok(Self { chunk_bytes, deadline: Deadline::NEVER, report: None })
    }

    /// Reports each chunk once its lock is released.
    pub fn on_hold(&mut self, report: impl FnMut(CopiedChunk) + Send + 'static) {
        self.report = Some(Box::new(report));
    }

    /// Limits every later wait for an engine lock. A copy that times out has copied its first chunks.
    pub fn set_deadline(&mut self, deadline: impl Into<Deadline>) {
        self.deadline = deadline.into();
    }

    /// Copies `from` to the start of `to`.
    pub fn copy_in(&mut self, token: Option<&mut Token>, to: &mut DeviceBuffer, from: &[u8]) -> Result<()> {
        to.check(0, from.len())?;
        check_token(token.as_deref(), to.device())?;
        self.in_chunks(token, Route::In, from.len(), |chunk| to.write(chunk.start, &from[chunk]))
    }

    /// Fills `to` from the start of `from`.
    pub fn copy_out(&mut self, token: Option<&mut Token>, from: &DeviceBuffer, to: &mut [u8]) -> Result<()> {
        from.check(0, to.len())?;
        check_token(token.as_deref(), from.device())?;
        self.in_chunks(token, Route::Out, to.len(), |chunk| from.read(chunk.start, &mut to[chunk]))
    }

    pub(super) fn chunk_bytes(&self) -> usize {
        self.chunk_bytes
    }

    /// Lets `copy` move each chunk between two GPUs, with a copy lock on both.
    pub(super) fn migrate(
        &mut self,
        token: Option<&mut Token>,
        from_gpu: Option<usize>,
        len: usize,
        copy: impl FnMut(Range<usize>) -> Result<()>,
    ) -> Result<()> {
        self.in_chunks(token, Route::Migrate(from_gpu), len, copy)
    }

    fn in_chunks(
        &mut self,
        mut token: Option<&mut Token>,
        route: Route,
        len: usize,
        mut copy: impl FnMut(Range<usize>) -> Result<()>,
    ) -> Result<()> {
        for offset in (0..len).step_by(self.chunk_bytes) {
            let lock = token.as_deref_mut().map(|token| match route {
                Route::In | Route::Migrate(None) => token.lock_by(Engine::CopyIn, self.deadline),
                Route::Out => token.lock_by(Engine::CopyOut, self.deadline),
                Route::Migrate(Some(from_gpu)) => token.lock_migration_by(from_gpu, self.deadline),
            });
            let (guard, start) = (lock.transpose()?, Instant::now());
            copy(offset..len.min(offset.saturating_add(self.chunk_bytes)))?;
            let end = Instant::now();
            drop(guard);
            if let Some(report) = &mut self.report {
                report(CopiedChunk { route: route.name(), start, end });
            }
        }
        Ok(())
    }
}

/// Another GPU's token would lock the wrong engine.
pub(super) fn check_token(token: Option<&Token>, device: &Device) -> Result<()> {
    match token.map(|token| &token.gpus()[token.gpu()]) {
        Some(name) if name != device.name() && name.parse() != Ok(device.ordinal()) => {
            Err(Error::Misuse("the token is for another GPU; name the partition's GPUs as `Devices::names` does"))
        }
        _ => Ok(()),
    }
}

impl Route {
    fn name(self) -> &'static str {
        match self {
            Self::In => "in",
            Self::Out => "out",
            Self::Migrate(_) => "migrate",
        }
    }
}

impl fmt::Debug for Copier {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Copier").field("chunk_bytes", &self.chunk_bytes).finish_non_exhaustive()
    }
}
