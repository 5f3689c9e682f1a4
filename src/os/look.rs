//! Reading a segment or a store from outside, without a trace.
//!
//! It is copied with `pread`: reading an untouched page through a mapping would allocate it. Closing the file drops
//! this process's classic locks on it, so a member of a job must never look.

use std::fs::{File, Metadata, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use nix::unistd::{Whence, lseek};

use super::Context;
use super::file::lock_at;
use super::memory::Overlay;
use crate::{Error, Result};

const OUTSIDE: Error = Error::Damaged("a part lies outside its file");

pub struct ReadOnly {
    file: File,
    pub status: Metadata,
}

impl ReadOnly {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
        Ok(Self { status: file.metadata()?, file })
    }

    pub fn len(&self) -> usize {
        self.status.len() as usize
    }

    pub fn bytes(&self, offset: usize, len: usize) -> Result<Vec<u8>> {
        self.check(offset, len)?;
        let mut bytes = vec![0; len];
        self.fill(offset, &mut bytes).map(|()| bytes)
    }

    pub fn array<T: Overlay>(&self, offset: usize, count: usize) -> Result<Vec<T>> {
        let len = count.saturating_mul(size_of::<T>());
        self.check(offset, len)?;
        let mut copies = Vec::<T>::with_capacity(count);
        let start = copies.as_mut_ptr().cast::<u8>();
        // SAFETY: the vector has room for `len` bytes, which are initialised before they are borrowed.
        self.fill(offset, unsafe {
            start.write_bytes(0, len);
            std::slice::from_raw_parts_mut(start, len)
        })?;
        // SAFETY: any bytes are a valid overlay.
        unsafe { copies.set_len(count) };
        Ok(copies)
    }

    pub fn one<T: Overlay>(&self, offset: usize) -> Result<T> {
        self.array(offset, 1).map(|mut one| one.remove(0))
    }

    fn check(&self, offset: usize, len: usize) -> Result<()> {
        if offset.saturating_add(len) <= self.len() { Ok(()) } else { Err(OUTSIDE) }
    }

    fn fill(&self, offset: usize, into: &mut [u8]) -> Result<()> {
        match self.file.read_exact_at(into, offset as u64) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Err(OUTSIDE),
            result => result.to("read the file"),
        }
    }

    /// The first offset from this one on whose page has been used, or the file's length.
    pub fn next_data(&self, offset: usize) -> usize {
        lseek(&self.file, offset as libc::off_t, Whence::SeekData).map_or(self.len(), |found| found as usize)
    }

    /// `None` if the byte is not locked. Else its holder, if the lock is classic and this PID namespace can name it.
    pub fn lock_at(&self, byte: usize) -> Option<Option<u32>> {
        lock_at(self.file.as_fd(), byte).ok()?.map(|holder| (holder > 0).then_some(holder as u32))
    }
}
