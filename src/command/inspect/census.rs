//! Finding jobs, stores and channels: among processes' descriptors, and in the stores' folder.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::io::ErrorKind;
use std::ops::RangeInclusive;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};

use nix::unistd::geteuid;

use super::Trouble;
use crate::channel::{self, LABEL, LABEL_ROOM};
use crate::os::Context;
use crate::os::file::{Identity, MemoryFile};
use crate::os::look::ReadOnly;
use crate::os::processes::{self, OpenFile, Pid};
use crate::os::rendezvous::SOCKET_NAME;
use crate::segment::{LABEL_PREFIX, label_of};
use crate::store::format::USERS_BYTE;
use crate::store::{FOLDER, PREFIX, path_of};
use crate::sync::keeper::THREAD_NAME;
use crate::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sort {
    Job,
    Store,
    Channel,
}

/// A file that should be a job's, a store's or a channel's. Nothing has been read from it.
#[derive(Debug, Clone)]
pub struct Sighting {
    pub sort: Sort,
    pub name: Vec<u8>,
    pub owner: u32,
    /// This user owns it, or has it open.
    pub is_ours: bool,
    /// The bytes allocated to it.
    pub memory: u64,
    identity: Identity,
    /// Each leads to the file, for as long as its process lives.
    paths: Vec<PathBuf>,
    pub(super) openers: Vec<Pid>,
}

/// A process that uses pshm, and whose descriptors this one may not see.
pub struct Hidden {
    pub pid: u32,
    pub user: u32,
    pub is_ours: bool,
}

#[derive(Default)]
pub struct Census {
    sightings: BTreeMap<Identity, Sighting>,
    pub hidden: Vec<Hidden>,
}

impl Census {
    pub fn take() -> Result<Self> {
        let mut census = Self::default();
        for entry in fs::read_dir(FOLDER).into_iter().flatten().flatten() {
            if let Some(name) = entry.file_name().as_bytes().strip_prefix(PREFIX.as_bytes()) {
                census.add(Sort::Store, name, &entry.path());
            }
        }
        for pid in processes::all().to("list the processes (is /proc mounted?)")? {
            let Some(user) = pid.user() else { continue };
            let is_ours = user == geteuid().as_raw();
            let uses_pshm = || pid.has_thread(THREAD_NAME) || pid.has_thread(channel::THREAD_NAME);
            match pid.open_files() {
                Ok(files) => files.iter().for_each(|file| _ = census.add_open(file, pid, is_ours)),
                Err(error) if error.kind() == ErrorKind::PermissionDenied && uses_pshm() => {
                    census.hidden.push(Hidden { pid: pid.0, user, is_ours })
                }
                Err(_) => {}
            }
        }
        Ok(census)
    }

    /// Jobs first, and each sort by name.
    pub fn all(&self) -> Vec<&Sighting> {
        let mut all: Vec<_> = self.sightings.values().collect();
        all.sort_by_key(|sighting| (sighting.sort, &sighting.name));
        all
    }

    /// All that a program could mean by this name, or that `is_shown_so` accepts the name of.
    pub fn named(&mut self, name: &OsStr, is_shown_so: impl Fn(&[u8]) -> bool) -> Result<Vec<&Sighting>, Trouble> {
        let path = path_of(name).ok();
        let store = path.as_ref().and_then(|path| self.add(Sort::Store, name.as_bytes(), path)).map(|it| it.identity);
        let socket = socket_path(Path::new("."), name.as_bytes());
        let channel_label = &name.as_bytes()[name.len().saturating_sub(LABEL_ROOM)..];
        let mut all = self.all();
        all.retain(|sighting| {
            let meets_there = |pid: &Pid| socket.is_some() && socket_path(&pid.path("cwd"), &sighting.name) == socket;
            is_shown_so(&sighting.name)
                || match sighting.sort {
                    Sort::Store => store == Some(sighting.identity),
                    Sort::Job => sighting.name == label_of(name.as_bytes()) || sighting.openers.iter().any(meets_there),
                    Sort::Channel => sighting.name == channel_label || sighting.openers.iter().any(meets_there),
                }
        });
        match path.filter(|_| all.is_empty()) {
            Some(path) if fs::metadata(&path).is_err_and(|error| error.kind() == ErrorKind::PermissionDenied) => {
                let folder = path.ancestors().find_map(|folder| fs::metadata(folder).ok());
                Err(Trouble::NotAllowed { owner: folder.map_or(0, |folder| folder.uid()) })
            }
            _ => Ok(all),
        }
    }

