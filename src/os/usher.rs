//! The host's thread that answers visitors.
//!
//! It sends each one greeting with the descriptors, and never reads, so no visitor can hold it up. It stays for the
//! whole job, so that a latecomer who claims a taken rank is told so.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use nix::sys::socket::{self, UnixAddr};

use super::Context;
use super::background::Background;
use super::descriptor::Descriptor;
use super::file::MemoryFile;
use super::pause::Pause;
use super::rendezvous::{GREETING, Venue};
use super::visitors::{accept, greet, is_readable_within, knock};
use crate::Result;

/// Nothing wakes the thread if the program has closed its socket, and reused the number. So it looks this often.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);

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
        let greeting = [GREETING, bytemuck::bytes_of(&file.identity)].concat();
        greet(&visitor, &greeting, files.map(MemoryFile::descriptor))?.to("greet a rank")
    }
}
