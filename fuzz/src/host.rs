//! A mock that holds a name, and gives its visitors any greeting and any descriptors.

use std::io::IoSlice;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixListener;

use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use pshm::Deadline;
use pshm::fuzzing::{Venue, Visit};

pub struct Host(pub UnixListener);

impl Host {
    pub fn at(name: &str) -> Self {
        let place = Venue::named(name.as_bytes(), None).unwrap();
        let Ok(Visit::Host(socket)) = place.visit(&mut { Deadline::NOW }) else { panic!("the name is taken") };
        Self(UnixListener::from(socket.get().unwrap().try_clone_to_owned().unwrap()))
    }

    /// `visit` must call exactly once.
    pub fn offer<T>(&self, greeting: Vec<u8>, descriptors: Vec<OwnedFd>, visit: impl FnOnce() -> T) -> T {
        self.0.set_nonblocking(false).unwrap();
        std::thread::scope(|scope| {
            let host = scope.spawn(move || {
                let (visitor, _) = self.0.accept().unwrap();
                let raw = Vec::from_iter(descriptors.iter().map(AsRawFd::as_raw_fd));
                let (greeting, control) = ([IoSlice::new(&greeting)], [ControlMessage::ScmRights(&raw)]);
                _ = sendmsg::<()>(visitor.as_raw_fd(), &greeting, &control, MsgFlags::MSG_NOSIGNAL, None);
            });
            let outcome = visit();
            // The scope does not wait for the thread's own clean-up, which the leak check would take for a leak.
            host.join().unwrap();
            outcome
        })
    }
}

pub fn open_descriptors() -> usize {
    std::fs::read_dir("/proc/self/fd").unwrap().count()
}
