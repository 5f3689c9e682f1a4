//! A GPU made of host memory and waiting. Each allocation is a memfd, so that it can be lent.

use std::any::Any;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::{Duration, Instant};

use nix::sys::memfd::{MFdFlags, memfd_create};

use super::backend::{Gpu, MIXED, Memory, RawHandle, Wait};
use crate::os::Context;
use crate::os::limits::{check_file_size, check_memory};
use crate::os::mutex::Mutex;
use crate::{Error, Result};

/// About what PCIe 3.0 x8 carries.
const BYTES_PER_NANOSECOND: usize = 8;
const LARGEST_BUFFER: usize = 4 << 30;
/// A copy between two buffers passes through this much of the heap.
const STAGE: usize = 256 << 10;

/// Pinning locks no page here, but is refused where CUDA would refuse it.
static PINNED: Mutex<Vec<Range<usize>>> = Mutex::new(Vec::new());

pub struct Simulated {
    pub ordinal: usize,
}

impl Gpu for Simulated {
    fn alloc(&self, len: usize, _: Wait) -> Result<Box<dyn Memory>> {
        if len > LARGEST_BUFFER {
            return Err(Error::NoMemory { needed: len as u64, free: LARGEST_BUFFER as u64, limit: "a simulated GPU" });
        }
        check_file_size(len).and(check_memory(len))?;
        let file = File::from(memfd_create("pshm-simulated-gpu", MFdFlags::MFD_CLOEXEC).to("make a simulated buffer")?);
        file.set_len(len as u64).to("size a simulated buffer")?;
        Ok(Box::new(Allocation(file)))
    }

    fn import(&self, handle: &RawHandle, len: usize) -> Result<Box<dyn Memory>> {
        let [process, descriptor, device, inode, ..]: [u64; 8] = bytemuck::cast(*handle);
        let path = format!("/proc/{process}/fd/{descriptor}");
        // The descriptor may have been reused, before or while it is opened.
        let is_lent = |found: fs::Metadata| (found.dev(), found.ino(), found.len()) == (device, inode, len as u64);
        if fs::metadata(&path).is_ok_and(is_lent) {
            let file = File::options().read(true).write(true).open(path).to("import a simulated buffer")?;
            if file.metadata().is_ok_and(is_lent) {
                return Ok(Box::new(Allocation(file)));
            }
        }
        Err(Error::Gpu("the handle names no simulated buffer; its owner must keep it, and be this user's".into()))
    }

    fn enable_peer_access(&self, peer: &dyn Gpu) -> Result<bool> {
        Ok((peer as &dyn Any).downcast_ref::<Self>().is_some_and(|peer| peer.ordinal / 2 == self.ordinal / 2))
    }

    fn pin(&self, start: *mut u8, len: usize) -> Result<()> {
        let (mut pinned, start) = (PINNED.lock(), start.addr());
        if pinned.iter().any(|range| range.start < start + len && start < range.end) {
            return Err(Error::Gpu("a part of the region is pinned already for a simulated GPU; pin it once".into()));
        }
        pinned.push(start..start + len);
        Ok(())
    }

    fn unpin(&self, start: *mut u8) -> Result<()> {
        PINNED.lock().retain(|range| range.start != start.addr());
        Ok(())
    }

    fn run_kernel(&self, time: Duration, wait: Wait) -> Result<Duration> {
        let start = Instant::now();
        pass(start, time, wait);
        Ok(start.elapsed())
    }
}

struct Allocation(File);

impl Memory for Allocation {
    fn write(&self, offset: usize, bytes: &[u8], wait: Wait) -> Result<()> {
        transfer(bytes.len(), wait, || self.0.write_all_at(bytes, offset as u64))
    }

    fn read(&self, offset: usize, bytes: &mut [u8], wait: Wait) -> Result<()> {
        transfer(bytes.len(), wait, || self.0.read_exact_at(bytes, offset as u64))
    }

    fn copy_from(&self, source: &dyn Memory, range: Range<usize>, wait: Wait) -> Result<()> {
        let source = (source as &dyn Any).downcast_ref::<Self>().ok_or(MIXED)?;
        let mut stage = vec![0; range.len().min(STAGE)];
        transfer(range.len(), wait, || {
            range.clone().step_by(STAGE).try_for_each(|offset| {
                let stage = &mut stage[..STAGE.min(range.end - offset)];
                source.0.read_exact_at(stage, offset as u64)?;
                self.0.write_all_at(stage, offset as u64)
            })
        })
    }

    fn address(&self) -> Option<u64> {
        None
    }

    fn export(&self) -> Result<RawHandle> {
        let file = self.0.metadata().to("export a simulated buffer")?;
        Ok(bytemuck::cast([std::process::id().into(), self.0.as_raw_fd() as u64, file.dev(), file.ino(), 0, 0, 0, 0]))
    }
}

/// Copies, no faster than the simulated bus.
fn transfer(len: usize, wait: Wait, copy: impl FnOnce() -> io::Result<()>) -> Result<()> {
    let start = Instant::now();
    copy().to("copy on a simulated GPU")?;
    pass(start, Duration::from_nanos((len / BYTES_PER_NANOSECOND) as u64), wait);
    Ok(())
}

fn pass(start: Instant, time: Duration, wait: Wait) {
    while let Some(left) = time.checked_sub(start.elapsed()) {
        match wait {
            Wait::Sleep => std::thread::sleep(left),
            Wait::Spin => std::hint::spin_loop(),
        }
    }
}
