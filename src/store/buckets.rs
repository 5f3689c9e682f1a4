//! Reading the directory: its buckets, and what an entry says. Nothing here writes, so a read-only opening uses it too.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use super::format::{Entry, Header, MAX_NAME, Plan, READY, Table};
use super::journal::block_at;
use super::types::{Described, Identity, Kind, Listing};
use crate::os::memory::Region;
use crate::{Error, Result};

/// The hash tables of a store. They are checked when it is opened, and only change while it is growing.
#[derive(Clone, Copy)]
pub struct Buckets<'a> {
    pub whole: &'a Region,
    pub plan: &'a Plan,
    pub header: &'a Header,
}

impl<'a> Buckets<'a> {
    pub fn tables(self) -> impl Iterator<Item = Result<(usize, usize)>> {
        self.plan.tables(self.header, move |offset| {
            let table = block_at::<Table>(self.whole, self.plan, offset as u64)?;
            Ok([table.previous.load(Relaxed), table.buckets.load(Relaxed)])
        })
    }

    /// Those in which a name with this hash may be, the one for a new name first.
    pub fn of(self, hash: u64) -> impl Iterator<Item = &'a AtomicU64> {
        self.tables().flatten().map(move |(start, len)| self.at(start, hash as usize & (len - 1)))
    }

    pub fn all(self) -> impl Iterator<Item = &'a AtomicU64> {
        self.tables().flatten().flat_map(move |(start, len)| (0..len).map(move |index| self.at(start, index)))
    }

    fn at(self, start: usize, index: usize) -> &'a AtomicU64 {
        self.whole.atomic(start + index * size_of::<u64>())
    }
}

/// An entry in a bucket.
pub struct Found<'a> {
    pub offset: u64,
    pub entry: &'a Entry,
    /// The word that leads to it.
    pub link: &'a AtomicU64,
}

type NameBuffer = [u8; MAX_NAME];

impl Found<'_> {
    pub fn is_ready(&self) -> bool {
        // Pairs with the builder's store. Only a relaxed load is sure to work on read-only memory.
        let builder = self.entry.builder.load(Relaxed);
        std::sync::atomic::fence(Acquire);
        builder == READY
    }

    pub fn kind(&self) -> Kind {
        Kind::from_number(self.entry.kind.load(Relaxed))
    }

    pub fn name<'b>(&self, whole: &Region, buffer: &'b mut NameBuffer) -> Result<&'b [u8]> {
        self.text(whole, 0, self.entry.name_len.load(Relaxed), buffer)
    }

    fn identity<'b>(&self, whole: &Region, buffer: &'b mut NameBuffer) -> Result<Identity<'b>> {
        let entry = self.entry;
        Ok(Identity {
            kind: self.kind(),
            type_name: self.text(whole, entry.name_len.load(Relaxed), entry.type_name_len.load(Relaxed), buffer)?,
            size: entry.type_size.load(Relaxed) as usize,
            align: entry.type_align.load(Relaxed) as usize,
        })
    }

    /// Fails unless it has this identity, and this count if one is given.
    pub fn check(&self, whole: &Region, wanted: Identity<'_>, count: Option<usize>) -> Result<()> {
        let (mut buffer, actual_count) = ([0; MAX_NAME], self.entry.count.load(Relaxed) as usize);
        let actual = self.identity(whole, &mut buffer)?;
        if actual == wanted && count.is_none_or(|count| count == actual_count) {
            return Ok(());
        }
        let name = String::from_utf8_lossy(self.name(whole, &mut [0; MAX_NAME])?).into_owned();
        let (actual, wanted) = (Described(actual, Some(actual_count)), Described(wanted, count));
        Err(Error::WrongType(format!("{name:?} is {actual}, not {wanted}").into()))
    }

    /// `None` for an unnamed block, and until it has been constructed.
    pub fn listing(&self, whole: &Region) -> Result<Option<Listing>> {
        let mut buffers = ([0; MAX_NAME], [0; MAX_NAME]);
        let Identity { kind, type_name, .. } = self.identity(whole, &mut buffers.0)?;
        if !self.is_ready() || kind == Kind::Block {
            return Ok(None);
        }
        let [name, type_name] =
            [self.name(whole, &mut buffers.1)?, type_name].map(|text| String::from_utf8_lossy(text).into());
        let [len, bytes] = [&self.entry.count, &self.entry.data_len].map(|word| word.load(Relaxed) as usize);
        Ok(Some(Listing { name, kind, type_name, len, bytes }))
    }

    fn text<'b>(&self, whole: &Region, skip: u32, len: u32, buffer: &'b mut NameBuffer) -> Result<&'b [u8]> {
        let offset = self.offset as usize + size_of::<Entry>() + skip as usize;
        let text = buffer.get_mut(..len as usize).filter(|text| whole.contains(offset, text.len()));
        let text = text.ok_or(Error::Damaged("a name overruns its place"))?;
        whole.read(offset, text);
        Ok(text)
    }
}