    fn add_open(&mut self, file: &OpenFile, pid: Pid, is_ours: bool) -> Option<()> {
        let sighting = match file.target.as_os_str().as_bytes().strip_prefix(b"/memfd:") {
            Some(label) => {
                let label = label.strip_suffix(b" (deleted)")?;
                match label.strip_prefix(LABEL.as_bytes()) {
                    Some(name) => self.add(Sort::Channel, name, &file.link)?,
                    None => self.add(Sort::Job, label.strip_prefix(LABEL_PREFIX)?, &file.link)?,
                }
            }
            None if file.target.is_absolute() && file.has_lock_up_to(USERS_BYTE) && pid.has_thread(THREAD_NAME) => {
                let path = present_path(file)?;
                self.add(Sort::Store, path.as_os_str().as_bytes(), &path)?
            }
            None => return None,
        };
        sighting.is_ours |= is_ours;
        sighting.openers.push(pid);
        Some(())
    }

    fn add(&mut self, sort: Sort, name: &[u8], path: &Path) -> Option<&mut Sighting> {
        // Another user's link in a shared folder could lead to a mount that hangs.
        let is_planted = |link: Metadata| link.is_symlink() && link.uid() != geteuid().as_raw();
        if path.starts_with(FOLDER) && fs::symlink_metadata(path).is_ok_and(is_planted) {
            return None;
        }
        let status = fs::metadata(path).ok().filter(Metadata::is_file)?;
        let sighting = self.sightings.entry(identity(&status)).or_insert_with(|| Sighting {
            sort,
            name: name.into(),
            owner: status.uid(),
            is_ours: status.uid() == geteuid().as_raw(),
            memory: status.blocks() * 512,
            identity: identity(&status),
            paths: Vec::new(),
            openers: Vec::new(),
        });
        sighting.paths.push(path.into());
        Some(sighting)
    }
}

impl Sighting {
    pub(super) fn open(&self) -> Result<ReadOnly, Trouble> {
        if MemoryFile::reopen(self.identity).is_some() {
            return Err(
                Error::Misuse("a rank cannot look at its own job; run `pshm inspect` as another process").into()
            );
        }
        let mut trouble = Trouble::Gone;
        let is_it = |status: &Metadata| identity(status) == self.identity;
        // A descriptor's number may have been used again, for something that it is not harmless to open.
        for path in self.paths.iter().filter(|path| fs::metadata(path).is_ok_and(|status| is_it(&status))) {
            match ReadOnly::open(path) {
                Ok(file) if is_it(&file.status) => return Ok(file),
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    trouble = Trouble::NotAllowed { owner: self.owner }
                }
                Err(error) if error.kind() != ErrorKind::NotFound => Err(error).to("open it")?,
                _ => {}
            }
        }
        Err(trouble)
    }

    /// The bytes of the file that each opener has locked.
    pub(super) fn locks(&self) -> Vec<(Pid, RangeInclusive<usize>)> {
        let of = |pid: Pid| {
            let files = pid.open_files().unwrap_or_default().into_iter();
            files.flat_map(|file| file.locks_on(self.identity[1])).map(move |bytes| (pid, bytes))
        };
        BTreeSet::from_iter(self.openers.iter().map(|pid| pid.0)).into_iter().map(Pid).flat_map(of).collect()
    }
}

fn identity(status: &Metadata) -> Identity {
    [status.dev(), status.ino()]
}

/// A store's creator opened it before it had a name, so the kernel knows only its folder.
fn present_path(file: &OpenFile) -> Option<PathBuf> {
    let wanted = identity(&fs::metadata(&file.link).ok()?);
    let neighbours = fs::read_dir(file.target.parent()?).into_iter().flatten().flatten();
    // Examining the others could hang on a mount point.
    let neighbours = neighbours.filter(|entry| entry.ino() == wanted[1]).map(|entry| entry.path());
    let mut paths = [file.target.clone()].into_iter().chain(neighbours);
    paths.find(|path| fs::symlink_metadata(path).is_ok_and(|status| identity(&status) == wanted))
}

/// Where the members of a job or a channel meet if its name is a path, however that is spelled.
fn socket_path(base: &Path, name: &[u8]) -> Option<PathBuf> {
    let given = name.contains(&b'/').then(|| base.join(OsStr::from_bytes(name)))?;
    let path = if given.is_dir() { given.join(SOCKET_NAME) } else { given };
    Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?))
}
