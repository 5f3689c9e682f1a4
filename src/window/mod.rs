//! Windows: memory that a rank opens to all its peers.
#![allow(unsafe_code)]

use std::fmt;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Mutex, OnceLock, PoisonError};

use crate::net::Net;
use crate::os::fork::Origin;
use crate::os::memory::Region;
use crate::{Error, Result};

/// A page-aligned region of one rank, which any rank may read or overwrite at any time.
///
/// So safe code copies in and out. A copy that races with a write sees a mix of old and new bytes.
pub struct Window {
    region: Region,
    origin: Origin,
}

impl Window {
    /// Its size in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.region.len()
    }

    /// Whether its size is 0.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Copies `bytes` into the window at `offset`.
    #[inline]
    pub fn put(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.check(offset, bytes.len()).map(|()| self.region.write(offset, bytes))
    }

    /// Fills `bytes` from the window at `offset`.
    #[inline]
    pub fn get(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        self.check(offset, bytes.len()).map(|()| self.region.read(offset, bytes))
    }

    /// Its address in this process, valid while the endpoint lives. Other processes have others.
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.region.pointer(0, 0).as_ptr()
    }

    /// Borrows a range without copying it.
    ///
    /// # Safety
    /// No thread of any rank may write to the range while the slice lives.
    #[inline]
    pub unsafe fn slice(&self, offset: usize, len: usize) -> Result<&[u8]> {
        // SAFETY: the caller keeps writers away.
        self.check(offset, len).map(|()| unsafe { self.region.bytes(offset, len) })
    }

    #[inline]
    pub(crate) fn check(&self, offset: usize, len: usize) -> Result<()> {
        self.origin.check()?;
        if self.region.contains(offset, len) {
            Ok(())
        } else {
            Err(Error::OutsideWindow { offset, len, size: self.len() })
        }
    }
}

impl fmt::Debug for Window {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Window").field("len", &self.len()).finish_non_exhaustive()
    }
}

/// Every rank's window, each mapped on first use.
pub struct Windows {
    mapped: Box<[OnceLock<Window>]>,
    creating: Mutex<()>,
}

impl Windows {
    pub fn new(net: &Net) -> Self {
        Self { mapped: (0..net.size()).map(|_| OnceLock::new()).collect(), creating: Mutex::new(()) }
    }

    pub fn create(&self, net: &Net, len: usize) -> Result<&Window> {
        let segment = net.segment();
        segment.origin.check()?;

        let _creating = self.creating.lock().unwrap_or_else(PoisonError::into_inner);
        let extent = &segment.members[net.rank()].window;
        if extent.offset.load(Relaxed) != 0 {
            return Err(Error::Misuse("this rank already has a window; a rank creates one, once"));
        }
        let span = segment.add_extent(len)?;
        let window = map(net, span.offset, len).inspect_err(|_| segment.file.discard(span.offset, span.len))?;
        extent.len.store(len as u64, Relaxed);
        extent.offset.store(span.offset as u64, Release);
        Ok(self.mapped[net.rank()].get_or_init(|| window))
    }

    #[inline]
    pub fn get(&self, net: &Net, rank: usize) -> Result<&Window> {
        match self.mapped.get(rank).and_then(OnceLock::get) {
            Some(window) => Ok(window),
            None => self.open(net, rank),
        }
    }

    #[cold]
    fn open(&self, net: &Net, rank: usize) -> Result<&Window> {
        net.check_rank(rank)?;
        let extent = &net.segment().members[rank].window;
        let offset = extent.offset.load(Acquire) as usize;
        if offset == 0 {
            return Err(Error::NoWindow { rank });
        }
        let window = map(net, offset, extent.len.load(Relaxed) as usize)?;
        Ok(self.mapped[rank].get_or_init(|| window))
    }
}

fn map(net: &Net, offset: usize, len: usize) -> Result<Window> {
    let segment = net.segment();
    Ok(Window { region: segment.map_extent(offset, len)?, origin: segment.origin })
}
