//! Finding, constructing, listing and destroying objects by name.

use std::alloc::Layout;
use std::sync::atomic::Ordering::{Relaxed, Release};

use super::Store;
use super::buckets::Found;
use super::entries::NewEntry;
use super::format::{MAX_NAME, READY};
use super::hold::Hold;
use super::journal::Directory;
use super::types::{Kind, Listing, Stored, Type};
use crate::sync::event::Fenced;
use crate::{Deadline, Error, Result};

/// A handle that can be found by name: an [`Object`](super::Object), [`Array`](super::Array),
/// [`Mutex`](super::Mutex), [`Mutexes`](super::Mutexes), [`Condvar`](super::Condvar),
/// [`RwLock`](super::RwLock), [`Semaphore`](super::Semaphore), [`Barrier`](super::Barrier), [`Queue`](super::Queue) or
/// [`MessageQueue`](super::MessageQueue).
#[allow(private_bounds, reason = "it is sealed")]
pub trait Named: Handle<Value: Stored> {}

impl<H: Handle<Value: Stored>> Named for H {}

pub(crate) trait Handle: Sized {
    type Value;
    const KIND: Kind;
    /// The value's size is a setting, which those who only find the object need not know.
    const HAS_ANY_SIZE: bool = false;
    /// The size of the data for `count` elements, or `None` if there can be no such object.
    fn data_len(value: Layout, count: usize) -> Option<usize>;
    /// The hold's data has that size.
    fn wrap(hold: Hold, value: Layout) -> Self;
}

enum Outcome<H> {
    Found(H),
    ToBuild(Construction),
}

impl Store {
    /// The object of this name, if it has been constructed. Its length need not be known.
    pub fn find<H: Named>(&self, name: &str) -> Result<Option<H>> {
        self.find_as(name, Type::of::<H::Value>(), self.deadline)
    }

    /// As [`find`](Self::find), waiting for somebody to construct it.
    pub fn wait_for<H: Named>(&self, name: &str) -> Result<H> {
        self.wait_for_as(name, Type::of::<H::Value>())
    }

    /// Removes a name, and says whether it existed. The memory is reused once every living process
    /// has dropped its handles.
    pub fn destroy(&self, name: &str) -> Result<bool> {
        self.destroy_key(check_name(name)?)
    }

    /// The named objects, in the order of their names.
    pub fn list(&self) -> Result<Vec<Listing>> {
        let directory = self.inner.directory(self.deadline)?;
        let mut all = Vec::new();
        for found in directory.entries() {
            all.extend(found?.listing(&self.inner.whole)?);
        }
        drop(directory);
        all.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(all)
    }

    /// Finds the object, or else has `fill` construct it over zeros while others wait.
    pub(crate) fn construct<H: Named>(&self, name: &str, count: usize, fill: impl FnOnce(&Hold)) -> Result<H> {
        self.construct_as(name, Type::of::<H::Value>(), count, |hold| {
            fill(hold);
            Ok(())
        })
    }

    /// In the functions that take a type, it must be that of `H::Value` unless that is `Opaque`.
    pub(crate) fn construct_as<H: Handle, E: From<Error>>(
        &self,
        name: &str,
        of: Type<'_>,
        count: usize,
        fill: impl FnOnce(&Hold) -> Result<(), E>,
    ) -> Result<H, E> {
        let (key, deadline) = (check_name(name)?, self.started_deadline());
        let refused = || {
            Error::setting(
                "the object's length",
                count,
                "one that fits in memory; a queue needs 1 or more, and a barrier 1 to 2^24 - 1",
            )
        };
        let data_len = H::data_len(of.layout, count).ok_or_else(refused)?;
        let outcome = self.await_creation(name, deadline, || {
            let directory = self.inner.directory(deadline)?;
            match directory.look_up(key)? {
                None => self
                    .begin(&directory, NewEntry { name: key, identity: of.identity(H::KIND), count, data_len })
                    .map(Outcome::ToBuild)
                    .map(Some),
                Some(found) if !found.is_ready() => Ok(None),
                Some(_) if self.only_new => Err(Error::Exists { name: name.into() }),
                Some(found) => self.hold_as(&directory, &found, of, Some(count)).map(Outcome::Found).map(Some),
            }
        })?;
        match outcome {
            Outcome::Found(handle) => Ok(handle),
            Outcome::ToBuild(construction) => Ok(H::wrap(construction.finish(fill)?, of.layout)),
        }
    }

