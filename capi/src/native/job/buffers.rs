//! Shared buffers, which change hands without a copy.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use pshm::{Error, SharedBuffer};

use super::endpoint::{endpoint_of, pshm_endpoint};
use super::plain::{Held, Received, pshm_message};
use super::ranks::one_rank;
use crate::native::boundary::{boundary, create, deadline, given, release};

/// Page-aligned bytes that one rank owns at a time.
pub struct pshm_shared_buffer {
    bytes: SharedBuffer,
    pid: u32,
}

impl pshm_shared_buffer {
    fn new(bytes: SharedBuffer) -> Self {
        Self { bytes, pid: std::process::id() }
    }
}

/// Creates `len` zeroed bytes that can be sent without a copy.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_shared_buffer_create(
    endpoint: Option<&pshm_endpoint>,
    len: usize,
    buffer: Option<&mut MaybeUninit<*mut pshm_shared_buffer>>,
) -> c_int {
    boundary(|| create(buffer, "buffer", || Ok(pshm_shared_buffer::new(endpoint_of(endpoint)?.create_buffer(len)?))))
}

/// Its address, valid until it is sent or freed.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_shared_buffer_data(
    buffer: Option<&mut pshm_shared_buffer>,
    data: Option<&mut MaybeUninit<*mut c_void>>,
) -> c_int {
    boundary(|| {
        let buffer = given(buffer, "buffer")?;
        if buffer.pid != std::process::id() {
            return Err(Error::Forked.into());
        }
        given(data, "data")?.write(buffer.bytes.as_mut_ptr().cast());
        Ok(())
    })
}

/// Its length; or 0 for NULL.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_shared_buffer_len(buffer: Option<&pshm_shared_buffer>) -> usize {
    buffer.map_or(0, |buffer| buffer.bytes.len())
}

/// Frees a buffer, or does nothing for NULL.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_shared_buffer_free(buffer: Option<Box<pshm_shared_buffer>>) {
    release(buffer);
}

/// Sends `*buffer` as a plain message, and sets it to NULL. After a failure it is still the caller's.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_send_shared_buffer(
    endpoint: Option<&pshm_endpoint>,
    to: c_int,
    buffer: Option<&mut Option<Box<pshm_shared_buffer>>>,
    timeout: i64,
) -> c_int {
    boundary(|| {
        let (endpoint, to, deadline) = (endpoint_of(endpoint)?, one_rank(to, "to")?, deadline(timeout)?);
        let place = given(buffer, "buffer")?;
        let mut handle = given(place.take(), "*buffer")?;
        let Err(unsent) = endpoint.send_buffer_by(to, handle.bytes, deadline) else { return Ok(()) };
        let error = unsent.error().clone();
        // The same box, since the caller may have copies of its address.
        handle.bytes = unsent.into_buffer();
        *place = Some(handle);
        Err(error.into())
    })
}

/// Takes the shared buffer that a message is, and empties the message. For any other message, it gives NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_message_take_buffer(
    message: Option<&mut pshm_message>,
    buffer: Option<&mut MaybeUninit<*mut pshm_shared_buffer>>,
) -> c_int {
    boundary(|| {
        let buffer = given(buffer, "buffer")?.write(std::ptr::null_mut());
        let place = given(message, "message")?;
        // SAFETY: the type's comment asks for that.
        let Held { message, endpoint } =
            unsafe { place.take() }.ok_or(Error::Misuse("the message is empty; receive one first"))?;
        let taken = match message {
            Received::ByEndpoint(message) => message.into_buffer().map_err(Received::ByEndpoint),
            Received::ByTeam(message) => message.into_buffer().map_err(|kept| Received::ByTeam(kept.into())),
        };
        match taken {
            Ok(shared) => *buffer = Box::into_raw(Box::new(pshm_shared_buffer::new(shared))),
            Err(message) => place.hold(Held { message, endpoint }),
        }
        Ok(())
    })
}
