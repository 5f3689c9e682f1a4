//! Allocations without a name or an entry, as containers make them.
//!
//! A small one is a cell of a slab, and comes and goes by one store to the slab's bits. A large one is a block. Only
//! changes to the lists go through the journal, so a process that dies in here has at worst leaked its one allocation.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::format::{
    Allocation, BLOCK_ALIGN, CELL_UNIT, MAX_ALIGN, SLAB_CLASSES, SLAB_LEN, SLAB_MARK, Slab, SlabLists, WHOLE_MARK,
};
use super::journal::Directory;
use crate::{Error, Result};

const NOT_ALLOCATED: Error =
    Error::Misuse("the pointer is no allocation of this store, or has been freed; free each once, where it came from");
const DAMAGED: Error = Error::Damaged("a slab makes no sense");

/// The shape of the slabs of one class. Their cells end where they do, so each is aligned as its length is.
#[derive(Clone, Copy)]
struct Class {
    cell_len: u32,
    first_cell: u32,
    /// The bits of an empty slab.
    all_free: [u64; 4],
}

static CLASSES: [Class; SLAB_CLASSES] = {
    let mut classes = [Class { cell_len: 0, first_cell: 0, all_free: [0; 4] }; SLAB_CLASSES];
    let mut index = 0;
    while index < SLAB_CLASSES {
        let (class, cell_len) = (&mut classes[index], (index + 1) * CELL_UNIT);
        let mut cells = (SLAB_LEN - size_of::<Slab>()) / cell_len;
        (class.cell_len, class.first_cell) = (cell_len as u32, (SLAB_LEN - cells * cell_len) as u32);
        while cells > 0 {
            cells -= 1;
            class.all_free[cells / 64] |= 1 << (cells % 64);
        }
        index += 1;
    }
    classes
};

impl Slab {
    fn bits(&self) -> [u64; 4] {
        self.free.each_ref().map(|word| word.load(Relaxed))
    }
}

impl<'a> Directory<'a> {
    /// The offset of `len` bytes, which are not zeroed.
    #[inline]
    pub fn allocate_bytes(&self, len: usize, align: usize) -> Result<usize> {
        if !align.is_power_of_two() || align > MAX_ALIGN {
            return Err(Error::setting("the alignment", align, "a power of two of up to 4,096"));
        }
        // One less than the length, once that is a multiple of the alignment.
        match len.saturating_sub(1) | (align - 1) {
            last if last < SLAB_CLASSES * CELL_UNIT => self.take_cell(last / CELL_UNIT).or_else(|error| {
                // The free bytes may be in pieces that are too short for a slab.
                self.undo();
                if matches!(error, Error::NoMemory { .. }) { self.allocate_whole(len, align) } else { Err(error) }
            }),
            _ => self.allocate_whole(len, align),
        }
    }

    #[inline]
    pub fn free_bytes_at(&self, offset: usize) -> Result<()> {
        let marked = |block: usize, mark: u64| {
            self.at::<Slab>(block as u64).ok().filter(|slab| slab.head.mark.load(Relaxed) == mark ^ block as u64)
        };
        let (page, block) = (offset & !(SLAB_LEN - 1), offset.wrapping_sub(size_of::<Allocation>()));
        if let Some(slab) = marked(page, SLAB_MARK) {
            return self.give_cell(page as u64, slab, (offset - page) as u32);
        }
        self.free_marked(block as u64, &marked(block, WHOLE_MARK).ok_or(NOT_ALLOCATED)?.head)?;
        self.commit();
        Ok(())
    }

    fn allocate_whole(&self, len: usize, align: usize) -> Result<usize> {
        let head = size_of::<Allocation>();
        let block = self.find_room(len.max(1).saturating_add(head), len, align.max(BLOCK_ALIGN), head)?;
        self.set(&self.at::<Allocation>(block)?.mark, WHOLE_MARK ^ block)?;
        self.commit();
        Ok(block as usize + head)
    }

    fn free_marked(&self, offset: u64, block: &Allocation) -> Result<()> {
        self.set(&block.mark, 0)?;
        self.free(offset)
    }

