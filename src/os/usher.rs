//! The host's thread that answers visitors.
//!
//! It sends each one greeting with the descriptors, and never reads, so no visitor can hold it up. It stays for the
//! whole job, so that a latecomer who claims a taken rank is told so.

use std::io::IoSlice;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use nix::sys::socket::{self, ControlMessage, MsgFlags, UnixAddr};
use nix::unistd::geteuid;

use super::background::Background;
use super::descriptor::{Descriptor, InChild};
use super::file::MemoryFile;
use super::pause::Pause;
use super::rendezvous::{FLAGS, GREETING, Venue, is_readable_within, knock};
use super::{Context, users};
use crate::Result;

/// Nothing wakes the thread if the program has closed its socket, and reused the number. So it looks this often.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);

pub(super) const SEND_FLAGS: MsgFlags = MsgFlags::MSG_NOSIGNAL.union(MsgFlags::MSG_DONTWAIT);

pub struct Usher {
    door: Arc<Door>,
    address: Option<UnixAddr>,
    thread: Background,
}

struct Door {
    listener: Descriptor,
    is_closing: AtomicBool,
    group: Option<u32>,
    /// Whether the kernel lets in only those who may write to the socket's file.
    has_file: bool,
    file: Weak<MemoryFile>,
}

impl Usher {
    pub fn start(listener: Descriptor, venue: &Venue, file: &Arc<MemoryFile>) -> Result<Self> {
        let address = socket::getsockname(listener.get()?.as_raw_fd()).ok();
        let (group, has_file, file) = (venue.group(), venue.has_file(), Arc::downgrade(file));
        let door = Arc::new(Door { listener, is_closing: false.into(), group, has_file, file });
        let attended = door.clone();
        Ok(Self { door, address, thread: Background::spawn(c"pshm-usher", move || attended.attend())? })
    }
}

impl Drop for Usher {
    fn drop(&mut self) {
        self.door.is_closing.store(true, Relaxed);
        let shut = |listener: BorrowedFd<'_>| socket::shutdown(listener.as_raw_fd(), socket::Shutdown::Both).is_ok();
        if !self.thread.is_running() || self.door.listener.get().is_ok_and(shut) {
            return;
        }
        // gVisor cannot shut a listening socket down. A visitor wakes the thread too.
        let _visit = self.address.as_ref().map(knock);
        let (mut pause, mut patience) = (Pause::default(), Duration::from_millis(250).into());
        while self.thread.is_running() {
            if pause.take(&mut patience).is_err() {
                return self.thread.detach();
            }
        }
    }
}

impl Door {
    fn attend(&self) {
        while let Ok(has_visitor) =
            self.listener.get().map(|listener| is_readable_within(listener, Some(LONGEST_SLEEP)))
            && !self.is_closing.load(Relaxed)
        {
            // Out of descriptors or memory, the visitor is still queued. One that gets nothing calls again.
            if has_visitor && self.admit().is_err() {
                std::thread::sleep(Duration::from_millis(10));
            }
        }
    }

    fn admit(&self) -> Result<()> {
        let (visitor, file) = (accept(&self.listener, self.group, self.has_file)?, self.file.upgrade());
        let (Some(visitor), Some(file)) = (visitor, file) else { return Ok(()) };
        let files = [&*file].into_iter().chain(file.huge.as_deref());
        let descriptors = files.map(|file| Ok(file.descriptor().get()?.as_raw_fd())).collect::<Result<Vec<_>>>()?;
        let greeting = [GREETING, bytemuck::bytes_of(&file.identity)].map(IoSlice::new);
        let control = [ControlMessage::ScmRights(&descriptors)];
        socket::sendmsg::<()>(visitor.get()?.as_raw_fd(), &greeting, &control, SEND_FLAGS, None)
            .map(drop)
            .to("greet a rank")
    }
}

/// The next visitor, unless it has been refused. With a file, the kernel has let in only those who may write to it.
pub(super) fn accept(listener: &Descriptor, group: Option<u32>, has_file: bool) -> Result<Option<Descriptor>> {
    let listener = listener.get()?.as_raw_fd();
    // SAFETY: accept4 has just opened the descriptor for us.
    let accept = || socket::accept4(listener, FLAGS).map(|raw| unsafe { OwnedFd::from_raw_fd(raw) });
    let visitor = Descriptor::new(InChild::Closed, accept).to("accept a visitor")?;
    if users::check_peer(visitor.get()?, group, || has_file).is_ok() {
        return Ok(Some(visitor));
    }
    socket::send(visitor.get()?.as_raw_fd(), &geteuid().as_raw().to_ne_bytes(), SEND_FLAGS).map(|_| None).to("refuse")
}
