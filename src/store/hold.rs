//! A member's hold on an entry, which keeps its memory from being reused.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::{Arc, MutexGuard};

use super::Inner;
use super::entries::Found;
use super::format::{BLOCK_ALIGN, Entry};
use super::journal::Directory;
use super::members::Membership;
use crate::os::memory::{Region, Shared};
use crate::{Error, Result, SharedBytes};

/// How many holds this member has on each entry, by offset.
pub type Holds = HashMap<u64, usize>;

pub struct Hold {
    pub store: Arc<Inner>,
    pub offset: u64,
    pub data: Region,
    pub count: usize,
    /// A word of the data from which this member's token goes with its last hold, unless by a panic.
    pub seat: Option<Shared<AtomicU64>>,
}

impl Hold {
    /// Checks the entry's numbers. Its data must be aligned to `align`.
    pub fn new(store: &Arc<Inner>, directory: &Directory<'_>, found: &Found<'_>, align: usize) -> Result<Self> {
        let Found { offset, entry, .. } = *found;
        let (start, len) = (entry.data.load(Relaxed), entry.data_len.load(Relaxed));
        let (block_len, is_free) = directory.extent(offset)?;
        let is_inside = start >= offset + size_of::<Entry>() as u64 && start.saturating_add(len) <= offset + block_len;
        if is_free || !is_inside || !start.is_multiple_of(align.max(BLOCK_ALIGN) as u64) {
            return Err(Error::Damaged("an object overruns its block"));
        }
        let mut holds = store.holds();
        *holds.entry(offset).or_default() += 1;
        let place = store.member.place;
        entry.holders[place / 64].fetch_or(1 << (place % 64), Relaxed);
        let data = store.whole.part(start as usize, len as usize);
        Ok(Self { store: store.clone(), offset, data, count: entry.count.load(Relaxed) as usize, seat: None })
    }

    #[inline(always)]
    pub fn member(&self) -> &Membership {
        &self.store.member
    }

    /// They are this entry's only while the hold lasts.
    pub fn bytes(&self) -> SharedBytes {
        SharedBytes::new(self.data.clone(), self.member().origin)
    }

    pub fn entry(&self) -> &Entry {
        self.store.whole.atomic(self.offset as usize)
    }
}

impl Drop for Hold {
    /// Takes no shared lock, so it never waits. The next allocation frees a destroyed entry.
    fn drop(&mut self) {
        if !self.member().origin.is_here() {
            return;
        }
        let mut holds = self.store.holds();
        match holds.remove(&self.offset) {
            Some(count @ 2..) => _ = holds.insert(self.offset, count - 1),
            _ => {
                if let Some(seat) = self.seat.as_ref().filter(|_| !std::thread::panicking()) {
                    _ = seat.compare_exchange(self.member().token, 0, Release, Relaxed);
                }
                self.store.let_go(self.entry());
            }
        }
    }
}

impl Inner {
    pub fn holds(&self) -> MutexGuard<'_, Holds> {
        self.holds.lock()
    }

    pub fn let_go(&self, entry: &Entry) {
        entry.holders[self.member.place / 64].fetch_and(!(1 << (self.member.place % 64)), Release);
    }
}
