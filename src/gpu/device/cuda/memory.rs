//! Memory on a CUDA GPU, allocated here or lent by another process.
#![allow(unsafe_code)]

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use super::context::Context;
use super::driver::{Address, IPC_LAZY_ENABLE_PEER_ACCESS, IpcMemHandle, call};
use crate::gpu::device::backend::{MIXED, Memory, RawHandle, Span, Wait};
use crate::{Error, Result};

pub struct Allocation {
    pub context: Arc<Context>,
    pub address: Address,
    pub ending: Ending,
}

/// What dropping an allocation has to undo. The last two are a pool's, with its length.
pub enum Ending {
    Free,
    Close,
    Unreserve(usize),
    Unmap(usize),
}

impl Allocation {
    pub fn zeroed(context: &Arc<Context>, len: usize, wait: Wait) -> Result<Self> {
        let mut address = 0;
        // SAFETY: the pointer is to a local.
        context.enter(|driver| unsafe { call!(driver, cuMemAlloc_v2(&mut address, len)) })?;
        let allocation = Self { context: context.clone(), address, ending: Ending::Free };
        // SAFETY: the range is the allocation.
        context.run(wait, |driver, stream| unsafe { call!(driver, cuMemsetD8Async(address, 0, len, stream)) })?;
        Ok(allocation)
    }

    pub fn import(context: &Arc<Context>, handle: &RawHandle, len: usize) -> Result<Self> {
        let (handle, mut address, mut base, mut size) = (IpcMemHandle(*handle), 0, 0, 0);
        // SAFETY: the pointer is to a local, and the caller of `Device::import` vouches for the handle.
        context.enter(|driver| unsafe {
            call!(driver, cuIpcOpenMemHandle_v2(&mut address, handle, IPC_LAZY_ENABLE_PEER_ACCESS))
        })?;
        let allocation = Self { context: context.clone(), address, ending: Ending::Close };
        // SAFETY: the pointers are to locals.
        context.enter(|driver| unsafe { call!(driver, cuMemGetAddressRange_v2(&mut base, &mut size, address)) })?;
        Error::at_most("the length in an IPC handle", len, size.saturating_sub((address - base) as usize))?;
        Ok(allocation)
    }

    pub fn address_of(span: Span<'_>) -> Result<Address> {
        Ok((span.memory as &dyn Any).downcast_ref::<Self>().ok_or(MIXED)?.at(span.offset))
    }

    fn at(&self, offset: usize) -> Address {
        self.address + offset as Address
    }
}

impl Memory for Allocation {
    fn address(&self) -> Option<u64> {
        Some(self.at(0))
    }

    fn write(&self, offset: usize, bytes: &[u8], wait: Wait) -> Result<()> {
        // SAFETY: `DeviceBuffer` has checked the range, and `run` outlasts the copy.
        self.context.run(wait, |driver, stream| unsafe {
            call!(driver, cuMemcpyHtoDAsync_v2(self.at(offset), bytes.as_ptr().cast(), bytes.len(), stream))
        })
    }

    fn read(&self, offset: usize, bytes: &mut [u8], wait: Wait) -> Result<()> {
        // SAFETY: as above.
        self.context.run(wait, |driver, stream| unsafe {
            call!(driver, cuMemcpyDtoHAsync_v2(bytes.as_mut_ptr().cast(), self.at(offset), bytes.len(), stream))
        })
    }

    fn copy_from(&self, source: &dyn Memory, range: Range<usize>, wait: Wait) -> Result<()> {
        let source = (source as &dyn Any).downcast_ref::<Self>().ok_or(MIXED)?;
        let (to, from) = (self.at(range.start), source.at(range.start));
        // SAFETY: as above. The driver itself stages the copy in host memory if there is no peer access.
        self.context.run(wait, |driver, stream| unsafe {
            call!(driver, cuMemcpyPeerAsync(to, self.context.handle, from, source.context.handle, range.len(), stream))
        })
    }

    fn export(&self) -> Result<RawHandle> {
        let mut handle = IpcMemHandle([0; size_of::<RawHandle>()]);
        // SAFETY: the pointer is to a local, and the address is the start of a live allocation.
        self.context.enter(|driver| unsafe { call!(driver, cuIpcGetMemHandle(&mut handle, self.address)) })?;
        Ok(handle.0)
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: this is its last use, and every call that used it has waited for the GPU.
        let freed = self.context.enter(|driver| unsafe {
            match self.ending {
                Ending::Free => call!(driver, cuMemFree_v2(self.address)),
                Ending::Close => call!(driver, cuIpcCloseMemHandle(self.address)),
                Ending::Unreserve(len) => call!(driver, cuMemAddressFree(self.address, len)),
                Ending::Unmap(len) => call!(driver, cuMemUnmap(self.address, len))
                    .and_then(|()| call!(driver, cuMemAddressFree(self.address, len))),
            }
        });
        _ = freed.inspect_err(Error::trace);
    }
}
