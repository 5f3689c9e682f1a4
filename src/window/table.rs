//! The windows that this process has mapped.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

use super::Window;
use crate::os::mutex::Mutex;
use crate::segment::extent::Commit;
use crate::segment::seat::Seat;
use crate::{Error, Result};

/// Every rank's window and the common region, each mapped on first use.
pub struct Windows {
    mapped: Box<[OnceLock<Window>]>,
    common: OnceLock<Window>,
    creating: Mutex<()>,
}

impl Windows {
    pub fn new(seat: &Seat) -> Self {
        let mapped = (0..seat.size()).map(|_| OnceLock::new()).collect();
        Self { mapped, common: OnceLock::new(), creating: Mutex::new(()) }
    }

    pub fn create(&self, seat: &Seat, len: usize, commit: Commit) -> Result<&Window> {
        let (segment, rank) = (seat.segment(), seat.rank());
        segment.origin.check()?;

        let _creating = self.creating.lock();
        let extent = &segment.members[rank].window;
        if extent.offset.load(Relaxed) != 0 {
            return Err(Error::Misuse("this rank already has a window; a rank creates one, once"));
        }
        let memory = segment.without_spares_if_need_be(rank, || segment.add_window(extent, len, commit))?;
        Ok(self.mapped[rank].get_or_init(|| Window::new(segment, rank..rank + 1, memory)))
    }

    #[inline]
    pub fn get(&self, seat: &Seat, rank: usize) -> Result<&Window> {
        match self.mapped.get(rank).and_then(OnceLock::get) {
            Some(window) => Ok(window),
            None => self.open(seat, rank),
        }
    }

    #[cold]
    fn open(&self, seat: &Seat, rank: usize) -> Result<&Window> {
        seat.check_rank(rank)?;
        let segment = seat.segment();
        let memory = segment.map_window(&segment.members[rank].window)?.ok_or(Error::NoWindow { rank })?;
        Ok(self.mapped[rank].get_or_init(|| Window::new(segment, rank..rank + 1, memory)))
    }

    pub fn common(&self, seat: &Seat) -> Result<&Window> {
        if let Some(window) = self.common.get() {
            return Ok(window);
        }
        let segment = seat.segment();
        segment.origin.check()?;
        let memory = segment.map_window(&segment.header.common)?;
        let memory = memory.ok_or(Error::Misuse("the job has no common region; give every rank a `common_len`"))?;
        Ok(self.common.get_or_init(|| Window::new(segment, 0..seat.size(), memory)))
    }
}
