//! Creating, opening and removing a store's file.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::format::{Header, MAGIC, Plan, UNLINK_BYTE, USERS_BYTE, VERSION};
use super::{Inner, Store};
use crate::os::named::{Access, NamedFile};
use crate::os::pause::Pause;
use crate::{Deadline, Error, Result};

/// Where a store with a plain name lies, and how its file's name starts.
pub const FOLDER: &str = "/dev/shm";
pub const PREFIX: &str = "pshm.";

/// How to create or open a [`Store`].
///
/// A name with a `/` is the file's path. Any other, of up to 250 bytes, means `/dev/shm/pshm.NAME`.
/// Creating and opening can be held up by a process that is stopped while it removes or grows the store, or changes
/// its directory.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Options {
    pub(super) group: Option<u32>,
    group_only_reads: bool,
    temporary: bool,
    empties_leftover: bool,
}

impl Options {
    /// Opens a new store to a Unix group, and accepts another user's store that belongs to it.
    pub fn group(self, group_id: u32) -> Self {
        Self { group: Some(group_id), ..self }
    }

    /// Lets a new store's group only [read](Self::open_read_only) it.
    pub fn group_only_reads(self, only_reads: bool) -> Self {
        Self { group_only_reads: only_reads, ..self }
    }

    /// Makes a new store last only until its last user has gone, and not until it is removed.
    pub fn temporary(self, temporary: bool) -> Self {
        Self { temporary, ..self }
    }

    /// Destroys the objects of a temporary store that has no user, but whose file only its owner can remove.
    #[doc(hidden)]
    pub fn empty_leftover(self) -> Self {
        Self { empties_leftover: true, ..self }
    }

    /// Creates a store with room for `size` bytes, reserved now. The name must be free.
    pub fn create(&self, name: impl AsRef<OsStr>, size: usize) -> Result<Store> {
        self.create_by(name, size, Deadline::NEVER)
    }

    /// As [`create`](Self::create), with a deadline.
    pub fn create_by(&self, name: impl AsRef<OsStr>, size: usize, deadline: impl Into<Deadline>) -> Result<Store> {
        let path = path_of(name.as_ref())?;
        let taken = || Error::Exists { name: describe(&path) };
        // Looking clears away what a crash has left of a temporary store.
        if self.find(&path, deadline.into())?.is_some() {
            return Err(taken());
        }
        self.build(&path, Plan::new(size)?)?.ok_or_else(taken)
    }

    /// Opens a store that exists.
    pub fn open(&self, name: impl AsRef<OsStr>) -> Result<Store> {
        self.open_by(name, Deadline::NEVER)
    }

    /// As [`open`](Self::open), with a deadline.
    pub fn open_by(&self, name: impl AsRef<OsStr>, deadline: impl Into<Deadline>) -> Result<Store> {
        let path = path_of(name.as_ref())?;
        self.try_open(&path, deadline.into())?.ok_or_else(|| not_found(&path))
    }

    /// Opens a store, waiting for somebody to create it.
    pub fn wait_for(&self, name: impl AsRef<OsStr>) -> Result<Store> {
        self.wait_for_by(name, Deadline::NEVER)
    }

    /// As [`wait_for`](Self::wait_for), with a deadline.
    pub fn wait_for_by(&self, name: impl AsRef<OsStr>, deadline: impl Into<Deadline>) -> Result<Store> {
        let (path, mut deadline, mut pause) = (path_of(name.as_ref())?, deadline.into(), Pause::default());
        deadline.remaining();
        loop {
            match self.try_open(&path, deadline)? {
                Some(store) => return Ok(store),
                None => pause
                    .take(&mut deadline)
                    .map_err(|error| error.after(format_args!("wait_for waited for somebody to create {path:?}")))?,
            }
        }
    }

    /// Opens a store, whatever its size, or else creates it. Of many that try at once, one creates it.
    pub fn open_or_create(&self, name: impl AsRef<OsStr>, size: usize) -> Result<Store> {
        self.open_or_create_by(name, size, Deadline::NEVER)
    }

