//! Reading a store's objects, without the directory's lock.

use std::collections::HashSet;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::{Channel, Holder, Sighting, Store, Trouble, User};
use crate::gpu::table::{RequestPlace, RequestSlot, Table as GpuTable, read_text};
use crate::store::Kind;
use crate::store::embedded::{RwLock, Semaphore};
use crate::store::format::{
    ARRIVALS, BLOCK_ALIGN, BarrierState, Entry, Header, MAX_NAME, MessageQueueState, QueueEnd, READY, Table, hash,
};
use crate::sync::mutex::RawMutex;
use crate::{Error, Result};

const DAMAGED: Error = Error::Damaged("an entry of the store's directory makes no sense");

pub struct Object {
    pub name: Vec<u8>,
    pub kind: Kind,
    pub type_name: Vec<u8>,
    pub len: usize,
    pub bytes: usize,
    /// Who is still constructing it.
    pub builder: Option<Holder>,
    /// The processes that have a handle on it.
    pub handles: Vec<u32>,
    /// Indices into the store's users.
    pub waiters: Vec<usize>,
    pub contents: Contents,
    /// The offset of its data.
    data: usize,
}

#[derive(Default)]
pub struct Contents {
    pub locks: Vec<HeldLock>,
    /// A queue's values, a barrier's arrivals or a semaphore's count.
    pub fill: Option<u64>,
    pub gpus: Vec<String>,
    pub requests: Vec<GpuRequest>,
}

/// A mutex that is held, or needs repair.
pub struct HeldLock {
    pub index: usize,
    pub holder: Option<Holder>,
    pub needs_repair: bool,
    /// Indices into the store's users.
    pub waiters: Vec<usize>,
}

pub struct GpuRequest {
    pub owner: Holder,
    pub label: String,
    /// The GPU that it has a token or a lease for; `None` while it waits.
    pub gpu: Option<String>,
}

impl Store {
    /// Sorted by name. Unnamed blocks are among them.
    pub fn objects(&self) -> Result<Vec<Object>> {
        // A chain that changed under one walk is unlikely to do so again.
        let mut objects = (0..8).fold(self.walk(), |walked, _| walked.or_else(|_| self.walk()))?;
        objects.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(objects)
    }

    /// Whether what a user waits for lies in an object that has been destroyed.
    pub fn awaits_destroyed(&self, user: &User) -> bool {
        let entry_at = |offset: &AtomicU64| {
            Some(offset.load(Relaxed) as usize)
                .filter(|&offset| offset != 0)
                .and_then(|offset| self.file.one::<Entry>(offset).ok())
        };
        let first = self.file.one::<Header>(0).ok().and_then(|header| entry_at(&header.directory.destroyed));
        let mut seen = HashSet::new();
        std::iter::successors(first, |entry| entry_at(&entry.next))
            .map(|entry| [entry.data.load(Relaxed) as usize, entry.data_len.load(Relaxed) as usize])
            .take_while(|&[data, _]| seen.insert(data))
            .any(|[data, len]| user.awaited.is_some_and(|event| event.wrapping_sub(data) < len))
    }

    /// `None` for any other object, and until it has been constructed.
    pub fn channel(&self, sighting: &Sighting, object: &Object) -> Option<Result<Channel, Trouble>> {
        (object.kind == Kind::Channel && object.builder.is_none())
            .then(|| Channel::read_part(sighting, &self.file, object.data, object.bytes))
    }

    fn walk(&self) -> Result<Vec<Object>> {
        let mut objects = Vec::new();
        let read_table =
            |offset| self.file.one::<Table>(offset).map(|it| [it.previous.into_inner(), it.buckets.into_inner()]);
        for table in self.plan.tables(&self.file.one::<Header>(0)?, read_table) {
            let (start, buckets) = table?;
            self.walk_table(&self.file.array(start, buckets)?, &mut objects)?;
        }
        Ok(objects)
    }

    fn walk_table(&self, buckets: &[AtomicU64], objects: &mut Vec<Object>) -> Result<()> {
        for (index, bucket) in buckets.iter().enumerate() {
            let (mut offset, mut seen) = (bucket.load(Relaxed) as usize, HashSet::new());
            while offset != 0 {
                if offset < self.plan.heap_start || !seen.insert(offset) {
                    return Err(DAMAGED);
                }
                let entry = self.file.one::<Entry>(offset)?;
                if entry.hash.load(Relaxed) as usize & (buckets.len() - 1) != index {
                    return Err(DAMAGED);
                }
                objects.push(self.object(offset, &entry)?);
                offset = entry.next.into_inner() as usize;
            }
        }
        Ok(())
    }

