//! Buffers on the host, alone or paired with one on a GPU.

use std::fmt;
use std::ops::{Deref, DerefMut, Range};

use memmap2::MmapMut;

use super::copies::Copier;
use super::device::Device;
use super::device::buffer::DeviceBuffer;
use super::device::pinned::{Pinnable, sealed};
use super::task::Token;
use crate::os::limits::check_memory;
use crate::os::{Context, page_size};
use crate::{Endpoint, Error, Result, SharedBuffer};

/// Where a [`HostBuffer`] lies. By default it is private, and starts on a page.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct HostOptions<'e> {
    placement: Placement,
    endpoint: Option<&'e Endpoint>,
}

#[derive(Debug, Clone, Copy, Default)]
enum Placement {
    #[default]
    Plain,
    Aligned(usize),
    IntoPage(usize),
}

impl<'e> HostOptions<'e> {
    /// Starts it at a multiple of a power of two. Replaces [`page_offset`](Self::page_offset).
    pub fn align(self, align: usize) -> Self {
        Self { placement: Placement::Aligned(align), ..self }
    }

    /// Starts it this far into its first page. Replaces [`align`](Self::align).
    pub fn page_offset(self, offset: usize) -> Self {
        Self { placement: Placement::IntoPage(offset), ..self }
    }

    /// Puts it in a [`SharedBuffer`] of this endpoint's. An alignment above a page holds in this process only.
    pub fn shared(self, endpoint: &'e Endpoint) -> Self {
        Self { endpoint: Some(endpoint), ..self }
    }

    /// Allocates `len` bytes of 0.
    pub fn zeroed(&self, len: usize) -> Result<HostBuffer<'e>> {
        let page = page_size();
        let (align, offset) = match self.placement {
            Placement::Plain => (page, 0),
            Placement::Aligned(align) if align.is_power_of_two() => (align.max(page), 0),
            Placement::Aligned(align) => return Err(Error::setting("the alignment", align, "a power of two")),
            Placement::IntoPage(offset) => {
                Error::at_most("the page offset", offset, page - 1).map(|()| (page, offset))?
            }
        };
        let slack = align - page + offset;
        Error::at_most("a host buffer's length", len, (isize::MAX as usize).saturating_sub(slack))?;
        let pages = HostPages::new((len + slack).max(1), self.endpoint)?;
        let base = pages.bytes().as_ptr().addr();
        let start = base.next_multiple_of(align) - base + offset;
        Ok(HostBuffer { pages, range: start..start + len, options: self.clone() })
    }

    /// Allocates `len` bytes of `value`.
    pub fn filled(&self, len: usize, value: u8) -> Result<HostBuffer<'e>> {
        let mut buffer = self.zeroed(len)?;
        buffer.fill(value);
        Ok(buffer)
    }

    /// Allocates a copy of `source`.
    pub fn copied(&self, source: &[u8]) -> Result<HostBuffer<'e>> {
        let mut buffer = self.zeroed(source.len())?;
        buffer.copy_from_slice(source);
        Ok(buffer)
    }
}

/// Whole pages, so that pinning one buffer never touches another.
enum HostPages {
    Private(MmapMut),
    Shared(SharedBuffer),
}

impl HostPages {
    fn new(len: usize, endpoint: Option<&Endpoint>) -> Result<Self> {
        if let Some(endpoint) = endpoint {
            return endpoint.create_buffer(len).map(Self::Shared);
        }
        check_memory(len)?;
        MmapMut::map_anon(len).map(Self::Private).to("map a host buffer")
    }

    fn bytes(&self) -> &[u8] {
        match self {
            Self::Private(bytes) => bytes,
            Self::Shared(bytes) => bytes,
        }
    }
}

/// Bytes on the host, freed when dropped. The lifetime is that of a shared buffer's endpoint.
pub struct HostBuffer<'e> {
    pages: HostPages,
    range: Range<usize>,
    options: HostOptions<'e>,
}

impl<'e> HostBuffer<'e> {
    /// Says where a new buffer is to lie.
    pub fn options() -> HostOptions<'e> {
        HostOptions::default()
    }

    /// Moves to new memory, placed as before, keeping the bytes that fit and zeroing the rest.
    /// After a failure it is as it was.
    pub fn resize(&mut self, len: usize) -> Result<()> {
        if len != self.len() {
            let (mut resized, kept) = (self.options.zeroed(len)?, len.min(self.len()));
            resized[..kept].copy_from_slice(&self[..kept]);
            *self = resized;
        }
        Ok(())
    }

    /// The buffer to send to another rank, and where in it the bytes are. A private buffer is handed back.
    pub fn into_shared(self) -> Result<(SharedBuffer, Range<usize>), Self> {
        match self.pages {
            HostPages::Shared(buffer) => Ok((buffer, self.range)),
            HostPages::Private(_) => Err(self),
        }
    }
}

impl Deref for HostBuffer<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.pages.bytes()[self.range.clone()]
    }
}

impl DerefMut for HostBuffer<'_> {
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.pages {
            HostPages::Private(bytes) => &mut bytes[self.range.clone()],
            HostPages::Shared(bytes) => &mut bytes[self.range.clone()],
        }
    }
}

impl Pinnable for HostBuffer<'_> {}
impl sealed::Mapped for HostBuffer<'_> {
    fn range(&self) -> (*mut u8, usize) {
        (self.as_ptr().cast_mut(), self.len())
    }
}

impl fmt::Debug for HostBuffer<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("HostBuffer").field("len", &self.len()).finish_non_exhaustive()
    }
}

/// A host buffer and a device buffer of one length.
#[derive(Debug)]
pub struct BufferPair<'e> {
    host: HostBuffer<'e>,
    device: DeviceBuffer,
}

impl<'e> BufferPair<'e> {
    /// Gives `host` a zeroed twin on `device`.
    pub fn new(host: HostBuffer<'e>, device: &Device) -> Result<Self> {
        Ok(Self { device: device.allocate(host.len())?, host })
    }

    /// The half on the host.
    pub fn host(&self) -> &HostBuffer<'e> {
        &self.host
    }

    /// The bytes on the host.
    pub fn host_mut(&mut self) -> &mut [u8] {
        &mut self.host
    }

    /// The half on the GPU.
    pub fn device(&self) -> &DeviceBuffer {
        &self.device
    }

    /// Copies the host's half to the GPU, as [`Copier::copy_in`] does.
    pub fn copy_in(&mut self, token: Option<&mut Token>, copier: &mut Copier) -> Result<()> {
        copier.copy_in(token, &mut self.device, &self.host)
    }

    /// Copies the GPU's half to the host, as [`Copier::copy_out`] does.
    pub fn copy_out(&mut self, token: Option<&mut Token>, copier: &mut Copier) -> Result<()> {
        copier.copy_out(token, &self.device, &mut self.host)
    }

    /// Resizes both halves, or after a failure neither.
    pub fn resize(&mut self, len: usize) -> Result<()> {
        if len != self.host.len() {
            let device = self.device.resized(len)?;
            self.host.resize(len)?;
            self.device = device;
        }
        Ok(())
    }
}