    /// As [`open_or_create`](Self::open_or_create), with a deadline.
    pub fn open_or_create_by(
        &self,
        name: impl AsRef<OsStr>,
        size: usize,
        deadline: impl Into<Deadline>,
    ) -> Result<Store> {
        let (path, plan, deadline) = (path_of(name.as_ref())?, Plan::new(size)?, deadline.into());
        // Rivals may have taken the room for files of their own, one of which will get the name.
        let (mut patience, mut pause) = (Deadline::from(Duration::from_millis(500)), Pause::default());
        loop {
            if let Some(store) = self.try_open(&path, deadline)? {
                return Ok(store);
            }
            match self.build(&path, plan) {
                Ok(Some(store)) => return Ok(store),
                Ok(None) if path.is_symlink() && !path.exists() => return Err(Error::NotAStore),
                Ok(None) => {}
                Err(error @ (Error::NoMemory { .. } | Error::Os { errno: libc::ENOSPC, .. })) => {
                    pause.take(&mut patience).or(Err(error))?
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Removes a store's name, and says whether it existed. Those who have it open can go on using it.
    pub fn remove(&self, name: impl AsRef<OsStr>) -> Result<bool> {
        let path = path_of(name.as_ref())?;
        let Some(file) = NamedFile::open(&path, self.group)? else { return Ok(false) };
        check_magic(&file)?;
        file.unlink(&path, UNLINK_BYTE).map(|()| true)
    }

    /// `None` if another store got the name first.
    fn build(&self, path: &Path, plan: Plan) -> Result<Option<Store>> {
        let file = NamedFile::create(path.parent().unwrap_or(path), plan.len, self.group)?;
        if self.group.is_some() && self.group_only_reads {
            file.let_group_only_read()?;
        }
        let header = file.map(size_of::<Header>())?.view::<Header>(0);
        header.magic.store(MAGIC, Relaxed);
        header.version.store(VERSION, Relaxed);
        header.size.store(plan.size as u64, Relaxed);
        header.temporary.store(if self.temporary { file.inode } else { 0 }, Relaxed);
        // So that an id from another store is stale here.
        header.directory.serial.store(crate::os::random(), Relaxed);
        file.try_lock(USERS_BYTE, Access::Shared)?;
        let inner = Inner::map_and_join(file, path, plan)?.share();
        inner.directory(Deadline::NEVER)?.format_heap()?;
        Ok(inner.member.members.file.publish(path)?.then(|| Store::new(inner)))
    }

    fn try_open(&self, path: &Path, deadline: Deadline) -> Result<Option<Store>> {
        let Some((file, plan, is_to_be_emptied)) = self.find(path, deadline)? else { return Ok(None) };
        let store = Store::new(Inner::open(file, path, plan, deadline)?);
        if is_to_be_emptied {
            store.list()?.iter().try_for_each(|object| store.destroy(&object.name).map(drop))?;
            store.inner.member.members.file.try_lock(USERS_BYTE, Access::Shared)?;
        }
        Ok(Some(store))
    }

    /// The file at the path, with a share in its users' lock; or with all of that, if it is to be emptied.
    pub(super) fn find(&self, path: &Path, mut deadline: Deadline) -> Result<Option<(NamedFile, Plan, bool)>> {
        let mut pause = Pause::default();
        while let Some(mut file) = NamedFile::open(path, self.group)? {
            check_magic(&file)?;
            let header = file.map(size_of::<Header>())?.view::<Header>(0);
            Plan::check_version(&header)?;
            let temporary = header.temporary.load(Relaxed);
            let is_left_over = temporary == file.inode && file.try_lock(USERS_BYTE, Access::Exclusive)?;
            // In a sticky folder only its owner can remove it, and others use it as it is.
            if is_left_over && file.unlink(path, UNLINK_BYTE).is_ok() {
                continue;
            }
            if is_left_over && self.empties_leftover && file.is_at(path) {
                return Plan::read(&header, file.measure()?).map(|plan| Some((file, plan, true)));
            }
            if !file.try_lock(USERS_BYTE, Access::Shared)? {
                pause.take(&mut deadline).map_err(|error| {
                    error.after(format_args!("opening {path:?} waited for a process that is removing or growing it"))
                })?;
            } else if file.is_at(path) {
                // Only the lock keeps it from growing.
                let plan = Plan::read(&header, file.measure()?)?;
                // A copy lasts until it is removed.
                if temporary != file.inode {
                    header.temporary.store(0, Relaxed);
                }
                return Ok(Some((file, plan, false)));
            }
        }
        Ok(None)
    }
}

pub(super) fn check_magic(file: &NamedFile) -> Result<()> {
    let starts_right = file.len >= size_of::<u64>()
        && file.map_to_read(size_of::<u64>())?.atomic::<AtomicU64>(0).load(Relaxed) == MAGIC;
    if starts_right { Ok(()) } else { Err(Error::NotAStore) }
}

pub fn path_of(name: &OsStr) -> Result<PathBuf> {
    let (bytes, is_path) = (name.as_bytes(), name.as_bytes().contains(&b'/'));
    let refusal = || Error::setting("the store's name", name, "1 to 250 bytes without NUL, or the path of a file");
    if bytes.is_empty() || bytes.contains(&0) || bytes.ends_with(b"/") || (!is_path && PREFIX.len() + bytes.len() > 255)
    {
        return Err(refusal());
    }
    if is_path {
        // The program may change its folder before it leaves.
        return std::path::absolute(name).map_err(|_| refusal());
    }
    Ok(Path::new(FOLDER).join(OsStr::from_bytes(&[PREFIX.as_bytes(), bytes].concat())))
}

pub(super) fn not_found(path: &Path) -> Error {
    Error::NotFound { name: describe(path) }
}

fn describe(path: &Path) -> Box<str> {
    path.to_string_lossy().into()
}
