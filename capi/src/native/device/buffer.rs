//! Memory on a GPU, and lending it to other processes.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use pshm::gpu::DeviceBuffer;

use super::pshm_device;
use crate::native::boundary::{boundary, create, given, release, slice, slice_mut};
use crate::native::error::Failure;

/// Bytes on a GPU. Each call returns once the GPU has finished. While one thread changes it, no other may use it.
pub struct pshm_device_buffer(DeviceBuffer);

/// Names a device buffer to other processes. It is plain data, to send in a message.
#[repr(C)]
pub struct pshm_ipc_handle {
    pub opaque: [u64; 9],
}

/// Allocates `len` zeroed bytes.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_device_buffer_new(
    device: Option<&pshm_device>,
    len: usize,
    buffer: Option<&mut MaybeUninit<*mut pshm_device_buffer>>,
) -> c_int {
    boundary(|| create(buffer, "buffer", || Ok(pshm_device_buffer(given(device, "device")?.device.allocate(len)?))))
}

#[unsafe(no_mangle)]
pub extern "C" fn pshm_device_buffer_free(buffer: Option<Box<pshm_device_buffer>>) {
    release(buffer);
}

/// Its size in bytes; or 0 for NULL.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_device_buffer_len(buffer: Option<&pshm_device_buffer>) -> usize {
    buffer.map_or(0, |buffer| buffer.0.len())
}

/// Its address in the GPU's primary context, until it is resized; or NULL if it is simulated or empty.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_device_buffer_address(buffer: Option<&pshm_device_buffer>) -> *mut c_void {
    buffer.and_then(|buffer| buffer.0.address()).unwrap_or(0) as *mut c_void
}

/// Copies from the host.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_device_buffer_write(
    buffer: Option<&mut pshm_device_buffer>,
    offset: usize,
    data: *const c_void,
    len: usize,
) -> c_int {
    // SAFETY: the header asks for a valid pointer.
    boundary(|| Ok(given(buffer, "buffer")?.0.write(offset, unsafe { slice(data.cast(), len, "data") }?)?))
}

/// Copies to the host.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_device_buffer_read(
    buffer: Option<&pshm_device_buffer>,
    offset: usize,
    data: *mut c_void,
    len: usize,
) -> c_int {
    // SAFETY: the header asks for a valid pointer.
    boundary(|| Ok(given(buffer, "buffer")?.0.read(offset, unsafe { slice_mut(data.cast(), len, "data") }?)?))
}

/// Copies a range of `source`, which is another buffer and may be on another GPU, to the same range of `buffer`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_device_buffer_copy(
    buffer: *mut pshm_device_buffer,
    source: *const pshm_device_buffer,
    offset: usize,
    len: usize,
) -> c_int {
    boundary(|| {
        if std::ptr::eq(buffer, source) && !buffer.is_null() {
            return Err(Failure::Argument { name: "source", expected: "another buffer" });
        }
        // SAFETY: the header asks for valid pointers, and they differ.
        let (buffer, source) = unsafe { (given(buffer.as_mut(), "buffer")?, given(source.as_ref(), "source")?) };
        Ok(buffer.0.copy_from(&source.0, offset..offset.saturating_add(len))?)
    })
}

/// Moves to new memory, keeping the bytes that fit and zeroing the rest. After a failure it is as it was.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_device_buffer_resize(buffer: Option<&mut pshm_device_buffer>, len: usize) -> c_int {
    boundary(|| Ok(given(buffer, "buffer")?.0.resize(len)?))
}

/// Lends it to other processes. Do not free or resize it until they have freed what they imported.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_device_buffer_export(
    buffer: Option<&pshm_device_buffer>,
    handle: Option<&mut MaybeUninit<pshm_ipc_handle>>,
) -> c_int {
    boundary(|| {
        given(handle, "handle")?
            .write(pshm_ipc_handle { opaque: bytemuck::cast(given(buffer, "buffer")?.0.export()?) });
        Ok(())
    })
}

/// Opens a buffer that another process has exported, and keeps. Both then see the same bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_device_buffer_import(
    device: Option<&pshm_device>,
    handle: Option<&pshm_ipc_handle>,
    buffer: Option<&mut MaybeUninit<*mut pshm_device_buffer>>,
) -> c_int {
    boundary(|| {
        create(buffer, "buffer", || {
            let (device, handle) = (given(device, "device")?, bytemuck::cast(given(handle, "handle")?.opaque));
            // SAFETY: the caller's promise.
            Ok(pshm_device_buffer(unsafe { device.device.import(&handle) }?))
        })
    })
}
