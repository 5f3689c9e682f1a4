//! A member's hold on an entry, which keeps its memory from being reused.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::{Arc, MutexGuard};

use super::Inner;
use super::buckets::Found;
use super::format::{BLOCK_ALIGN, Entry, MAX_NAME};
use super::journal::Directory;
use super::members::Membership;
use crate::os::mapping::OnLoan;
use crate::os::memory::{Region, Shared};
use crate::os::named::NamedFile;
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
    _on_loan: OnLoan,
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
        Ok(Self {
            store: store.clone(),
            offset,
            _on_loan: data.lend(),
            data,
            count: entry.count.load(Relaxed) as usize,
            seat: None,
        })
    }

    #[inline(always)]
    pub fn member(&self) -> &Membership {
        &self.store.member
    }

    /// They are this entry's only while the hold lasts.
    pub fn bytes(&self) -> SharedBytes {
        SharedBytes::new(self.data.clone(), self.member().origin)
    }

    /// For a constructor. The program's function that made the bytes may have forked.
    pub fn write_initial(&self, offset: usize, bytes: &[u8]) {
        if self.member().origin.is_here() {
            self.data.write(offset, bytes);
        }
    }

    /// The object's name in quotes, for messages.
    pub fn name(&self) -> String {
        let (start, len) = (self.offset as usize + size_of::<Entry>(), self.entry().name_len.load(Relaxed) as usize);
        let mut name = vec![0; if self.store.whole.contains(start, len) { len.min(MAX_NAME) } else { 0 }];
        self.store.whole.read(start, &mut name);
        format!("{:?}", String::from_utf8_lossy(&name))
    }

    /// The store's file, and the data's offset in it.
    pub fn file(&self) -> (&NamedFile, usize) {
        (&self.member().members.file, self.store.whole.offset_of(self.data.pointer(0, 0).as_ptr()))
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
                match &self.seat {
                    Some(_) if std::thread::panicking() => self.member().members.note_leftover(),
                    Some(seat) => _ = seat.compare_exchange(self.member().token, 0, Release, Relaxed),
                    None => {}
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
