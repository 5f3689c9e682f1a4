//! A name that lasts as long as any of its members.
//!
//! A newcomer is handed the listening socket with the memory file, and from then on admits others too. So members close
//! the socket, and never shut it down.

use std::ffi::OsStr;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};

use super::Context;
use super::descriptor::{Descriptor, InChild};
use super::eventfd::Flag;
use super::file::check_is_sealed;
use super::fork::Origin;
use super::named::NamedFile;
use super::rendezvous::{Venue, Visit};
use super::visitors::{accept, greet, is_readable_within, peek, receive_descriptors, refusal};
use crate::{Error, Result};

const GREETING: &[u8] = b"pshm channel";
/// Keeps the name apart from a job's, which has no `/`.
const SCOPE: &[u8] = b"channel/";
/// What is left of an abstract socket's name.
const LONGEST_NAME: usize = 80;
const RECEIVE: &str = "receive the channel";

#[derive(Clone)]
pub struct Address {
    place: Place,
    group: Option<u32>,
}

#[derive(Clone)]
enum Place {
    Abstract(Box<[u8]>),
    Path(PathBuf),
}

pub enum Arrival {
    /// Nobody was there, so the name is now ours.
    First(Door),
    /// With the memory file, and a GPU's pool if the channel has one.
    Admitted(Door, Descriptor, Option<Descriptor>),
    Retry,
}

/// This process's share in a name.
pub struct Door {
    listener: Descriptor,
    /// It is dropped after the listener.
    tidying: Tidying,
}

/// Removes a socket's file if nobody listens there any more, in the process that it names. It keeps no descriptor meanwhile.
struct Tidying(Address, Option<Origin>);

impl Address {
    pub fn new(name: &OsStr, group: Option<u32>) -> Result<Self> {
        let (bytes, is_path) = (name.as_bytes(), name.as_bytes().contains(&b'/'));
        let refusal = || Error::setting("the channel's name", name, "1 to 80 bytes without NUL, or a path with a `/`");
        if bytes.is_empty() || bytes.contains(&0) || (!is_path && bytes.len() > LONGEST_NAME) {
            return Err(refusal());
        }
        // The program may change its folder before it leaves.
        let path = is_path.then(|| std::path::absolute(name)).transpose().map_err(|_| refusal())?;
        Ok(Self { place: path.map_or_else(|| Place::Abstract([SCOPE, bytes].concat().into()), Place::Path), group })
    }

    fn has_file(&self) -> bool {
        matches!(self.place, Place::Path(_))
    }

    fn venue(&self) -> Result<Venue> {
        match &self.place {
            Place::Path(path) => Venue::at(path, self.group),
            Place::Abstract(name) => Venue::named(name, self.group),
        }
    }

    /// Waits that long for somebody to answer.
    pub fn visit(&self, patience: Duration) -> Result<Arrival> {
        let door = |listener| Door { listener, tidying: Tidying(self.clone(), Some(Origin::here())) };
        let receive = |socket: BorrowedFd<'_>| {
            let greeting = if is_readable_within(socket, Some(patience)) { peek(socket) } else { Vec::new() };
            match &*greeting {
                [] => return check_room_for_two(socket).map(|()| Visit::Retry),
                GREETING => {}
                other => return Err(refusal(other)),
            }
            let mut received = receive_descriptors(socket).to(RECEIVE)?.into_iter();
            let (memory, listener) = received.next().zip(received.next()).ok_or(Errno::EPROTO).to(RECEIVE)?;
            check_is_sealed(&memory).map(|()| Visit::Guest((memory, listener, received.next())))
        };
        let mut venue = self.venue()?;
        let visit = venue.visit_with(receive)?;
        venue.leave_file();
        Ok(match visit {
            Visit::Host(listener) => Arrival::First(door(listener)),
            Visit::Guest((memory, listener, pool)) => Arrival::Admitted(door(listener), memory, pool),
            Visit::Retry => Arrival::Retry,
        })
    }
}

/// The member that does not answer may be this very process, for want of the descriptors that its visitor needs too.
fn check_room_for_two(socket: BorrowedFd<'_>) -> Result<()> {
    let copy = || socket.try_clone_to_owned();
    Descriptor::several(InChild::Closed, || [copy(), copy()].into_iter().collect()).map(drop).to(RECEIVE)
}

