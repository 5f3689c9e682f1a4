//! Growing a store that nobody has open.
//!
//! One store to the header's size commits it. Before that the file is only too long, which the next opener mends. After
//! it the new bytes are not yet part of the heap, which the next opener finishes.

use std::ffi::OsStr;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::Duration;

use super::format::{BLOCK_ALIGN, GROWN_VERSION, Header, Plan, READERS_BYTE, Table, USERS_BYTE, VERSION, buckets_for};
use super::journal::Directory;
use super::open::{not_found, path_of};
use super::{Inner, Options};
use crate::os::named::{Access, NamedFile};
use crate::os::pause::Pause;
use crate::{Deadline, Error, Result};

impl Options {
    /// Raises a store's size to at least `size`, and reserves that. Objects, offsets and ids stay as they are, also if
    /// this process is killed.
    ///
    /// Nobody may have the store open: if somebody still has after a second, it fails with [`InUse`](Error::InUse).
    /// A grown store has format 2, which the first release refuses.
    pub fn grow(&self, name: impl AsRef<OsStr>, size: usize) -> Result<()> {
        let (path, mut pause) = (path_of(name.as_ref())?, Pause::default());
        // Long enough for one who is only looking, such as a rival grower, to leave.
        let mut patience = Deadline::from(Duration::from_secs(1));
        patience.remaining();
        let in_use = |error: Error| if error == Error::TimedOut { Error::InUse } else { error };
        loop {
            let (mut file, plan, _) = self.find(&path, patience).map_err(in_use)?.ok_or_else(|| not_found(&path))?;
            if size <= plan.size {
                return Ok(());
            }
            let grown = plan.grown_to(size)?;
            if file.try_lock(USERS_BYTE, Access::Exclusive)? && file.try_lock(READERS_BYTE, Access::Exclusive)? {
                // The last growth may be unfinished, and this one finishes both.
                lengthen(&mut file, plan, grown)?;
                return Inner::open(file, &path, grown, Deadline::NEVER).map(drop);
            }
            drop(file);
            pause.take(&mut patience).map_err(in_use)?;
        }
    }
}

fn lengthen(file: &mut NamedFile, plan: Plan, grown: Plan) -> Result<()> {
    let header = file.map(size_of::<Header>())?.view::<Header>(0);
    if !plan.is_grown {
        header.first_size.store(plan.size as u64, Relaxed);
        header.blocks_end.store(plan.len as u64, Relaxed);
        header.last_table.store(0, Relaxed);
        header.version.store(GROWN_VERSION, Release);
    }
    if let Err(error) = file.resize(grown.len) {
        if file.resize(plan.len).is_ok() && !plan.is_grown {
            header.version.store(VERSION, Release);
        }
        return Err(error);
    }
    header.size.store(grown.size as u64, Release);
    Ok(())
}

impl Inner {
    /// Every opener calls it before it does anything else.
    pub(super) fn finish_growing(&self, deadline: Deadline) -> Result<()> {
        if !self.plan.is_grown {
            return Ok(());
        }
        let (directory, blocks_end) = (self.directory(deadline)?, &self.member.members.header.blocks_end);
        let tables = directory.buckets().tables().collect::<Result<Vec<_>>>()?;
        if blocks_end.load(Relaxed) != self.plan.len as u64 {
            directory.extend_heap(blocks_end.load(Relaxed))?;
            if tables[0].1 < buckets_for(self.plan.size) {
                directory.add_table(buckets_for(self.plan.size))?;
            }
            directory.set(blocks_end, self.plan.len as u64)?;
            directory.commit();
        }
        Ok(())
    }
}

impl Directory<'_> {
    /// Names stay in the tables that they are in. The caller commits.
    fn add_table(&self, buckets: usize) -> Result<()> {
        let (len, last) = (buckets * size_of::<u64>(), &self.store.member.members.header.last_table);
        let offset = self.allocate(size_of::<Table>() + len)?.ok_or(Error::Damaged("growing has left no room"))?;
        let table = self.at::<Table>(offset)?;
        self.set(&table.previous, last.load(Relaxed))?;
        self.set(&table.buckets, buckets as u64)?;
        self.store.whole.part(offset as usize + BLOCK_ALIGN, len).zero();
        self.set(last, offset)
    }
}
