//! Creating shared buffers, and handing them over.

use super::Endpoint;
use crate::plain::buffer_envelope;
use crate::progress::wait::Serve;
use crate::{Deadline, Error, Result, SharedBuffer};

impl Endpoint {
    /// Creates `len` zeroed bytes that can be handed to another rank without a copy.
    ///
    /// Of the buffers that one rank has created, 256 can exist at a time.
    pub fn create_buffer(&self, len: usize) -> Result<SharedBuffer> {
        self.buffers.create(len).inspect_err(Error::trace)
    }

    /// Sends a shared buffer as a plain message. A failure hands it back.
    pub fn send_buffer(&self, to: usize, buffer: SharedBuffer) -> Result<(), Unsent> {
        self.send_buffer_by(to, buffer, Deadline::NEVER)
    }

    /// As [`send_buffer`](Self::send_buffer), with a deadline.
    pub fn send_buffer_by(&self, to: usize, buffer: SharedBuffer, deadline: impl Into<Deadline>) -> Result<(), Unsent> {
        self.send_buffer_serving(to, buffer, deadline.into(), self)
    }

    pub(super) fn send_buffer_serving(
        &self,
        to: usize,
        buffer: SharedBuffer,
        deadline: Deadline,
        serve: &impl Serve,
    ) -> Result<(), Unsent> {
        let draft = self.buffers.check_is_ours(&buffer).and_then(|()| self.draft(buffer_envelope(to), deadline, serve));
        match draft.inspect_err(Error::trace) {
            Ok(draft) => self.buffers.hand_over(buffer, to, |deed| draft.send(bytemuck::bytes_of(&deed))),
            Err(error) => return Err(Unsent { error, buffer }),
        }
        Ok(())
    }
}

/// Why [`send_buffer`](crate::Endpoint::send_buffer) failed, with the buffer that it did not send.
///
/// `?` turns it into an [`Error`], and frees the buffer.
///
/// ```
/// let endpoint = pshm::Endpoint::join()?;
/// let unsent = endpoint.send_buffer(7, endpoint.create_buffer(4096)?).unwrap_err();
/// assert!(matches!(unsent.error(), pshm::Error::NoSuchRank { .. }));
/// endpoint.send_buffer(0, unsent.into_buffer())?;
/// # Ok::<(), pshm::Error>(())
/// ```
#[derive(Debug, thiserror::Error)]
#[error("{error}")]
pub struct Unsent {
    error: Error,
    buffer: SharedBuffer,
}

impl Unsent {
    /// Why it was not sent.
    pub fn error(&self) -> &Error {
        &self.error
    }

    /// The buffer, with its bytes as they were.
    pub fn into_buffer(self) -> SharedBuffer {
        self.buffer
    }
}

impl From<Unsent> for Error {
    fn from(unsent: Unsent) -> Self {
        unsent.error
    }
}