impl Door {
    /// For a process that has another. Tidying would take the folder's lock for nothing.
    pub fn close_copy(mut self) {
        self.tidying.1 = None;
    }

    /// Answers the visitors that are there. None can hold it up.
    pub fn admit(&self, memory: &NamedFile, pool: Option<&Descriptor>) -> Result<()> {
        /// So that a crowd at one door does not keep the thread from the others.
        const MOST_AT_ONCE: usize = 64;
        let Tidying(address, _) = &self.tidying;
        for _ in 0..MOST_AT_ONCE {
            let visitor = match accept(&self.listener, address.group, address.has_file()) {
                Ok(Some(visitor)) => visitor,
                Err(Error::Os { errno: libc::EAGAIN, .. }) => break,
                Ok(None) | Err(Error::Os { errno: libc::EPIPE | libc::ECONNABORTED, .. }) => continue,
                Err(error) => return Err(error),
            };
            // An open file of its own, since this process's carries its members' locks.
            let memory = memory.open_without_locks()?;
            // One that gets nothing calls again.
            _ = greet(&visitor, GREETING, [&memory, &self.listener].into_iter().chain(pool))?;
        }
        Ok(())
    }
}

impl Drop for Tidying {
    fn drop(&mut self) {
        if self.0.has_file() && self.1.is_some_and(Origin::is_here) {
            drop(self.0.venue());
        }
    }
}

/// Waits for a visitor at any of many doors, and keeps none of them open.
pub struct Doorbells {
    epoll: Descriptor,
    interruption: Flag,
}

impl Doorbells {
    pub fn new() -> Result<Self> {
        let open = || Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC).map(|epoll| epoll.0);
        let bells = Self {
            epoll: Descriptor::new(InChild::Closed, open).to("create an epoll")?,
            interruption: Flag::closed_in_child()?,
        };
        bells.control(libc::EPOLL_CTL_ADD, std::os::fd::AsFd::as_fd(&bells.interruption), EpollFlags::EPOLLIN, 0)?;
        Ok(bells)
    }

    fn control(&self, operation: i32, watched: BorrowedFd<'_>, flags: EpollFlags, number: u64) -> Result<()> {
        let (epoll, mut event) = (self.epoll.get()?.as_raw_fd(), EpollEvent::new(flags, number));
        // SAFETY: `EpollEvent` wraps the kernel's structure, which is valid for the call.
        Errno::result(unsafe { libc::epoll_ctl(epoll, operation, watched.as_raw_fd(), (&raw mut event).cast()) })
            .map(drop)
            .to("watch a channel's socket")
    }

    /// `number` is not 0. A visitor wakes only one of the members that watch its door.
    pub fn add(&self, door: &Door, number: u64) -> Result<()> {
        self.control(
            libc::EPOLL_CTL_ADD,
            door.listener.get()?,
            EpollFlags::EPOLLIN | EpollFlags::EPOLLEXCLUSIVE,
            number,
        )
    }

    /// Closing it would not do, while another process has it open.
    pub fn remove(&self, door: &Door) {
        _ = door
            .listener
            .get()
            .and_then(|listener| self.control(libc::EPOLL_CTL_DEL, listener, EpollFlags::empty(), 0));
    }

    /// Ends this wait, and all later ones.
    pub fn interrupt(&self) {
        self.interruption.raise();
    }

    /// The numbers of some doors that have visitors.
    pub fn wait(&self, timeout: Duration) -> Vec<u64> {
        let (mut events, millis) = ([EpollEvent::empty(); 16], timeout.as_millis() as i32 + 1);
        // SAFETY: as in `control`, with room for that many.
        let wait = |epoll: BorrowedFd<'_>| unsafe {
            libc::epoll_wait(epoll.as_raw_fd(), events.as_mut_ptr().cast(), 16, millis)
        };
        let count = self.epoll.get().map(wait).unwrap_or_else(|_| {
            std::thread::sleep(timeout);
            0
        });
        events[..count.max(0) as usize].iter().map(EpollEvent::data).collect()
    }
}
