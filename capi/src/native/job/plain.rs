//! Plain messages of any length.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::Arc;

use pshm::{Endpoint, Error, Kept, Message, Peers};

use super::endpoint::{endpoint_of, pshm_endpoint};
use super::ranks::{one_or_any, one_rank, rank_list};
use crate::native::boundary::{boundary, deadline, given, release, report, slice, slice_mut};
use crate::native::error::{PSHM_NO_RANK, Result};

/// A received plain message, whose bytes are lent until `pshm_message_release`. Release only one copy of it.
#[repr(C)]
pub struct pshm_message {
    /// The rank that sent it, in the team through which it was received.
    pub source: c_int,
    /// Aligned to 8. NULL if it holds no message.
    pub payload: *const c_void,
    pub len: usize,
    /// 0, unless `pshm_team_send` gave it another.
    pub tag: u64,
    /// For a later release.
    pub reserved: [MaybeUninit<u64>; 1],
    /// pshm's own.
    pub opaque: [MaybeUninit<u64>; 13],
}

/// What lies in `opaque`, so that receiving allocates nothing.
pub(crate) struct Held {
    /// It borrows from `endpoint`, and so is dropped first.
    pub message: Received,
    pub endpoint: Arc<Endpoint>,
}

pub(crate) enum Received {
    ByEndpoint(Message<'static>),
    /// Boxed, since `opaque` has no room for it.
    ByTeam(Box<Kept>),
}

const _: () = assert!(size_of::<pshm_message>() == 144);
const _: () = assert!(size_of::<Held>() <= size_of::<[u64; 13]>() && align_of::<Held>() <= align_of::<u64>());

impl pshm_message {
    #[inline(always)]
    pub(crate) fn empty() -> Self {
        Self {
            source: PSHM_NO_RANK,
            payload: std::ptr::null(),
            len: 0,
            tag: 0,
            reserved: [MaybeUninit::uninit(); 1],
            opaque: [MaybeUninit::uninit(); 13],
        }
    }

    #[inline(always)]
    pub(crate) fn hold(&mut self, held: Held) {
        let (source, tag, payload) = match &held.message {
            Received::ByEndpoint(message) => (message.source(), message.tag(), &**message),
            Received::ByTeam(message) => (message.source(), message.tag(), &***message),
        };
        (self.source, self.tag, self.payload, self.len) =
            (source as c_int, tag, payload.as_ptr().cast(), payload.len());
        // SAFETY: its size and alignment are asserted above.
        unsafe { self.opaque.as_mut_ptr().cast::<Held>().write(held) };
    }

    /// # Safety
    /// It is all zeros, or a receive has written it and no copy of it has been taken from.
    #[inline(always)]
    pub(super) unsafe fn take(&mut self) -> Option<Held> {
        // SAFETY: `payload` is set only by `hold`.
        let held = (!self.payload.is_null()).then(|| unsafe { self.opaque.as_ptr().cast::<Held>().read() });
        *self = Self::empty();
        held
    }

    #[inline(always)]
    fn receive(&mut self, endpoint: Option<&pshm_endpoint>, from: Peers<'_>, timeout: i64) -> Result<()> {
        let endpoint = endpoint_of(endpoint)?;
        let message = endpoint.recv_from_by(from, deadline(timeout)?)?;
        // SAFETY: `Held` keeps the endpoint for as long as the message.
        let message = unsafe { std::mem::transmute::<Message<'_>, Message<'static>>(message) };
        self.hold(Held { message: Received::ByEndpoint(message), endpoint: endpoint.clone() });
        Ok(())
    }
}

/// Sends a copy of `payload`, running handlers while it waits for room.
/// Past PSHM_MAX_PAYLOAD bytes it waits until the other rank has received the message.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_send(
    endpoint: Option<&pshm_endpoint>,
    to: c_int,
    payload: *const c_void,
    len: usize,
    timeout: i64,
) -> c_int {
    boundary(|| {
        // SAFETY: the header asks for a valid pointer.
        let payload = unsafe { slice(payload.cast(), len, "payload") }?;
        Ok(endpoint_of(endpoint)?.send_by(one_rank(to, "to")?, payload, deadline(timeout)?)?)
    })
}

/// Receives from a rank or PSHM_ANY_RANK, running handlers while it waits. A failure leaves `message` empty.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_recv(
    endpoint: Option<&pshm_endpoint>,
    from: c_int,
    timeout: i64,
    message: Option<&mut MaybeUninit<pshm_message>>,
) -> c_int {
    boundary(|| {
        let message = given(message, "message")?.write(pshm_message::empty());
        message.receive(endpoint, one_or_any(from, "from")?, timeout)
    })
}

/// As `pshm_recv`, from one of `count` ranks. The others' deaths do not end it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_recv_among(
    endpoint: Option<&pshm_endpoint>,
    ranks: *const c_int,
    count: usize,
    timeout: i64,
    message: Option<&mut MaybeUninit<pshm_message>>,
) -> c_int {
    boundary(|| {
        let message = given(message, "message")?.write(pshm_message::empty());
        // SAFETY: the header asks for a valid pointer.
        message.receive(endpoint, Peers::These(&unsafe { rank_list(ranks, count) }?), timeout)
    })
}

/// Gives a message's room back to its sender, and empties it. It does nothing for an empty one or NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_message_release(message: Option<&mut pshm_message>) {
    // SAFETY: the type's comment asks for that.
    release(message.and_then(|message| unsafe { message.take() }));
}

/// Receives a rank's next message into `buffer`. `len` may be NULL.
/// With PSHM_ERR_TOO_LONG the message stays queued, and `len` gives its length too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_recv_into(
    endpoint: Option<&pshm_endpoint>,
    from: c_int,
    buffer: *mut c_void,
    capacity: usize,
    timeout: i64,
    len: Option<&mut MaybeUninit<usize>>,
) -> c_int {
    boundary(|| {
        // SAFETY: the header asks for a valid pointer.
        let buffer = unsafe { slice_mut(buffer.cast(), capacity, "buffer") }?;
        let received = endpoint_of(endpoint)?.recv_into_by(one_rank(from, "from")?, buffer, deadline(timeout)?);
        if let Ok(found) | Err(Error::TooLong { len: found, .. }) = received {
            report(len, found);
        }
        Ok(received.map(drop)?)
    })
}

/// Drops a rank's next plain message unread, and says whether there was one. `dropped` may be NULL.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_discard(
    endpoint: Option<&pshm_endpoint>,
    from: c_int,
    dropped: Option<&mut MaybeUninit<bool>>,
) -> c_int {
    boundary(|| {
        report(dropped, endpoint_of(endpoint)?.discard(one_rank(from, "from")?)?);
        Ok(())
    })
}
