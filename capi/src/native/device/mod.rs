//! GPUs, their memory and their streams.

mod buffer;
mod pin;
mod stream;

use std::ffi::{CString, c_char, c_int};
use std::mem::MaybeUninit;
use std::time::Duration;

use pshm::gpu::{Device, Devices};

pub(super) use self::stream::pshm_stream;
use super::boundary::{boundary, create, given, release, report, text};
use super::error::{Failure, Result};
use super::store::c_text;

/// The GPUs that this process can open. The manual is docs/languages/c-channels.md.
pub struct pshm_devices {
    pub(super) devices: Devices,
    names: Vec<CString>,
}

/// An open GPU, which threads may share. It stays open for as long as anything that was made with it.
pub struct pshm_device {
    pub(super) device: Device,
    name: CString,
}

impl pshm_devices {
    fn new(devices: Devices) -> Self {
        Self { names: devices.names().iter().map(|name| c_text(name)).collect(), devices }
    }
}

impl pshm_device {
    pub(super) fn new(device: Device) -> Self {
        Self { name: c_text(device.name()), device }
    }
}

/// Those that NVIDIA's driver shows. It fails with PSHM_ERR_NO_GPU unless pshm was built with FEATURES=cuda.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_devices_cuda(devices: Option<&mut MaybeUninit<*mut pshm_devices>>) -> c_int {
    boundary(|| create(devices, "devices", || Ok(pshm_devices::new(Devices::cuda()?))))
}

/// From 1 to 64 simulated GPUs, which keep their bytes in host memory.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_devices_simulated(count: usize, devices: Option<&mut MaybeUninit<*mut pshm_devices>>) -> c_int {
    boundary(|| create(devices, "devices", || Ok(pshm_devices::new(Devices::simulated(count)?))))
}

#[unsafe(no_mangle)]
pub extern "C" fn pshm_devices_free(devices: Option<Box<pshm_devices>>) {
    release(devices);
}

/// How many there are; or 0 for NULL.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_devices_count(devices: Option<&pshm_devices>) -> c_int {
    devices.map_or(0, |devices| devices.names.len() as c_int)
}

/// A GPU's UUID, or "simulated-0" and so on, which lasts as long as the handle; or NULL if there is no such GPU.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_devices_name(devices: Option<&pshm_devices>, ordinal: c_int) -> *const c_char {
    devices.and_then(|devices| devices.names.get(ordinal as usize)).map_or(std::ptr::null(), |name| name.as_ptr())
}

/// Opens a GPU by its name, or by its ordinal in this process, such as "0".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_device_open(
    devices: Option<&pshm_devices>,
    name: *const c_char,
    device: Option<&mut MaybeUninit<*mut pshm_device>>,
) -> c_int {
    // SAFETY: the header asks for a valid pointer.
    let open = || Ok(pshm_device::new(given(devices, "devices")?.devices.open(unsafe { text(name, "name") }?)?));
    boundary(|| create(device, "device", open))
}

#[unsafe(no_mangle)]
pub extern "C" fn pshm_device_free(device: Option<Box<pshm_device>>) {
    release(device);
}

/// Its name, which lasts as long as the handle; or NULL for NULL.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_device_name(device: Option<&pshm_device>) -> *const c_char {
    device.map_or(std::ptr::null(), |device| device.name.as_ptr())
}

/// Its number in this process, for cudaSetDevice; or -1 for NULL.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_device_ordinal(device: Option<&pshm_device>) -> c_int {
    device.map_or(-1, |device| device.device.ordinal() as c_int)
}

/// Makes threads spin, not sleep, until the GPU has finished.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_device_set_spinning(device: Option<&pshm_device>, spins: bool) -> c_int {
    boundary(|| given(device, "device").map(|device| device.device.set_spinning(spins)))
}

/// Lets it copy from `peer` without passing through host memory. `is_enabled`, which may be NULL, says whether the two can.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_device_enable_peer_access(
    device: Option<&pshm_device>,
    peer: Option<&pshm_device>,
    is_enabled: Option<&mut MaybeUninit<bool>>,
) -> c_int {
    boundary(|| {
        report(is_enabled, given(device, "device")?.device.enable_peer_access(&given(peer, "peer")?.device)?);
        Ok(())
    })
}

fn kernel_time(nanoseconds: i64) -> Result<Duration> {
    let negative = Failure::Argument { name: "nanoseconds", expected: "a number that is not negative" };
    nanoseconds.try_into().map(Duration::from_nanos).or(Err(negative))
}
