//! Finding, constructing, listing and destroying objects by name.

use std::sync::atomic::Ordering::{Relaxed, Release};

use super::Store;
use super::entries::{Found, Request};
use super::format::{MAX_NAME, READY};
use super::hold::Hold;
use super::journal::Directory;
use super::types::{Described, Identity, Kind, Listing};
use crate::sync::event::Fenced;
use crate::{Deadline, Error, Result};

/// A handle that can be found by name: an [`Object`](super::Object), [`Array`](super::Array),
/// [`Mutex`](super::Mutex), [`Mutexes`](super::Mutexes), [`Condvar`](super::Condvar),
/// [`Barrier`](super::Barrier) or [`Queue`](super::Queue).
#[allow(private_bounds, reason = "it is sealed")]
pub trait Named: Handle {}

impl<H: Handle> Named for H {}

pub(crate) trait Handle: Sized {
    fn identity() -> Identity<'static>;
    /// The size of the data for `count` elements, or `None` if there can be no such object.
    fn data_len(count: usize) -> Option<usize>;
    /// The hold's data has that size.
    fn wrap(hold: Hold) -> Self;
}

enum Outcome {
    Found(Hold),
    ToBuild(Construction),
}

impl Store {
    /// The object of this name, if it has been constructed. Its length need not be known.
    pub fn find<H: Named>(&self, name: &str) -> Result<Option<H>> {
        self.find_within(check_name(name)?, self.deadline)
    }

    /// As [`find`](Self::find), waiting for somebody to construct it. [`by`](Self::by) sets a deadline.
    pub fn wait_for<H: Named>(&self, name: &str) -> Result<H> {
        let (name, deadline) = (check_name(name)?, self.started_deadline());
        self.await_creation(deadline, || self.find_within(name, deadline))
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
            let (found, mut buffers) = (found?, ([0; MAX_NAME], [0; MAX_NAME]));
            let Identity { kind, type_name, .. } = directory.identity(&found, &mut buffers.0)?;
            if found.is_ready() && kind != Kind::Block {
                let [name, type_name] = [directory.name(&found, &mut buffers.1)?, type_name]
                    .map(|text| String::from_utf8_lossy(text).into());
                let [len, bytes] = [&found.entry.count, &found.entry.data_len].map(|word| word.load(Relaxed) as usize);
                all.push(Listing { name, kind, type_name, len, bytes });
            }
        }
        drop(directory);
        all.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(all)
    }

    /// Finds the object, or else has `fill` construct it over zeros while others wait.
    pub(crate) fn construct<H: Handle>(&self, name: &str, count: usize, fill: impl FnOnce(&Hold)) -> Result<H> {
        let (key, deadline) = (check_name(name)?, self.started_deadline());
        let refused = || {
            Error::setting(
                "the object's length",
                count,
                "one that fits in memory; a barrier or a queue needs 1 or more",
            )
        };
        let data_len = H::data_len(count).ok_or_else(refused)?;
        let outcome = self.await_creation(deadline, || {
            let directory = self.inner.directory(deadline)?;
            match directory.look_up(key)? {
                None => self
                    .begin(&directory, Request { name: key, identity: H::identity(), count, data_len })
                    .map(Outcome::ToBuild)
                    .map(Some),
                Some(found) if !found.is_ready() => Ok(None),
                Some(_) if self.only_new => Err(Error::Exists { name: name.into() }),
                Some(found) => self.hold_as::<H>(&directory, &found, key, Some(count)).map(Outcome::Found).map(Some),
            }
        })?;
        Ok(H::wrap(match outcome {
            Outcome::Found(hold) => hold,
            Outcome::ToBuild(construction) => construction.finish(fill),
        }))
    }

    pub(super) fn begin(&self, directory: &Directory<'_>, request: Request<'_>) -> Result<Construction> {
        let align = request.identity.align;
        Hold::new(&self.inner, directory, &directory.add(request)?, align).map(|hold| Construction(Some(hold)))
    }

    pub(super) fn destroy_key(&self, key: &[u8]) -> Result<bool> {
        let directory = self.inner.directory(self.deadline)?;
        let found = directory.look_up(key)?.filter(Found::is_ready);
        found.map_or(Ok(false), |found| directory.destroy(&found).map(|()| true))
    }

    fn find_within<H: Handle>(&self, name: &[u8], deadline: Deadline) -> Result<Option<H>> {
        let directory = self.inner.directory(deadline)?;
        let Some(found) = directory.look_up(name)?.filter(Found::is_ready) else { return Ok(None) };
        self.hold_as::<H>(&directory, &found, name, None).map(H::wrap).map(Some)
    }

    fn hold_as<H: Handle>(
        &self,
        directory: &Directory<'_>,
        found: &Found<'_>,
        name: &[u8],
        count: Option<usize>,
    ) -> Result<Hold> {
        let (mut buffer, wanted) = ([0; MAX_NAME], H::identity());
        let (actual, actual_count) =
            (directory.identity(found, &mut buffer)?, found.entry.count.load(Relaxed) as usize);
        if actual != wanted || count.is_some_and(|count| count != actual_count) {
            let (name, actual, wanted) =
                (String::from_utf8_lossy(name), Described(actual, Some(actual_count)), Described(wanted, count));
            return Err(Error::WrongType(format!("{name:?} is {actual}, not {wanted}").into()));
        }
        let hold = Hold::new(&self.inner, directory, found, wanted.align)?;
        if H::data_len(hold.count) == Some(hold.data.len()) {
            Ok(hold)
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

    fn await_creation<T>(&self, mut deadline: Deadline, attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        let member = &self.inner.member;
        member.wait(|| member.roll.header.map(|header| &header.created), &mut deadline, attempt)
    }
}

/// An entry that this thread is constructing. Dropping it, as a panic does, lets another take over.
pub(super) struct Construction(Option<Hold>);

impl Construction {
    pub fn finish(mut self, fill: impl FnOnce(&Hold)) -> Hold {
        let hold = self.0.as_ref().expect("present until finished");
        hold.data.zero();
        fill(hold);
        self.settle(READY).expect("present until finished")
    }

    fn settle(&mut self, builder: u64) -> Option<Hold> {
        self.0.take().inspect(|hold| {
            hold.entry().builder.store(builder, Release);
            hold.member().roll.header.created.notify(Fenced::ByBoth);
        })
    }
}

impl Drop for Construction {
    fn drop(&mut self) {
        self.settle(0);
    }
}

/// Names that start with NUL are those of unnamed blocks.
fn check_name(name: &str) -> Result<&[u8]> {
    if name.is_empty() || name.len() > MAX_NAME || name.contains('\0') {
        return Err(Error::setting("the object's name", name, "1 to 255 bytes without NUL"));
    }
    Ok(name.as_bytes())
}
