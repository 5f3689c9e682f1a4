//! The error that hands a shared buffer back.

use crate::{Error, SharedBuffer};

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
    pub(super) error: Error,
    pub(super) buffer: SharedBuffer,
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
