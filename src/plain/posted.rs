//! The receives that wait for a message, indexed so that a search skips those for other sources and other tags.
#![allow(unsafe_code)]

use std::any::Any;
use std::collections::BTreeMap;
use std::ptr::NonNull;

use super::pattern::Pattern;
use super::record::Stamp;
use crate::progress::{Buffers, OperationId};
use crate::segment::roster::TeamId;

/// Finds the bytes in what an operation owns.
pub type BytesOf = fn(&mut (dyn Any + Send)) -> &mut [u8];

/// A buffer that a blocking receive has lent to the matcher.
pub struct Lent(NonNull<[u8]>);

// SAFETY: it acts as `&mut [u8]`.
unsafe impl Send for Lent {}

impl Lent {
    /// # Safety
    /// Nothing else uses the buffer, and it stays, for as long as this is used.
    pub unsafe fn new(buffer: &mut [u8]) -> Self {
        Self(buffer.into())
    }
}

impl AsMut<[u8]> for Lent {
    #[inline(always)]
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: by the promise of `new`'s caller.
        unsafe { self.0.as_mut() }
    }
}

/// What becomes of a receive's message.
pub enum Destination {
    /// It stays, and is only described.
    Probe,
    Discard,
    Heap,
    /// A receive that gets only one step could never finish a long message in place, so `is_brief` takes that through
    /// the heap.
    Buffer {
        buffers: Buffers,
        bytes_of: BytesOf,
        is_brief: bool,
    },
}

pub struct Posted {
    pub id: OperationId,
    /// Its place in the count of arrivals and posts.
    pub number: u64,
    pub pattern: Pattern,
    pub destination: Destination,
}

/// A receive's team, its source and its tag if it has only one of them, and its number.
pub type Key = (TeamId, Option<usize>, Option<u64>, u64);

impl Posted {
    #[inline(always)]
    pub fn key(&self) -> Key {
        (self.pattern.team, self.pattern.sources.only(), self.pattern.tags.exact(), self.number)
    }
}

pub struct Posts {
    /// It is older than the others, and as a rule the only one. It then costs no search.
    oldest: Option<Posted>,
    others: BTreeMap<Key, Posted>,
    /// How many name only this source, and how many name several.
    for_one: Box<[u32]>,
    for_several: u32,
}

impl Posts {
    pub fn new(ranks: usize) -> Self {
        Self { oldest: None, others: BTreeMap::new(), for_one: vec![0; ranks].into(), for_several: 0 }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.oldest.is_none() && self.others.is_empty()
    }

    /// Whether any may be waiting for a message from this rank.
    #[inline(always)]
    pub fn wants(&self, source: usize) -> bool {
        self.for_several != 0 || self.for_one[source] != 0
    }

    /// The source of the only receive, if it has only one.
    #[inline(always)]
    pub fn sole_source(&self) -> Option<usize> {
        self.oldest.as_ref().filter(|_| self.others.is_empty())?.pattern.sources.only()
    }

    #[inline(always)]
    pub fn oldest_mut(&mut self) -> Option<&mut Posted> {
        self.oldest.as_mut()
    }

    /// Removes what `oldest_mut` has given, which names only `source`, and returns its buffer.
    #[inline(always)]
    pub fn finish_oldest(&mut self, source: usize) -> (OperationId, Option<Buffers>) {
        self.for_one[source] -= 1;
        let Posted { id, destination, .. } = self.oldest.take().expect("the caller has had it");
        (id, if let Destination::Buffer { buffers, .. } = destination { Some(buffers) } else { None })
    }

    #[inline(always)]
    fn count_of(&mut self, posted: &Posted) -> &mut u32 {
        posted.pattern.sources.only().map_or(&mut self.for_several, |source| &mut self.for_one[source])
    }

    #[inline(always)]
    pub fn insert(&mut self, posted: Posted) {
        *self.count_of(&posted) += 1;
        if self.is_empty() {
            self.oldest = Some(posted);
        } else {
            self.insert_among_others(posted);
        }
    }

    fn insert_among_others(&mut self, posted: Posted) {
        // One whose message was withdrawn comes back with its old number.
        let later = self.oldest.take_if(|oldest| oldest.number > posted.number);
        self.others.extend([posted].into_iter().chain(later).map(|posted| (posted.key(), posted)));
    }

    #[inline(always)]
    pub fn remove(&mut self, key: Key) -> Option<Posted> {
        let posted = self.oldest.take_if(|oldest| oldest.number == key.3).or_else(|| self.others.remove(&key))?;
        *self.count_of(&posted) -= 1;
        Some(posted)
    }

    /// The oldest that accepts a message.
    #[inline(always)]
    pub fn find(&self, source: usize, stamp: Stamp) -> Option<Key> {
        match &self.oldest {
            Some(oldest) if oldest.pattern.accepts(source, stamp) => Some(oldest.key()),
            _ => self.find_among_others(source, stamp),
        }
    }

    fn find_among_others(&self, source: usize, stamp: Stamp) -> Option<Key> {
        let first = |(from, tag): (Option<usize>, Option<u64>)| {
            let mut alike = self.others.range((stamp.team, from, tag, 0)..=(stamp.team, from, tag, u64::MAX));
            alike.find(|(_, posted)| posted.pattern.accepts(source, stamp)).map(|(&key, _)| key)
        };
        let kinds = [(Some(source), Some(stamp.tag)), (Some(source), None), (None, Some(stamp.tag)), (None, None)];
        kinds.into_iter().filter_map(first).min_by_key(|key| key.3)
    }

    pub fn get(&self, key: Key) -> Option<&Posted> {
        self.oldest.as_ref().filter(|oldest| oldest.number == key.3).or_else(|| self.others.get(&key))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Posted> {
        self.oldest.iter().chain(self.others.values())
    }
}
