//! A flag that `poll` and `epoll` can wait for.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::unistd::{read, write};

use super::Context;
use super::descriptor::{Descriptor, InChild};
use crate::Result;

pub struct Flag(Descriptor);

impl Flag {
    /// One whose number the program knows.
    pub fn new() -> Result<Self> {
        Self::open(InChild::NewEventFd)
    }

    pub fn closed_in_child() -> Result<Self> {
        Self::open(InChild::Closed)
    }

    fn open(in_child: InChild) -> Result<Self> {
        let open = || EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK).map(OwnedFd::from);
        Descriptor::new(in_child, open).map(Self).to("create an eventfd")
    }

    /// Makes it readable. Each call is a new edge.
    pub fn raise(&self) {
        // It fails only if the program has closed it, or if the count is full, and so readable.
        _ = self.0.get().map(|flag| write(flag, &1u64.to_ne_bytes()));
    }

    pub fn lower(&self) -> Result<()> {
        // Reading fails only if the count is 0.
        self.0.get().map(|flag| _ = read(flag, &mut [0; 8]))
    }
}

impl AsFd for Flag {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.unchecked()
    }
}
