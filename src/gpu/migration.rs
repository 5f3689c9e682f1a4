//! A task's state, which follows it from GPU to GPU.

use super::buffers::HostBuffer;
use super::copies::{Copier, check_token};
use super::device::Device;
use super::device::buffer::DeviceBuffer;
use super::task::Token;
use crate::Result;

/// How a [`TaskState`] reaches another GPU.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Migration {
    /// From GPU to GPU where they have peer access, otherwise through the host.
    Direct,
    /// Through host memory, a chunk at a time.
    ThroughHost,
    /// Copied out after each job that wrote it, and in after a move, which then needs no lock on the old GPU.
    SavedAfterEachJob,
}

/// Bytes that start as zeros, and are on whichever GPU their task was last granted.
///
/// It keeps a buffer on every GPU that it has been on, so that only a first visit allocates.
#[derive(Debug)]
pub struct TaskState {
    len: usize,
    migration: Migration,
    current: Option<DeviceBuffer>,
    /// The partition's index for the current buffer's GPU, if a token has told it.
    gpu: Option<usize>,
    spares: Vec<DeviceBuffer>,
    /// The saved copy, or else the stage for a chunk.
    host: Option<HostBuffer<'static>>,
    contents: Contents,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Contents {
    NeverWritten,
    OnGpuOnly,
    Saved,
}

impl TaskState {
    /// A state of `len` bytes, which allocates nothing until it is [brought](Self::bring_to) to a GPU.
    pub fn new(len: usize, migration: Migration) -> Self {
        let contents = Contents::NeverWritten;
        Self { len, migration, current: None, gpu: None, spares: Vec::new(), host: None, contents }
    }

    /// Makes `device`, which is `token`'s GPU, the one that holds the state. Returns whether bytes were copied.
    ///
    /// After a failure the state is whole, and where it was.
    pub fn bring_to(&mut self, device: &Device, token: Option<&mut Token>, copier: &mut Copier) -> Result<bool> {
        check_token(token.as_deref(), device)?;
        let gpu = token.as_deref().map(Token::gpu);
        if self.current.as_ref().is_some_and(|current| current.device() == device) {
            self.gpu = gpu.or(self.gpu);
            return Ok(false);
        }
        let len = self.current.as_ref().map_or(self.len, DeviceBuffer::len);
        let spare = self.spares.iter().position(|spare| spare.device() == device);
        let mut target = spare.map_or_else(|| device.allocate(len), |index| Ok(self.spares.swap_remove(index)))?;
        target.resize(len)?;
        let copied = self.copy_to(&mut target, token, copier)?;
        self.spares.extend(self.current.replace(target));
        self.gpu = gpu;
        Ok(copied)
    }

    /// The bytes on its current GPU; `None` until it has been brought to one.
    pub fn buffer(&self) -> Option<&DeviceBuffer> {
        self.current.as_ref()
    }

    /// As [`buffer`](Self::buffer), and counts the state as written.
    pub fn buffer_mut(&mut self) -> Option<&mut DeviceBuffer> {
        let buffer = self.current.as_mut()?;
        self.contents = Contents::OnGpuOnly;
        Some(buffer)
    }

    /// Call it before releasing the token. It saves the state under [`Migration::SavedAfterEachJob`].
    pub fn finish_job(&mut self, token: Option<&mut Token>, copier: &mut Copier) -> Result<()> {
        if let (Migration::SavedAfterEachJob, Contents::OnGpuOnly, Some(current)) =
            (self.migration, self.contents, &self.current)
        {
            copier.copy_out(token, current, room(&mut self.host, current.len())?)?;
            self.contents = Contents::Saved;
        }
        Ok(())
    }

    fn copy_to(&mut self, target: &mut DeviceBuffer, token: Option<&mut Token>, copier: &mut Copier) -> Result<bool> {
        let Some(source) = self.current.as_ref().filter(|source| !source.is_empty()) else { return Ok(false) };
        let len = source.len();
        match self.contents {
            Contents::NeverWritten => return Ok(false),
            Contents::Saved => copier.copy_in(token, target, room(&mut self.host, len)?)?,
            _ if self.migration == Migration::Direct && target.device().enable_peer_access(source.device())? => {
                copier.migrate(token, self.gpu, len, |chunk| target.copy_from(source, chunk))?;
            }
            _ => {
                let stage = room(&mut self.host, len.min(copier.chunk_bytes()))?;
                copier.migrate(token, self.gpu, len, |chunk| {
                    source.read(chunk.start, &mut stage[..chunk.len()])?;
                    target.write(chunk.start, &stage[..chunk.len()])
                })?;
            }
        }
        Ok(true)
    }
}

/// The first `len` bytes of a buffer that is made, or made anew, if it is too short.
fn room<'a>(host: &'a mut Option<HostBuffer<'static>>, len: usize) -> Result<&'a mut [u8]> {
    let buffer = match host.take() {
        Some(buffer) if buffer.len() >= len => buffer,
        _ => HostBuffer::options().zeroed(len)?,
    };
    Ok(&mut host.insert(buffer)[..len])
}