    pub(super) fn begin(&self, directory: &Directory<'_>, request: NewEntry<'_>) -> Result<Construction> {
        let align = request.identity.align;
        Hold::new(&self.inner, directory, &directory.add(request)?, align).map(|hold| Construction(Some(hold)))
    }

    pub(super) fn destroy_key(&self, key: &[u8]) -> Result<bool> {
        let directory = self.inner.directory(self.deadline)?;
        let found = directory.look_up(key)?.filter(Found::is_ready);
        found.map_or(Ok(false), |found| directory.destroy(&found).map(|()| true))
    }

    pub(super) fn wait_for_as<H: Handle>(&self, name: &str, of: Type<'_>) -> Result<H> {
        let deadline = self.started_deadline();
        self.await_creation(name, deadline, || self.find_as(name, of, deadline))
    }

    pub(crate) fn find_as<H: Handle>(&self, name: &str, of: Type<'_>, deadline: Deadline) -> Result<Option<H>> {
        let (name, directory) = (check_name(name)?, self.inner.directory(deadline)?);
        let Some(found) = directory.look_up(name)?.filter(Found::is_ready) else { return Ok(None) };
        self.hold_as(&directory, &found, of, None).map(Some)
    }

    pub(super) fn hold_as<H: Handle>(
        &self,
        directory: &Directory<'_>,
        found: &Found<'_>,
        mut of: Type<'_>,
        count: Option<usize>,
    ) -> Result<H> {
        if H::HAS_ANY_SIZE && count.is_none() {
            of = of.with_size(found.entry.type_size.load(Relaxed) as usize);
        }
        found.check(&self.inner.whole, of.identity(H::KIND), count)?;
        let hold = Hold::new(&self.inner, directory, found, of.layout.align())?;
        if H::data_len(of.layout, hold.count) == Some(hold.data.len()) {
            Ok(H::wrap(hold, of.layout))
        } else {
            Err(Error::Damaged("an object has the wrong size"))
        }
    }

    /// The deadline of a call that may wait more than once.
    fn started_deadline(&self) -> Deadline {
        let mut deadline = self.deadline;
        deadline.remaining();
        deadline
    }

    fn await_creation<T>(
        &self,
        name: &str,
        mut deadline: Deadline,
        attempt: impl FnMut() -> Result<Option<T>>,
    ) -> Result<T> {
        let member = &self.inner.member;
        let describe = || format!("asking for {name:?} waited for another process to construct it");
        member.wait(|| member.members.header.map(|header| &header.created), &mut deadline, describe, attempt)
    }
}

/// An entry that this thread is constructing. Dropping it, as a panic does, lets another take over.
pub(super) struct Construction(Option<Hold>);

impl Construction {
    pub fn finish<E: From<Error>>(mut self, fill: impl FnOnce(&Hold) -> Result<(), E>) -> Result<Hold, E> {
        let hold = self.0.as_ref().expect("present until finished");
        hold.data.zero();
        fill(hold)?;
        // `fill` may have forked.
        hold.member().origin.check()?;
        Ok(self.settle(READY).expect("present until finished"))
    }

    fn settle(&mut self, builder: u64) -> Option<Hold> {
        self.0.take().filter(|hold| hold.member().origin.is_here()).inspect(|hold| {
            hold.entry().builder.store(builder, Release);
            if builder != READY {
                hold.member().members.header.deaths.fetch_add(1, Release);
            }
            hold.member().members.header.created.notify(Fenced::ByBoth);
        })
    }
}

impl Drop for Construction {
    fn drop(&mut self) {
        self.settle(0);
    }
}

/// Names that start with NUL are those of unnamed blocks.
pub(super) fn check_name(name: &str) -> Result<&[u8]> {
    if name.is_empty() || name.len() > MAX_NAME || name.contains('\0') {
        return Err(Error::setting("the object's name", name, "1 to 255 bytes without NUL"));
    }
    Ok(name.as_bytes())
}
