//! Waiting for many channels, calls and jobs, directly or through a descriptor.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;

use pshm::Error;
use pshm::channel::{Notifier, Source, wait_any_by};

use super::call::pshm_call;
use super::end::{End, pshm_channel};
use crate::native::boundary::{boundary, create, deadline, given, release, slice};
use crate::native::error::{Failure, Result};
use crate::native::job::endpoint::{endpoint_of, pshm_endpoint};

/// Something to wait for. Set one field and leave the others zero, as in `{.channel = subscriber}`.
#[repr(C)]
pub struct pshm_source {
    /// One that receives is ready while a sample or a request is there. One that sends is, unless its last loan had to
    /// wait and still would.
    pub channel: *const pshm_channel,
    /// It is ready once it has an answer, or has ended.
    pub call: *const pshm_call,
    /// It is ready when its `pshm_events` would be readable.
    pub endpoint: *const pshm_endpoint,
    /// Zeros, for a later release.
    pub reserved: [u64; 2],
}

/// One descriptor for `poll` or `epoll`, which stands for any number of sources.
pub struct pshm_notifier(Notifier);

/// Up to this many sources need no allocation.
const FEW_SOURCES: usize = 16;

impl pshm_source {
    /// # Safety
    /// Its pointers are valid or NULL.
    unsafe fn get(&self) -> Result<&dyn Source> {
        // SAFETY: the caller's promise.
        Ok(match unsafe { (self.channel.as_ref(), self.call.as_ref(), self.endpoint.as_ref(), self.reserved) } {
            (Some(channel), None, None, [0, 0]) => match &channel.end {
                End::Sender(sender) => sender,
                End::Receiver(receiver) => receiver,
                End::Client(client) => client,
                End::Server(server) => server,
            },
            // SAFETY: the type's comment asks for that.
            (None, Some(call), None, [0, 0]) => unsafe { call.held() }?,
            (None, None, endpoint @ Some(_), [0, 0]) => &**endpoint_of(endpoint)?,
            (None, None, None, [0, 0]) => return Err(Failure::Null("a source")),
            _ => return Err(Failure::Argument { name: "a source", expected: "one pointer, and zeros elsewhere" }),
        })
    }
}

/// # Safety
/// As for [`slice`] and [`pshm_source::get`].
unsafe fn with_sources<T>(
    sources: *const pshm_source,
    count: usize,
    body: impl FnOnce(&[&dyn Source]) -> pshm::Result<T>,
) -> Result<T> {
    // SAFETY: the caller's promises.
    let mut sources = unsafe { slice(sources, count, "sources")?.iter().map(|source| source.get()) };
    if !(1..=FEW_SOURCES).contains(&count) {
        return Ok(body(&sources.collect::<Result<Vec<_>>>()?)?);
    }
    let mut few = [sources.next().expect("there is one")?; FEW_SOURCES];
    for (place, source) in few[1..].iter_mut().zip(sources) {
        *place = source?;
    }
    Ok(body(&few[..count])?)
}

/// Waits until one of `count` sources is ready, and gives its `index`. Use that one with PSHM_NOW, since it may have
/// nothing after all. Sources that stay ready take turns. It runs no handlers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_channel_wait_any(
    sources: *const pshm_source,
    count: usize,
    timeout: i64,
    index: Option<&mut MaybeUninit<usize>>,
) -> c_int {
    boundary(|| {
        let (index, deadline) = (given(index, "index")?.write(count), deadline(timeout)?);
        // SAFETY: the header asks for valid pointers.
        *index = unsafe { with_sources(sources, count, |sources| wait_any_by(sources, deadline)) }?;
        Ok(())
    })
}

/// Makes a notifier that watches nothing yet.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_notifier_open(notifier: Option<&mut MaybeUninit<*mut pshm_notifier>>) -> c_int {
    boundary(|| create(notifier, "notifier", || Ok(pshm_notifier(Notifier::new()?))))
}

/// The descriptor, to watch but not to read or close; or -1 for NULL.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_notifier_fd(notifier: Option<&pshm_notifier>) -> c_int {
    notifier.map_or(-1, |notifier| notifier.0.as_raw_fd())
}

/// As `pshm_channel_wait_any` with PSHM_NOW. Call it at first, and whenever the descriptor is readable.
/// If a source is ready, the descriptor becomes readable anew. After PSHM_ERR_WOULD_BLOCK it is quiet until one of
/// these sources may be. The notifier keeps no pointer to them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_notifier_watch(
    notifier: Option<&pshm_notifier>,
    sources: *const pshm_source,
    count: usize,
    index: Option<&mut MaybeUninit<usize>>,
) -> c_int {
    boundary(|| {
        let (index, notifier) = (given(index, "index")?.write(count), given(notifier, "notifier")?);
        // SAFETY: the header asks for valid pointers.
        *index =
            unsafe { with_sources(sources, count, |sources| notifier.0.watch(sources)?.ok_or(Error::WouldBlock)) }?;
        Ok(())
    })
}

/// Closes the descriptor, or does nothing for NULL.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_notifier_free(notifier: Option<Box<pshm_notifier>>) {
    release(notifier);
}
