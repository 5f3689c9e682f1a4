//! Host memory that GPUs copy to and from without a stop on the way.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use pshm::gpu::{Device, Pinnable, Pinned};

use super::pshm_device;
use crate::native::boundary::{boundary, create, given, release};
use crate::native::channel::end::{End, pshm_channel};
use crate::native::error::{Failure, Result};

/// Keeps host memory pinned, for all of this process's GPUs, until it is freed.
pub struct pshm_pin(#[allow(dead_code, reason = "it is kept to be dropped")] Pinned<()>);

/// Pins the program's own memory, a window, a shared buffer or a store's data, which must stay until the pin is freed.
/// It fails for a part that is pinned already, is read-only, or lies in a file on disk. For samples, see `pshm_channel_pin`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_device_pin(
    device: Option<&pshm_device>,
    data: *mut c_void,
    len: usize,
    pin: Option<&mut MaybeUninit<*mut pshm_pin>>,
) -> c_int {
    boundary(|| {
        create(pin, "pin", || {
            given((len == 0 || !data.is_null()).then_some(()), "data")?;
            data.addr()
                .checked_add(len)
                .ok_or(Failure::Argument { name: "len", expected: "a length that is not negative" })?;
            // SAFETY: the caller's promise.
            Ok(pshm_pin(unsafe { given(device, "device")?.device.pin_range(data.cast(), len) }?))
        })
    })
}

/// Pins all the memory of a channel on the host, through any of its ends, which may be freed first.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_channel_pin(
    channel: Option<&pshm_channel>,
    device: Option<&pshm_device>,
    pin: Option<&mut MaybeUninit<*mut pshm_pin>>,
) -> c_int {
    fn pin_end(device: &Device, end: impl Pinnable) -> Result<pshm_pin> {
        // SAFETY: the pin of an end keeps its channel mapped.
        Ok(pshm_pin(unsafe { device.pin(end)?.without_region() }))
    }
    boundary(|| {
        create(pin, "pin", || match (&given(channel, "channel")?.end, &given(device, "device")?.device) {
            (End::Sender(end), device) => pin_end(device, end),
            (End::Receiver(end), device) => pin_end(device, end),
            (End::Client(end), device) => pin_end(device, end),
            (End::Server(end), device) => pin_end(device, end),
        })
    })
}

/// Unpins. Copies to and from the memory must have ended.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_pin_free(pin: Option<Box<pshm_pin>>) {
    release(pin);
}
