//! Channels on a GPU. A loan's or a sample's `data` is then its header.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use pshm::channel::{GpuBytes, GpuBytesMut};

use super::answers::request_in;
use super::end::{End, pshm_channel};
use super::loan::pshm_loan;
use super::options::{Gpu, pshm_channel_options};
use super::sample::{Held, pshm_sample};
use super::sending::NO_SENDER;
use crate::native::boundary::{boundary, create, deadline, given, report, slice, slice_mut};
use crate::native::device::{pshm_device, pshm_devices, pshm_stream};
use crate::native::error::{Result, misuse};

/// Keeps the samples in this GPU's memory. The channel's types are then those of a header on the host, of up to 256 bytes.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_channel_options_set_gpu(
    options: Option<&mut pshm_channel_options>,
    device: Option<&pshm_device>,
) -> c_int {
    boundary(|| {
        given(options, "options")?.gpu = Some(Gpu::This(given(device, "device")?.device.clone()));
        Ok(())
    })
}

/// As `pshm_channel_options_set_gpu`, on whichever of these the channel is. A new one is on the first.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_channel_options_set_any_gpu(
    options: Option<&mut pshm_channel_options>,
    devices: Option<&pshm_devices>,
) -> c_int {
    boundary(|| {
        given(options, "options")?.gpu = Some(Gpu::Any(given(devices, "devices")?.devices.clone()));
        Ok(())
    })
}

/// The channel's GPU, as a new handle.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_channel_device(
    channel: Option<&pshm_channel>,
    device: Option<&mut MaybeUninit<*mut pshm_device>>,
) -> c_int {
    boundary(|| {
        create(device, "device", || {
            let found = match &given(channel, "channel")?.end {
                End::Sender(end) => end.device(),
                End::Receiver(end) => end.device(),
                End::Client(end) => end.device(),
                End::Server(end) => end.device(),
            };
            found.cloned().map(pshm_device::new).ok_or_else(|| misuse("the channel is on the host; open it on a GPU"))
        })
    })
}

/// As `pshm_channel_loan`, for `gpu_len` bytes on the GPU, and a header. A slice has 256 bytes until it is truncated.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_channel_loan_gpu(
    channel: Option<&pshm_channel>,
    gpu_len: usize,
    timeout: i64,
    loan: Option<&mut MaybeUninit<pshm_loan>>,
) -> c_int {
    boundary(|| {
        pshm_loan::fill(loan, || {
            let (channel, deadline) = (given(channel, "channel")?, deadline(timeout)?);
            match &channel.end {
                End::Sender(sender) => Ok((sender.loan_gpu(gpu_len).wait_by(deadline)?, channel.step)),
                End::Client(client) => Ok((client.loan_gpu(gpu_len).wait_by(deadline)?, channel.step)),
                _ => Err(misuse(NO_SENDER)),
            }
        })
    })
}

/// As `pshm_channel_loan_gpu`, for an answer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_answer_loan_gpu(
    request: Option<&pshm_sample>,
    gpu_len: usize,
    timeout: i64,
    loan: Option<&mut MaybeUninit<pshm_loan>>,
) -> c_int {
    // SAFETY: the type's comment asks for that.
    let request = || unsafe { request_in(request) };
    boundary(|| {
        pshm_loan::fill(loan, || {
            request().and_then(|(it, step)| Ok((it.loan_gpu(gpu_len).wait_by(deadline(timeout)?)?, step)))
        })
    })
}

/// # Safety
/// As for [`pshm_loan::lent`].
unsafe fn of_loan<'a>(loan: Option<&'a mut pshm_loan>, stream: Option<&'a pshm_stream>) -> Result<GpuBytesMut<'a>> {
    // SAFETY: the caller's promise.
    Ok(unsafe { given(loan, "loan")?.lent() }?.0.gpu(&given(stream, "stream")?.0)?)
}

/// # Safety
/// As for [`pshm_sample::held`].
unsafe fn of_sample<'a>(sample: Option<&'a pshm_sample>, stream: Option<&'a pshm_stream>) -> Result<GpuBytes<'a>> {
    let stream = &given(stream, "stream")?.0;
    // SAFETY: the caller's promise.
    Ok(match unsafe { given(sample, "sample")?.held() } {
        Some(Held::Sample(sample)) => sample.gpu(stream)?,
        Some(Held::Request(request, _)) => request.gpu(stream)?,
        None => return Err(misuse("the sample is empty; receive one first")),
    })
}

/// Gives a loan's `address` on the GPU, for work on `stream`; or NULL if that is simulated. Publishing or discarding it then
/// takes effect after all the work that the stream has by that time. It can be used on several streams.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_loan_gpu(
    loan: Option<&mut pshm_loan>,
    stream: Option<&pshm_stream>,
    address: Option<&mut MaybeUninit<*mut c_void>>,
) -> c_int {
    boundary(|| {
        // SAFETY: the type's comment asks for that.
        unsafe { of_loan(loan, stream) }.map(|bytes| report(address, bytes.address().unwrap_or(0) as *mut c_void))
    })
}

/// As `pshm_loan_gpu`, for a sample, an answer or a request, which kernels must only read. Releasing and finishing are ordered.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_sample_gpu(
    sample: Option<&pshm_sample>,
    stream: Option<&pshm_stream>,
    address: Option<&mut MaybeUninit<*const c_void>>,
) -> c_int {
    boundary(|| {
        // SAFETY: the type's comment asks for that.
        unsafe { of_sample(sample, stream) }.map(|bytes| report(address, bytes.address().unwrap_or(0) as *const c_void))
    })
}

/// Uses a loan on `stream`, to queue setting all of its bytes on the GPU. It returns at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_loan_gpu_fill(
    loan: Option<&mut pshm_loan>,
    stream: Option<&pshm_stream>,
    value: u8,
) -> c_int {
    // SAFETY: the type's comment asks for that.
    boundary(|| Ok(unsafe { of_loan(loan, stream) }?.fill(value)?))
}

/// Uses a loan on `stream`, to copy to the GPU after the stream's work so far. It waits for that.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_loan_gpu_write(
    loan: Option<&mut pshm_loan>,
    stream: Option<&pshm_stream>,
    offset: usize,
    data: *const c_void,
    len: usize,
) -> c_int {
    // SAFETY: the header asks for valid pointers.
    boundary(|| unsafe { Ok(of_loan(loan, stream)?.write(offset, slice(data.cast(), len, "data")?)?) })
}

/// Uses a sample on `stream`, to copy from the GPU after the stream's work so far. It waits for that.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_sample_gpu_read(
    sample: Option<&pshm_sample>,
    stream: Option<&pshm_stream>,
    offset: usize,
    data: *mut c_void,
    len: usize,
) -> c_int {
    // SAFETY: the header asks for valid pointers.
    boundary(|| unsafe { Ok(of_sample(sample, stream)?.read(offset, slice_mut(data.cast(), len, "data")?)?) })
}
