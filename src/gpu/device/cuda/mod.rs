//! NVIDIA's GPUs, through the driver API.
#![allow(unsafe_code)]

mod context;
mod driver;
mod kernel;
mod memory;

use std::any::Any;
use std::ffi::c_int;
use std::sync::Arc;
use std::time::Duration;

use context::Context;
use driver::{Driver, HOST_REGISTER_PORTABLE, PEER_ACCESS_ALREADY_ENABLED, TOO_MANY_PEERS, call};
use kernel::Kernel;
use memory::Allocation;

use super::backend::{Gpu, Memory, RawHandle, Wait};
use crate::{Error, Result};

/// The GPUs' UUIDs, by ordinal.
pub fn names() -> Result<Vec<String>> {
    let (driver, mut count) = (Driver::get()?, 0);
    // SAFETY: the pointer is to a local.
    unsafe { call!(driver, cuDeviceGetCount(&mut count)) }?;
    if count <= 0 {
        return Err(Error::NoGpu("NVIDIA's driver shows none; check nvidia-smi and CUDA_VISIBLE_DEVICES".into()));
    }
    let name = |ordinal| {
        let (device, mut uuid) = (device(driver, ordinal)?, [0; 16]);
        // SAFETY: the pointer is to a local of `CUuuid`'s size.
        unsafe { call!(driver, cuDeviceGetUuid_v2(&mut uuid, device)) }?;
        Ok(spell(uuid))
    };
    (0..count).map(name).collect()
}

pub(super) fn open(ordinal: usize) -> Result<Box<dyn Gpu>> {
    let driver = Driver::get()?;
    let context = Arc::new(Context::retain(driver, device(driver, ordinal as c_int)?)?);
    // Loading compiles the PTX, which must not happen under an engine lock.
    Ok(Box::new(Cuda { kernel: Kernel::load(&context)?, context }))
}

fn device(driver: &Driver, ordinal: c_int) -> Result<c_int> {
    let mut device = 0;
    // SAFETY: the pointer is to a local.
    unsafe { call!(driver, cuDeviceGet(&mut device, ordinal)) }?;
    Ok(device)
}

/// As `nvidia-smi -L` prints it, and `CUDA_VISIBLE_DEVICES` takes it.
fn spell(uuid: [u8; 16]) -> String {
    let hex = format!("{:032x}", u128::from_be_bytes(uuid));
    format!("GPU-{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])
}

struct Cuda {
    context: Arc<Context>,
    kernel: Kernel,
}

impl Gpu for Cuda {
    fn alloc(&self, len: usize, wait: Wait) -> Result<Box<dyn Memory>> {
        Ok(Box::new(Allocation::zeroed(&self.context, len, wait)?))
    }

    fn import(&self, handle: &RawHandle, len: usize) -> Result<Box<dyn Memory>> {
        Ok(Box::new(Allocation::import(&self.context, handle, len)?))
    }

    fn enable_peer_access(&self, peer: &dyn Gpu) -> Result<bool> {
        let Some(Self { context: peer, .. }) = (peer as &dyn Any).downcast_ref() else { return Ok(false) };
        self.context.enter(|driver| {
            let mut can = 0;
            // SAFETY: the pointer is to a local.
            unsafe { call!(driver, cuDeviceCanAccessPeer(&mut can, self.context.device, peer.device)) }?;
            if can == 0 {
                return Ok(false);
            }
            // SAFETY: the peer's context is retained.
            match unsafe { (driver.cuCtxEnablePeerAccess)(peer.handle, 0) } {
                PEER_ACCESS_ALREADY_ENABLED => Ok(true),
                TOO_MANY_PEERS => Ok(false),
                status => driver.check("cuCtxEnablePeerAccess", status).map(|()| true),
            }
        })
    }

    fn pin(&self, start: *mut u8, len: usize) -> Result<()> {
        // SAFETY: `Pinned` keeps the range mapped, and registering changes no byte.
        self.context
            .enter(|driver| unsafe { call!(driver, cuMemHostRegister_v2(start.cast(), len, HOST_REGISTER_PORTABLE)) })
    }

    fn unpin(&self, start: *mut u8) -> Result<()> {
        // SAFETY: `Pinned` registered this address, and every copy has been waited for.
        self.context.enter(|driver| unsafe { call!(driver, cuMemHostUnregister(start.cast())) })
    }

    fn run_kernel(&self, time: Duration, wait: Wait) -> Result<Duration> {
        self.kernel.run(time, wait)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_uuid_is_spelt_in_the_order_of_its_bytes() {
        assert_eq!(super::spell(std::array::from_fn(|index| index as u8)), "GPU-00010203-0405-0607-0809-0a0b0c0d0e0f");
    }
}
