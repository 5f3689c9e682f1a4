//! GPU memory that a descriptor stands for. It lasts until every descriptor and mapping of it has gone.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::Arc;

use nix::fcntl::{FcntlArg, FdFlag, fcntl};

use super::context::Context;
use super::driver::{Access, Driver, GRANULARITY_MINIMUM, HANDLE_POSIX_DESCRIPTOR, OUT_OF_MEMORY, Properties, call};
use super::memory::{Allocation, Ending};
use crate::os::Context as _;
use crate::os::descriptor::{Descriptor, InChild};
use crate::{Error, Result};

/// The driver's own handle, which only mapping and exporting need.
struct Physical<'a> {
    driver: &'a Driver,
    handle: u64,
}

impl Drop for Physical<'_> {
    fn drop(&mut self) {
        // SAFETY: this is its last use. A mapping stays valid without it.
        unsafe { (self.driver.cuMemRelease)(self.handle) };
    }
}

pub fn create(context: &Arc<Context>, len: usize) -> Result<(Descriptor, Allocation)> {
    context.enter(|driver| {
        let (len, mut handle, mut raw) = (rounded(context, len)?, 0, -1 as c_int);
        // SAFETY: the pointers are to locals.
        match unsafe { (driver.cuMemCreate)(&mut handle, len, &Properties::on(context.device), 0) } {
            OUT_OF_MEMORY => return Err(shortage(driver, len)),
            status => driver.check("cuMemCreate", status)?,
        }
        let physical = Physical { driver, handle };
        // SAFETY: for this type of handle it writes an `int`, a new descriptor that is the caller's to close.
        let exported = unsafe {
            call!(driver, cuMemExportToShareableHandle((&raw mut raw).cast(), handle, HANDLE_POSIX_DESCRIPTOR, 0))?;
            OwnedFd::from_raw_fd(raw)
        };
        let keep = || fcntl(&exported, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).map(|_| exported);
        Ok((Descriptor::new(InChild::Closed, keep).to("keep a GPU's pool")?, map(context, &physical, len)?))
    })
}

pub fn import(context: &Arc<Context>, pool: &Descriptor, len: usize) -> Result<Allocation> {
    context.enter(|driver| {
        let (mut handle, number) = (0, std::ptr::without_provenance_mut::<c_void>(pool.get()?.as_raw_fd() as usize));
        // SAFETY: the first pointer is to a local. The second is the descriptor's value, as this type of handle asks.
        unsafe { call!(driver, cuMemImportFromShareableHandle(&mut handle, number, HANDLE_POSIX_DESCRIPTOR)) }?;
        map(context, &Physical { driver, handle }, rounded(context, len)?)
    })
}

fn rounded(context: &Context, len: usize) -> Result<usize> {
    let (mut step, properties) = (0, Properties::on(context.device));
    // SAFETY: the pointers are to locals.
    unsafe { call!(context.driver, cuMemGetAllocationGranularity(&mut step, &properties, GRANULARITY_MINIMUM)) }?;
    Ok(len.next_multiple_of(step.max(1)))
}

fn shortage(driver: &Driver, needed: usize) -> Error {
    let (mut free, mut total) = (0, 0);
    // SAFETY: the pointers are to locals, which a failure leaves at 0.
    unsafe { (driver.cuMemGetInfo_v2)(&mut free, &mut total) };
    Error::NoMemory { needed: needed as u64, free: free as u64, limit: "the GPU's memory" }
}

fn map(context: &Arc<Context>, physical: &Physical<'_>, len: usize) -> Result<Allocation> {
    let (driver, mut address) = (physical.driver, 0);
    // SAFETY: the pointer is to a local. The default alignment suits the granularity.
    unsafe { call!(driver, cuMemAddressReserve(&mut address, len, 0, 0, 0)) }?;
    let mut allocation = Allocation { context: context.clone(), address, ending: Ending::Unreserve(len) };
    // SAFETY: the range is reserved, and as long as the memory.
    unsafe { call!(driver, cuMemMap(address, len, 0, physical.handle, 0)) }?;
    allocation.ending = Ending::Unmap(len);
    // SAFETY: the range is mapped, and the pointer is to one value.
    unsafe { call!(driver, cuMemSetAccess(address, len, &Access::for_all_use(context.device), 1)) }?;
    Ok(allocation)
}
