//! What a handler is given.

use std::fmt;
use std::ops::{Deref, Range};

use super::Endpoint;
use super::kept::Kept;
use super::outgoing::Outgoing;
use crate::am::long::{self, LONG};
use crate::am::reply::ReplyRoom;
use crate::ring::inbox::Parcel;

/// A request or a reply, as its handler sees it.
#[derive(Clone, Copy)]
pub struct ActiveMessage<'a> {
    pub(super) endpoint: &'a Endpoint,
    pub(super) parcel: &'a Parcel<'a>,
}

impl<'a> ActiveMessage<'a> {
    /// The rank that sent it.
    #[inline]
    pub fn source(&self) -> usize {
        self.parcel.source
    }

    /// Its arguments.
    #[inline]
    pub fn args(&self) -> &'a [u32] {
        self.parcel.args()
    }

    /// A Medium message's payload, aligned to 8 bytes. Empty for the others.
    #[inline]
    pub fn payload(&self) -> &'a [u8] {
        if self.parcel.tag() & LONG == 0 { self.parcel.payload } else { &self.parcel.payload[..0] }
    }

    /// Where in this rank's window a Long message's payload has landed.
    #[inline]
    pub fn landed(&self) -> Option<Range<usize>> {
        long::landed(self.parcel)
    }

    /// Keeps its source, arguments and Medium payload for after the handler has returned.
    pub fn keep(&self) -> Kept {
        Kept { source: self.source(), tag: 0, args: self.args().into(), body: self.parcel.keep(self.payload().len()) }
    }

    /// The endpoint that received it.
    #[inline]
    pub fn endpoint(&self) -> &'a Endpoint {
        self.endpoint
    }
}

impl fmt::Debug for ActiveMessage<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut message = formatter.debug_struct("ActiveMessage");
        message.field("source", &self.source()).field("args", &self.args()).finish_non_exhaustive()
    }
}

/// An active message that can be answered, once.
///
/// ```compile_fail,E0382
/// pshm::Endpoint::builder().on_request(1, |request| {
///     request.reply(1).send()?;
///     request.reply(1).send()
/// });
/// ```
///
/// A reply cannot be answered:
///
/// ```compile_fail,E0599
/// pshm::Endpoint::builder().on_reply(1, |reply| reply.reply(1).send());
/// ```
pub struct Request<'a>(pub(super) ActiveMessage<'a>, pub(super) ReplyRoom<'a>);

impl<'a> Request<'a> {
    /// Starts the reply, for the source's reply handler `id`.
    ///
    /// Sending it never waits. If the source has gone, it is dropped without an error.
    #[inline]
    pub fn reply(self, id: u16) -> Outgoing<'a> {
        Outgoing::new(self.0.endpoint, self.source(), id, Some(self.1))
    }
}

impl<'a> Deref for Request<'a> {
    type Target = ActiveMessage<'a>;

    #[inline]
    fn deref(&self) -> &ActiveMessage<'a> {
        &self.0
    }
}

impl fmt::Debug for Request<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}
