//! An opening that cannot write.
//!
//! It is no member, so it cannot lock the directory or hold an object. It reads a bucket until two readings agree, and
//! after copying values it checks that their object is still there.

use std::ffi::OsStr;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicU64, fence};
use std::time::Duration;

use super::buckets::{Buckets, Found};
use super::format::{BLOCK_ALIGN, Entry, Header, MAX_NAME, Plan, READERS_BYTE, hash};
use super::journal::block_at;
use super::naming::check_name;
use super::open::{check_magic, not_found, path_of};
use super::types::{Kind, Listing, Stored, Type};
use super::{Options, opaque_debug};
use crate::os::mapping::OnLoan;
use crate::os::memory::{Region, Shared};
use crate::os::named::{Access, NamedFile};
use crate::os::pause::Pause;
use crate::{Deadline, Error, Result};

/// A store that is open for reading alone, from [`Options::open_read_only`]. It never waits for another user.
///
/// It sees objects and arrays. It cannot take a lock, so it cannot reach a value behind one, or a queue's.
/// A forked child may use it too.
#[derive(Clone)]
pub struct ReadOnlyStore(Arc<Reader>);

opaque_debug!(ReadOnlyStore);

struct Reader {
    whole: Region,
    header: Shared<Header>,
    plan: Plan,
    _file: NamedFile,
    _on_loan: OnLoan,
}

/// An object or an array of a [`ReadOnlyStore`]. A read that races with a write sees a mix of both.
///
/// It does not keep the memory from being reused. Once the name has been destroyed, reads fail with
/// [`NotFound`](Error::NotFound).
pub struct ReadOnlyArray<T> {
    store: ReadOnlyStore,
    name: Box<str>,
    place: Place,
    _values: PhantomData<T>,
}

opaque_debug!(ReadOnlyArray<T>);

#[derive(Clone, Copy, PartialEq)]
struct Place {
    data: usize,
    count: usize,
}

impl Options {
    /// Opens a store without the right to write, as a user who may only read its file can.
    ///
    /// Another user's store must be root's, or belong to the [`group`](Self::group).
    pub fn open_read_only(&self, name: impl AsRef<OsStr>) -> Result<ReadOnlyStore> {
        self.open_read_only_by(name, Deadline::NEVER)
    }

    /// As [`open_read_only`](Self::open_read_only), with a deadline. It waits only while the store is growing.
    pub fn open_read_only_by(&self, name: impl AsRef<OsStr>, deadline: impl Into<Deadline>) -> Result<ReadOnlyStore> {
        let (path, mut deadline, mut pause) = (path_of(name.as_ref())?, deadline.into(), Pause::default());
        let mut file = NamedFile::open_to_read(&path, self.group)?.ok_or_else(|| not_found(&path))?;
        check_magic(&file)?;
        while !file.try_lock(READERS_BYTE, Access::Shared)? {
            let waited =
                |error: Error| error.after(format_args!("opening {path:?} waited for a process that is growing it"));
            pause.take(&mut deadline).map_err(waited)?;
        }
        let plan = Plan::read(&file.map_to_read(size_of::<Header>())?.view(0), file.measure()?)?;
        let whole = file.map_to_read(plan.len)?;
        let reader = Reader { header: whole.view(0), _on_loan: whole.lend(), whole, plan, _file: file };
        reader.buckets().tables().try_for_each(|table| table.map(drop))?;
        Ok(ReadOnlyStore(Arc::new(reader)))
    }
}

impl ReadOnlyStore {
    /// The size that it was created with, or has grown to.
    pub fn size(&self) -> usize {
        self.0.plan.size
    }

    /// The named objects of all kinds, in the order of their names.
    pub fn list(&self) -> Result<Vec<Listing>> {
        let mut all = Vec::new();
        for bucket in self.0.buckets().all().filter(|bucket| bucket.load(Relaxed) != 0) {
            all.extend(self.0.read_bucket(bucket, |found| found.listing(&self.0.whole))?);
        }
        all.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(all)
    }

    /// The array of this name, or the object as an array of one, if it has been constructed.
    pub fn find<T: Stored>(&self, name: &str) -> Result<Option<ReadOnlyArray<T>>> {
        let array = |place| ReadOnlyArray { store: self.clone(), name: name.into(), place, _values: PhantomData };
        Ok(self.0.find(name, Type::of::<T>())?.map(array))
    }

    /// As `find`, for a type that is known only at run time. It gives the values' address and their number.
    #[doc(hidden)]
    pub fn find_raw(
        &self,
        name: &str,
        type_name: &str,
        size: usize,
        align: usize,
    ) -> Result<Option<(*const u8, usize)>> {
        let place = self.0.find(name, Type::new(type_name, size, align)?)?;
        Ok(place.map(|place| (self.0.whole.pointer(place.data, 0).as_ptr().cast_const(), place.count)))
    }

