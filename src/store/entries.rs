//! The directory's hash table: finding, adding and destroying entries.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use super::buckets::{Buckets, Found};
use super::format::{BLOCK_ALIGN, Entry, MAX_ALIGN, MAX_NAME, READY, hash};
use super::journal::Directory;
use super::types::Identity;
use crate::{Error, Result};

/// Every allocation looks at this many of the entries that were destroyed last.
const NEWEST_DESTROYED: usize = 4;

/// What an entry's block has room for.
pub struct NewEntry<'a> {
    pub name: &'a [u8],
    pub identity: Identity<'a>,
    pub count: usize,
    pub data_len: usize,
}

impl<'a> Directory<'a> {
    pub fn buckets(&self) -> Buckets<'a> {
        Buckets { whole: &self.store.whole, plan: &self.store.plan, header: &self.store.member.members.header }
    }

    fn chain(&self, first: &'a AtomicU64) -> impl Iterator<Item = Result<Found<'a>>> {
        self.walk::<Entry>(first, |entry| &entry.next)
            .map(|step| step.map(|(link, offset, entry)| Found { offset, entry, link }))
    }

    /// Every entry that has not been destroyed.
    pub fn entries(&self) -> impl Iterator<Item = Result<Found<'a>>> {
        self.buckets().all().flat_map(|first| self.chain(first))
    }

    /// An entry whose builder has died or given up counts as absent, and is destroyed.
    pub fn look_up(&self, name: &[u8]) -> Result<Option<Found<'a>>> {
        let hash = hash(name);
        for found in self.buckets().of(hash).flat_map(|first| self.chain(first)) {
            let found = found?;
            // In a large directory each line misses the cache, so they are fetched together.
            [64, 192].into_iter().for_each(|line| self.store.whole.prefetch_for_writing(found.offset as usize + line));
            if found.entry.hash.load(Relaxed) == hash && found.name(&self.store.whole, &mut [0; MAX_NAME])? == name {
                return if self.is_abandoned(&found) { self.destroy(&found).map(|()| None) } else { Ok(Some(found)) };
            }
        }
        Ok(None)
    }

    fn is_abandoned(&self, found: &Found<'_>) -> bool {
        let builder = found.entry.builder.load(Acquire);
        // It may have finished just before it left.
        builder != READY && self.store.member.members.is_over(builder) && !found.is_ready()
    }

    /// Adds an entry that this member is to construct. The name must be absent.
    pub fn add(&self, NewEntry { name, identity, count, data_len }: NewEntry<'_>) -> Result<Found<'a>> {
        Error::at_most("the length of a type's name", identity.type_name.len(), MAX_NAME)?;
        Error::at_most("the alignment", identity.align, MAX_ALIGN)?;
        let align = identity.align.max(BLOCK_ALIGN);
        let head = (size_of::<Entry>() + name.len() + identity.type_name.len()).next_multiple_of(BLOCK_ALIGN);
        let offset = self.find_room(data_len.saturating_add(head + align - BLOCK_ALIGN), data_len, BLOCK_ALIGN, 0)?;

        // The journal need not cover these: the block is free unless the rest is committed.
        let (entry, hash) = (self.at::<Entry>(offset)?, hash(name));
        let link = self.buckets().of(hash).next().ok_or(Error::Damaged("the store has no table of names"))?;
        let words = [
            (&entry.next, link.load(Relaxed)),
            (&entry.hash, hash),
            (&entry.builder, self.store.member.token),
            (&entry.type_size, identity.size as u64),
            (&entry.count, count as u64),
            (&entry.data, (offset as usize + head).next_multiple_of(align) as u64),
            (&entry.data_len, data_len as u64),
        ];
        words
            .into_iter()
            .chain(entry.holders.iter().map(|word| (word, 0)))
            .for_each(|(word, value)| word.store(value, Relaxed));
        entry.kind.store(identity.kind as u32, Relaxed);
        entry.name_len.store(name.len() as u32, Relaxed);
        entry.type_name_len.store(identity.type_name.len() as u32, Relaxed);
        entry.type_align.store(identity.align as u32, Relaxed);
        self.store.whole.write(offset as usize + size_of::<Entry>(), name);
        self.store.whole.write(offset as usize + size_of::<Entry>() + name.len(), identity.type_name);
        self.set(link, offset)?;
        self.commit();
        Ok(Found { offset, entry, link })
    }

    /// As `allocate_aligned`, but it frees what it can. The caller has nothing to commit yet.
    pub fn find_room(&self, len: usize, data_len: usize, align: usize, head: usize) -> Result<u64> {
        let allocate = || self.allocate_aligned(len, align, head);
        // Entries that are still held would be met again each time. So a look at all of them waits for as many allocations.
        let until_sweep = &self.store.allocations_until_sweep;
        match until_sweep.load(Relaxed).checked_sub(1) {
            Some(left) => self.free_destroyed(NEWEST_DESTROYED).map(|_| until_sweep.store(left, Relaxed))?,
            None => until_sweep.store(self.free_destroyed(usize::MAX)?.1, Relaxed),
        }
        if let Some(offset) = allocate()? {
            return Ok(offset);
        }
        let has_freed = self.collect_garbage()?;
        match has_freed.then(allocate).transpose()?.flatten() {
            Some(offset) => Ok(offset),
            None => {
                let free = self.longest_free()?.saturating_sub(len.saturating_sub(data_len) as u64);
                Err(Error::NoMemory { needed: data_len as u64, free, limit: "the store's size" })
            }
        }
    }

    /// The entry whose data starts at this offset, unless it has been destroyed.
    pub fn entry_with_data(&self, data: usize) -> Result<Option<Found<'a>>> {
        const LONGEST_HEAD: usize = size_of::<Entry>() + 2 * MAX_NAME + MAX_ALIGN;
        for offset in (data.saturating_sub(LONGEST_HEAD)..data).rev().step_by(BLOCK_ALIGN) {
            // These may be any bytes, so only the directory's word counts.
            let Ok(entry) = self.at::<Entry>((offset & !(BLOCK_ALIGN - 1)) as u64) else { continue };
            if entry.data.load(Relaxed) == data as u64 {
                for found in self.buckets().of(entry.hash.load(Relaxed)).flat_map(|first| self.chain(first)) {
                    let found = found?;
                    if std::ptr::eq(found.entry, entry) {
                        return Ok(Some(found));
                    }
                }
            }
        }
        Ok(None)
    }

    /// Removes the name. The block is freed once no living member holds it.
    pub fn destroy(&self, found: &Found<'_>) -> Result<()> {
        self.set(found.link, found.entry.next.load(Relaxed))?;
        self.set(&found.entry.next, self.state.destroyed.load(Relaxed))?;
        self.set(&self.state.destroyed, found.offset)?;
        self.commit();
        Ok(())
    }

    /// Frees all that can be, unfinished entries that nobody has asked for again included. Returns whether there was any.
    pub fn collect_garbage(&self) -> Result<bool> {
        let (members, deaths) = (&self.store.member.members, self.store.member.members.deaths());
        // There can be new ones only after a death.
        if members.header.searched_at.load(Relaxed) != deaths {
            for found in self.entries() {
                let found = found?;
                if self.is_abandoned(&found) {
                    self.destroy(&found)?;
                }
            }
            members.header.searched_at.store(deaths, Relaxed);
        }
        Ok(self.free_empty_slabs()? | (self.free_destroyed(usize::MAX)?.0 != 0))
    }

    /// Looks at up to `most` entries, and returns how many it has freed, and how many are still held.
    fn free_destroyed(&self, most: usize) -> Result<(usize, usize)> {
        let (mut freed, mut held) = (0, 0);
        for found in self.chain(&self.state.destroyed).take(most) {
            let Found { offset, entry, link } = found?;
            let is_held = entry.holders.iter().enumerate().any(|(index, word)| {
                // Pairs with a holder's letting go.
                let bits = word.load(Acquire);
                bits != 0
                    && (0..64).any(|bit| bits >> bit & 1 != 0 && self.store.member.members.is_taken(64 * index + bit))
            });
            *if is_held { &mut held } else { &mut freed } += 1;
            if !is_held {
                self.set(link, entry.next.load(Relaxed))?;
                self.free(offset)?;
                self.commit();
            }
        }
        Ok((freed, held))
    }

    /// Drops the holds that a dead member left in the place that is now ours.
    pub fn clear_inherited_holds(&self) -> Result<()> {
        let mut all = self.entries().chain(self.chain(&self.state.destroyed));
        all.try_for_each(|found| found.map(|found| self.store.let_go(found.entry)))
    }
}
