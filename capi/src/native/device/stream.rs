//! Streams, after whose work a channel's samples are published and released.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use pshm::gpu::Stream;

use super::{kernel_time, pshm_device};
use crate::native::boundary::{boundary, create, given, release};

/// A CUDA stream, or a simulated one. Threads may share it.
pub struct pshm_stream(pub(crate) Stream);

/// A new stream. With CUDA it does not wait for the default stream.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_stream_new(
    device: Option<&pshm_device>,
    stream: Option<&mut MaybeUninit<*mut pshm_stream>>,
) -> c_int {
    boundary(|| create(stream, "stream", || Ok(pshm_stream(given(device, "device")?.device.stream()?))))
}

/// One of the program's own: a cudaStream_t or CUstream of this GPU's primary context. NULL is the default stream.
/// Keep that until this handle is freed, and the samples that were used on it are published or released.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_stream_adopt(
    device: Option<&pshm_device>,
    cuda_stream: *mut c_void,
    stream: Option<&mut MaybeUninit<*mut pshm_stream>>,
) -> c_int {
    // SAFETY: the caller's promise.
    let adopt = || Ok(pshm_stream(unsafe { given(device, "device")?.device.adopt_stream(cuda_stream) }?));
    boundary(|| create(stream, "stream", adopt))
}

/// Samples that were used on it stay ordered after it.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_stream_free(stream: Option<Box<pshm_stream>>) {
    release(stream);
}

/// Its cudaStream_t; or NULL if it is simulated.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_stream_raw(stream: Option<&pshm_stream>) -> *mut c_void {
    stream.and_then(|stream| stream.0.as_raw()).unwrap_or_default()
}

/// Queues a kernel that keeps the GPU busy for that long, and returns at once.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_stream_start_kernel(stream: Option<&pshm_stream>, nanoseconds: i64) -> c_int {
    boundary(|| Ok(given(stream, "stream")?.0.start_kernel(kernel_time(nanoseconds)?)?))
}

/// Waits for its work so far, and until the samples that wait for that have been published or released.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_stream_synchronize(stream: Option<&pshm_stream>) -> c_int {
    boundary(|| Ok(given(stream, "stream")?.0.synchronize()?))
}