    #[inline(always)]
    fn lists(&self) -> Result<Option<&'a SlabLists>> {
        match self.lists_offset().load(Relaxed) {
            0 => Ok(None),
            offset => self.at(offset).map(Some),
        }
    }

    #[inline(always)]
    fn lists_offset(&self) -> &'a AtomicU64 {
        &self.store.member.members.header.slab_lists
    }

    #[inline(always)]
    fn take_cell(&self, index: usize) -> Result<usize> {
        let offset = match self.lists()?.map_or(0, |lists| lists.first[index].load(Relaxed)) {
            0 => self.add_slab(index)?,
            offset => offset,
        };
        let (slab, class) = (self.at::<Slab>(offset)?, &CLASSES[index]);
        let mut bits = slab.bits();
        let word = bits.iter().position(|&word| word != 0).ok_or(DAMAGED)?;
        let cell = 64 * word + bits[word].trailing_zeros() as usize;
        let start = offset as usize + class.first_cell as usize + cell * class.cell_len as usize;
        if !self.store.whole.contains(start, class.cell_len as usize) {
            return Err(DAMAGED);
        }
        let left = bits[word] & (bits[word] - 1);
        bits[word] = left;
        if bits == [0; 4] {
            self.set(&slab.free[word], left)?;
            self.unlink_slab(slab, index)?;
            self.commit();
        } else {
            slab.free[word].store(left, Relaxed);
        }
        Ok(start)
    }

    #[inline(always)]
    fn give_cell(&self, offset: u64, slab: &Slab, within: u32) -> Result<()> {
        let index = slab.head.class.load(Relaxed) as usize;
        let (class, mut bits) = (CLASSES.get(index).ok_or(DAMAGED)?, slab.bits());
        let from_first = within.checked_sub(class.first_cell).ok_or(NOT_ALLOCATED)?;
        let cell = (from_first / class.cell_len) as usize;
        let (word, bit, was_full) = (cell / 64, 1 << (cell % 64), bits == [0; 4]);
        if from_first % class.cell_len != 0 || bits[word] & bit != 0 {
            return Err(NOT_ALLOCATED);
        }
        bits[word] |= bit;
        let has_neighbour = || slab.head.next.load(Relaxed) | slab.head.previous.load(Relaxed) != 0;
        if was_full {
            // An empty slab stays only while it is the first of its class, so that `free_empty_slabs` finds it at once.
            self.free_first_if_empty(index)?;
            self.set(&slab.free[word], bit)?;
            self.link_slab(offset, slab, index)?;
        } else if bits == class.all_free && has_neighbour() {
            // The last of a class stays, or one allocation in a loop would make a slab each time.
            self.free_slab(offset, slab, index)?;
        } else {
            slab.free[word].store(bits[word], Relaxed);
            return Ok(());
        }
        self.commit();
        Ok(())
    }

    fn add_slab(&self, index: usize) -> Result<u64> {
        let class = &CLASSES[index];
        // Finding room may free the lists, so they come second.
        let offset = self.find_room(SLAB_LEN, SLAB_LEN, SLAB_LEN, 0)?;
        let lists = self.lists()?.map_or_else(|| self.add_lists(), Ok)?;
        let slab = self.at::<Slab>(offset)?;
        self.set(&slab.head.mark, SLAB_MARK ^ offset)?;
        // The journal need not cover these: the block is free unless the rest is committed.
        slab.head.class.store(index as u64, Relaxed);
        slab.free.iter().zip(class.all_free).for_each(|(word, bits)| word.store(bits, Relaxed));
        self.link_slab(offset, slab, index)?;
        self.set(&lists.slabs, lists.slabs.load(Relaxed).wrapping_add(1))?;
        self.commit();
        Ok(offset)
    }

    fn add_lists(&self) -> Result<&'a SlabLists> {
        let full = Error::NoMemory { needed: size_of::<SlabLists>() as u64, free: 0, limit: "the store's size" };
        let offset = self.allocate(size_of::<SlabLists>())?.ok_or(full)?;
        let lists = self.at::<SlabLists>(offset)?;
        lists.first.iter().chain([&lists.slabs]).for_each(|word| word.store(0, Relaxed));
        self.set(self.lists_offset(), offset).map(|()| lists)
    }

    fn free_slab(&self, offset: u64, slab: &Slab, index: usize) -> Result<()> {
        let slabs = &self.lists()?.ok_or(DAMAGED)?.slabs;
        self.unlink_slab(slab, index)?;
        self.set(slabs, slabs.load(Relaxed).wrapping_sub(1))?;
        self.free_marked(offset, &slab.head)
    }

    fn link_slab(&self, offset: u64, slab: &Slab, index: usize) -> Result<()> {
        let list = &self.lists()?.ok_or(DAMAGED)?.first[index];
        let first = list.load(Relaxed);
        // These mean nothing while it is in no list.
        slab.head.next.store(first, Relaxed);
        slab.head.previous.store(0, Relaxed);
        if first != 0 {
            self.set(&self.at::<Allocation>(first)?.previous, offset)?;
        }
        self.set(list, offset)
    }

    fn unlink_slab(&self, slab: &Slab, index: usize) -> Result<()> {
        let list = &self.lists()?.ok_or(DAMAGED)?.first[index];
        let (previous, next) = (slab.head.previous.load(Relaxed), slab.head.next.load(Relaxed));
        self.set(if previous == 0 { list } else { &self.at::<Allocation>(previous)?.next }, next)?;
        if next != 0 {
            self.set(&self.at::<Allocation>(next)?.previous, previous)?;
        }
        Ok(())
    }

    /// Frees the empty slabs that have stayed, and the lists with the last slab. Returns whether there was any.
    pub fn free_empty_slabs(&self) -> Result<bool> {
        let Some(lists) = self.lists()? else { return Ok(false) };
        let has_freed =
            (0..SLAB_CLASSES).try_fold(false, |any, index| Ok::<_, Error>(any | self.free_first_if_empty(index)?))?;
        if lists.slabs.load(Relaxed) == 0 {
            self.free(self.lists_offset().load(Relaxed))?;
            self.set(self.lists_offset(), 0)?;
            self.commit();
        }
        Ok(has_freed)
    }

    fn free_first_if_empty(&self, index: usize) -> Result<bool> {
        let offset = self.lists()?.ok_or(DAMAGED)?.first[index].load(Relaxed);
        let is_empty = offset != 0 && self.at::<Slab>(offset)?.bits() == CLASSES[index].all_free;
        if is_empty {
            self.free_slab(offset, self.at(offset)?, index)?;
            self.commit();
        }
        Ok(is_empty)
    }

    /// The bytes in all free cells.
    pub fn free_in_slabs(&self) -> Result<usize> {
        let mut bytes = 0;
        for (list, class) in self.lists()?.iter().flat_map(|lists| &lists.first).zip(&CLASSES) {
            for found in self.walk::<Slab>(list, |slab| &slab.head.next) {
                bytes +=
                    found?.2.bits().iter().map(|word| (word.count_ones() * class.cell_len) as usize).sum::<usize>();
            }
        }
        Ok(bytes)
    }
}
