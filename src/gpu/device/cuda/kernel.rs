//! Loads and launches `sweep.ptx`.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use super::context::Context;
use super::driver::{ATTRIBUTE_L2_CACHE_SIZE, ATTRIBUTE_MULTIPROCESSOR_COUNT, Driver, Handle, call};
use super::memory::Allocation;
use crate::gpu::device::backend::Wait;
use crate::{Error, Result};

const PTX: &str = concat!(include_str!("sweep.ptx"), "\0");
const WARP: u32 = 32;

pub struct Kernel {
    context: Arc<Context>,
    module: Handle,
    function: Handle,
    multiprocessors: u32,
    buffer: Allocation,
    /// The buffer's length, in 32-bit words. Never 0.
    words: u32,
}

impl Kernel {
    pub fn load(context: &Arc<Context>) -> Result<Self> {
        let multiprocessors = context.attribute(ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
        let words = (context.attribute(ATTRIBUTE_L2_CACHE_SIZE)? / 4).max(1);
        let buffer = Allocation::zeroed(context, words as usize * 4, Wait::Sleep)?;
        let mut module = Handle::default();
        // SAFETY: the pointers are to a local and to a string that ends in a null.
        context.enter(|driver| unsafe { call!(driver, cuModuleLoadData(&mut module, PTX.as_ptr().cast())) })?;
        let function = Handle::default();
        let mut kernel = Self { context: context.clone(), module, function, multiprocessors, buffer, words };
        // SAFETY: as above, and the module is loaded.
        context.enter(|driver| unsafe {
            call!(driver, cuModuleGetFunction(&mut kernel.function, module, c"sweep".as_ptr()))
        })?;
        Ok(kernel)
    }

    pub fn run(&self, time: Duration, wait: Wait) -> Result<Duration> {
        self.context.time(wait, |driver, stream| self.launch(driver, stream, time))
    }

    /// The context is current.
    pub fn launch(&self, driver: &Driver, stream: Handle, time: Duration) -> Result<()> {
        let (mut buffer, mut words, mut nanoseconds) = (self.buffer.address, self.words, time.as_nanos() as u64);
        let mut parameters: [*mut c_void; 3] =
            [(&raw mut buffer).cast(), (&raw mut words).cast(), (&raw mut nanoseconds).cast()];
        let (blocks, parameters, extra) = (self.multiprocessors, parameters.as_mut_ptr(), ptr::null_mut());
        // SAFETY: the parameters have the order and sizes that `sweep.ptx` declares, and the buffer has `words`.
        unsafe { call!(driver, cuLaunchKernel(self.function, blocks, 1, 1, WARP, 1, 1, 0, stream, parameters, extra)) }
    }
}

impl Drop for Kernel {
    fn drop(&mut self) {
        // SAFETY: this is its last use, and every launch has been waited for.
        let unloaded = self.context.enter(|driver| unsafe { call!(driver, cuModuleUnload(self.module)) });
        _ = unloaded.inspect_err(Error::trace);
    }
}
