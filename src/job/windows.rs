//! The endpoint's one-sided access.

use std::sync::atomic::{Ordering::SeqCst, fence};

use super::Endpoint;
use crate::segment::extent::Commit;
use crate::{Error, Result, Window};

impl Endpoint {
    /// Gives this rank its window: `len` zeroed bytes, reserved now.
    ///
    /// Each rank may do so once, with a size of its own. Pass a barrier before peers use it.
    pub fn create_window(&self, len: usize) -> Result<&Window> {
        self.windows.create(self.seat(), len, Commit::Now).inspect_err(Error::trace)
    }

    /// As [`create_window`](Self::create_window), but a page gets memory only when it is first read or
    /// written. So it may be larger than the machine's memory, and a shortage kills a process.
    pub fn create_sparse_window(&self, len: usize) -> Result<&Window> {
        self.windows.create(self.seat(), len, Commit::OnTouch).inspect_err(Error::trace)
    }

    /// A rank's window.
    #[inline]
    pub fn window(&self, rank: usize) -> Result<&Window> {
        self.windows.get(self.seat(), rank)
    }

    /// The region that belongs to the whole job: [`common_len`](crate::Builder::common_len) bytes, zeroed
    /// before the first rank joined.
    pub fn common(&self) -> Result<&Window> {
        self.windows.common(self.seat())
    }

    /// Makes this thread's earlier puts, gets and atomics take effect before its later ones, and before
    /// its later messages, whatever their targets. Never waits.
    #[inline]
    pub fn fence(&self) {
        fence(SeqCst);
    }
}