    /// All of its mapping.
    #[doc(hidden)]
    pub fn mapping(&self) -> (*const u8, usize) {
        (self.0.whole.pointer(0, 0).as_ptr(), self.0.whole.len())
    }
}

impl Reader {
    fn buckets(&self) -> Buckets<'_> {
        Buckets { whole: &self.whole, plan: &self.plan, header: &self.header }
    }

    fn find(&self, name: &str, of: Type<'_>) -> Result<Option<Place>> {
        let (name, whole) = (check_name(name)?, &self.whole);
        let place_if_named = |found: &Found<'_>| {
            if !found.is_ready() || found.name(whole, &mut [0; MAX_NAME])? != name {
                return Ok(None);
            }
            found.check(
                whole,
                of.identity(if found.kind() == Kind::Array { Kind::Array } else { Kind::Object }),
                None,
            )?;
            let [data, count] = [&found.entry.data, &found.entry.count].map(|word| word.load(Relaxed) as usize);
            let fits = whole.contains(data, count.saturating_mul(of.layout.size()));
            if !(fits && data.is_multiple_of(of.layout.align())) {
                return Err(Error::Damaged("an object overruns the store"));
            }
            Ok(Some(Place { data, count }))
        };
        let in_bucket = |bucket| self.read_bucket(bucket, place_if_named).map(|mut places| places.pop()).transpose();
        self.buckets().of(hash(name)).find_map(in_bucket).transpose()
    }

    /// What `read` makes of a bucket's entries, at a moment when they held still.
    ///
    /// An entry that is destroyed during a walk leads it out of the bucket, and may then become any other bytes. The next
    /// walk does not meet that entry there, and so differs.
    fn read_bucket<T: PartialEq>(
        &self,
        bucket: &AtomicU64,
        read: impl Fn(&Found<'_>) -> Result<Option<T>>,
    ) -> Result<Vec<T>> {
        let (mut last, mut patience) = (self.walk(bucket, &read), Deadline::from(Duration::from_secs(10)));
        loop {
            let this = self.walk(bucket, &read);
            if this == last {
                return this.1;
            }
            if patience.has_passed() {
                return Err(Error::timed_out("a read-only store waited for its names to hold still"));
            }
            last = this;
        }
    }

    /// The offsets and hashes of the entries that it has met, and the result.
    fn walk<T>(
        &self,
        bucket: &AtomicU64,
        read: impl Fn(&Found<'_>) -> Result<Option<T>>,
    ) -> (Vec<[u64; 2]>, Result<Vec<T>>) {
        let (mut met, mut results, mut link) = (Vec::new(), Vec::new(), bucket);
        let mut step = || {
            let offset = link.load(Relaxed);
            fence(Acquire);
            if offset == 0 {
                return Ok(false);
            }
            if met.len() > self.plan.len / BLOCK_ALIGN {
                return Err(Error::Damaged("a list in the store has no end"));
            }
            let entry = block_at::<Entry>(&self.whole, &self.plan, offset)?;
            met.push([offset, entry.hash.load(Relaxed)]);
            results.extend(read(&Found { offset, entry, link })?);
            link = &entry.next;
            fence(Acquire);
            Ok(true)
        };
        let outcome = std::iter::repeat_with(&mut step).find(|goes_on| *goes_on != Ok(true));
        (met, outcome.transpose().map(|_| results))
    }
}

impl<T: Stored> ReadOnlyArray<T> {
    /// The number of values.
    pub fn len(&self) -> usize {
        self.place.count
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Copies one value out.
    pub fn get(&self, index: usize) -> Result<T> {
        let mut value = [T::zeroed()];
        self.read(index, &mut value).map(|()| value[0])
    }

    /// Fills `values` from index `start` on. After a failure they mean nothing.
    pub fn read(&self, start: usize, values: &mut [T]) -> Result<()> {
        Error::at_most("the end of the range", start.saturating_add(values.len()), self.len())?;
        let (store, offset) = (&self.store.0, self.place.data + start * size_of::<T>());
        store.whole.read(offset, bytemuck::try_cast_slice_mut(values).unwrap_or_default());
        fence(Acquire);
        match store.find(&self.name, Type::of::<T>()) {
            Ok(Some(place)) if place == self.place => Ok(()),
            Ok(_) | Err(Error::WrongType(_)) => Err(Error::NotFound { name: self.name.clone() }),
            Err(error) => Err(error),
        }
    }
}