    fn object(&self, offset: usize, entry: &Entry) -> Result<Object> {
        let [name_len, type_len] = [&entry.name_len, &entry.type_name_len].map(|len| len.load(Relaxed) as usize);
        let [len, data, bytes] = [&entry.count, &entry.data, &entry.data_len].map(|word| word.load(Relaxed) as usize);
        if name_len.max(type_len) > MAX_NAME || data.saturating_add(bytes) > self.plan.len {
            return Err(DAMAGED);
        }
        let mut name = self.file.bytes(offset + size_of::<Entry>(), name_len + type_len)?;
        let type_name = name.split_off(name_len);
        if hash(&name) != entry.hash.load(Relaxed) {
            return Err(DAMAGED);
        }
        let (kind, builder) = (Kind::from_number(entry.kind.load(Relaxed)), entry.builder.load(Relaxed));
        let has_handle = |user: &&User| {
            user.state.is_alive() && entry.holders[user.place / 64].load(Relaxed) >> (user.place % 64) & 1 != 0
        };
        Ok(Object {
            name,
            kind,
            type_name,
            len,
            bytes,
            builder: (builder != READY).then(|| self.holder(builder).unwrap_or(NOBODY)),
            handles: self.users.iter().filter(has_handle).map(|user| user.process.pid).collect(),
            waiters: self.waiters(data, bytes),
            contents: if builder == READY { self.contents(kind, len, data, bytes)? } else { Contents::default() },
            data,
        })
    }

    fn contents(&self, kind: Kind, len: usize, data: usize, bytes: usize) -> Result<Contents> {
        let mut contents = Contents::default();
        match kind {
            Kind::Mutex | Kind::Mutexes if len != 0 => {
                let stride = Some(bytes / len).filter(|&stride| stride >= BLOCK_ALIGN).ok_or(DAMAGED)?;
                // A sparse file can claim any number of them, so holes are skipped.
                let first_from = |index: usize| {
                    self.file.next_data(data + index * stride).saturating_sub(data).div_ceil(stride).max(index)
                };
                let mut index = first_from(0);
                while index < len {
                    let offset = data + index * stride;
                    contents.locks.extend(self.lock(index, offset, &self.file.one(offset)?));
                    index = first_from(index + 1);
                }
            }
            Kind::Queue => {
                let ends = self.file.array::<QueueEnd>(data, 2)?;
                contents.fill = Some(ends[0].count.load(Relaxed).saturating_sub(ends[1].count.load(Relaxed)));
                let lock = |index: usize| self.lock(index, data + index * size_of::<QueueEnd>(), &ends[index].lock);
                contents.locks.extend((0..2).filter_map(lock));
            }
            Kind::MessageQueue => {
                let state = self.file.one::<MessageQueueState>(data)?;
                contents.fill = Some(state.len.load(Relaxed));
                contents.locks.extend(self.lock(0, data, &state.lock));
            }
            Kind::Semaphore => contents.fill = Some(self.file.one::<Semaphore>(data)?.count().into()),
            Kind::RwLock => {
                let (writer, needs_repair) = self.file.one::<RwLock>(data)?.writer();
                let waiters = self.waiters(data, size_of::<RwLock>());
                contents.locks.push(HeldLock { index: 0, holder: self.holder(writer), needs_repair, waiters });
            }
            Kind::Barrier => contents.fill = Some(self.file.one::<BarrierState>(data)?.round.into_inner() & ARRIVALS),
            Kind::Partition => {
                let table = &self.file.array::<GpuTable>(data, 1)?[0];
                let names = table.gpu_names.iter().take(table.settings[0].load(Relaxed) as usize);
                contents.gpus = names.map(read_text).collect();
                contents.locks.extend(self.lock(0, data, &table.lock));
                let requests = table.in_use().iter().filter_map(|request| self.request(request, &contents.gpus));
                contents.requests = requests.collect();
            }
            _ => {}
        }
        // The store's own locks need no repair.
        contents.locks.retain_mut(|lock| {
            lock.needs_repair &= matches!(kind, Kind::Mutex | Kind::Mutexes | Kind::RwLock);
            lock.needs_repair || lock.holder.is_some()
        });
        Ok(contents)
    }

    fn lock(&self, index: usize, offset: usize, mutex: &RawMutex) -> Option<HeldLock> {
        (mutex.holder() != 0 || mutex.is_broken()).then(|| HeldLock {
            index,
            holder: self.holder(mutex.holder()),
            needs_repair: mutex.is_broken(),
            waiters: self.waiters(offset, size_of::<RawMutex>()),
        })
    }

    fn request(&self, request: &RequestSlot, gpus: &[String]) -> Option<GpuRequest> {
        let gpu = match request.place() {
            RequestPlace::Free => return None,
            RequestPlace::Holding(index) | RequestPlace::Leasing(index) => {
                Some(gpus[index.checked_rem(gpus.len())?].clone())
            }
            RequestPlace::Waiting | RequestPlace::Queued(_) | RequestPlace::Gathering(_) => None,
        };
        Some(GpuRequest { owner: self.holder(request.owner.load(Relaxed))?, label: read_text(&request.label), gpu })
    }

    fn waiters(&self, offset: usize, len: usize) -> Vec<usize> {
        let sleeps_here = |user: &User| user.awaited.is_some_and(|event| (offset..offset + len).contains(&event));
        (0..self.users.len()).filter(|&index| sleeps_here(&self.users[index])).collect()
    }
}

/// The builder of an object that was given up on.
const NOBODY: Holder = Holder { pid: None, is_alive: false };
