//! NVIDIA's GPUs, through the driver API.
#![allow(unsafe_code)]

mod context;
mod driver;
mod kernel;
mod memory;
mod pool;
mod queue;

use std::any::Any;
use std::ffi::c_int;
use std::sync::Arc;
use std::time::Duration;

use context::Context;
use driver::{
    CAPTURE_MODE_RELAXED, Driver, HOST_REGISTER_PORTABLE, Handle, INVALID_VALUE, PEER_ACCESS_ALREADY_ENABLED,
    TOO_MANY_PEERS, call,
};
use kernel::Kernel;
use memory::Allocation;
use queue::CudaStream;

use super::backend::{Gpu, Memory, Queue, RawHandle, Wait, check_pinnable};
use crate::os::descriptor::Descriptor;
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
        let (device, mut own, mut whole) = (device(driver, ordinal)?, [0; 16], [0; 16]);
        // SAFETY: the pointers are to locals of `CUuuid`'s size.
        unsafe {
            call!(driver, cuDeviceGetUuid_v2(&mut own, device)).and(call!(driver, cuDeviceGetUuid(&mut whole, device)))
        }?;
        // For a MIG device, the older call gives the UUID of the GPU that it is a part of.
        Ok(spell(if own == whole { "GPU" } else { "MIG" }, own))
    };
    (0..count).map(name).collect()
}

pub(super) fn open(ordinal: usize) -> Result<Box<dyn Gpu>> {
    let driver = Driver::get()?;
    let context = Arc::new(Context::retain(driver, device(driver, ordinal as c_int)?)?);
    // Loading compiles the PTX, which must not happen under an engine lock.
    Ok(Box::new(Cuda { kernel: Kernel::load(&context)?.into(), context }))
}

fn device(driver: &Driver, ordinal: c_int) -> Result<c_int> {
    let mut device = 0;
    // SAFETY: the pointer is to a local.
    unsafe { call!(driver, cuDeviceGet(&mut device, ordinal)) }?;
    Ok(device)
}

/// As `nvidia-smi -L` prints it, and `CUDA_VISIBLE_DEVICES` takes it.
fn spell(kind: &str, uuid: [u8; 16]) -> String {
    let hex = format!("{:032x}", u128::from_be_bytes(uuid));
    format!("{kind}-{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])
}

struct Cuda {
    context: Arc<Context>,
    kernel: Arc<Kernel>,
}

impl Gpu for Cuda {
    fn alloc(&self, len: usize, wait: Wait) -> Result<Box<dyn Memory>> {
        Ok(Box::new(Allocation::zeroed(&self.context, len, wait)?))
    }

    fn import(&self, handle: &RawHandle, len: usize) -> Result<Box<dyn Memory>> {
        Ok(Box::new(Allocation::import(&self.context, handle, len)?))
    }

    fn create_pool(&self, len: usize) -> Result<(Descriptor, Box<dyn Memory>)> {
        let (descriptor, memory) = pool::create(&self.context, len)?;
        Ok((descriptor, Box::new(memory)))
    }

    fn import_pool(&self, descriptor: &Descriptor, len: usize) -> Result<Box<dyn Memory>> {
        Ok(Box::new(pool::import(&self.context, descriptor, len)?))
    }

    fn queue(&self, raw: Option<usize>) -> Result<Box<dyn Queue>> {
        Ok(Box::new(CudaStream::new(&self.context, &self.kernel, raw.map(Handle))?))
    }

    /// Otherwise its waits would fail, and spoil the graph, while any thread of the program captures one.
    fn prepare_own_thread(&self) {
        let mut mode = CAPTURE_MODE_RELAXED;
        // SAFETY: the pointer is to a local.
        let relaxed =
            self.context.enter(|driver| unsafe { call!(driver, cuThreadExchangeStreamCaptureMode(&mut mode)) });
        _ = relaxed.inspect_err(Error::trace);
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
        self.context.enter(|driver| {
            // SAFETY: `Pinned` keeps the range mapped, and registering changes no byte.
            match unsafe { (driver.cuMemHostRegister_v2)(start.cast(), len, HOST_REGISTER_PORTABLE) } {
                INVALID_VALUE => check_pinnable(start, len).and(driver.check("cuMemHostRegister_v2", INVALID_VALUE)),
                status => driver.check("cuMemHostRegister_v2", status),
            }
        })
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
        assert_eq!(
            super::spell("GPU", std::array::from_fn(|index| index as u8)),
            "GPU-00010203-0405-0607-0809-0a0b0c0d0e0f"
        );
    }
}
