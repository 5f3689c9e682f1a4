//! Memory on a GPU, and lending it to other processes.
#![allow(unsafe_code)]

use std::fmt;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::Device;
use super::backend::{Memory, RawHandle};
use crate::{Error, Result};

/// Bytes on a GPU, freed when dropped. Each call returns once the GPU has finished.
pub struct DeviceBuffer {
    /// `None` if it is empty: CUDA allocates no empty memory.
    memory: Option<Box<dyn Memory>>,
    len: usize,
    device: Device,
}

/// Names a [`DeviceBuffer`] to other processes. It is plain data: send it as `bytemuck::bytes_of(&handle)`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub struct IpcHandle {
    raw: RawHandle,
    len: u64,
}

// SAFETY: its fields are integers, with no padding between them.
unsafe impl Zeroable for IpcHandle {}
// SAFETY: as above.
unsafe impl Pod for IpcHandle {}
static_assertions::assert_eq_size!(IpcHandle, [u8; 72]);

impl Device {
    /// Allocates `len` zeroed bytes.
    pub fn allocate(&self, len: usize) -> Result<DeviceBuffer> {
        Error::at_most("a device buffer's length", len, isize::MAX as usize)?;
        let memory = (len > 0).then(|| self.0.gpu.alloc(len, self.wait())).transpose()?;
        Ok(DeviceBuffer { memory, len, device: self.clone() })
    }

    /// Opens a buffer that another process has [exported](DeviceBuffer::export). Both then see the same bytes.
    ///
    /// # Safety
    /// The handle is one that `export` gave, and its owner keeps that buffer until this one is dropped.
    /// CUDA leaves anything else undefined.
    pub unsafe fn import(&self, handle: &IpcHandle) -> Result<DeviceBuffer> {
        let len = handle.len as usize;
        let memory = (len > 0).then(|| self.0.gpu.import(&handle.raw, len)).transpose()?;
        Ok(DeviceBuffer { memory, len, device: self.clone() })
    }
}

impl DeviceBuffer {
    /// Its size in bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether its length is 0.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The GPU that it is on.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Its address in the GPU's primary context, for the program's own kernels. `None` if it is simulated
    /// or empty. It changes with a resize.
    pub fn address(&self) -> Option<u64> {
        self.memory.as_ref()?.address()
    }

    /// Copies from the host.
    pub fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.part(offset, bytes.len())?.map_or(Ok(()), |memory| memory.write(offset, bytes, self.device.wait()))
    }

    /// Copies to the host.
    pub fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        self.part(offset, bytes.len())?.map_or(Ok(()), |memory| memory.read(offset, bytes, self.device.wait()))
    }

    /// Copies a range of `source`, which may be on another GPU, to the same range here.
    pub fn copy_from(&mut self, source: &DeviceBuffer, range: Range<usize>) -> Result<()> {
        let len = range.end.checked_sub(range.start).ok_or(Error::Misuse("the range ends before it starts"))?;
        match self.part(range.start, len)?.zip(source.part(range.start, len)?) {
            Some((to, from)) => to.copy_from(from, range, self.device.wait()),
            None => Ok(()),
        }
    }

    /// Moves to new memory, keeping the bytes that fit and zeroing the rest. After a failure it is as it was.
    pub fn resize(&mut self, len: usize) -> Result<()> {
        if len != self.len {
            *self = self.resized(len)?;
        }
        Ok(())
    }

    /// Lends it to other processes. Do not drop or resize it until they have dropped what they imported.
    pub fn export(&self) -> Result<IpcHandle> {
        let raw = self.memory.as_ref().map_or(Ok(RawHandle::zeroed()), |memory| memory.export())?;
        Ok(IpcHandle { raw, len: self.len as u64 })
    }

    pub(crate) fn resized(&self, len: usize) -> Result<Self> {
        let mut resized = self.device.allocate(len)?;
        resized.copy_from(self, 0..len.min(self.len))?;
        Ok(resized)
    }

    pub(crate) fn check(&self, offset: usize, len: usize) -> Result<()> {
        Error::within(offset, len, self.len)
    }

    /// The memory that holds a range; `None` if the range is empty.
    fn part(&self, offset: usize, len: usize) -> Result<Option<&dyn Memory>> {
        self.check(offset, len)?;
        Ok(self.memory.as_deref().filter(|_| len > 0))
    }
}

impl fmt::Debug for DeviceBuffer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("DeviceBuffer").field("len", &self.len).field("device", &self.device).finish()
    }
}
