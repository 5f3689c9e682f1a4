//! Reading a store's header: who has it open.

use std::mem::offset_of;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::{Process, Sighting, State, Trouble};
use crate::Error;
use crate::os::look::ReadOnly;
use crate::store::format::{Header, MAGIC, Member, Plan};
use crate::store::token;

pub struct Store {
    pub size: usize,
    pub is_temporary: bool,
    /// The living, and the dead that nobody has noticed yet.
    pub users: Vec<User>,
    /// Who is changing the names.
    pub directory_holder: Option<Holder>,
    pub(super) file: ReadOnly,
    pub(super) plan: Plan,
}

/// One opening of the store.
pub struct User {
    pub process: Process,
    pub state: State,
    pub(super) place: usize,
    token: u64,
    /// The offset of the event that it sleeps on.
    pub(super) awaited: Option<usize>,
}

/// The member that a token stands for.
#[derive(Debug, Clone, Copy)]
pub struct Holder {
    /// Unknown once it has been retired.
    pub pid: Option<u32>,
    pub is_alive: bool,
}

impl Store {
    pub fn read(sighting: &Sighting) -> Result<Self, Trouble> {
        let file = sighting.open()?;
        if !file.one::<AtomicU64>(0).is_ok_and(|magic| magic.into_inner() == MAGIC) {
            return Err(Error::NotAStore.into());
        }
        let header = file.one::<Header>(0)?;
        let plan = Plan::read(&header, file.len())?;
        let describe = |(place, member): (usize, &Member)| {
            let generation = Some(member.generation.load(Relaxed)).filter(|generation| generation & 1 != 0)?;
            let (pid, is_alive) = (member.pid.load(Relaxed), file.lock_at(place).is_some());
            let opener = sighting.openers.iter().find(|opener| is_alive && opener.0 == pid);
            let process = opener.map_or(Process::unseen(pid), |&opener| Process::seen(opener));
            let awaited = Some(member.awaited.load(Relaxed) as usize).filter(|&offset| is_alive && offset != 0);
            let state = if is_alive { State::of_living(&process, awaited.is_some()) } else { State::Dead };
            Some(User { process, state, place, token: token(place, generation), awaited })
        };
        let users = header.members.iter().enumerate().filter_map(describe).collect();
        let is_temporary = header.temporary.load(Relaxed) == file.status.ino();
        let mut store = Self { size: plan.size, is_temporary, users, directory_holder: None, file, plan };
        store.directory_holder = store.holder(header.directory.lock.holder());
        Ok(store)
    }

    pub(super) fn holder(&self, token: u64) -> Option<Holder> {
        let user = self.users.iter().find(|user| user.token == token);
        let is_alive = user.is_some_and(|user| user.state.is_alive());
        (token != 0).then(|| Holder { pid: user.map(|user| user.process.pid), is_alive })
    }
}

impl User {
    pub fn is_asleep(&self) -> bool {
        self.awaited.is_some()
    }

    /// It waits for an object to be constructed.
    pub fn awaits_creation(&self) -> bool {
        self.awaited == Some(offset_of!(Header, created))
    }

    pub fn awaits_directory(&self) -> bool {
        self.awaited == Some(offset_of!(Header, directory.lock.unlocked))
    }
}
